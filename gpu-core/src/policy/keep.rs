//! Keeping devices for a request that only younger claims are keeping out, and lending them meanwhile.
//!
//! Say that bob waits for GPUs 0 and 1. GPU 0 is free, and the job on GPU 1 has a limit that ends
//! at 15:00. GPU 0 is kept for bob, but he cannot start before 15:00, so it is lent to any job that
//! will have gone by then. If the job on GPU 1 had no limit, GPU 0 would be lent to jobs with a
//! limit of at most `backfill`, each of which can delay bob by no more than that. A pre-emptible
//! job may always borrow it.

use super::fit::{Fit, fit_beside};
use super::nesting::{Allocation, Scope};
use super::{memory, placement, preempt};
use crate::model::{Device, Extent, Host, Keeping, TicketBody, Timing, Uuid, after};
use jiff::Timestamp;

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
            _ if timing.preemptible => true,
            Self::Until(start) => timing.gone_by(host.now).is_some_and(|gone| gone <= start),
            Self::Briefly => {
                // A short limit with a long grace would hold the device as long as a long limit.
                let latest = after(soon, host.planning.max_grace);
                timing.end(host.now).is_some_and(|end| end <= soon)
                    && timing.gone_by(host.now).is_some_and(|gone| gone <= latest)
            }
        }
    }
}

#[derive(Clone, Debug)]
pub struct Keep {
    pub devices: Vec<Uuid>,
    pub(crate) lending: Lending,
    pub(crate) keeping: Keeping,
}

/// A device that would fit, and the claims that must end first.
struct Drained<'a> {
    fit: Fit,
    blockers: Vec<&'a Allocation>,
}

impl Drained<'_> {
    /// When the last of them ends. `MIN` if there is none, and `MAX` if one has no end.
    fn free_at(&self) -> Timestamp {
        let ends = self.blockers.iter().map(|blocker| blocker.end.unwrap_or(Timestamp::MAX));
        ends.max().unwrap_or(Timestamp::MIN)
    }

    /// Whether keeping it costs anything: it does not while a claim that is no loan has all of it.
    fn idles(&self) -> bool {
        self.blockers
            .iter()
            .all(|blocker| blocker.extent != Extent::Whole || blocker.timing.is_loan)
    }
}

/// `None` unless enough devices are free, or blocked only by claims younger than `turn`.
pub(super) fn devices_to_keep(scope: &Scope, body: &TicketBody, turn: Timestamp) -> Option<Keep> {
    let request = &body.request;
    let is_open = |device: &&Device| {
        scope.kept(device).is_none() && !body.report.declined.contains(&device.uuid)
    };
    let open = scope.candidates(request).filter(is_open);
    let mut drained: Vec<Drained> =
        open.filter_map(|device| once_drained(scope, device, body, turn)).collect();
    placement::retain_allowed(scope, request, &mut drained, |device| &device.fit);
    if drained.len() < request.min {
        return None;
    }
    // Those that will be free first, and then those whose newest claim is oldest. A loan ends before
    // the last of the chosen ones is free, so it never makes this choice a later one.
    drained.sort_by_cached_key(|device| {
        let newest = device.blockers.iter().map(|blocker| blocker.started).max();
        (device.free_at(), newest, device.fit.slot.index)
    });
    drained.truncate(request.min);
    let lending = match drained.last().map_or(Timestamp::MIN, Drained::free_at) {
        _ if request.terms.timing.preemptible => Lending::Never,
        start if start == Timestamp::MIN => Lending::Never,
        start if start == Timestamp::MAX => Lending::Briefly,
        start => Lending::Until(start),
    };
    let is_behind_endless = drained.last().is_some_and(|last| last.free_at() == Timestamp::MAX);
    let idles_without_end = is_behind_endless && drained.iter().any(Drained::idles);
    let devices = drained.into_iter().map(|device| device.fit.slot.uuid).collect();
    Some(Keep { devices, lending, keeping: Keeping { turn, idles_without_end } })
}

/// How the request would fit once the claims younger than `turn` have ended, and those that it can
/// ask to yield have done so.
fn once_drained<'a>(
    scope: &'a Scope,
    device: &Device,
    body: &TicketBody,
    turn: Timestamp,
) -> Option<Drained<'a>> {
    let yields = |allocation: &Allocation| preempt::can_be_asked(scope, allocation, body);
    let (leaving, staying): (Vec<&Allocation>, Vec<&Allocation>) =
        scope.on(device).into_iter().partition(|other| other.started > turn || yields(other));
    let fit = fit_without(scope, device, &leaving, &staying, body)?;
    Some(Drained { fit, blockers: leaving.into_iter().filter(|other| !yields(other)).collect() })
}

/// How the request would fit beside `staying`, once the jobs of `leaving` have left the device.
pub(super) fn fit_without(
    scope: &Scope,
    device: &Device,
    leaving: &[&Allocation],
    staying: &[&Allocation],
    body: &TicketBody,
) -> Option<Fit> {
    let device = &*scope.host.gpus.pooled(device);
    let was_just_released = leaving.is_empty()
        && staying.is_empty()
        && body.report.recently_claimed.contains(&device.uuid);
    // Whatever is on a device that was claimed whole is that job's, even in a container.
    let all_goes = was_just_released || leaving.iter().any(|other| other.extent == Extent::Whole);
    let device = if all_goes || !leaving.is_empty() {
        &memory::vacated(device, |user| all_goes || leaving.iter().any(|other| other.owner == user))
    } else {
        device
    };
    fit_beside(scope, device, staying, body).ok()
}
