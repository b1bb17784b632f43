//! What a simulation is given, and what it gives back.

use crate::model::Timing;
use crate::policy::Due;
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
    /// It does not end with that one.
    pub is_detached: bool,
    /// It has no limit and takes none, as with `-t 0`.
    pub is_endless: bool,
    /// When it is ended by a limit that it did not ask for, the rest is submitted again.
    pub resumes: bool,
    /// What it really has on each of its devices, which may be more than its share.
    pub uses_gib: Option<u64>,
    /// It claims nothing, and simply runs on this GPU.
    pub squats: Option<usize>,
    /// Nobody can tell whose job its process belongs to.
    pub is_in_a_container: bool,
    /// It is no job, but a step of the wall clock by so much.
    pub steps_the_clock: Option<i64>,
    /// The job before it in a stream, which always has one job waiting.
    pub follows: Option<usize>,
    /// For this long after its arrival, its gate is shut.
    pub gated_for: i64,
    /// It leaves the queue if it has waited for this long. A booking is released then.
    pub gives_up_after: Option<i64>,
}

impl Job {
    pub(super) fn new(arrives: i64, owner: u32, count: usize, runs: i64) -> Self {
        Self { arrives, owner, count, runs, ..Self::default() }
    }

    pub(super) fn is_open_ended(&self) -> bool {
        self.limit.is_none() && self.grace > 0 && !self.preemptible && !self.is_endless
    }

    pub(super) fn timing(&self) -> Timing {
        let (limit, grace) = (self.limit.map(seconds), Some(seconds(self.grace)).into());
        let (is_open_ended, is_detached) = (self.is_open_ended(), self.is_detached);
        Timing {
            is_open_ended,
            is_detached,
            limit,
            grace,
            preemptible: self.preemptible,
            first: self.first,
            ..Timing::default()
        }
    }
}

/// A rule that a test takes away, to see that a check notices.
#[derive(Clone, Copy, PartialEq)]
#[cfg_attr(not(test), allow(dead_code))]
pub(super) enum Undone {
    Outliving,
    Seniority,
    Cutting,
    Sparing,
}

/// What has become of a job so far.
#[derive(Clone, Copy, Default)]
pub(super) struct Past {
    pub arrived: Timestamp,
    /// Until when the claims around it were to last when it started.
    pub covered_until: Timestamp,
    /// The seconds that it has run for and need not repeat.
    pub done: i64,
    pub cut: Option<Due>,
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
