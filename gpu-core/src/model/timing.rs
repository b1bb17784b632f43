//! How long a job may run, and whether it gives way. Both are public, so that the queue can plan.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::ops::Not;
use std::time::Duration;

/// What a request says about time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Timing {
    /// The longest that the job runs.
    pub limit: Option<Duration>,
    /// It ends by then, however late it starts.
    pub deadline: Option<Timestamp>,
    pub grace: Grace,
    /// It runs on whatever is free or kept, and yields to ordinary requests.
    pub preemptible: bool,
    /// It goes before its owner's other requests.
    pub first: bool,
    /// It named no end, and so may be given one that leaves a booking or a loan its time.
    #[serde(skip_serializing_if = "Not::not")]
    pub is_open_ended: bool,
    /// It is a job that does not end with the job whose claim it divides.
    #[serde(skip_serializing_if = "Not::not")]
    pub is_detached: bool,
}

/// How long a request's claim may stay on after its end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Option<Duration>", into = "Option<Duration>")]
pub enum Grace {
    /// A lease of a stated length ends by itself, with no job to be told.
    Lease,
    /// The job is killed this long after it is told to go.
    Of(Duration),
    #[default]
    Endless,
}

impl Grace {
    pub(crate) fn span(self) -> Option<Duration> {
        self.into()
    }
}

impl From<Option<Duration>> for Grace {
    fn from(span: Option<Duration>) -> Self {
        span.map_or(Self::Endless, |span| if span.is_zero() { Self::Lease } else { Self::Of(span) })
    }
}

impl From<Grace> for Option<Duration> {
    fn from(grace: Grace) -> Self {
        match grace {
            Grace::Lease => Some(Duration::ZERO),
            Grace::Of(span) => Some(span),
            Grace::Endless => None,
        }
    }
}

/// How a claim that has been granted gives way.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ClaimTiming {
    /// `None` if nothing says when its job will have gone, as for a lease that only lets one start up.
    pub grace: Option<Duration>,
    pub preemptible: bool,
    /// It was granted devices that were kept for another request.
    pub is_loan: bool,
    pub is_detached: bool,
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
        Some(after(self.end(start)?, self.grace.span()?))
    }

    pub(crate) fn granted(&self, is_loan: bool) -> ClaimTiming {
        let Self { preemptible, is_detached, .. } = *self;
        ClaimTiming { grace: self.grace.span(), preemptible, is_loan, is_detached }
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
    pub default_timeout: Option<Duration>,
}

impl Planning {
    /// How long a pre-emptible claim is given to go, whatever its file says.
    pub(crate) fn grace_to_yield(&self, timing: &ClaimTiming) -> Duration {
        timing.grace.map_or(self.max_grace, |grace| grace.min(self.max_grace))
    }
}

impl Default for Planning {
    fn default() -> Self {
        let minutes = |count: u64| Duration::from_secs(60 * count);
        Self {
            backfill: minutes(30),
            collect_for: minutes(60),
            max_grace: minutes(2),
            default_timeout: None,
        }
    }
}
