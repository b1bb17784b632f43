//! Lending the devices that are kept for a large request, and letting go of them.

use crate::ls::estimates::{assert_about, time};
use crate::rig::*;

const HOUR: i64 = 3600;

/// GPU 0 is idle, and kept for a request for both GPUs. A job that passed it has GPU 1.
pub struct Kept {
    pub large: Running,
    pub passer: Running,
}

impl Kept {
    pub fn behind(rig: &Rig, passers_flags: &str) -> Self {
        let older = rig.holder("-d 0", "0");
        let large = rig.waiter("-n 2");
        let passer = rig.holder(&format!("-d 1 {passers_flags}"), "1");
        older.finish().ok();
        assert_eq!(rig.column("devices", "state"), "reserved claimed");
        Self { large, passer }
    }
}

#[track_caller]
fn assert_lent(rig: &Rig, flags: &str) {
    assert_eq!(rig.ok(&format!("gpu-exec -w 0 {flags} printenv CUDA_VISIBLE_DEVICES")), "0");
}

#[track_caller]
fn assert_refused(rig: &Rig, flags: &str) {
    rig.tool(&format!("gpu-exec -w 0 {flags} true")).run().fails(75, "ahead in the queue");
}

#[test]
fn a_kept_gpu_is_lent_to_a_job_that_will_be_over_before_the_known_start() {
    let rig = Rig::new(2);
    let mut kept = Kept::behind(&rig, "-t 2h");
    let promised = rig.column("queue", "starts_by");
    assert_about(&rig.ls("queue")[0]["starts_by"], time(&rig.ls("claims")[0]["expires"]));
    let borrower = rig.holder("-t 110m", "0");
    assert_eq!(rig.column("queue", "starts_by"), promised);
    borrower.finish().ok();
    assert_eq!(rig.column("devices", "state"), "reserved claimed");
    kept.passer.finish().ok();
    assert_eq!(kept.large.line(), "0,1");
}

#[test]
fn a_kept_gpu_is_refused_to_a_job_whose_limit_or_grace_would_delay_the_known_start() {
    let rig = Rig::new(2);
    let _kept = Kept::behind(&rig, "-t 2h");
    for flags in ["", "-t 0", "-t 121m", "--deadline 121m", "-t 1h -k 61m", "-t 1m -k 0"] {
        assert_refused(&rig, flags);
    }
    for flags in ["-t 1h -k 50m", "--deadline 110m", "-t 9h --deadline 1h", "--preemptible"] {
        assert_lent(&rig, flags);
    }
}

#[test]
fn a_known_start_that_is_sooner_than_backfill_is_not_delayed_either() {
    let rig = Rig::new(2);
    let _kept = Kept::behind(&rig, "-t 15m");
    assert_refused(&rig, "-t 20m");
    assert_lent(&rig, "-t 5m");
}

#[test]
fn a_short_job_borrows_a_kept_gpu_past_a_longer_one_that_waits() {
    let rig = Rig::new(2);
    let mut kept = Kept::behind(&rig, "-t 2h");
    let mut long = rig.waiter("-t 3h");
    let first = rig.holder("-t 10m", "0");
    let mut second = rig.waiter("-t 10m");
    first.finish().ok();
    assert_eq!(second.line(), "0");
    kept.passer.finish().ok();
    second.finish().ok();
    assert_eq!(kept.large.line(), "0,1");
    assert_eq!(long.line_so_far(), None);
    kept.large.finish().ok();
    long.finish().ok();
}

#[test]
fn a_lease_borrows_a_kept_gpu_only_if_it_has_a_fixed_end_that_comes_in_time() {
    let rig = Rig::new(2);
    let _kept = Kept::behind(&rig, "-t 2h");
    for flags in ["--for 3h", "--pid $PPID", ""] {
        rig.tool(&format!("gpu-claim -w 0 {flags}")).run().fails(1, "ahead in the queue");
    }
    assert_eq!(rig.ok("gpu-claim -w 0 --for 1h"), "0");
}

#[test]
fn behind_a_claim_with_no_end_a_kept_gpu_is_lent_for_at_most_backfill() {
    let rig = Rig::new(2);
    let _kept = Kept::behind(&rig, "");
    assert_eq!(rig.column("queue", "starts_by"), "null");
    assert_lent(&rig, "-t 30m");
    assert_lent(&rig, "--preemptible");
    for flags in ["", "-t 31m", "-t 1m -k 0", "-t 1m -k 9h"] {
        assert_refused(&rig, flags);
    }
    rig.config("backfill = '5m'");
    assert_lent(&rig, "-t 5m");
    assert_refused(&rig, "-t 6m");
}

#[test]
fn the_large_request_starts_after_the_loan_when_the_claim_with_no_end_ends_first() {
    let rig = Rig::new(2);
    let mut kept = Kept::behind(&rig, "");
    let borrower = rig.holder("-t 10m", "0");
    kept.passer.finish().ok();
    assert_about(&rig.ls("queue")[0]["starts_by"], time(&rig.ls("claims")[0]["expires"]));
    rig.tool("gpu-exec -w 0 -t 20m true").run().fails(75, "ahead in the queue");
    borrower.finish().ok();
    assert_eq!(kept.large.line(), "0,1");
}

/// The time that GPUs idle for a request is counted from when its waiter notes that in its ticket.
fn await_note_of_idling(rig: &Rig, waiter: &Running) {
    let ticket = format!("state/ticket.{}", rig.ticket_of(waiter));
    let has_note = || rig.read(&ticket).contains(r#""collecting_since":"2"#);
    eventually("it notes that GPUs idle for it", has_note);
}

#[test]
fn gpus_idle_behind_a_claim_with_no_end_for_collect_for_and_twice_that_the_next_time() {
    let rig = Rig::new(2);
    rig.use_fake_clock();
    let mut kept = Kept::behind(&rig, "");
    await_note_of_idling(&rig, &kept.large);
    let mut endless = rig.waiter("");
    rig.pass_time(HOUR - 600);
    assert_refused(&rig, "");
    rig.pass_time(601);
    assert_eq!(endless.line(), "0");

    kept.passer.finish().ok();
    assert_eq!(rig.column("devices", "state"), "claimed reserved");
    await_note_of_idling(&rig, &kept.large);
    rig.pass_time(2 * HOUR - 600);
    assert_refused(&rig, "");
    rig.pass_time(601);
    eventually("it lets go", || rig.column("devices", "state") == "claimed idle");
    endless.finish().ok();
    assert_eq!(kept.large.line(), "0,1");
}

#[test]
fn collect_for_can_be_set_and_the_estimate_of_a_later_request_allows_for_it() {
    let rig = Rig::new(2);
    rig.use_fake_clock();
    rig.config("collect_for = '10m'");
    let kept = Kept::behind(&rig, "");
    await_note_of_idling(&rig, &kept.large);
    let mut later = rig.waiter("");
    let queue = rig.ls("queue");
    assert_eq!(queue[0]["starts_by"], Value::Null);
    assert_about(&queue[1]["starts_by"], time(&rig.ls("claims")[0]["started"]) + 600);
    rig.pass_time(601);
    assert_eq!(later.line(), "0");
}

#[test]
fn gpus_stay_kept_past_collect_for_when_the_start_is_known() {
    let rig = Rig::new(2);
    rig.use_fake_clock();
    let mut kept = Kept::behind(&rig, "-t 9h");
    rig.pass_time(5 * HOUR);
    assert_refused(&rig, "-t 5h");
    assert_lent(&rig, "-t 3h");
    kept.passer.finish().ok();
    assert_eq!(kept.large.line(), "0,1");
}
