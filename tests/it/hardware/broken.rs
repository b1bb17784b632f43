//! GPUs that answer, but do not work.

use crate::rig::*;

const GPU_IS_LOST: u32 = 15;
const RESET_REQUIRED: u32 = 16;

fn states(rig: &Rig) -> String {
    rig.ok("gpu-ls --csv --no-header -o state,reason")
}

#[test]
fn a_gpu_with_a_recovery_action_is_an_error_and_its_neighbour_is_given_by_uuid() {
    for (action, why) in [(1, "a reset"), (2, "reboot"), (3, "peer"), (4, "drained"), (9, "9")] {
        let rig = Rig::new(2);
        let uuid = rig.ok("gpu-idle -d 1 --format uuid");
        rig.scene(|scene| scene.gpus[0].recovery_action = action);
        assert_eq!(rig.column("devices", "state"), "error idle");
        assert!(states(&rig).contains(why), "{}", states(&rig));
        assert_eq!(rig.ok("gpu-exec printenv CUDA_VISIBLE_DEVICES"), uuid);
        rig.sh("gpu-claim -d 0").run().fails(2, why);
    }
}

#[test]
fn any_call_that_answers_reset_required_or_lost_condemns_the_gpu() {
    let rig = Rig::new(2);
    rig.scene(|scene| scene.gpus[0].remapping = None);
    rig.record_calls();
    rig.ok("gpu-ls");
    let calls = rig.read("calls");
    let mut calls: Vec<&str> = calls.lines().filter_map(|line| line.split(' ').next()).collect();
    calls.retain(|name| name.starts_with("nvmlDevice") && !name.contains("GetCount"));
    calls.sort_unstable();
    calls.dedup();
    assert!(calls.len() > 10, "{calls:?}");
    for call in calls {
        for (code, why) in [(RESET_REQUIRED, "it needs a reset"), (GPU_IS_LOST, "lost")] {
            rig.scene(|scene| scene.gpus[0].failing = vec![(call.into(), code)]);
            let states = states(&rig);
            assert!(states.starts_with(&format!("error,{why}")), "{call}: {states}");
            assert!(states.ends_with("\nidle,"), "{call}: {states}");
        }
    }
}

#[test]
fn a_health_call_that_merely_fails_condemns_nothing() {
    let rig = Rig::new(1);
    for call in ["FieldValues", "RemappedRows", "MinorNumber", "Utilization"] {
        for code in [3, 4, 13, 999] {
            rig.scene(|scene| scene.gpus[0].failing = vec![(call.into(), code)]);
            assert_eq!(states(&rig), "idle,", "{call} {code}");
        }
    }
}

#[test]
fn a_failed_remap_is_an_error_and_repaired_rows_change_nothing() {
    let rig = Rig::new(2);
    rig.scene(|scene| {
        scene.gpus[0].remapping = Some(Remapping { rows: 7, ..Remapping::default() });
        scene.gpus[1].remapping = Some(Remapping { rows: 8, pending: true, failed: true });
    });
    assert!(states(&rig).starts_with("idle,\nerror,\"a row remap has failed"), "{}", states(&rig));
    let done = rig.sh("gpu-exec printenv GPU_COUNT").run();
    assert_eq!((&*done.stdout, &*done.stderr), ("1\n", ""));
}

#[test]
fn a_gpu_with_a_repair_pending_is_chosen_last_and_says_so() {
    let pending_row = |gpu: &mut Gpu| gpu.remapping.as_mut().unwrap().pending = true;
    let pending_page = |gpu: &mut Gpu| (gpu.remapping, gpu.pages_pending_retirement) = (None, true);
    for wear in [pending_row, pending_page] {
        let rig = Rig::new(3);
        rig.ok("gpu-exec true");
        rig.scene(|scene| wear(&mut scene.gpus[0]));
        assert!(states(&rig).starts_with("idle,chosen last: a "), "{}", states(&rig));
        assert!(rig.ok("gpu-idle --why").starts_with("0: free, but chosen last"));
        assert_eq!(rig.ok("gpu-exec --mem 1G printenv CUDA_VISIBLE_DEVICES"), "1");
        assert_eq!(rig.ok("gpu-claim -n 2 --for 1h"), "1,2");
        let last = rig.sh("gpu-claim --for 1h").run();
        assert!(last.stdout == "0\n" && last.stderr.contains("GPU 0 may fail"), "{last:?}");
    }
}

#[test]
fn a_split_gpu_that_needs_a_reset_offers_no_instance() {
    let rig = Rig::new(2);
    rig.scene(|scene| {
        let instance = Gpu { uuid: "MIG-00aa".into(), total_mib: Some(9000), ..Gpu::default() };
        scene.gpus[0].mig = Some(vec![Some(instance)]);
        scene.gpus[0].recovery_action = 1;
    });
    assert_eq!(rig.ok("gpu-idle"), "1");
}

#[test]
fn a_waiter_is_not_handed_a_gpu_that_its_last_job_broke() {
    let rig = Rig::new(2);
    let (first, second) = (rig.holder("-d 0", "0"), rig.holder("-d 1", "1"));
    let uuid = rig.ls("devices")[1]["uuid"].clone();
    let mut next = rig.waiter("");
    rig.scene(|scene| scene.gpus[0].recovery_action = 1);
    first.finish().ok();
    second.finish().ok();
    assert_eq!(next.line(), uuid);
}
