//! Paying for the driver once: the probe that a user's jobs share, and their notes on the GPUs.

mod forged;
mod hung;

use crate::rig::*;

const DEVICES: &str = "printenv CUDA_VISIBLE_DEVICES";

/// A host on which one job has run, and has left its notes.
fn with_notes(gpus: usize) -> Rig {
    let rig = Rig::new(gpus);
    rig.record_calls();
    rig.ok("gpu-exec true");
    rig.record_calls();
    rig
}

#[test]
fn a_launch_on_eight_idle_gpus_touches_one() {
    let rig = with_notes(8);
    assert_eq!(rig.ok(&format!("gpu-exec {DEVICES}")), "0");
    assert_eq!((rig.gpus_touched(), rig.calls("nvmlInit").len()), (vec![0], 1));
}

#[test]
fn a_wrapper_keeps_its_name_after_starting_a_probe() {
    assert_eq!(Rig::new(1).ok("gpu-exec sh -c 'cat /proc/$PPID/comm'"), "gpu-exec");
}

#[test]
fn a_batch_and_its_leader_touch_no_gpu_that_is_not_wanted() {
    let rig = with_notes(8);
    rig.write("work/batch", "sleep 0.1\n".repeat(6));
    rig.ok("gpu-exec --among 0,1 --batch batch");
    assert_eq!(rig.gpus_touched(), [0, 1]);
}

#[test]
fn a_batch_starts_nvml_once() {
    let rig = Rig::with_witness(4);
    rig.record_calls();
    rig.write("work/batch", format!("witness {WHOLE} 0; sleep 0.1\n").repeat(24));
    rig.ok("gpu-exec --batch batch");
    assert_eq!((rig.witnessed(), rig.calls("nvmlInit").len()), (24, 1));
    assert_eq!(rig.read("work/overlaps"), "");
    eventually("the probe has ended", || rig.probes().is_empty());
}

#[test]
fn use_that_began_since_the_notes_were_written_is_seen() {
    let rig = with_notes(3);
    let _squatter = rig.squatter("0,1", 1000);
    assert_eq!(rig.ok(&format!("gpu-exec -w 0 {DEVICES}")), "2");
    rig.tool("gpu-exec -w 0 -n 2 true").run().fails(75, "1 free");
}

#[test]
fn a_lower_gpu_that_has_broken_since_the_notes_were_written_gives_uuids() {
    let rig = with_notes(4);
    rig.scene(|scene| scene.gpus[0].recovery_action = 1);
    assert_eq!(rig.ok(&format!("gpu-exec -d 2 {DEVICES}")), uuid(2));
    rig.scene(|scene| scene.gpus[0].recovery_action = 0);
    assert_eq!(rig.ok(&format!("gpu-exec -d 2 {DEVICES}")), "2");
    assert_eq!(rig.ok(&format!("gpu-exec -w 0 -d 0 {DEVICES}")), "0");
}

#[test]
fn gpus_that_were_renumbered_since_the_notes_were_written_are_told_apart() {
    let rig = with_notes(3);
    assert_eq!(rig.ok("gpu-claim --for 1h"), "0");
    rig.scene(|scene| scene.gpus.rotate_right(1));
    assert_eq!(rig.ok(&format!("gpu-exec -w 0 -n 2 {DEVICES}")), "0,2");
    rig.scene(|scene| scene.gpus.rotate_right(1));
    assert_eq!(rig.ok("gpu-exec -w 0 -d 1 printenv GPU_UUIDS"), uuid(2));
}

#[test]
fn a_request_by_index_follows_a_renumbering_although_the_notes_call_that_gpu_claimed() {
    let rig = with_notes(2);
    assert_eq!(rig.ok("gpu-claim --for 1h"), "0");
    rig.scene(|scene| scene.gpus.swap(0, 1));
    assert_eq!(rig.ok("gpu-exec -d 0 printenv GPU_UUIDS"), uuid(1));
}

