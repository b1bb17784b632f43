//! gpu-claim --renew: adding to a lease, moving a job's limit, and what stands in the way.

use crate::claim::bookings::{HOUR, MINUTE, minutes, with_clock};
use crate::reap::node::{STUBBORN, assert_alive};
use crate::rig::*;
use crate::terminal::Terminal;

fn renew(rig: &Rig, flags: &str) -> Finished {
    rig.sh(&format!("gpu-claim --renew {flags}")).run()
}

#[test]
fn a_plus_adds_to_what_is_left_of_a_lease() {
    let rig = with_clock(1);
    rig.ok("gpu-claim --for +1h --tag t");
    rig.pass_time(20 * MINUTE);
    for (length, total) in [("+1h", 120), ("+15m", 135), ("1h", 80)] {
        let renewed = renew(&rig, &format!("--tag t --for {length}"));
        assert_eq!((renewed.code(), minutes(&rig)), (0, total), "{length}");
        assert_eq!(renewed.stderr.is_empty(), !length.starts_with('+'), "{renewed:?}");
    }
    for length in ["+", "+0", "+-1h", "+soon"] {
        renew(&rig, &format!("--tag t --for {length}")).fails(2, "--for");
    }
}

#[test]
fn a_renewal_says_its_new_end_on_a_terminal() {
    let rig = Rig::new(1);
    rig.ok("gpu-claim --for 1h --tag t");
    Terminal::start(rig.tool("gpu-claim --renew --tag t --for 2h"), 80).shows("now lasts until");
}

#[test]
fn max_lease_bounds_what_is_left_and_what_is_added_together() {
    let rig = with_clock(1);
    rig.config("max_lease = '2h'");
    rig.ordinary("gpu-claim --for 90m --tag t").run().ok();
    let add = || rig.ordinary("gpu-claim --renew --tag t --for +1h").run();
    add().fails(2, "max_lease is 2h");
    rig.pass_time(HOUR);
    add().ok();
    assert_eq!(minutes(&rig), 150);
}

#[test]
fn a_jobs_limit_is_moved_by_its_id_tag_or_device() {
    let rig = Rig::new(1);
    let _job = rig.holder("-t 1h --tag t", "0");
    let id = rig.column("claims", "id");
    for (how, total) in
        [(&*format!("{id} --for +1h"), 120), ("--tag t --for 5h", 300), ("-d 0 --for 10m", 10)]
    {
        let printed: Value =
            serde_json::from_str(&renew(&rig, &format!("{how} --format json")).ok()).unwrap();
        assert_eq!(minutes(&rig), total, "{how}");
        assert_eq!(printed["expires"], rig.column("claims", "expires"));
    }
    renew(&rig, &id).fails(2, "--for DUR");
    renew(&rig, &format!("{id} -s 30")).fails(2, "--for DUR");
}

#[test]
fn a_job_without_a_limit_can_be_given_one_but_has_none_to_add_to() {
    let rig = Rig::new(1);
    let _job = rig.holder("", "0");
    renew(&rig, "-d 0 --for +1h").fails(2, "no limit to add to");
    renew(&rig, "-d 0 --for 1h").ok();
    assert_eq!(minutes(&rig), 60);
}

#[test]
fn a_job_that_is_being_ended_is_not_renewed() {
    let rig = Rig::new(1);
    let mut job = rig.tool(&format!("gpu-exec -t 1h -k 1h {STUBBORN}")).start().ready();
    renew(&rig, "-d 0 --for 0.000001s").ok();
    renew(&rig, "-d 0 --for +1h").fails(1, "past its limit");
    assert_alive(&mut job);
}

#[test]
fn a_device_names_the_lease_or_the_outer_job_and_not_the_jobs_inside() {
    let rig = Rig::new(2);
    let lease = rig.ok("gpu-claim -d 0 --for 1h --format id");
    let _in_the_lease = rig.holder(&format!("--claim {lease} -t 10m"), "0");
    assert_eq!(renew(&rig, "-d 0 --for +1h --format id").ok(), lease);
    let mut outer = rig
        .tool(&format!(
            "gpu-exec -d 1 -t 1h sh -c 'echo $GPU_CLAIM; exec \"$@\"' - gpu-exec {HOLD}"
        ))
        .start();
    let (id, _) = (outer.line(), outer.line());
    assert_eq!(renew(&rig, "-d 1 --for +1h --format id").ok(), id);
}

