//! A made-up week on a busy host, for the benchmark: one trace of jobs, served in several ways.

use super::Simulation;
use super::job::{DAY, HOUR, Job, MINUTE, Run, add_stream, at, seconds};
use fastrand::Rng;
use std::time::Duration;

const GPUS: u32 = 8;
const USERS: u32 = 10;
const WEEK: i64 = 7 * DAY;
/// The work that arrives, as a percentage of what the host can do in the week.
const LOAD: i64 = 75;
const GRACE: i64 = 30;

pub struct Week {
    jobs: Vec<Job>,
    seed: u64,
}

/// The waits are those of the ordinary jobs, including any that start after the week is over.
pub struct Outcome {
    /// The percentage of the week's GPU time for which a job held the GPU.
    pub utilisation: f64,
    /// The same, without the runs that were pre-empted.
    pub utilisation_by_finished_runs: f64,
    /// The percentage that was booked, which the two above leave out.
    pub booked: f64,
    /// How often a job was ended by a limit that it had not asked for.
    pub cuts: usize,
    pub median_wait: Duration,
    pub mean_wait: Duration,
    pub worst_wait: Duration,
}

impl Week {
    /// How long a job of the sweep takes to yield.
    pub const GRACE: Duration = Duration::from_secs(GRACE as u64);

    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut jobs: Vec<Job> = (0..4).map(|_| endless_claim(&mut random)).collect();
        let work = |jobs: &[Job]| jobs.iter().map(|job| job.runs * job.count as i64).sum::<i64>();
        while work(&jobs) < WEEK * i64::from(GPUS) * LOAD / 100 {
            jobs.push(ordinary_job(&mut random));
        }
        jobs.sort_by_key(|job| job.arrives);
        Self { jobs, seed }
    }

    pub fn jobs(&self) -> usize {
        self.jobs.len()
    }

    pub fn scheduled(&self) -> Outcome {
        self.simulate(&self.jobs)
    }

    pub fn without_loans(&self) -> Outcome {
        let jobs = self.jobs.iter().map(|job| Job { never_borrows: true, ..*job });
        self.simulate(&jobs.collect::<Vec<_>>())
    }

    /// One more user has more pre-emptible jobs than the host could run in the week.
    pub fn with_a_sweep(&self, grace: Duration) -> Outcome {
        let (mut jobs, mut random) = (self.jobs.clone(), Rng::with_seed(self.seed));
        let next = |_| Job {
            preemptible: true,
            requeues: true,
            grace: grace.as_secs() as i64,
            ..Job::new(0, USERS + 1, 1, random.i64(20 * MINUTE..40 * MINUTE))
        };
        add_stream(&mut jobs, (0..3000).map(next));
        self.simulate(&jobs)
    }

    /// The same week, but half of the jobs name no limit. One that is cut has the rest submitted again.
    pub fn with_few_limits(&self) -> Self {
        let mut random = Rng::with_seed(self.seed);
        let loosen = |job: &Job| {
            // A tenth have none already.
            let limit = job.limit.filter(|_| random.u8(..9) < 5);
            Job { limit, resumes: true, grace: GRACE, ..*job }
        };
        Self { jobs: self.jobs.iter().map(loosen).collect(), seed: self.seed }
    }

    /// One more user books half of the host for two hours of each day, up to a week ahead.
    pub fn with_bookings(&self) -> Outcome {
        let (mut jobs, mut random) = (self.jobs.clone(), Rng::with_seed(self.seed));
        for day in 0..7 {
            let from = day * DAY + random.i64(8 * HOUR..18 * HOUR);
            let made = (from - random.i64(HOUR..WEEK)).max(0);
            let booking = Job::new(made, USERS + 1, GPUS as usize / 2, 2 * HOUR);
            jobs.push(Job { books_ahead: Some(from - made), ..booking });
        }
        self.simulate(&jobs)
    }

    /// Each job starts as soon as it fits, but never before one that arrived earlier.
    pub fn first_come_first_served(&self) -> Outcome {
        let (mut free_at, mut start) = ([0; GPUS as usize], 0);
        let serve = |job: &Job| {
            free_at.sort_unstable();
            start = start.max(job.arrives).max(free_at[job.count - 1]);
            free_at[..job.count].fill(start + job.runs);
            vec![Run { span: at(start)..at(start + job.runs), was_preempted: false }]
        };
        Outcome::of(&self.jobs, &self.jobs.iter().map(serve).collect::<Vec<_>>())
    }

    fn simulate(&self, jobs: &[Job]) -> Outcome {
        // With no races, chance adds nothing to the differences between two ways of serving it.
        let simulation = Simulation { races: false, ..Simulation::new(GPUS, jobs, self.seed) };
        Outcome::of(jobs, &simulation.run(|_, _| {}))
    }
}

/// A notebook or a server, which takes a GPU for a day or two and names no end.
fn endless_claim(random: &mut Rng) -> Job {
    Job::new(random.i64(0..5 * DAY), random.u32(1..=USERS), 1, random.i64(DAY..2 * DAY))
}

fn ordinary_job(random: &mut Rng) -> Job {
    let count = match random.u8(..100) {
        0..60 => 1,
        60..85 => 2,
        85..98 => 4,
        _ => 8,
    };
    let runs = match random.u8(..100) {
        0..50 => random.i64(MINUTE..15 * MINUTE),
        50..85 => random.i64(15 * MINUTE..2 * HOUR),
        _ => random.i64(2 * HOUR..8 * HOUR),
    };
    // People ask for more time than they need, and some name no limit.
    let limit = (random.u8(..10) > 0).then(|| random.i64(runs..=2 * runs));
    let job = Job::new(random.i64(0..WEEK), random.u32(1..=USERS), count, runs);
    Job { limit, grace: GRACE, ..job }
}

impl Outcome {
    fn of(jobs: &[Job], runs: &[Vec<Run>]) -> Self {
        let (mut waits, mut held, mut held_in_vain) = (Vec::new(), 0, 0);
        let (mut booked, mut cuts) = (0, 0);
        for (job, runs) in jobs.iter().zip(runs) {
            if job.books_ahead.is_some() {
                booked += job.runs * (job.count * runs.len()) as i64;
                continue;
            }
            if !job.preemptible {
                cuts += runs.len() - 1;
                waits.push(seconds(runs[0].span.start.as_second() - job.arrives));
            }
            for Run { span, was_preempted } in runs {
                let [start, end] = [span.start, span.end].map(|time| time.as_second().min(WEEK));
                let gpu_seconds = (end - start) * job.count as i64;
                held += gpu_seconds;
                if *was_preempted {
                    held_in_vain += gpu_seconds;
                }
            }
        }
        waits.sort_unstable();
        let percentage = |part: i64| 100.0 * part as f64 / (WEEK * i64::from(GPUS)) as f64;
        Self {
            utilisation: percentage(held),
            utilisation_by_finished_runs: percentage(held - held_in_vain),
            booked: percentage(booked),
            cuts,
            median_wait: waits[waits.len() / 2],
            mean_wait: waits.iter().sum::<Duration>() / waits.len() as u32,
            worst_wait: waits[waits.len() - 1],
        }
    }
}
