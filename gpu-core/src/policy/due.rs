//! When a device is due to another, and who may have it until then.

use crate::model::{Host, Timing, Uid, after};
use jiff::Timestamp;
use std::time::Duration;

/// When a claim must have gone, and why.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Due {
    pub at: Timestamp,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    Booking {
        owner: Uid,
        from: Timestamp,
    },
    /// The owner's own booking would then take them over `max_gpus_per_user`.
    Cap,
    /// The claim around it has only borrowed its devices.
    Loan,
    DefaultTimeout,
}

impl Due {
    /// When a job must be told to end, if it is to have gone in time.
    pub(crate) fn limit(self, grace: Option<Duration>) -> Timestamp {
        self.at.saturating_sub(grace.unwrap_or_default()).unwrap_or(self.at)
    }
}

/// To whom the devices that are kept for a ticket may be lent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Lending {
    /// The ticket can start then.
    Until(Timestamp),
    /// A claim in its way has no end.
    Briefly,
    /// It is about to start.
    Never,
}

impl Lending {
    pub(super) fn admits(self, timing: &Timing, host: &Host, start: Timestamp) -> bool {
        let soon = after(host.now, host.planning.backfill);
        match self {
            Self::Never => false,
            Self::Until(due) => gives_way_by(due, timing, start),
            // A short limit with a long grace would hold the device as long as a long limit.
            Self::Briefly => {
                (timing.preemptible || timing.end(start).is_some_and(|end| end <= soon))
                    && gives_way_by(after(soon, host.planning.max_grace), timing, start)
            }
        }
    }
}

/// Whether a job that started at `start` would have gone by `time`, or would yield then.
pub(super) fn gives_way_by(time: Timestamp, timing: &Timing, start: Timestamp) -> bool {
    timing.preemptible || timing.gone_by(start).is_some_and(|gone| gone <= time)
}