#[test]
fn max_timeout_bounds_a_jobs_whole_run() {
    let rig = with_clock(1);
    rig.config("max_timeout = '2h'");
    let _job = rig.ordinary(&format!("gpu-exec -t 1h {HOLD}")).start().ready();
    let renew = |length| rig.ordinary(&format!("gpu-claim --renew -d 0 --for {length}")).run();
    rig.pass_time(30 * MINUTE);
    for length in ["+61m", "91m"] {
        renew(length).fails(2, "max_timeout is 2h");
    }
    assert_eq!(minutes(&rig), 60);
    renew("+1h").ok();
    rig.config("max_timeout = '1h'");
    renew("80m").ok();
    assert_eq!(minutes(&rig), 110);
}

#[test]
fn max_timeout_counts_a_long_grace_and_spares_a_preemptible_job() {
    let rig = Rig::new(2);
    rig.config("max_timeout = '2h'");
    let _jobs = ["-d 0 -k 1h", "-d 1 --preemptible"]
        .map(|flags| rig.ordinary(&format!("gpu-exec -t 1h {flags} {HOLD}")).start().ready());
    rig.ordinary("gpu-claim --renew -d 0 --for +30m").run().fails(2, "max_timeout is 2h");
    rig.ordinary("gpu-claim --renew -d 1 --for +9h").run().ok();
}

#[test]
#[ignore = "needs root"]
fn only_its_owner_and_root_move_a_jobs_limit_and_root_may_pass_max_timeout() {
    let rig = Rig::new(1);
    rig.config("max_timeout = '2h'");
    let _job = rig.job_of(ALICE, "-t 1h").ready();
    let line = format!("gpu-claim --renew {} --for +5h", rig.column("claims", "id"));
    rig.sh(&line).user(BOB).run().fails(2, "belongs to");
    rig.sh("gpu-claim --renew -d 0 --for 1s").user(BOB).run().fails(1, "no such lease or job");
    assert_eq!(minutes(&rig), 60);
    rig.ok(&line);
    assert_eq!((minutes(&rig), rig.column("claims", "user")), (360, ALICE.to_string()));
}

#[test]
fn no_job_lease_or_booking_is_renewed_into_a_booking() {
    let rig = Rig::new(3);
    let _job = rig.holder("-d 0 -t 1h --tag job", "0");
    rig.ok(
        "gpu-claim -d 1 --for 1h --tag lease && gpu-claim -d 2 --from +30m --for 30m --tag early",
    );
    rig.ok("gpu-claim -n 3 --from +2h --for 1h");
    let before = rig.column("claims", "expires");
    for tag in ["job", "lease", "early"] {
        renew(&rig, &format!("--tag {tag} --for +61m")).fails(1, "booking of GPU 0,1,2 from");
        renew(&rig, &format!("--tag {tag} --for +9h -E 7")).fails(7, "booking");
    }
    assert_eq!(rig.column("claims", "expires"), before);
    for tag in ["job", "lease", "early"] {
        renew(&rig, &format!("--tag {tag} --for +50m")).ok();
    }
}

#[test]
fn a_refusal_for_one_of_several_claims_changes_none() {
    let rig = Rig::new(2);
    let _jobs = ["0", "1"].map(|device| rig.holder(&format!("-d {device} -t 1h --tag t"), device));
    rig.ok("gpu-claim -d 1 --from +2h --for 1h");
    let before = rig.column("claims", "expires");
    renew(&rig, "--tag t --for +2h").fails(1, "booking");
    assert_eq!(rig.column("claims", "expires"), before);
    assert_eq!(renew(&rig, "--tag t --for +10m").ok().lines().count(), 2);
}

#[test]
fn a_loan_is_renewed_only_as_far_as_it_delays_nobody() {
    for borrower in [format!("gpu-exec -t 10m {HOLD}"), "gpu-claim --for 10m".into()] {
        let rig = Rig::new(2);
        let first = rig.holder("-d 0", "0");
        let large = rig.job("-n 2");
        rig.await_tickets(1);
        // The younger job passes the large request, for which both devices are then kept.
        let _younger = rig.holder("-d 1 -t 2h", "1");
        first.finish().ok();
        let mut loan = rig.tool(&borrower).start();
        assert_eq!(loan.line(), "0");
        renew(&rig, "-d 0 --for +1h").ok();
        renew(&rig, "-d 0 --for +1h").fails(1, "kept for");
        drop(large);
        renew(&rig, "-d 0 --for +1h").ok();
    }
}

#[test]
fn a_renewal_that_shortens_a_job_says_so_even_into_a_pipe() {
    let rig = Rig::new(1);
    let _job = rig.holder("-t 8h --tag t", "0");
    assert_eq!(renew(&rig, "t --for 9h").stderr, "");
    assert!(renew(&rig, "t --for 1h").stderr.contains("now lasts until"));
}
