//! Whether a request would leave a device in time: before a booking begins, before the waiter that
//! lends it can start, and before a loan that it is nested in runs out.

use super::booking::is_on;
use crate::model::{Claim, Device, Grace, Host, Request, Timing, after, between, show_duration};
use anyhow::{Result, bail};
use jiff::Timestamp;
use std::time::Duration;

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
    pub(super) fn admits(self, timing: &Timing, host: &Host) -> bool {
        let soon = after(host.now, host.planning.backfill);
        match self {
            Self::Never => false,
            Self::Until(start) => gives_way_by(start, timing, host),
            // A short limit with a long grace would hold the device as long as a long limit.
            Self::Briefly => {
                (timing.preemptible || timing.end(host.now).is_some_and(|end| end <= soon))
                    && gives_way_by(after(soon, host.planning.max_grace), timing, host)
            }
        }
    }
}

/// Whether a job that started now would have gone by `time`, or would yield then.
fn gives_way_by(time: Timestamp, timing: &Timing, host: &Host) -> bool {
    timing.preemptible || timing.gone_by(host.now).is_some_and(|gone| gone <= time)
}

/// The booking that keeps a request from starting on the device now, if any.
///
/// A nested claim stands alone once its parent has ended. So it is kept off by the bookings that
/// begin after that, unless it is sure to end with its parent.
pub(super) fn booking_in_the_way<'a>(
    host: &'a Host,
    parent: Option<&Claim>,
    device: &Device,
    request: &Request,
) -> Option<&'a Claim> {
    let timing = &request.terms.timing;
    let is_in_a_job = host.jobs_among(&request.ancestors).next().is_some();
    let parent_ends = match parent {
        None => Timestamp::MIN,
        Some(_) if is_in_a_job && timing.grace != Grace::Lease => return None,
        Some(parent) => parent.expected_end(host.now)?,
    };
    let in_the_way = host.bookings.iter().filter(|booking| {
        is_on(booking, device, &host.gpus)
            && booking.started >= parent_ends
            && (booking.started <= host.now || !gives_way_by(booking.started, timing, host))
    });
    in_the_way.min_by_key(|booking| booking.started)
}

/// A lease outlives the claim that it was taken in, which must not prolong a loan.
pub(super) fn check_within_loan(host: &Host, parent: &Claim, timing: &Timing) -> Result<()> {
    let loans =
        host.with_ancestors(parent).filter(|it| it.timing.is_loan && !it.timing.preemptible);
    if timing.grace == Grace::Lease
        && let Some(due) = loans.filter_map(|loan| loan.expected_end(host.now)).min()
        && !gives_way_by(due, timing, host)
    {
        let left = show_duration(Duration::from_secs(between(host.now, due).as_secs()));
        bail!(
            "the devices of claim {} are only lent, for {left} more; ask for less time",
            parent.id
        );
    }
    Ok(())
}
