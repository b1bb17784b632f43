//! Whatever outlives its parent is judged as a request of its own.

use super::{end_of, time_of};
use crate::claim::bookings::{HOUR, with_clock};
use crate::rig::*;

#[test]
fn jobs_that_are_detached_in_a_shell_outlive_its_limit() {
    let rig = with_clock(1);
    rig.ok("mkfifo go");
    let detach = "gpu-exec -q --detach --log-dir logs -t 8h";
    rig.script("debug", &format!("{detach} --tag a cat go; {detach} --tag b touch done; exec cat"));
    let mut shell = rig.tool("gpu-exec -t 2h debug").start();
    let _ids = [shell.line(), shell.line()];
    rig.pass_time(2 * HOUR);
    shell.wait_for_its_end().fails(124, "time limit");
    assert_eq!((rig.column("claims", "tag"), rig.column("queue", "tag")), ("a".into(), "b".into()));
    rig.ok("echo >go");
    eventually("the second has run", || rig.path("work/done").exists());
}

#[test]
fn a_detached_job_does_not_keep_the_claim_of_the_shell_that_it_came_from() {
    let rig = Rig::new(2);
    rig.ok("gpu-exec -n 2 gpu-exec -q --detach --log-dir logs --tag inner sleep 600");
    assert_eq!((rig.column("claims", "tag"), rig.ok("gpu-idle")), ("inner".into(), "1".into()));
    rig.ok("gpu-claim --cancel inner");
}

#[test]
fn a_job_that_is_detached_in_a_short_one_does_not_escape_a_booking() {
    let rig = Rig::new(1);
    rig.ok("gpu-claim --from +10m --for 1h --tag soon");
    let inner = "gpu-exec -t 1m gpu-exec --detach --log-dir logs -w 0";
    rig.sh(&format!("{inner} -t 8h true")).run().fails(75, "booked by");
    rig.ok(&format!("{inner} --tag job sleep 600"));
    assert_eq!(end_of(&rig, "job").unwrap() + 30, time_of(&rig, "soon", "from").unwrap());
    rig.ok("gpu-claim --cancel job");
}

#[test]
fn a_job_in_a_lease_that_ends_inside_a_booking_ends_with_that_lease() {
    let rig = Rig::new(1);
    rig.ok("gpu-claim --for 2h --tag lease; gpu-claim --from +1h --for 5h");
    let _job = rig.holder("--claim lease --tag job", "0");
    assert_eq!(end_of(&rig, "job").unwrap() + 30, end_of(&rig, "lease").unwrap());
}

#[test]
fn a_job_in_a_loan_ends_with_the_loan() {
    let rig = Rig::new(2);
    let first = rig.holder("-d 0", "0");
    let _large = rig.waiter("-n 2");
    let _passed = rig.holder("-d 1 -t 1h", "1");
    first.finish().ok();
    rig.ok("gpu-claim -w 0 --for 10m --tag loan");
    rig.sh("gpu-exec --claim loan -t 5h true").run().fails(125, "only lent");
    let mut job = rig.holder("--claim loan --tag job", "0");
    job.says("only lent until");
    assert_eq!(end_of(&rig, "job").unwrap() + 30, end_of(&rig, "loan").unwrap());
}

#[test]
fn the_default_timeout_counts_from_the_end_of_the_lease_around_a_job() {
    let rig = Rig::new(1);
    rig.config("default_timeout = '1h'");
    rig.ok("gpu-claim --for 2h --tag lease");
    let _job = rig.holder("--claim lease --tag job", "0");
    let follows = || end_of(&rig, "job") == Some(end_of(&rig, "lease").unwrap() + HOUR);
    assert!(follows());
    rig.ok("gpu-claim --renew --tag lease --for 5h");
    eventually("the limit has followed the lease", follows);
}

#[test]
fn nothing_escapes_the_duty_to_yield_by_being_nested() {
    let rig = Rig::new(1);
    let detach = "gpu-exec --preemptible gpu-exec --detach --log-dir logs";
    rig.sh(&format!("{detach} true")).run().fails(125, "add --preemptible");
    rig.ok("gpu-exec --preemptible gpu-claim --for 5h");
    assert_eq!(rig.ok("gpu-idle"), "0");
}

#[test]
fn a_nested_request_says_that_it_is_inside_a_claim() {
    let rig = Rig::new(8);
    let id = rig.ok("gpu-claim --for 1h --format id");
    let _job = rig.holder(&format!("--claim {id}"), "0");
    let refused = rig.sh(&format!("gpu-exec -w 0 --claim {id} true")).run();
    refused.fails(75, &format!("0 free inside claim {id}"));
}

#[test]
fn a_job_that_would_run_from_its_booking_into_the_next_is_refused_at_once() {
    let rig = with_clock(2);
    rig.ok("gpu-claim -n 2 --from +1h --for 2h --tag mine; gpu-claim -d 0 --from +3h --for 1h");
    rig.sh("gpu-exec --claim mine -n 2 -t 2h true").run().fails(125, "name no limit");
    let mut elsewhere = rig.waiter("--claim mine -t 2h");
    let mut advised = rig.waiter("--claim mine -d 0");
    rig.pass_time(HOUR);
    assert_eq!([elsewhere.line(), advised.line()], ["1", "0"]);
}

#[test]
fn a_booking_keeps_clear_of_a_job_that_waits_for_an_earlier_one() {
    let rig = Rig::new(2);
    rig.ok("gpu-claim -d 0 --from +1h --for 1h --tag mine");
    let _job = rig.waiter("--claim mine");
    assert_eq!(rig.ok("gpu-claim --from +3h --for 1h"), "1");
    let said = rig.sh("gpu-claim -d 0 --from +3h --for 1h").run().stderr;
    assert!(said.contains("waiting before you booked"), "{said}");
}

#[test]
fn a_job_that_has_outlived_its_lease_is_requeued_as_an_ordinary_one() {
    let rig = Rig::new(1);
    rig.ok("gpu-claim --for 1h --tag lease");
    let mut job = rig.holder("--claim lease --preemptible --requeue", "0");
    rig.ok("gpu-claim --release lease; gpu-exec true");
    assert_eq!(job.line(), "0");
}
