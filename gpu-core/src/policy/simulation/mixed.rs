//! Every kind of job at once, day after day, with every promise checked at each step.
//!
//! `SIMULATION_JOBS` is how many jobs must start. Each day has a seed of its own, counted from
//! `SIMULATION_SEED`, so a day that fails can be run again alone.

use super::Simulation;
use super::job::{DAY, HOUR, Job, MINUTE, add_stream};
use super::promises::Cases;
use super::properties::any_job;
use fastrand::Rng;
use std::panic::{AssertUnwindSafe, catch_unwind};

const SHORT_FORM: u64 = 3000;
/// A long run goes on after a day that fails, to show how rare the fault is, but not for ever.
const MOST_FAILURES: usize = 50;

fn variable(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} is `{text}`; give a whole number")))
}

/// One of `any_job`'s, which may also be a lease or a stack, name its devices, take a range of
/// them, wait for a gate, or be cancelled while it waits.
fn outer_job(random: &mut Rng, gpus: u32) -> Job {
    let mut job = any_job(random, 0..DAY);
    job.count = job.count.min(gpus as usize);
    if job.books_ahead.is_some() {
        let notices = [Some(1), job.books_ahead, Some(random.i64(1..3 * DAY))];
        let books_ahead = notices[random.usize(..3)];
        let gives_up_after = (random.u8(..4) == 0).then(|| random.i64(1..4 * HOUR));
        return Job { books_ahead, gives_up_after, ..job };
    }
    job.is_endless = random.u8(..4) == 0;
    job.resumes = random.bool();
    // Some shares are outgrown.
    job.uses_gib = job.gib.map(|gib| random.u64(1..gib * 3 / 2));
    match random.u8(..16) {
        0 | 1 => {
            job = Job { is_lease: true, limit: Some(job.runs), grace: 0, preemptible: false, ..job }
        }
        2 => job.stacks = true,
        3 => job.count = gpus as usize,
        4 => job.or_more = random.usize(1..4),
        5 | 6 => job.leaves_out = random.usize(..=gpus as usize - job.count),
        _ => {}
    }
    if random.u8(..10) == 0 {
        job.gated_for = random.i64(1..HOUR);
    }
    if random.u8(..10) == 0 {
        job.gives_up_after = Some(random.i64(1..2 * HOUR));
    }
    job
}

/// Some of these outlive their parent, and some are still waiting when it ends.
fn nested_job(random: &mut Rng, parent: usize, outer: Job) -> Job {
    let longest = random.choice([10 * MINUTE, 3 * HOUR]).unwrap();
    let (arrives, runs) = (random.i64(0..outer.runs), random.i64(1..longest));
    Job {
        parent: Some(parent),
        gib: random.choice([None, Some(5), Some(10)]).unwrap(),
        limit: random.bool().then_some(runs),
        grace: 10,
        is_detached: random.bool(),
        ..Job::new(arrives, outer.owner, 1, runs)
    }
}

/// What goes on beside the queue: unclaimed use, and steps of the clock.
fn trouble(random: &mut Rng, gpus: u32) -> Job {
    let job = Job::new(random.i64(0..DAY), random.u32(1..6), 1, random.i64(MINUTE..3 * HOUR));
    if random.u8(..4) == 0 {
        return Job { steps_the_clock: Some(random.i64(-2 * HOUR..2 * HOUR)), ..job };
    }
    let (squats, uses_gib) = (Some(random.usize(..gpus as usize)), Some(random.u64(1..40)));
    Job { squats, uses_gib, is_in_a_container: random.bool(), ..job }
}

/// The load runs from light to more than the host can do in the day.
fn day(seed: u64) -> (u32, Vec<Job>) {
    let (mut random, mut jobs) = (Rng::with_seed(seed), Vec::new());
    let gpus = random.choice([2, 4, 4, 8]).unwrap();
    for _ in 0..gpus * random.u32(8..24) {
        let (parent, outer) = (jobs.len(), outer_job(&mut random, gpus));
        jobs.push(outer);
        // The same request again, from a folder in which the gate is open.
        if outer.gated_for > 0 && random.bool() {
            jobs.push(Job { arrives: outer.arrives + 1, gated_for: 0, ..outer });
        }
        if !outer.preemptible && (outer.books_ahead.is_some() || random.u8(..6) == 0) {
            jobs.extend((0..3).map(|_| nested_job(&mut random, parent, outer)));
        }
    }
    jobs.extend((0..gpus).map(|_| trouble(&mut random, gpus)));
    // Up to two more users run a sweep, which always has a job waiting.
    for owner in 6..random.u32(6..=8) {
        let line = Job { owner, count: 1, books_ahead: None, ..any_job(&mut random, 0..1) };
        add_stream(&mut jobs, (0..30).map(|_| Job { runs: random.i64(1..=line.runs), ..line }));
    }
    (gpus, jobs)
}

#[test]
fn every_promise_holds_at_every_step_with_every_kind_of_job_mixed() {
    let wanted = variable("SIMULATION_JOBS").unwrap_or(SHORT_FORM) as usize;
    let first = variable("SIMULATION_SEED").unwrap_or(0);
    let (mut cases, mut failed, mut seed) = (Cases::default(), Vec::new(), first);
    while cases.jobs < wanted && failed.len() < MOST_FAILURES {
        let (gpus, jobs) = day(seed);
        let run = || cases.watch(Simulation::new(gpus, &jobs, seed), |_, _| {});
        if catch_unwind(AssertUnwindSafe(run)).is_err() {
            failed.push(seed);
        }
        seed += 1;
    }
    println!("{} days: {cases:?}", seed - first);
    assert!(failed.is_empty(), "the days with these seeds failed: {failed:?}");
    let Cases { loans, victims, starts_before_a_booking, passed_requests, .. } = cases;
    let Cases { begun_bookings, later_bookings, far_bookings, yields_in_vain, .. } = cases;
    let of_time = [begun_bookings, later_bookings, far_bookings, 4 * yields_in_vain];
    for count in
        [loans, victims, starts_before_a_booking, passed_requests].into_iter().chain(of_time)
    {
        assert!(count >= wanted / 200, "a promise met too few cases: {cases:?}");
    }
}

fn watch_day(seed: u64) {
    let (gpus, jobs) = day(seed);
    Cases::default().watch(Simulation::new(gpus, &jobs, seed), |_, _| {});
}

#[test]
fn a_request_that_keeps_a_device_while_its_owners_earlier_one_asks_comes_to_rest() {
    watch_day(100_500);
}

#[test]
fn a_quick_victim_does_not_start_and_yield_again_while_a_slow_one_goes() {
    [3196, 4225, 4595, 4867].into_iter().for_each(watch_day);
}

#[test]
fn a_request_that_has_asked_in_vain_loses_no_kept_device_through_a_borrower() {
    [2892, 4016].into_iter().for_each(watch_day);
}
