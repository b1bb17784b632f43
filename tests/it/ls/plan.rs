//! `gpu-ls plan`: the picture, and the same spans as rows.

use crate::rig::*;

/// GPU 0 has a job with a limit and a waiter after it, 1 a job with none, 2 a booking and 3 a squatter.
fn busy_host() -> (Rig, Vec<Running>) {
    let rig = Rig::new(4);
    rig.ok("gpu-claim -d 2 --from +3h --for 2h --tag talk; gpu-claim -d 2 --from +3d --for 1h");
    let jobs = vec![
        rig.holder("-d 0 -t 2h", "0"),
        rig.holder("-d 1", "1"),
        rig.squatter("3", 5000),
        rig.waiter("-d 0 -t 2h --tag next"),
        rig.waiter("-d 1 --tag stuck"),
    ];
    (rig, jobs)
}

/// The signs of a row, without the names and times that are written over them.
fn shape(line: &str) -> String {
    let mut signs: Vec<char> = line.chars().filter(|sign| "=-#.?~x>".contains(*sign)).collect();
    signs.dedup();
    signs.into_iter().collect()
}

#[test]
fn the_picture_reads_without_colour() {
    let (rig, _jobs) = busy_host();
    let picture = rig.ok("gpu-ls plan");
    let lines: Vec<&str> = picture.lines().collect();
    assert!(lines[0].starts_with("GPU |now") && !picture.contains('\x1b'), "{picture}");
    let shapes: Vec<_> = lines[1..5].iter().map(|line| shape(line)).collect();
    assert_eq!(shapes, ["=-.", "=>", ".#.", "?>"], "{picture}");
    assert!(lines[1..5].iter().all(|line| line.len() == 80), "{picture}");
    for note in ["(next) starts by", "(stuck) waits, and no start", "which is out of view"] {
        assert!(picture.contains(note), "{picture}");
    }
    let week = rig.ok("gpu-ls plan --until 4d --no-header");
    assert_eq!(shape(week.lines().nth(2).unwrap()), ".#.#.", "{week}");
}

#[test]
fn the_rows_are_the_forecast_that_starts_by_comes_from() {
    let (rig, _jobs) = busy_host();
    assert_eq!(rig.column("plan", "state"), "claimed waiting claimed booked booked busy waiting");
    assert_eq!(rig.column("plan", "device"), "0 0 1 2 2 3 null");
    assert_eq!(rig.column("plan --tag next", "from"), rig.column("queue --tag next", "starts_by"));
    assert_eq!(rig.column("plan --until +1h", "state"), "claimed claimed busy waiting");
    assert_eq!(rig.ok("gpu-ls plan --csv").lines().count(), 8);
}

#[test]
fn a_nested_job_shows_only_where_it_outlives_its_lease() {
    let rig = Rig::new(1);
    rig.ok("gpu-claim --for 1h --tag lease");
    let _jobs = ["-t 10m", "-t 3h"]
        .map(|limit| rig.holder(&format!("--claim lease --mem 1G {limit}"), "0"));
    let rows = rig.ls("plan");
    assert_eq!((rows.len(), &rows[1]["from"]), (2, &rows[0]["until"]));
}

#[test]
fn a_job_that_waits_for_its_booking_shows_from_when_that_begins() {
    let rig = Rig::new(1);
    rig.ok("gpu-claim --from +2h --for 1h --tag talk");
    let _waiter = rig.waiter("--claim talk -t 10m");
    let rows = rig.ls("plan");
    assert_eq!((rows.len(), &rows[0]["from"]), (2, &rows[1]["from"]), "{rows:?}");
    assert_eq!(rows[0]["from"], rig.ls("queue")[0]["starts_by"]);
}

#[test]
fn it_can_be_watched_and_refuses_a_time_that_is_past() {
    let rig = Rig::new(1);
    let mut watch = rig.tool("gpu-ls plan --watch --until +2h").start();
    assert!(watch.line().starts_with("GPU |now"));
    rig.sh("gpu-ls plan --until 2020-01-01").run().fails(2, "the plan begins now");
    rig.sh("gpu-ls plan --until soon").run().fails(2, "not a time");
    rig.sh("gpu-ls plan --since 1h").run().fails(2, "for the past");
}
