//! A step of the wall clock changes no order and no end, and a booking that is in use stays begun.

use crate::claim::bookings::{HOUR, with_clock};
use crate::rig::*;

#[test]
fn a_booking_in_use_stays_begun() {
    let rig = with_clock(1);
    rig.ok("gpu-claim --from +2h --for 1h --tag mine");
    rig.pass_time(2 * HOUR + 60);
    let job = rig.holder("--claim mine", "0");
    rig.step_clock(-HOUR);
    rig.sh("gpu-exec -w 0 -t 1m true").run().fails(75, "not obtained");
    job.finish().ok();
    rig.sh("gpu-exec -w 0 -t 1m true").run().fails(75, "not obtained");
    rig.ok("gpu-exec -w 0 --claim mine true");
}

#[test]
fn a_claim_that_has_yet_to_be_confirmed_keeps_a_booking_out_that_it_never_saw() {
    let rig = with_clock(1);
    let job = rig.holder("", "0");
    let claim = format!("state/{}", rig.state_files("claim.")[0]);
    job.signal(Signal::SIGSTOP);
    rig.ok("gpu-claim --from +1m --for 1h --tag mine");
    // As if the claimant had begun after the booking's start, and paused after its verification.
    rig.ok(&format!("chmod 444 $RIG/{claim}"));
    let booking = rig.state_files("claim.").into_iter().find(|it| !claim.ends_with(it)).unwrap();
    let (path, earlier) =
        (format!("state/{booking}"), r#""started":"2020-01-01T00:00:00Z","was":"#);
    let modified = rig.path(&path).metadata().unwrap().modified().unwrap();
    let content = rig.read(&path).replace(r#""started":"#, earlier);
    let mut file = std::fs::File::create(rig.path(&path)).unwrap();
    std::io::Write::write_all(&mut file, content.as_bytes()).unwrap();
    file.set_modified(modified).unwrap();
    rig.sh("gpu-exec -w 0 --claim mine true").run().fails(75, "not obtained");
}

#[test]
fn a_newcomer_does_not_pass_a_waiter() {
    for step in [-HOUR, HOUR] {
        let rig = with_clock(1);
        let mut running = rig.holder("", "0");
        let (first, second) = (rig.waiter("--tag first"), rig.waiter("--tag second -t 1h"));
        running.finish().ok();
        running = first.ready();
        rig.step_clock(step);
        let third = rig.waiter("--tag third -t 2h");
        assert_eq!(rig.column("queue", "tag"), "second third");
        assert!(rig.ls("queue").iter().all(|row| row["waiting_s"].as_f64() < Some(600.0)));
        running.finish().ok();
        second.ready().finish().ok();
        third.ready();
    }
}

#[test]
fn a_job_is_not_ended_on_a_device_that_it_has_leased_since() {
    let rig = with_clock(2);
    let work = "echo ready; read go; gpu-claim -d 1 --for 1h >/dev/null; CUDA_VISIBLE_DEVICES=1 use-gpu 2000 sh -c 'echo on; exec cat'";
    rig.script("leases", &format!("unset GPU_CLAIM CUDA_VISIBLE_DEVICES; {work}"));
    rig.record_calls();
    let mut job = rig.tool("gpu-exec --enforce -d 0 leases").start().ready();
    rig.step_clock(-60);
    job.send("go\n");
    job.line();
    let before = rig.readings_of(1);
    eventually("the job has been judged twice", || rig.readings_of(1) > before + 2);
    job.finish().ok();
}

#[test]
fn a_booking_keeps_its_end_if_the_clock_is_set_while_it_is_made() {
    let rig = Rig::new(1);
    rig.use_fake_clock();
    // After this the GPUs are in the notes, so the next draft is that of a claim.
    rig.ok("gpu-exec true");
    let booker =
        rig.tool("env STOP_AT_DRAFT=1 gpu-claim --from +1d --for 3h --format json").start();
    eventually("it has made a draft", || is_stopped(booker.pid()));
    rig.step_clock(2 * 3600);
    booker.signal(Signal::SIGCONT);
    let booked: serde_json::Value = serde_json::from_str(&booker.finish().ok()).unwrap();
    assert_eq!(rig.ls("claims")[0]["expires"], booked["expires"]);
}
