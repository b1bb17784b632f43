//! What a booking does to jobs, before and after it begins.

use super::{HOUR, MINUTE, with_clock};
use crate::reap::node::{KILL, Node, assert_alive};
use crate::rig::*;

#[test]
fn a_booking_keeps_off_only_the_jobs_that_would_run_into_it() {
    let rig = Rig::new(1);
    rig.ok("gpu-claim --from +1h --for 1h");
    for flags in ["", "-t 2h", "-t 59m -k 90s", "-t 10m -k 0", "-m 1G"] {
        rig.sh(&format!("gpu-exec -w 0 {flags} true")).run().fails(75, "booked");
    }
    for flags in ["-t 50m", "--deadline 50m", "--preemptible", "-m 1G -t 10m"] {
        rig.ok(&format!("gpu-exec -w 0 {flags} true"));
    }
    // A job goes on after its start-up time, and nobody knows when a process will end.
    for flags in ["--for 2h", "", "-s 1m", "--pid $$"] {
        rig.sh(&format!("gpu-claim -w 0 {flags}")).run().fails(1, "booked");
    }
    assert_eq!(rig.ok("gpu-claim -w 0 --for 50m"), "0");
}

#[test]
fn a_job_that_a_booking_keeps_off_starts_when_that_is_cancelled_or_over() {
    let rig = with_clock(1);
    let ends: [&dyn Fn(); 2] =
        [&|| drop(rig.ok("gpu-claim --release --tag t")), &|| rig.pass_time(2 * HOUR)];
    for end in ends {
        rig.ok("gpu-claim --from +1h --for 1h --tag t");
        let mut job = rig.job("");
        rig.await_tickets(1);
        end();
        assert_eq!(job.line(), "0");
        job.finish().ok();
    }
}

#[test]
fn a_job_waits_for_its_booking_and_runs_in_it() {
    let rig = with_clock(2);
    let id = rig.ok("gpu-claim -d 1 --from +2h --for 1h --tag demo --format id");
    for name in ["demo", &id] {
        rig.sh(&format!("gpu-exec -w 0 --claim {name} true")).run().fails(75, "book");
    }
    let mut job = rig.job("--claim demo");
    job.says("book");
    rig.pass_time(2 * HOUR);
    assert_eq!(job.line(), "1");
    assert!(rig.ls("claims").iter().any(|claim| claim["parent"] == id));
    job.finish().ok();
    assert_eq!(rig.ok("gpu-idle --format list"), "0");
}

#[test]
fn a_booking_takes_effect_on_a_busy_device_only_when_that_claim_ends() {
    let rig = with_clock(2);
    let mut earlier = rig.holder("-d 0", "0");
    rig.ok("gpu-claim -n 2 --from +1h --for 5h --tag demo");
    let mut outsider = rig.job("-d 0");
    rig.await_tickets(1);
    rig.pass_time(HOUR + MINUTE);
    assert_eq!(rig.ok("gpu-exec -w 0 --claim demo printenv CUDA_VISIBLE_DEVICES"), "1");
    assert_eq!(rig.sh("gpu-exec -w 0 --claim demo -n 2 true").run().code(), 75);
    let mut booked = rig.job("--claim demo -n 2");
    rig.await_tickets(2);
    assert_alive(&mut earlier);
    assert_eq!(booked.line_so_far(), None);
    earlier.finish().ok();
    assert_eq!(booked.line(), "0,1");
    booked.finish().ok();
    assert_eq!(outsider.line_so_far(), None);
    rig.ok("gpu-claim --release --tag demo");
    assert_eq!(outsider.line(), "0");
}

#[test]
fn a_preemptible_job_yields_when_the_booking_begins() {
    let rig = with_clock(1);
    rig.ok("gpu-claim --from +1h --for 1h --tag demo");
    let mut sweep = rig.holder("--preemptible", "0");
    rig.pass_time(HOUR);
    assert_eq!(sweep.exit().code(), Some(76));
    assert_eq!(rig.ok("gpu-exec --claim demo printenv CUDA_VISIBLE_DEVICES"), "0");
}

#[test]
fn gpu_reap_spares_an_earlier_job_on_a_booked_device() {
    let node = Node::new(1);
    node.use_fake_clock();
    let mut job = node.ordinary(&format!("gpu-exec use-gpu 100 {HOLD}")).start().ready();
    node.ok("gpu-claim --from +1h --for 1h");
    for wait in [0, HOUR + MINUTE] {
        node.pass_time(wait);
        let rows: Vec<Value> =
            serde_json::from_str(&node.reap(&format!("{KILL} --all --json")).ok()).unwrap();
        assert!(rows.len() == 1 && rows[0]["action"] == "covered", "{rows:?}");
        assert_alive(&mut job);
    }
}

#[test]
fn a_booking_covers_its_owners_processes_only_once_it_has_begun() {
    let node = Node::new(1);
    node.use_fake_clock();
    node.ordinary("gpu-claim --from +1h --for 1h").run().ok();
    let early = node.intruder("0");
    node.expect("--grace 0", 1, &[(early.pid(), "listed")]);
    node.pass_time(HOUR);
    node.expect("--grace 0", 0, &[(early.pid(), "covered")]);
}

#[test]
fn a_booking_is_no_way_round_a_hold() {
    let rig = Rig::new(2);
    let book = |flags: &str| rig.ordinary(&format!("gpu-claim --from +2s --for 1h {flags}")).run();
    rig.write("etc/hold", "new driver");
    rig.record_calls();
    book("").fails(1, "the host is on hold: new driver");
    assert_eq!(rig.callers("nvml"), [0; 0]);
    rig.ok("mv $RIG/etc/hold $RIG/etc/hold.0");
    book("-n 2").fails(1, "GPU 0 is on hold: new driver");
    assert_eq!(book("-n 1-2").ok(), "1");
}
