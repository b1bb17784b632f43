//! Workloads that each show one rule of the queue.

use super::Simulation;
use super::job::{DAY, HOUR, Job, MINUTE, add_stream};
use super::promises::watched;
use crate::model::{Mib, Size};
use crate::policy::forecast::forecast;

/// The second at which each job starts.
fn simulate(jobs: &[Job], seed: u64) -> Vec<i64> {
    watched(jobs, seed, |_, _| {}).iter().map(|runs| runs[0].span.start.as_second()).collect()
}

#[test]
fn mixed_users_sizes_shares_leases_gates_and_nesting_are_all_served() {
    for seed in 0..16 {
        let (mut random, mut jobs) = (fastrand::Rng::with_seed(seed), Vec::new());
        while jobs.len() < 250 {
            let count = random.choice([1, 1, 1, 2, 4]).unwrap();
            let outer = Job {
                gib: random.choice([None, None, Some(10), Some(30), Some(60)]).unwrap(),
                is_lease: random.u8(..4) == 0,
                gated_for: if random.u8(..6) == 0 { random.i64(1..60 * MINUTE) } else { 0 },
                ..Job::new(random.i64(0..DAY), random.u32(1..5), count, random.i64(1..30 * MINUTE))
            };
            let parent = Some(jobs.len());
            jobs.push(outer);
            // Some of these outlive their parent, and some are still waiting when it ends.
            for _ in 0..random.choice([0, 0, 0, 3]).unwrap() {
                let (arrives, runs) = (random.i64(0..outer.runs), random.i64(1..10 * MINUTE));
                let gib = random.choice([None, Some(5), Some(10)]).unwrap();
                jobs.push(Job { parent, gib, ..Job::new(arrives, outer.owner, 1, runs) });
            }
        }
        let starts = simulate(&jobs, seed);
        for (job, start) in jobs.iter().zip(&starts) {
            let arrives = job.arrives + job.parent.map_or(0, |parent| starts[parent]);
            assert!((job.gated_for..DAY).contains(&(start - arrives)), "seed {seed}");
        }
    }
}

#[test]
fn a_large_request_is_served_beside_streams_whatever_its_owner_holds() {
    for (count, gib) in [(1, Some(1)), (1, None)] {
        let mut jobs = vec![
            Job { gib, ..Job::new(0, 1, count, 10 * DAY) },
            Job::new(20 * MINUTE, 1, 3, MINUTE),
        ];
        let stream = |number: i64| {
            Job::new(number * 100, 2 + number as u32 % 5, 1, 9 * MINUTE + number % 50)
        };
        jobs.extend((1..500).map(stream));
        assert!(simulate(&jobs, 1)[1] < 45 * MINUTE, "{gib:?}");
    }
}

#[test]
fn a_sweep_of_large_jobs_does_not_starve_a_small_one() {
    let mut jobs: Vec<Job> =
        (0..100).map(|number| Job::new(0, 1, 2, 10 * MINUTE + number)).collect();
    jobs.push(Job::new(15 * MINUTE, 2, 1, MINUTE));
    assert!(simulate(&jobs, 1)[100] < 22 * MINUTE);
}

#[test]
fn a_newcomer_passes_another_users_sweep_of_a_thousand_jobs() {
    let mut jobs: Vec<Job> =
        (0..1000).map(|number| Job::new(0, 1, 1, 10 * MINUTE + number % 7)).collect();
    jobs.push(Job::new(25 * MINUTE, 2, 1, MINUTE));
    jobs.push(Job::new(45 * MINUTE, 3, 4, MINUTE));
    let starts = simulate(&jobs, 1);
    assert!(starts[1000] < 31 * MINUTE, "the next free GPU");
    assert!(starts[1001] < 62 * MINUTE, "the round after the jobs that were running");
    assert!(starts[..1000].is_sorted());
}

#[test]
fn a_request_for_all_four_behind_a_three_day_job_does_not_idle_the_other_three() {
    let mut jobs = vec![Job::new(0, 1, 1, 3 * DAY), Job::new(1, 2, 4, MINUTE)];
    jobs.extend((0..300).map(|_| Job::new(2, 3, 1, 60 * MINUTE)));
    let starts = simulate(&jobs, 1);
    assert_eq!(starts[2..].iter().filter(|start| **start < 3 * DAY).count(), 3 * 72);
    assert!((3 * DAY..3 * DAY + 60 * MINUTE).contains(&starts[1]));
}

#[test]
fn a_stream_of_small_shares_starves_neither_a_large_share_nor_a_whole_device() {
    for gib in [Some(70), None] {
        let mut jobs: Vec<Job> = (0..400)
            .map(|number| Job {
                gib: Some(20),
                ..Job::new(0, 1, 1, 10 * MINUTE + number * 37 % 300)
            })
            .collect();
        jobs.push(Job { gib, ..Job::new(MINUTE, 2, 1, MINUTE) });
        assert!(simulate(&jobs, 1)[400] < 32 * MINUTE);
    }
}

