//! Shares whose use has no visible owner.

use crate::rig::*;

const GIB: u64 = 1024;
/// No process can have these PIDs, so they look as they do under `hidepid`.
const HIDDEN: [u32; 2] = [5_000_001, 5_000_002];

fn show(rig: &Rig, processes: &[(u32, u64)], unlisted: u64) {
    let process = |&(pid, gib)| Process { pid, mib: Some(gib * GIB), list: List::Compute };
    rig.scene(|scene| {
        scene.gpus[0].processes = processes.iter().map(process).collect();
        scene.gpus[0].hidden_mib = unlisted * GIB;
    });
}

#[track_caller]
fn assert_taken(rig: &Rig, gib: u64) {
    let left = WHOLE - gib * GIB;
    let code = |mib| rig.ordinary(&format!("gpu-idle --mem {mib}M")).run().code();
    assert_eq!((code(left), code(left + 1)), (0, 1), "{:?}", rig.ls("devices"));
}

fn share(rig: &Rig, flags: &str) -> Running {
    rig.ordinary(&format!("gpu-exec -w 0 {flags} -- {HOLD}")).start().ready()
}

#[test]
fn a_share_counts_once_however_its_use_is_hidden() {
    let rig = Rig::new(1);
    let _share = share(&rig, "--mem 30G");
    let reads_zero = rig.ordinary(HOLD).start().ready();
    let ways: [(&[(u32, u64)], u64); 3] =
        [(&[(HIDDEN[0], 30)], 0), (&[], 30), (&[(reads_zero.pid(), 0)], 30)];
    for (processes, unlisted) in ways {
        show(&rig, processes, unlisted);
        assert_taken(&rig, 30);
        rig.ordinary("gpu-exec -w 0 --stack --mem 40G true").run().ok();
    }
    show(&rig, &[(HIDDEN[0], 45)], 0);
    assert_taken(&rig, 45);
    assert_eq!(rig.ordinary("gpu-idle --stack --mem 1G").run().code(), 1);
}

#[test]
#[ignore = "needs root"]
fn a_container_that_runs_as_root_goes_against_the_share_that_started_it() {
    let rig = Rig::new(1);
    let _share = share(&rig, "--mem 30G");
    let _container = rig.squatter("0", 30 * GIB);
    assert_taken(&rig, 30);
    rig.ordinary("gpu-exec -w 0 --stack --mem 1G true").run().ok();
    rig.ordinary("gpu-idle --settle 0.1 --mem 1G").run().ok();
    assert_eq!(rig.tool("gpu-idle --stack --mem 1G").user(BOB).run().code(), 1);

    // An ordinary user's use is their own.
    let _bob = rig
        .tool(&format!("env CUDA_VISIBLE_DEVICES=0 use-gpu 10240 {HOLD}"))
        .user(BOB)
        .start()
        .ready();
    assert_taken(&rig, 40);
}

#[test]
fn what_was_there_before_the_grant_does_not_go_against_the_share() {
    for (processes, unlisted) in [(vec![(HIDDEN[0], 20)], 0), (vec![], 20)] {
        let rig = Rig::new(1);
        show(&rig, &processes, unlisted);
        let _share = share(&rig, "--mem 30G");
        assert_taken(&rig, 50);
        show(&rig, &[&processes[..], &[(HIDDEN[1], 30)]].concat(), unlisted);
        assert_taken(&rig, 50);
        assert_eq!(rig.ordinary("gpu-idle --stack --mem 1G").run().code(), 1);
    }
}

#[test]
fn an_earlier_hidden_process_may_grow_or_go_without_confusing_a_later_share() {
    let rig = Rig::new(1);
    let first = share(&rig, "--mem 30G");
    show(&rig, &[(HIDDEN[0], 10)], 0);
    let _second = share(&rig, "--mem 20G");
    show(&rig, &[(HIDDEN[0], 30), (HIDDEN[1], 20)], 0);
    assert_taken(&rig, 50);
    first.finish().ok();
    show(&rig, &[(HIDDEN[0], 30)], 0);
    assert_taken(&rig, 50);
    show(&rig, &[(HIDDEN[1], 20)], 0);
    assert_taken(&rig, 20);
}

#[test]
fn ones_own_process_can_be_adopted_although_the_driver_gives_its_size_as_zero() {
    let rig = Rig::new(1);
    let own = rig.ordinary(HOLD).start().ready();
    show(&rig, &[(own.pid(), 0)], 30);
    rig.ordinary("gpu-idle --stack").run().ok();
    assert_eq!(rig.ordinary("gpu-claim -w 0 --adopt --for 1h").run().ok(), "0");
}
