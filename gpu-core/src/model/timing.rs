//! How long a job may run, and whether it gives way. Both are public, so that the queue can plan.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// What a request says about time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Timing {
    /// The longest that the job runs.
    pub limit: Option<Duration>,
    /// It ends by then, however late it starts.
    pub deadline: Option<Timestamp>,
    /// How long it may take to go once it is told to. `None` is for ever.
    pub grace: Option<Duration>,
    /// It runs on whatever is free or kept, and yields to ordinary requests.
    pub preemptible: bool,
    /// It goes before its owner's other requests.
    pub first: bool,
}

/// The same, for a claim that has been granted.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ClaimTiming {
    /// When its job will be told to end. A lease goes by its stamp instead.
    pub limit: Option<Timestamp>,
    pub grace: Option<Duration>,
    pub preemptible: bool,
    /// It was granted devices that were kept for another request.
    pub is_loan: bool,
    /// It is a lease that begins at the claim's `started`, which may be in the future.
    pub is_booking: bool,
}

/// Saturates, because the span may come from another user's file.
pub(crate) fn after(time: Timestamp, span: Duration) -> Timestamp {
    time.checked_add(span).unwrap_or(Timestamp::MAX)
}

impl Timing {
    /// When a job that started at `start` would be told to end.
    pub(crate) fn end(&self, start: Timestamp) -> Option<Timestamp> {
        self.limit.map(|limit| after(start, limit)).into_iter().chain(self.deadline).min()
    }

    /// When it would have gone, at the latest.
    pub(crate) fn gone_by(&self, start: Timestamp) -> Option<Timestamp> {
        Some(after(self.end(start)?, self.grace?))
    }

    /// A lease of a stated length ends by itself, and so is the only claim that needs no grace.
    pub(crate) fn is_of_a_lease(&self) -> bool {
        self.grace == Some(Duration::ZERO)
    }

    pub(crate) fn granted(&self, start: Timestamp, is_loan: bool) -> ClaimTiming {
        let (limit, grace, preemptible) = (self.end(start), self.grace, self.preemptible);
        ClaimTiming { limit, grace, preemptible, is_loan, is_booking: false }
    }
}

impl ClaimTiming {
    pub(crate) fn of_booking(end: Timestamp) -> Self {
        Self { limit: Some(end), is_booking: true, ..Self::default() }
    }
}

/// The settings by which the queue plans.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Planning {
    /// The longest limit of a job that may borrow a device from a waiter with no known start.
    pub backfill: Duration,
    /// How long devices may idle for a request that waits behind a claim with no end.
    pub collect_for: Duration,
    /// The longest that a pre-emptible job may take to yield.
    pub max_grace: Duration,
}

impl Planning {
    /// How long a pre-emptible claim is given to go, whatever its file says.
    pub fn grace_to_yield(&self, timing: &ClaimTiming) -> Duration {
        timing.grace.map_or(self.max_grace, |grace| grace.min(self.max_grace))
    }
}

impl Default for Planning {
    fn default() -> Self {
        let minutes = |count: u64| Duration::from_secs(60 * count);
        Self { backfill: minutes(30), collect_for: minutes(60), max_grace: minutes(2) }
    }
}
