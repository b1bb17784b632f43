//! Keeping devices for a request that only younger claims are keeping out, and lending them meanwhile.
//!
//! Say that bob waits for GPUs 0 and 1. GPU 0 is free, and the job on GPU 1 has a limit that ends
//! at 15:00. GPU 0 is kept for bob, but he cannot start before 15:00, so it is lent to any job that
//! will have gone by then. If the job on GPU 1 had no limit, GPU 0 would be lent to jobs with a
//! limit of at most `backfill`, each of which can delay bob by no more than that. A pre-emptible
//! job may borrow it whatever its limit.

use super::due::Lending;
use super::fit::{Fit, fit_without};
use super::scope::{Allocation, Scope};
use super::{placement, preempt};
use crate::model::{Device, Extent, Keeping, TicketBody, Uuid};
use jiff::Timestamp;

#[derive(Clone, Debug)]
pub struct Keep {
    pub devices: Vec<Uuid>,
    pub(crate) lending: Lending,
    pub(crate) keeping: Keeping,
}

/// A device that would fit once some claims have ended.
struct Drained {
    fit: Fit,
    /// When the last of them ends. `MIN` if there is none, and `MAX` if one has no end.
    free_at: Timestamp,
    /// When the newest of them began.
    newest: Option<Timestamp>,
    /// Whether keeping it costs anything: it does not while a claim that is no loan has all of it.
    idles: bool,
}

/// `None` unless enough devices are free, or blocked only by claims younger than `turn`.
pub(super) fn devices_to_keep(scope: &Scope, body: &TicketBody, turn: Timestamp) -> Option<Keep> {
    let request = &body.request;
    let mut drained: Vec<Drained> =
        scope.candidates(request).filter_map(|it| once_drained(scope, it, body, turn)).collect();
    placement::retain_allowed(scope, request, &mut drained, |device| &device.fit);
    if drained.len() < request.min {
        return None;
    }
    // Those that will be free first, and then those whose newest claim is oldest. A loan ends before
    // the last of the chosen ones is free, so it never makes this choice a later one.
    drained.sort_by_key(|device| (device.free_at, device.newest, device.fit.slot.index));
    drained.truncate(request.min);
    let start = drained.last().map_or(Timestamp::MIN, |device| device.free_at);
    let lending = if request.terms.timing.preemptible || start == Timestamp::MIN {
        Lending::Never
    } else if start == Timestamp::MAX {
        Lending::Briefly
    } else {
        Lending::Until(start)
    };
    let idles_without_end = start == Timestamp::MAX && drained.iter().any(|device| device.idles);
    let devices = drained.into_iter().map(|device| device.fit.slot.uuid).collect();
    Some(Keep { devices, lending, keeping: Keeping { turn, idles_without_end } })
}

/// How the request would fit once the claims younger than `turn` have ended, and those that it can
/// ask to yield have done so.
fn once_drained(
    scope: &Scope,
    device: &Device,
    body: &TicketBody,
    turn: Timestamp,
) -> Option<Drained> {
    if scope.kept(device).is_some() || body.report.declined.contains(&device.uuid) {
        return None;
    }
    let mut leaving: Vec<&Allocation> = scope.met_by(&body.request, device);
    // It has asked here in vain, so something other than claims holds it up.
    let is_spared = body.report.spared.contains(&device.uuid);
    if is_spared && leaving.iter().any(|other| other.timing.preemptible) {
        return None;
    }
    leaving.retain(|other| other.started > turn || preempt::can_be_asked(scope, other, body));
    let fit = fit_without(scope, device, &leaving, body)?;
    leaving.retain(|other| !preempt::can_be_asked(scope, other, body));
    let ends = leaving.iter().map(|other| other.end.unwrap_or(Timestamp::MAX));
    Some(Drained {
        fit,
        free_at: ends.max().unwrap_or(Timestamp::MIN),
        newest: leaving.iter().map(|other| other.started).max(),
        idles: leaving.iter().all(|other| other.extent != Extent::Whole || other.timing.is_loan),
    })
}
