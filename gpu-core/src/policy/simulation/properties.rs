//! The promises of planning by time, each checked over seeded workloads.
//!
//! What a job really does is taken from the simulation, and not from what the policy says of it.
//! Each test also counts the cases that it has met, so that it cannot pass for want of any.

use super::Simulation;
use super::job::{DAY, HOUR, Job, MINUTE, add_stream, at, seconds};
use super::tests::watched;
use crate::model::Host;
use crate::model::ids::{ClaimId, Uuid};
use crate::model::ticket::Turn;
use crate::model::units::{Mib, Size};
use crate::policy::fixtures::claim;
use crate::policy::forecast::forecast;
use crate::policy::schedule::{Action, Row, schedule};
use fastrand::Rng;
use jiff::Timestamp;
use std::collections::BTreeMap;
use std::ops::Range;

const SEEDS: Range<u64> = 0..24;
const LONGEST_GRACE: i64 = 2 * MINUTE;

/// Any kind of job. Most have a limit, and end before it, at it, or only once their grace is over.
fn any_job(random: &mut Rng, arrives: Range<i64>) -> Job {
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

/// When the claims that keep a job off these devices will have gone, if they all have an end.
/// It is `None` for a share too, which may fit beside some of them.
fn known_start(simulation: &Simulation, keeper: usize, devices: &[Uuid]) -> Option<Timestamp> {
    let mut start = simulation.host.now;
    for claim in &simulation.host.claims {
        let job = simulation.jobs[simulation.job_with(&claim.id)];
        if !job.preemptible && devices.iter().any(|uuid| claim.has_device(uuid)) {
            let lasts = if job.books_ahead.is_some() { job.runs } else { job.limit? + job.grace };
            start = start.max(claim.started + seconds(lasts));
        }
    }
    simulation.jobs[keeper].gib.is_none().then_some(start)
}

#[test]
fn a_loan_never_delays_a_known_start() {
    let mut loans = 0;
    for seed in SEEDS {
        watched(&busy_day(seed), seed, |simulation, schedule| {
            let mut promised: BTreeMap<&Uuid, Timestamp> = BTreeMap::new();
            for row in schedule.rows() {
                let number = simulation.waiting[&row.ticket.id()];
                let job = simulation.jobs[number];
                let grant = match &row.action {
                    Action::Keep(keep) => {
                        let start = known_start(simulation, number, &keep.devices);
                        promised.extend(keep.devices.iter().filter_map(|it| Some((it, start?))));
                        continue;
                    }
                    Action::Start(grant) if !job.preemptible => grant,
                    Action::Yield(asked) => &asked.grant,
                    _ => continue,
                };
                let gone = simulation.host.now + seconds(job.runs);
                for start in grant.slots.iter().filter_map(|slot| promised.get(&slot.uuid)) {
                    assert!(gone <= *start, "seed {seed}: job {number} stays until {gone}");
                    loans += 1;
                }
                // Later rows wait for this job too, which has no claim yet.
                break;
            }
        });
    }
    assert!(loans > 50, "only {loans} loans");
}

/// The same from end to end: no other large request is there that could take the devices over.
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

/// Whether the row would say start once these claims had used their graces and gone.
fn starts_without(host: &Host, row: &Row, gone: &[&ClaimId], grace: i64) -> bool {
    let mut host = host.clone();
    host.claims.retain(|claim| !gone.contains(&&claim.id));
    let then = host.now + seconds(grace);
    // Another claim's end meanwhile changes the question, which is then asked as of now.
    if host.claims.iter().all(|claim| claim.end().is_none_or(|end| end > then)) {
        host.now = then;
    }
    matches!(schedule(&host).row(row.ticket.id()).unwrap().action, Action::Start(_))
}

#[test]
fn nobody_yields_needlessly() {
    let mut victims = 0;
    for seed in SEEDS {
        watched(&busy_day(seed), seed, |simulation, schedule| {
            let (mut host, mut going) = (simulation.host.clone(), Vec::new());
            for row in schedule.rows() {
                // An earlier row starts at once, and so does not choose again among freed devices.
                if let Action::Start(grant) = &row.action {
                    host.claims.push(claim(&host, row.ticket.request(), grant.clone()));
                    host.turns.extend(Turn::after_serving(row.ticket, host.now));
                    host.tickets.retain(|ticket| ticket.id() != row.ticket.id());
                }
                let Action::Yield(asked) = &row.action else { continue };
                let asker = simulation.waiting[&row.ticket.id()];
                assert!(!simulation.jobs[asker].preemptible, "seed {seed}: job {asker} asks");
                going.extend(&asked.claims);
                for id in &asked.claims {
                    let victim = simulation.job_with(id);
                    assert!(simulation.jobs[victim].preemptible, "seed {seed}: job {victim}");
                    if simulation.runs[victim].last().unwrap().was_preempted {
                        continue;
                    }
                    let others: Vec<_> = asked.claims.iter().filter(|other| *other != id).collect();
                    let can_be_spared = starts_without(&host, row, &others, 0);
                    assert!(!can_be_spared, "seed {seed}: job {asker} could spare job {victim}");
                    let helps = starts_without(&host, row, &going, simulation.jobs[victim].grace);
                    assert!(helps, "seed {seed}: job {asker} asks job {victim} in vain");
                    victims += 1;
                }
            }
        });
    }
    assert!(victims > 100, "only {victims} victims");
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
/// rung together start in the order of their rows. A requeued job would be a new arrival.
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
