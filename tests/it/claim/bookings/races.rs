//! Two bookings never overlap, whoever races.

use super::with_clock;
use crate::rig::*;

fn all_at_once(rig: &Rig, flags: impl IntoIterator<Item = String>) -> Vec<Finished> {
    let start = |flags| rig.tool(&format!("gpu-claim {flags}")).start();
    let racers: Vec<Running> = flags.into_iter().map(start).collect();
    racers.into_iter().map(Running::finish).collect()
}

/// Returns how many bookings there are. The times are all in UTC, so they compare as text.
#[track_caller]
fn assert_no_overlap(rig: &Rig) -> usize {
    let bookings = rig.ls("claims");
    for (at, one) in bookings.iter().enumerate() {
        for other in &bookings[..at] {
            let ends_first = |a: &Value, b: &Value| a["expires"].as_str() <= b["from"].as_str();
            let devices = |booking: &Value| booking["devices"].as_str().unwrap().to_owned();
            let shares = devices(one).split(',').any(|gpu| devices(other).contains(gpu));
            assert!(!shares || ends_first(one, other) || ends_first(other, one), "{one}\n{other}");
        }
    }
    bookings.len()
}

#[test]
fn of_many_who_book_the_same_time_as_many_succeed_as_there_are_devices() {
    for _ in 0..3 {
        let rig = Rig::new(4);
        let racers = all_at_once(&rig, vec!["--from 'tomorrow 09:00' --for 1h".into(); 12]);
        let mut results: Vec<_> = racers.iter().map(|it| (it.code(), it.stdout.trim())).collect();
        results.sort();
        assert_eq!(results[..4], [(0, "0"), (0, "1"), (0, "2"), (0, "3")], "{racers:?}");
        assert_eq!((&results[4..], assert_no_overlap(&rig)), (&[(1, ""); 8][..], 4));
    }
}

#[test]
fn racing_bookings_of_mixed_sizes_and_times_never_overlap() {
    for seed in 0..4 {
        let (rig, mut random) = (Rig::new(4), fastrand::Rng::with_seed(seed));
        let flags = (0..20).map(|_| {
            let (count, hour, hours) = (random.u8(1..4), random.u8(9..14), random.u8(1..4));
            format!("-n {count} --from 'tomorrow {hour}:00' --for {hours}h")
        });
        let racers = all_at_once(&rig, flags);
        assert!(racers.iter().all(|racer| racer.code() < 2), "{racers:?}");
        let booked = racers.iter().filter(|racer| racer.code() == 0).count();
        assert!(booked > 1 && booked == assert_no_overlap(&rig), "{racers:?}");
    }
}

#[test]
fn racing_bookings_with_one_tag_all_get_the_same_one() {
    for gpus in [1, 8] {
        let rig = Rig::new(gpus);
        let racers = all_at_once(&rig, vec!["--from +2h --for 1h --tag t --format id".into(); 8]);
        let ids: Vec<String> = racers.into_iter().map(Finished::ok).collect();
        assert_eq!(ids, vec![rig.column("claims", "id"); 8]);
    }
}

#[test]
fn of_a_renewal_and_the_bookings_that_race_it_exactly_one_succeeds() {
    for round in 0..20 {
        let rig = Rig::new(1);
        rig.ok("gpu-claim --from 'tomorrow 09:00' --for 1h --tag first");
        let mut flags = vec!["--from 'tomorrow 10:00' --for 1h".to_owned(); 3];
        flags.insert(round % 4, "--renew --tag first --for +1h".into());
        let racers = all_at_once(&rig, flags);
        let mut codes: Vec<i32> = racers.iter().map(Finished::code).collect();
        codes.sort();
        assert_eq!(codes, [0, 1, 1, 1], "{racers:?}");
        assert_no_overlap(&rig);
    }
}

#[test]
fn nobody_books_the_time_that_a_paused_renewal_is_about_to_take() {
    let rig = with_clock(1);
    rig.ok("gpu-claim --from 'tomorrow 09:00' --for 1h --tag first");
    let mut renewal =
        rig.tool("env DIE_AT_STAMP=1 gpu-claim --renew --tag first --for +1h").start();
    eventually("it is about to stamp", || is_stopped(renewal.pid()));
    let other = rig.sh("gpu-claim --from 'tomorrow 10:00' --for 1h").run();
    renewal.signal(Signal::SIGCONT);
    renewal.exit();
    assert_eq!((other.code(), assert_no_overlap(&rig)), (1, 1), "{other:?}");
}
