//! What a long queue costs in threads and in calls to the driver. The benchmark has the times.

use crate::rig::*;
use std::collections::BTreeSet;
use std::time::Duration;

const A_FEW: usize = 3;

fn most_threads(pids: &[u32]) -> usize {
    let threads = |pid| std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().count();
    pids.iter().map(threads).max().unwrap()
}

/// A hundred different requests, none of which fits beside eight shares of 9G.
fn distinct_waiters(rig: &Rig) -> Crowd {
    let waiters = rig.crowd((0..100).map(|number| format!("-m {}M", 20_000 + number)));
    rig.await_tickets(100);
    waiters
}

#[test]
fn a_hundred_requests_that_arrive_together_all_run_on_a_driver_that_is_slow_to_start() {
    let rig = Rig::new(8);
    rig.scene(|scene| {
        scene.costs = Costs { init: Duration::from_secs(1), init_locks: true, ..Costs::default() };
    });
    rig.record_calls();
    rig.crowd([""; 100]).all_succeed();
    let inits = rig.calls("nvmlInit").len();
    assert!(inits <= 10, "NVML was started {inits} times");
}

#[test]
fn lingering_memory_is_watched_closely_however_many_wait_for_other_gpus() {
    let rig = Rig::new(2);
    rig.record_calls();
    rig.scene(|scene| scene.linger = Some(Linger { listed: false }));
    rig.ok("gpu-claim -d 1 --for 1h");
    let running = rig.tool(&format!("gpu-exec use-gpu 30000 {HOLD}")).start().ready();
    let _others = rig.crowd((0..300).map(|number| format!("-d 1 -m {}M", 1000 + number)));
    rig.await_tickets(300);
    let mut next = rig.waiter("-d 0");
    running.finish().ok();
    rig.record_calls();
    eventually("the GPU has been read again and again", || rig.readings_of(0) > 20);
    assert_eq!(next.line_so_far(), None);
    rig.scene(|scene| scene.linger = None);
    assert_eq!(next.line(), "0");
}

#[test]
fn waiters_behind_many_shares_have_few_threads_and_one_probe() {
    let rig = Rig::new(8);
    rig.record_calls();
    let shares = rig.crowd(["-m 9G"; 64]);
    eventually("the shares run", || rig.ls("claims").len() == 64);
    let waiters = distinct_waiters(&rig);
    rig.record_calls();
    eventually("the GPUs have been polled", || rig.readings_of(0) > 3);
    assert!(most_threads(&waiters.pids()) <= A_FEW);
    assert!(rig.probes().len() <= 1, "{:?}", rig.probes());
    shares.all_succeed();
    waiters.all_succeed();
}

#[test]
fn waiters_behind_many_leases_have_few_threads_and_start_no_driver_of_their_own() {
    let rig = Rig::new(8);
    rig.record_calls();
    rig.ok("for _ in $(seq 64); do gpu-claim -m 9G --for 1h; done");
    let waiters = distinct_waiters(&rig);
    let _last = rig.waiter("-m 30G");
    rig.record_calls();
    eventually("the GPUs have been polled", || rig.readings_of(0) > 3);
    assert!(most_threads(&waiters.pids()) <= A_FEW);
    assert!(rig.probes().len() <= 1, "{:?}", rig.probes());
    let readers: BTreeSet<u32> = rig.calls("").iter().map(|call| call.pid).collect();
    assert!(readers.len() <= 2, "{readers:?}");
}

#[test]
fn a_probe_that_keeps_failing_leaves_no_thread_or_process_behind() {
    let rig = Rig::new(1);
    rig.record_calls();
    let _shares = [(); 4].map(|()| rig.holder("-m 15G", "0"));
    let running = rig.holder("-m 15G", "0");
    let mut waiter = rig.waiter("-m 15G");
    rig.scene(|scene| scene.init = 999);
    rig.record_calls();
    rig.probes().into_iter().for_each(|probe| signal(probe, Signal::SIGKILL));
    eventually("it has tried again and again", || rig.calls("nvmlInit").len() > 5);
    assert!(most_threads(&[waiter.pid()]) <= A_FEW);
    let children = format!("/proc/{0}/task/{0}/children", waiter.pid());
    assert!(std::fs::read_to_string(children).unwrap().split_whitespace().count() <= 2);
    rig.scene(|scene| scene.init = 0);
    running.finish().ok();
    assert_eq!(waiter.line(), "0");
}
