//! Who is served first among several users, and what is kept for a large request.

use crate::rig::*;

/// alice holds what `held` asks for on GPU 3, and waits for the other three, of which two have gone
/// to jobs that came after her. Others, who hold nothing, then ask for each as it comes free.
fn assert_three_gpus_are_kept_for_alice(held: &str) {
    let rig = Rig::new(4);
    let _held = rig.job_of(ALICE, &format!("-d 3 {held}")).ready();
    let older = rig.job_of(BOB, "").ready();
    let mut large = rig.job_of(ALICE, "-n 3").waiting();
    let passers = [BOB, CAROL].map(|user| rig.job_of(user, "").ready());
    older.finish().ok();
    let mut latecomers = Vec::new();
    for passer in passers {
        rig.tool("gpu-exec -w 0 true").user(CAROL + 1).run().fails(75, "ahead in the queue");
        latecomers.push(rig.job_of(CAROL + 1, "").waiting());
        passer.finish().ok();
    }
    assert_eq!(large.line(), "0,1,2");
    large.finish().ok();
    latecomers.into_iter().for_each(|job| drop(job.finish().ok()));
}

#[test]
#[ignore = "needs root"]
fn a_small_share_does_not_cost_a_large_request_its_place() {
    assert_three_gpus_are_kept_for_alice("-m 1G");
}

#[test]
#[ignore = "needs root"]
fn a_large_request_that_has_been_passed_keeps_devices_against_users_who_hold_less() {
    assert_three_gpus_are_kept_for_alice("");
}

#[test]
#[ignore = "needs root"]
fn a_user_with_a_share_gets_three_gpus_while_others_send_streams_of_small_jobs() {
    let rig = Rig::with_witness(4);
    let _share = rig.job_of(ALICE, "-m 1G").ready();
    // Each has one job at a time, and so holds less than alice whenever it asks.
    rig.beside_streams(&Vec::from_iter(BOB..BOB + 8), "gpu-exec", || {
        rig.tool(&format!("gpu-exec -n 3 witness {WHOLE} 0")).user(ALICE).run().ok();
    });
}

#[test]
#[ignore = "needs root"]
fn gpus_that_come_free_together_all_go_to_the_user_who_holds_least() {
    let rig = Rig::new(8);
    let _bobs = rig.job_of(BOB, "-n 4").ready();
    let carols = rig.job_of(CAROL, "-n 4").ready();
    let users = [BOB, ALICE].repeat(4).into_iter();
    let _waiters: Vec<_> = users.map(|user| rig.job_of(user, "").waiting()).collect();
    carols.finish().ok();
    eventually("the four are taken", || rig.ls("claims").len() == 5);
    assert_eq!(rig.column("claims", "user"), format!("{BOB} {ALICE} {ALICE} {ALICE} {ALICE}"));
}

#[test]
fn a_device_that_is_kept_for_a_waiter_is_listed_as_reserved_and_for_whom() {
    let rig = Rig::new(3);
    let older = rig.holder("-d 0", "0");
    let large = rig.ordinary("gpu-exec -n 3 true").start().waiting();
    let _passer = rig.holder("-d 1", "1");
    assert_eq!(rig.column("devices", "state"), "claimed claimed idle");
    older.finish().ok();
    assert_eq!(rig.column("devices", "state"), "reserved claimed reserved");
    let reason = rig.ls("devices")[0]["reason"].to_string();
    assert!(reason.contains(&rig.column("queue", "user")), "{reason}");
    let metrics = rig.ok("gpu-ls --format prometheus");
    let devices_that_are = |state: &str| {
        let label = format!("state=\"{state}\"");
        metrics.lines().filter(|line| line.contains(&label) && line.ends_with(" 1")).count()
    };
    assert_eq!([devices_that_are("reserved"), devices_that_are("idle")], [2, 0], "{metrics}");
    assert_eq!(rig.tool("gpu-idle").run().code(), 1);
    drop(large);
    assert_eq!(rig.column("devices", "state"), "idle claimed idle");
}
