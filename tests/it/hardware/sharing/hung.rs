//! A GPU that hangs costs a user one time-out, and is used again once it answers.

use super::{DEVICES, uuid};
use crate::rig::*;

/// A host on which a job has found that this GPU hangs.
fn with_a_hung_gpu(gpus: usize, hung: usize) -> Rig {
    let rig = Rig::new(gpus);
    rig.config("probe_timeout = '3s'");
    // A driver that costs nothing can answer a second try before its asker has looked away.
    rig.scene(|scene| scene.costs = Costs::typical());
    rig.scene(|scene| scene.gpus[hung].fault = Some(Fault::Hangs));
    rig.ok("gpu-exec true");
    rig
}

#[test]
fn a_batch_waits_for_a_hung_gpu_once() {
    let rig = Rig::new(8);
    rig.config("probe_timeout = '3s'");
    rig.scene(|scene| scene.gpus[2].fault = Some(Fault::Hangs));
    rig.record_calls();
    rig.write("work/batch", "true\n".repeat(8));
    rig.ok("gpu-exec --batch batch");
    // A process that reads GPU 2 alone is a second try, for which nobody waits.
    let calls = rig.calls("");
    let reads = |pid, gpu| calls.iter().any(|call| call.pid == pid && call.gpus == [gpu]);
    let hangs = calls.iter().filter(|call| call.gpus == [2] && reads(call.pid, 0));
    assert_eq!(hangs.count(), 1);
}

#[test]
fn a_batch_uses_a_gpu_again_once_its_stall_is_over() {
    let rig = Rig::new(2);
    rig.config("probe_timeout = '3s'");
    rig.scene(|scene| scene.gpus[1].fault = Some(Fault::Hangs));
    rig.script("stay", "echo >>started; while [ -e $RIG/work/batch ]; do sleep 0.05; done");
    rig.write("work/batch", "stay\nstay\n");
    let batch = rig.tool("gpu-exec --batch batch").start();
    eventually("the first line runs", || rig.witnessed() == 1);
    rig.await_tickets(1);
    rig.scene(|scene| scene.gpus[1].fault = None);
    eventually("the second line runs", || rig.witnessed() == 2);
    rig.ok("rm batch");
    batch.finish().ok();
}

#[test]
fn a_waiter_gets_a_gpu_once_its_stall_is_over() {
    let rig = with_a_hung_gpu(2, 1);
    rig.ok("gpu-claim -d 0 --for 1h");
    let mut waiter = rig.waiter("");
    rig.record_calls();
    eventually("it has tried again in vain", || rig.gpus_touched().contains(&1));
    rig.scene(|scene| scene.gpus[1].fault = None);
    assert_eq!(waiter.line(), "1");
}

#[test]
fn later_launches_find_that_a_stall_is_over() {
    let rig = with_a_hung_gpu(2, 0);
    assert_eq!(rig.ok(&format!("gpu-exec {DEVICES}")), uuid(1));
    rig.scene(|scene| scene.gpus[0].fault = None);
    eventually("a job gets GPU 0", || rig.ok(&format!("gpu-exec {DEVICES}")) == "0");
}

#[test]
fn a_request_that_names_a_gpu_finds_that_its_stall_is_over() {
    let rig = with_a_hung_gpu(2, 1);
    rig.scene(|scene| scene.gpus[1].fault = None);
    eventually("it gets the GPU", || rig.tool("gpu-exec -d 1 true").run().status.success());
    assert_eq!(rig.column("devices", "state"), "idle idle");
}