#[test]
fn a_user_whose_oldest_ticket_is_stuck_does_not_go_first_with_the_rest() {
    let mut jobs = vec![Job::new(0, 3, 1, 5 * DAY), Job::new(1, 1, 4, MINUTE)];
    jobs.extend((0..300).map(|_| Job::new(2, 1, 1, 60 * MINUTE)));
    jobs.push(Job::new(2 * DAY, 2, 1, MINUTE));
    assert!(simulate(&jobs, 1)[302] <= 2 * DAY + 60 * MINUTE);
}

#[test]
fn a_stream_of_long_jobs_with_no_limits_does_not_starve_a_request_that_keeps_letting_go() {
    let (mut random, mut jobs) = (fastrand::Rng::with_seed(1), vec![Job::new(HOUR, 1, 4, MINUTE)]);
    add_stream(&mut jobs, (0..100).map(|_| Job::new(0, 2, 1, random.i64(2 * HOUR..8 * HOUR))));
    assert!(simulate(&jobs, 1)[0] < 2 * DAY);
}

#[test]
fn devices_are_let_go_after_an_hour_behind_an_endless_claim_as_the_estimate_said() {
    let jobs = [
        Job::new(0, 1, 1, 10 * MINUTE),
        Job::new(1, 2, 4, MINUTE),
        Job::new(2, 3, 1, DAY),
        Job::new(20 * MINUTE, 4, 1, MINUTE),
    ];
    let mut estimate = None;
    let runs = watched(&jobs, 1, |Simulation { host, waiting, .. }, _| {
        if let Some(last) = host.tickets.iter().find(|ticket| waiting[&ticket.id()] == 3) {
            estimate.get_or_insert_with(|| forecast(host, Size::Mib(Mib(1024))).starts_by(last));
        }
    });
    assert_eq!(runs[3][0].span.start.as_second(), 70 * MINUTE);
    assert_eq!(estimate.flatten().map(|time| time.as_second()), Some(70 * MINUTE));
}

#[test]
fn a_preemptible_job_does_not_change_which_ordinary_job_goes_first() {
    let mut jobs = vec![
        Job::new(0, 1, 1, DAY),
        Job::new(1, 2, 2, HOUR),
        Job::new(2, 1, 3, MINUTE),
        Job::new(4, 3, 2, MINUTE),
    ];
    let without = simulate(&jobs, 1)[3];
    jobs.push(Job { preemptible: true, grace: MINUTE, ..Job::new(3, 4, 1, DAY) });
    assert_eq!(simulate(&jobs, 1)[3], without);
}

#[test]
fn a_share_is_spared_if_another_that_must_go_anyway_leaves_enough_room() {
    let share = |arrives, count, gib| Job { gib: Some(gib), ..Job::new(arrives, 1, count, DAY) };
    let jobs = [
        Job { preemptible: true, ..share(0, 2, 50) },
        Job { preemptible: true, ..share(1, 1, 20) },
        share(2, 1, 25),
        Job { preemptible: true, ..Job::new(3, 1, 2, DAY) },
        share(4, 4, 20),
    ];
    let runs = watched(&jobs, 1, |_, _| {});
    let victims: Vec<usize> = (0..jobs.len()).filter(|job| runs[*job][0].was_preempted).collect();
    assert_eq!(victims, [0, 3]);
}

#[test]
fn a_waiter_whose_victim_is_slow_leaves_alone_the_device_that_was_freed_for_a_later_one() {
    let jobs = [
        Job::new(0, 1, 1, DAY),
        Job { preemptible: true, grace: 100, ..Job::new(1, 2, 2, DAY) },
        Job { preemptible: true, grace: 10, ..Job::new(2, 2, 1, DAY) },
        Job::new(10, 3, 2, HOUR),
        Job::new(11, 4, 1, HOUR),
    ];
    assert_eq!(simulate(&jobs, 1)[3..], [110, 21]);
}

#[test]
fn a_slow_job_is_spared_if_a_quick_one_leaves_the_time_to_use_a_booked_device() {
    let jobs = [
        Job { books_ahead: Some(1050), ..Job::new(0, 1, 1, HOUR) },
        Job::new(1, 1, 1, DAY),
        Job { preemptible: true, grace: 10, leaves_out: 1, ..Job::new(2, 2, 1, DAY) },
        Job { preemptible: true, grace: 100, leaves_out: 1, ..Job::new(3, 2, 1, DAY) },
        Job { limit: Some(1000), grace: 1, ..Job::new(10, 3, 2, 1000) },
    ];
    let runs = watched(&jobs, 1, |_, _| {});
    let victims: Vec<usize> = (0..jobs.len()).filter(|job| runs[*job][0].was_preempted).collect();
    assert_eq!(victims, [2]);
}
