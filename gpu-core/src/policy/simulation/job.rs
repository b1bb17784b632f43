//! What a simulation is given, and what it gives back.

use crate::model::Timing;
use jiff::Timestamp;
use std::ops::Range;
use std::time::Duration;

pub(super) const MINUTE: i64 = 60;
pub(super) const HOUR: i64 = 60 * MINUTE;
pub(super) const DAY: i64 = 24 * HOUR;

/// Times are in seconds.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Job {
    /// For a job that has a parent or follows another, this counts from that one's start.
    pub arrives: i64,
    pub owner: u32,
    pub count: usize,
    /// It takes up to so many more devices if they are free.
    pub or_more: usize,
    /// It will not have the first so many devices.
    pub leaves_out: usize,
    pub gib: Option<u64>,
    /// It shares only with its owner's other jobs.
    pub stacks: bool,
    /// How long it holds its devices, unless it is pre-empted.
    pub runs: i64,
    pub limit: Option<i64>,
    /// Its limit is in its claim but not in its ticket, so it can borrow no kept device.
    pub never_borrows: bool,
    /// A job that is pre-empted takes all of this to go.
    pub grace: i64,
    pub preemptible: bool,
    /// After it has been pre-empted it waits again, and starts over.
    pub requeues: bool,
    pub first: bool,
    /// Its claim ends by expiring rather than by being released.
    pub is_lease: bool,
    /// It is a booking, which begins this long after its arrival.
    pub books_ahead: Option<i64>,
    /// The earlier job whose claim it divides.
    pub parent: Option<usize>,
    /// The job before it in a stream, which always has one job waiting.
    pub follows: Option<usize>,
    /// For this long after its arrival, its gate is shut.
    pub gated_for: i64,
    /// It leaves the queue if it has waited for this long.
    pub gives_up_after: Option<i64>,
}

impl Job {
    pub(super) fn new(arrives: i64, owner: u32, count: usize, runs: i64) -> Self {
        Self { arrives, owner, count, runs, ..Self::default() }
    }

    pub(super) fn timing(&self) -> Timing {
        let (limit, grace) = (self.limit.map(seconds), Some(seconds(self.grace)).into());
        Timing { limit, grace, preemptible: self.preemptible, first: self.first, deadline: None }
    }
}

/// Appends a stream of jobs, each of which arrives as the one before it starts.
pub(super) fn add_stream(jobs: &mut Vec<Job>, stream: impl IntoIterator<Item = Job>) {
    let mut follows = None;
    for job in stream {
        jobs.push(Job { follows, ..job });
        follows = Some(jobs.len() - 1);
    }
}

/// A time for which a job held its devices.
#[derive(Clone, Debug)]
pub(super) struct Run {
    pub span: Range<Timestamp>,
    pub was_preempted: bool,
}

pub(super) fn seconds(count: i64) -> Duration {
    Duration::from_secs(count.try_into().expect("a span is not negative"))
}

/// A simulation begins at the epoch.
pub(super) fn at(second: i64) -> Timestamp {
    Timestamp::UNIX_EPOCH + seconds(second)
}
