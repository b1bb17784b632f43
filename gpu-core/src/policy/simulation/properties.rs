//! The promises that show only over a whole run, each checked over seeded workloads made for it.

use super::Simulation;
use super::job::{DAY, HOUR, Job, MINUTE, add_stream, at, seconds};
use super::promises::{known_start, watched};
use crate::model::{Mib, Size};
use crate::policy::forecast::forecast;
use crate::policy::schedule::Action;
use fastrand::Rng;
use jiff::Timestamp;
use std::ops::Range;

const SEEDS: Range<u64> = 0..24;
const LONGEST_GRACE: i64 = 2 * MINUTE;

/// Any kind of job. Most have a limit, and end before it, at it, or only once their grace is over.
pub(super) fn any_job(random: &mut Rng, arrives: Range<i64>) -> Job {
    let count = random.choice([1, 1, 1, 1, 2, 2, 3, 4]).unwrap();
    let longest = random.choice([15 * MINUTE, HOUR, 3 * HOUR]).unwrap();
    let (limit, grace) = (random.i64(MINUTE..longest), random.i64(0..=LONGEST_GRACE));
    let runs = [random.i64(1..limit), limit, limit + grace][random.usize(..3)];
    let job = Job::new(random.i64(arrives), random.u32(1..6), count, runs);
    if random.u8(..16) == 0 {
        return Job { books_ahead: Some(random.i64(MINUTE..4 * HOUR)), ..job };
    }
    Job {
        gib: random.choice([None, None, None, None, Some(20), Some(50)]).unwrap(),
        limit: (random.u8(..6) > 0).then_some(limit),
        grace,
        preemptible: random.u8(..4) == 0,
        requeues: true,
        first: random.u8(..8) == 0,
        ..job
    }
}

fn busy_day(seed: u64) -> Vec<Job> {
    let mut random = Rng::with_seed(seed);
    (0..80).map(|_| any_job(&mut random, 0..DAY)).collect()
}

/// No other large request is there that could take the devices over.
#[test]
fn a_large_request_starts_when_it_was_due_however_much_is_lent_meanwhile() {
    let mut loans = 0;
    for seed in SEEDS {
        let mut random = Rng::with_seed(seed);
        let mut jobs = vec![Job::new(2 * HOUR, 9, random.usize(3..=4), MINUTE)];
        let small = |_| Job { count: 1, books_ahead: None, ..any_job(&mut random, 0..8 * HOUR) };
        jobs.extend((0..60).map(small));
        let mut due = Timestamp::MAX;
        let runs = watched(&jobs, seed, |simulation, schedule| {
            for row in schedule.rows() {
                match &row.action {
                    Action::Keep(keep) if simulation.waiting[&row.ticket.id()] == 0 => {
                        due = due.min(known_start(simulation, 0, &keep.devices).unwrap_or(due));
                    }
                    Action::Start(_) => {
                        loans += usize::from(due < Timestamp::MAX && simulation.runs[0].is_empty());
                        break;
                    }
                    _ => {}
                }
            }
        });
        // A pre-emptible borrower is asked to go only when the rest is free.
        let late = runs[0][0].span.start.as_second() - due.as_second();
        assert!(late <= LONGEST_GRACE + 1, "seed {seed}: {late} s late");
    }
    assert!(loans > 50, "only {loans} loans");
}

#[test]
fn nobody_starves() {
    for seed in SEEDS.take(8) {
        let mut random = Rng::with_seed(seed);
        // Its owner holds a GPU throughout, and so has the worst rank.
        let mut jobs = vec![Job::new(0, 1, 1, 30 * DAY), Job::new(HOUR, 1, 3, MINUTE)];
        jobs.extend((1..=3).map(|count| Job::new(random.i64(1..HOUR), 9, count, MINUTE)));
        let watched_jobs = 1..jobs.len();
        // Four users never run out of work, and each has a job waiting at all times.
        for owner in 2..6 {
            let count = random.choice([1, 1, 1, 2]).unwrap();
            let next = |_| Job { owner, count, books_ahead: None, ..any_job(&mut random, 0..1) };
            let stream = (0..40).map(next).map(|job| Job { preemptible: owner == 5, ..job });
            add_stream(&mut jobs, stream);
        }
        let runs = watched(&jobs, seed, |_, _| {});
        // After a day a request goes first anyway, which would hide a fault in the other rules.
        let deadline = at(16 * HOUR);
        for number in watched_jobs {
            let start = runs[number][0].span.start;
            assert!(start < deadline, "seed {seed}: job {number} started at {start}");
        }
        let is_later = |number: &usize| runs[*number][0].span.start > deadline;
        let later = (0..jobs.len()).filter(|number| !jobs[*number].preemptible).filter(is_later);
        assert!(later.count() > 10, "seed {seed}: the streams ran dry");
    }
}

#[test]
fn a_sweep_that_yields_at_once_moves_no_ordinary_start() {
    for seed in SEEDS.take(8) {
        let starts = |jobs: &[Job]| {
            let runs = Simulation { races: false, ..Simulation::new(4, jobs, seed) }.run(|_, _| {});
            let ordinary = jobs.iter().zip(runs).filter(|(job, _)| !job.preemptible);
            ordinary.map(|(_, runs)| runs[0].span.start.as_second()).collect::<Vec<_>>()
        };
        // With shares or bookings it would matter which of the devices a job gets.
        let plain = |job| Job { gib: None, books_ahead: None, preemptible: false, ..job };
        let mut jobs: Vec<Job> = busy_day(seed).into_iter().step_by(2).map(plain).collect();
        let without = starts(&jobs);
        let line = Job { preemptible: true, requeues: true, ..Job::new(0, 9, 1, HOUR) };
        add_stream(&mut jobs, [line; 60]);
        assert_eq!(starts(&jobs), without, "seed {seed}");
    }
}

/// The estimate supposes that every job takes all of its limit and grace, and that waiters who are
/// woken together start in the order of their rows. A requeued job would be a new arrival.
#[test]
fn with_no_new_arrivals_no_job_starts_later_than_its_starts_by() {
    let mut estimates = 0;
    for seed in SEEDS {
        let mut random = Rng::with_seed(seed);
        let in_full = |job: Job| match job.limit {
            _ if job.books_ahead.is_some() => job,
            Some(limit) => Job { runs: limit + job.grace, requeues: false, ..job },
            None => Job { runs: 100 * DAY, requeues: false, ..job },
        };
        let jobs: Vec<Job> = (0..16).map(|_| in_full(any_job(&mut random, 0..HOUR))).collect();
        let mut promised = Vec::new();
        let simulation = Simulation { races: false, ..Simulation::new(4, &jobs, seed) };
        let runs = simulation.run(|Simulation { host, waiting, .. }, _| {
            if (at(HOUR)..at(10 * DAY)).contains(&host.now) {
                let forecast = forecast(host, Size::Mib(Mib(1024)));
                for ticket in &host.tickets {
                    let by = forecast.starts_by(ticket);
                    promised.extend(by.map(|by| (waiting[&ticket.id()], host.now, by)));
                }
            }
        });
        for (number, said, by) in promised {
            let start = runs[number][0].span.start;
            let is_kept = start <= by + seconds(1);
            assert!(is_kept, "seed {seed}: at {said} job {number} was due by {by}, not {start}");
            estimates += 1;
        }
    }
    assert!(estimates > 500, "only {estimates} estimates");
}
