//! A booking binds only the requests that arrive after it was made.

use crate::claim::bookings::with_clock;
use crate::rig::*;

#[test]
fn a_waiter_is_not_delayed_by_a_later_booking_nor_by_the_jobs_in_it() {
    let rig = with_clock(1);
    let running = rig.holder("", "0");
    let waiter = rig.waiter("--tag early");
    let booked = rig.sh("gpu-claim --from +1s --for 5d --tag grab").run();
    assert!(booked.stderr.contains("was waiting before you booked"), "{booked:?}");
    rig.pass_time(2);
    let (inside, late) = (rig.waiter("--claim grab"), rig.waiter("-t 1m"));
    running.finish().ok();
    let waiter = waiter.ready();
    assert_eq!(rig.ls("queue").len(), 2);
    waiter.finish().ok();
    inside.ready().finish().ok();
    assert_eq!(rig.column("queue", "pid"), late.pid().to_string());
}

#[test]
fn it_takes_another_device_if_it_can() {
    let rig = Rig::new(2);
    let running = rig.holder("-n 2", "0,1");
    let mut waiter = rig.waiter("-t 0");
    rig.ok("gpu-claim -d 0 --from +10m --for 1h");
    running.finish().ok();
    assert_eq!(waiter.line(), "1");
}

#[test]
#[ignore = "needs root"]
fn a_booked_job_waits_for_another_users_unclaimed_process() {
    let rig = with_clock(1);
    let squatter = rig.squatter("0", 5000);
    let booked = rig.sh("gpu-claim --from +1m --for 1h --tag mine").user(ALICE).run();
    assert!(booked.stderr.contains("will wait while GPU 0 is used without a claim"), "{booked:?}");
    rig.pass_time(60);
    let mut job = rig.job_of(ALICE, "--claim mine");
    job.says("used without a claim");
    squatter.finish().ok();
    job.ready();
}
