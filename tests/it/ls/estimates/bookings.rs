//! Bookings in gpu-ls's tables.

use super::*;

fn usage(rig: &Rig) -> (u64, f64) {
    let row = &rig.ls("usage")[0];
    (row["jobs"].as_u64().unwrap(), row["gpu_hours"].as_f64().unwrap())
}

#[test]
fn a_booking_is_listed_once_with_all_its_devices_before_and_after_it_begins() {
    let rig = Rig::new(2);
    rig.use_fake_clock();
    let earlier = rig.tool(&format!("gpu-exec -d 0 use-gpu 9000 {HOLD}")).start().ready();
    rig.ok("gpu-claim -n 2 --from +2h --for 1h --tag demo");
    let assert_listed = || {
        let claims = rig.ls("claims");
        assert_eq!(rig.column("claims", "devices"), "0 0,1");
        assert_eq!(rig.column("claims", "in_use"), "true false");
        assert_about(&claims[1]["from"], time(&claims[0]["started"]) + 2 * HOUR);
        assert_about(&claims[1]["expires"], time(&claims[1]["from"]) + HOUR);
    };
    assert_listed();
    assert_eq!(rig.column("devices", "state"), "claimed idle");
    let reason = rig.ls("devices")[1]["reason"].to_string();
    assert!(reason.contains("booked by "), "{reason}");
    rig.pass_time(2 * HOUR + 60);
    assert_listed();
    assert_eq!(rig.column("devices", "state"), "claimed claimed");
    earlier.finish().ok();
    assert_eq!(rig.column("claims", "devices"), "0,1");
    assert_about(&rig.ls("devices")[0]["free_by"], time(&rig.ls("claims")[0]["expires"]));
}

#[test]
fn a_job_that_would_run_into_a_booking_starts_by_its_end() {
    let rig = Rig::new(1);
    rig.ok("gpu-claim --from +2h --for 1h");
    let _waiter = rig.waiter("-t 3h");
    assert_about(&rig.ls("queue")[0]["starts_by"], time(&rig.ls("claims")[0]["expires"]));
}

#[test]
fn a_job_that_waits_for_its_booking_starts_by_its_beginning() {
    let rig = Rig::new(1);
    rig.ok("gpu-claim --from +2h --for 1h --tag demo");
    let _waiter = rig.waiter("--claim demo");
    assert_about(&rig.ls("queue")[0]["starts_by"], time(&rig.ls("claims")[0]["from"]));
}

#[test]
fn history_and_usage_count_a_booking_only_as_far_as_it_has_gone() {
    let rig = Rig::new(2);
    rig.use_fake_clock();
    rig.ok("gpu-claim -n 2 --from +2h --for 4h");
    assert_eq!([rig.ok("gpu-ls history --json"), rig.ok("gpu-ls usage --json")], ["[]"; 2]);
    rig.pass_time(3 * HOUR);
    assert_eq!(rig.column("history", "outcome"), "running");
    let (jobs, hours) = usage(&rig);
    assert!(jobs == 1 && (1.99..2.1).contains(&hours), "{jobs} jobs, {hours} hours");
    rig.pass_time(9 * HOUR);
    assert_eq!(rig.column("history", "outcome"), "expired");
    assert_eq!(usage(&rig), (1, 8.0));
}

#[test]
fn a_booking_that_was_released_before_it_began_is_in_neither_history_nor_usage() {
    let rig = Rig::new(1);
    rig.use_fake_clock();
    rig.ok("gpu-claim --from +2h --for 4h --tag demo; gpu-claim --release --tag demo");
    for _ in 0..3 {
        assert_eq!([rig.ok("gpu-ls history --json"), rig.ok("gpu-ls usage --json")], ["[]"; 2]);
        rig.pass_time(4 * HOUR);
    }
}

#[test]
fn a_lease_that_seems_to_end_before_it_began_because_the_clock_was_put_back_is_still_listed() {
    let rig = Rig::new(1);
    rig.use_fake_clock();
    rig.ok("gpu-claim --for 4h --tag demo");
    rig.step_clock(-HOUR);
    rig.ok("gpu-claim --release --tag demo");
    assert!(rig.column("history", "outcome").contains("released"));
}
