//! A far booking idles nothing: a job with no limit starts, with one that lifts again.

use super::{end_of, time_of};
use crate::claim::bookings::{HOUR, with_clock};
use crate::rig::*;

#[test]
fn a_minute_booked_next_week_stops_no_plain_job() {
    let rig = Rig::new(2);
    let booked = rig.sh("gpu-claim -n all --from +6d --for 1m --tag far").run();
    assert!(booked.stderr.contains("a new job with no limit may get GPUs 0,1"), "{booked:?}");
    assert_eq!(rig.ok("gpu-idle --format list"), "0,1");
    let mut job = rig.holder("-n all --tag job", "0,1");
    assert!(job.says("the job's limit on GPUs 0,1 is").contains("has a booking from"));
    assert_eq!(end_of(&rig, "job").unwrap() + 30, time_of(&rig, "far", "from").unwrap());
}

#[test]
fn it_takes_a_device_with_no_booking_first_and_then_the_one_that_is_booked_last() {
    let rig = Rig::new(3);
    rig.ok("gpu-claim -d 0 --from +2h --for 1h; gpu-claim -d 1 --from +3h --for 1h");
    assert_eq!(rig.ok("gpu-exec -n 1-3 printenv CUDA_VISIBLE_DEVICES"), "2");
    let _jobs = ["2", "1", "0"].map(|device| rig.holder("", device));
}

#[test]
fn gpu_idle_is_answered_as_gpu_exec_is() {
    let rig = Rig::new(3);
    rig.ok("gpu-claim -d 0 --from +30m --for 1h; gpu-claim -d 1 --from +3h --for 1h");
    for (flags, free) in
        [("", "1,2"), ("-t 0", "2"), ("-t 10m", "0,1,2"), ("-t 2h", "1,2"), ("-t 4h", "2")]
    {
        assert_eq!(rig.ok(&format!("gpu-idle {flags} --format list")), free, "{flags}");
        for device in ["0", "1", "2"] {
            let ran = rig.sh(&format!("gpu-exec -w 0 -d {device} {flags} true")).run();
            assert_eq!(ran.code() == 0, free.contains(device), "{flags} on {device}");
        }
    }
    rig.sh("gpu-exec -w 0 -n 3 -t 0 true").run().fails(75, "1 free, 2 booked");
}

#[test]
fn the_limit_moves_to_the_next_booking_and_then_lifts() {
    let rig = Rig::new(1);
    rig.ok("gpu-claim --from +2h --for 1h --tag first");
    let _job = rig.holder("--tag job", "0");
    rig.ok("gpu-claim --from +5h --for 1h --tag second; gpu-claim --release --tag first");
    let second = time_of(&rig, "second", "from").unwrap();
    eventually("the limit has moved", || end_of(&rig, "job") == Some(second - 30));
    rig.ok("gpu-claim --release --tag second");
    eventually("the limit has lifted", || end_of(&rig, "job").is_none());
}

#[test]
fn a_limit_that_was_set_by_hand_does_not_lift() {
    let rig = with_clock(1);
    rig.ok("gpu-claim --from +2h --for 1h --tag far");
    let mut job = rig.holder("--tag job", "0");
    job.says("the job's limit");
    rig.ok("gpu-claim --renew --tag job --for 1h; gpu-claim --release --tag far");
    rig.pass_time(HOUR);
    job.wait_for_its_end().fails(124, "reached the limit of 1h");
}

#[test]
fn a_detached_job_is_warned_in_its_log_and_ended_for_the_booking() {
    let rig = with_clock(1);
    rig.ok("gpu-claim --from +2h --for 1h --tag far");
    let started = rig.sh("gpu-exec --detach --log-dir logs sleep 600").run();
    assert!(started.stderr.contains("the job's limit on GPU 0"), "{started:?}");
    let log = || rig.ok("cat logs/*");
    rig.pass_time(2 * HOUR - 120);
    eventually("it is warned", || log().contains("the time limit is in"));
    rig.pass_time(100);
    eventually("it is ended", || log().contains("the time limit ended the job"));
    assert!(log().lines().last().unwrap().contains("has a booking from"), "{}", log());
}

#[test]
fn a_claim_with_no_job_to_end_lapses() {
    let rig = with_clock(1);
    rig.ok("gpu-claim --from +2h --for 1h --tag far");
    let process = rig.tool("cat").start();
    let claimed = rig.sh(&format!("gpu-claim -w 0 --pid {} --tag mine", process.pid())).run();
    assert!(claimed.stderr.contains("you have GPU 0 until"), "{claimed:?}");
    assert_eq!(end_of(&rig, "mine"), time_of(&rig, "far", "from"));
    rig.pass_time(2 * HOUR);
    eventually("it has lapsed", || rig.column("claims", "tag") == "far");
}

#[test]
fn a_job_in_ones_own_booking_runs_until_the_next() {
    let rig = with_clock(1);
    rig.ok("gpu-claim --from +1m --for 20m --tag mine; gpu-claim --from +30m --for 1h --tag next");
    rig.pass_time(60);
    let _job = rig.holder("--claim mine --tag job", "0");
    assert_eq!(end_of(&rig, "job").unwrap() + 30, time_of(&rig, "next", "from").unwrap());
}

#[test]
fn ones_own_far_booking_of_another_device_does_not_stop_a_job_under_a_cap() {
    let rig = Rig::new(2);
    rig.config("max_gpus_per_user = 1");
    rig.ordinary("gpu-claim -d 0 --from +2d --for 1h --tag far").run().ok();
    let mut job = rig.ordinary(&format!("gpu-exec -w 0 -d 1 --tag job {HOLD}")).start().ready();
    job.says("max_gpus_per_user");
    assert_eq!(end_of(&rig, "job").unwrap() + 30, time_of(&rig, "far", "from").unwrap());
}

#[test]
fn a_renewed_limit_is_named_in_full() {
    let rig = with_clock(1);
    let job = rig.holder("-t 30 --tag job", "0");
    rig.ok("gpu-claim --renew --tag job --for +20s");
    rig.pass_time(60);
    job.wait_for_its_end().fails(124, "the limit of 50s");
}
