//! Claims that outlive the claim that they were taken in.

use super::{HOUR, MINUTE, with_clock};
use crate::rig::*;

/// One GPU, leased as `now` for an hour and booked from two hours on.
fn leased_and_then_booked() -> Rig {
    let rig = with_clock(1);
    rig.ok("gpu-claim --for 1h --tag now && gpu-claim --from +2h --for 1h --tag next");
    rig
}

#[test]
fn a_nested_claim_must_be_over_before_the_next_booking() {
    let rig = leased_and_then_booked();
    rig.sh("gpu-exec -w 0 --claim now -t 0 true").run().fails(75, "booked by");
    rig.sh("gpu-claim -w 0 --claim now --for 3h").run().fails(1, "booked by");
    rig.ok("gpu-exec -w 0 --claim now -t 90m true");
    rig.pass_time(2 * HOUR + MINUTE);
    rig.ok("gpu-exec -w 0 --claim next true");
}

#[test]
fn a_job_inside_a_job_needs_no_limit_of_its_own_but_a_lease_does() {
    let rig = leased_and_then_booked();
    let inside = |words| rig.sh(&format!("gpu-exec -w 0 --claim now -t 1h {words}")).run();
    inside("gpu-exec -w 0 true").ok();
    inside("gpu-claim -w 0 --for 3h").fails(1, "booked by");
}

#[test]
fn a_nested_lease_is_not_renewed_into_a_booking() {
    let rig = leased_and_then_booked();
    rig.ok("gpu-claim --claim now --for 10m --tag inner");
    rig.sh("gpu-claim --renew --tag inner --for 3h").run().fails(1, "book");
    rig.ok("gpu-claim --renew --tag inner --for 90m");
}

#[test]
fn a_booking_avoids_a_device_on_which_a_nested_claim_outlasts_its_parent() {
    let rig = with_clock(2);
    rig.ok("gpu-claim -d 0 --for 1h --tag outer && gpu-claim --claim outer --for 5h");
    assert_eq!(rig.ok("gpu-claim --from +2h --for 1h"), "1");
}

#[test]
fn a_claim_taken_after_a_booking_counts_with_it_against_the_cap() {
    let rig = with_clock(2);
    rig.config("max_gpus_per_user = 1");
    let as_a_user = |words| rig.ordinary(words).run();
    as_a_user("gpu-claim -d 1 --from +1h --for 1h").ok();
    as_a_user("gpu-claim -w 0 -d 0 --for 2h").fails(1, "max_gpus_per_user");
    as_a_user("gpu-claim -w 0 -d 0 --for 30m").ok();
}

#[test]
fn a_lease_inside_a_job_that_yields_goes_with_it() {
    let rig = Rig::new(1);
    let job = "gpu-exec --preemptible sh -c 'gpu-claim --for 1h; exec cat'";
    let job = rig.tool(&format!("env --default-signal {job}")).start().ready();
    rig.ok("gpu-exec -w 20 true");
    assert_eq!(job.finish().status.code(), Some(76));
}

#[test]
fn a_lease_inside_a_loan_may_not_outlast_it() {
    let rig = with_clock(2);
    let first = rig.holder("-d 1", "1");
    let mut large = rig.tool("gpu-exec -n 2 true").start();
    large.says("waiting for");
    rig.ok("gpu-claim -d 0 --for 2h");
    drop(first.finish());
    eventually("GPU 1 is kept", || rig.ok("gpu-ls devices").contains("reserved"));
    rig.sh("gpu-exec -w 0 -t 10m gpu-claim --for 5h").run().fails(2, "only lent");
    rig.ok("gpu-exec -w 0 -t 10m gpu-claim --for 5m");
}
