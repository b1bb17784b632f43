use super::{Job, simulate};

const MINUTE: i64 = 60;
const DAY: i64 = 86_400;

fn job(arrives: i64, owner: u32, count: usize, runs: i64) -> Job {
    Job { arrives, owner, count, runs, ..Job::default() }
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
                ..job(random.i64(0..DAY), random.u32(1..5), count, random.i64(1..30 * MINUTE))
            };
            let parent = Some(jobs.len());
            jobs.push(outer);
            // Some of these outlive their parent, and some are still waiting when it ends.
            for _ in 0..random.choice([0, 0, 0, 3]).unwrap() {
                let (arrives, runs) = (random.i64(0..outer.runs), random.i64(1..10 * MINUTE));
                let gib = random.choice([None, Some(5), Some(10)]).unwrap();
                jobs.push(Job { parent, gib, ..job(arrives, outer.owner, 1, runs) });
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
        let mut jobs =
            vec![Job { gib, ..job(0, 1, count, 10 * DAY) }, job(20 * MINUTE, 1, 3, MINUTE)];
        let stream =
            |number: i64| job(number * 100, 2 + number as u32 % 5, 1, 9 * MINUTE + number % 50);
        jobs.extend((1..500).map(stream));
        assert!(simulate(&jobs, 1)[1] < 45 * MINUTE, "{gib:?}");
    }
}

#[test]
fn a_sweep_of_large_jobs_does_not_starve_a_small_one() {
    let mut jobs: Vec<Job> = (0..100).map(|number| job(0, 1, 2, 10 * MINUTE + number)).collect();
    jobs.push(job(15 * MINUTE, 2, 1, MINUTE));
    assert!(simulate(&jobs, 1)[100] < 22 * MINUTE);
}

#[test]
fn a_newcomer_passes_another_users_sweep_of_a_thousand_jobs() {
    let mut jobs: Vec<Job> =
        (0..1000).map(|number| job(0, 1, 1, 10 * MINUTE + number % 7)).collect();
    jobs.push(job(25 * MINUTE, 2, 1, MINUTE));
    jobs.push(job(45 * MINUTE, 3, 4, MINUTE));
    let starts = simulate(&jobs, 1);
    assert!(starts[1000] < 31 * MINUTE, "the next free GPU");
    assert!(starts[1001] < 62 * MINUTE, "the round after the jobs that were running");
    assert!(starts[..1000].is_sorted());
}

#[test]
fn a_request_for_all_four_behind_a_three_day_job_does_not_idle_the_other_three() {
    let mut jobs = vec![job(0, 1, 1, 3 * DAY), job(1, 2, 4, MINUTE)];
    jobs.extend((0..300).map(|_| job(2, 3, 1, 60 * MINUTE)));
    let starts = simulate(&jobs, 1);
    assert_eq!(starts[2..].iter().filter(|start| **start < 3 * DAY).count(), 3 * 72);
    assert!((3 * DAY..3 * DAY + 60 * MINUTE).contains(&starts[1]));
}

#[test]
fn a_stream_of_small_shares_starves_neither_a_large_share_nor_a_whole_device() {
    for gib in [Some(70), None] {
        let mut jobs: Vec<Job> = (0..400)
            .map(|number| Job { gib: Some(20), ..job(0, 1, 1, 10 * MINUTE + number * 37 % 300) })
            .collect();
        jobs.push(Job { gib, ..job(MINUTE, 2, 1, MINUTE) });
        assert!(simulate(&jobs, 1)[400] < 32 * MINUTE);
    }
}

#[test]
fn a_user_whose_oldest_ticket_is_stuck_does_not_go_first_with_the_rest() {
    let mut jobs = vec![job(0, 3, 1, 5 * DAY), job(1, 1, 4, MINUTE)];
    jobs.extend((0..300).map(|_| job(2, 1, 1, 60 * MINUTE)));
    jobs.push(job(2 * DAY, 2, 1, MINUTE));
    assert!(simulate(&jobs, 1)[302] <= 2 * DAY + 60 * MINUTE);
}