#[test]
fn a_gpu_that_was_split_since_the_notes_were_written_is_never_given_whole() {
    let rig = with_notes(1);
    let instance = |uuid: &str| Gpu { uuid: uuid.into(), total_mib: Some(9728), ..Gpu::default() };
    let [first, second] = [1, 2].map(|n| format!("MIG-0000000{n}-1111-2222-3333-444444444444"));
    rig.scene(|scene| {
        scene.gpus[0].mig = Some(vec![Some(instance(&first)), Some(instance(&second))])
    });
    let running = rig.holder("", &first);
    assert_eq!(rig.ok(&format!("gpu-exec -w 0 {DEVICES}")), second);
    running.finish().ok();
    rig.scene(|scene| scene.gpus[0].mig = None);
    assert_eq!(rig.ok(&format!("gpu-exec -w 0 -m 40G {DEVICES}")), "0");
}

#[test]
fn gpus_that_were_added_or_removed_since_the_notes_were_written_are_counted() {
    let rig = with_notes(1);
    for (gpus, flags, devices) in
        [(2, "-n 2", "0,1"), (3, "-n all", "0,1,2"), (4, "-n 1-8", "0,1,2,3"), (1, "-n 1-8", "0")]
    {
        rig.scene(|scene| *scene = Scene::with_gpus(gpus));
        assert_eq!(rig.ok(&format!("gpu-exec -w 0 {flags} {DEVICES}")), devices);
    }
}

#[test]
fn a_gpu_that_was_added_is_found_although_all_in_the_notes_are_claimed() {
    for flags in ["-w 0", ""] {
        let rig = with_notes(1);
        rig.ok("gpu-claim --for 1h");
        rig.scene(|scene| *scene = Scene::with_gpus(2));
        assert_eq!(rig.ok(&format!("gpu-exec {flags} {DEVICES}")), "1");
    }
}

/// A host on which a waiter polls a busy GPU: the squatter, the waiter, and the probe's PID.
fn with_a_running_probe(rig: &Rig) -> (Running, Running, u32) {
    let squatter = rig.squatter("0", 1000);
    let waiter = rig.waiter("-d 0");
    let mut probes = Vec::new();
    eventually("it has one probe", || {
        probes = rig.probes();
        probes.len() == 1
    });
    (squatter, waiter, probes[0])
}

#[test]
fn a_job_uses_the_probe_that_a_waiter_has_started() {
    let rig = with_notes(2);
    let (_squatter, _waiter, probe) = with_a_running_probe(&rig);
    rig.record_calls();
    assert_eq!(rig.ok(&format!("gpu-exec {DEVICES}")), "1");
    assert!(rig.readings_of(1) > 0 && rig.calls("").iter().all(|call| call.pid == probe));
}

#[test]
fn a_shared_probe_that_is_stopped_or_killed_is_replaced() {
    for which in [Signal::SIGSTOP, Signal::SIGKILL] {
        let rig = Rig::new(2);
        let (squatter, mut waiter, probe) = with_a_running_probe(&rig);
        signal(probe, which);
        assert_eq!(rig.job("").finish().ok(), "1", "{which}");
        assert_eq!(waiter.line_so_far(), None);
        squatter.finish().ok();
        assert_eq!(waiter.line(), "0");
        waiter.finish().ok();
        eventually("no probe is left", || rig.probes().is_empty());
    }
}

#[test]
fn a_probe_outlives_the_job_that_started_it_only_while_another_needs_it() {
    let rig = Rig::new(1);
    rig.record_calls();
    rig.scene(|scene| scene.init_hangs = true);
    let starter = rig.job("");
    eventually("its probe has begun", || !rig.calls("nvmlInit").is_empty());
    let mut guest = rig.job("");
    rig.await_tickets(2);
    drop(starter);
    rig.scene(|scene| scene.init_hangs = false);
    assert_eq!(guest.line(), "0");
    guest.finish().ok();
    eventually("no probe is left", || rig.probes().is_empty());
}

#[test]
fn a_probe_that_could_not_start_the_driver_serves_no_later_job() {
    let rig = Rig::new(1);
    rig.record_calls();
    rig.scene(|scene| (scene.init_hangs, scene.init) = (true, 9));
    let suspended = rig.job("");
    eventually("its probe has begun", || !rig.calls("nvmlInit").is_empty());
    // While this client is stopped, its probe is never left without one.
    suspended.signal(Signal::SIGSTOP);
    rig.scene(|scene| scene.init_hangs = false);
    assert_eq!(rig.tool("gpu-exec true").run().code(), 125);
    rig.scene(|scene| scene.init = 0);
    assert_eq!(rig.ok(&format!("gpu-exec {DEVICES}")), "0");
}
