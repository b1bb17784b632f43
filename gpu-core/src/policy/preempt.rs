//! Which pre-emptible claims a waiter asks to yield: the fewest that let it start, youngest first.
//!
//! The waiter only names them, in its ticket. Each one's own wrapper ends it, so no signal crosses
//! from one user to another. A claim that is still there when its grace has passed has no wrapper
//! to do that, and the waiter chooses anew without it.

use super::fit::{Fit, check_access, fit_without};
use super::placement::{self, Grant};
use super::scope::{Allocation, Scope};
use crate::model::{ClaimId, Device, Extent, TicketBody, after, between};
use jiff::Timestamp;
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

/// How long after its grace a wrapper may take to end its job and release the claim.
const LEEWAY: Duration = Duration::from_secs(2);
/// The search for the fewest starts from so many devices, which bounds its cost.
const MOST_SEEDS: usize = 32;

#[derive(Clone, Debug)]
pub struct Yield {
    /// What the waiter will have once they have gone.
    pub grant: Grant,
    pub claims: Vec<ClaimId>,
}

/// A claim to ask. Sets of these sort the youngest first.
type Victim<'a> = (Reverse<Timestamp>, &'a ClaimId);

/// Which claims may be asked at all.
type MayGo<'a> = &'a dyn Fn(&ClaimId) -> bool;

/// A device that would fit if these claims yielded.
struct Takeover<'a> {
    fit: Fit,
    victims: BTreeSet<Victim<'a>>,
}

/// Whether the allocation is pre-emptible, and this ticket's waiter could ask it and has not given up.
pub(super) fn can_be_asked(scope: &Scope, allocation: &Allocation, body: &TicketBody) -> bool {
    let Some(id) = allocation.claim() else { return false };
    let patience = scope.host.planning.grace_to_yield(&allocation.timing) + LEEWAY;
    allocation.timing.preemptible
        && body.can_ask_to_yield()
        && match body.report.asked_at(id) {
            Some(asked) => scope.host.now <= after(asked, patience),
            None => !body.report.spared.contains(&allocation.slot.uuid),
        }
}

/// Whether a claim that this waiter has asked is still within its time to go.
pub(super) fn awaits_a_victim(scope: &Scope, body: &TicketBody) -> bool {
    let is_going = |(id, _): &(ClaimId, Timestamp)| {
        scope.allocations.iter().any(|it| it.claim() == Some(id) && can_be_asked(scope, it, body))
    };
    body.report.asked.iter().any(is_going)
}

/// Whether this waiter or an earlier one has asked the claim to yield.
fn is_asked(scope: &Scope, body: &TicketBody, claim: &ClaimId) -> bool {
    body.report.asked_at(claim).is_some() || scope.yielding.contains(claim)
}

/// A slow victim may leave the job too little time for a device that is booked or kept, so that it
/// needs another victim too. If that one is quicker, it may be enough alone.
pub(super) fn claims_to_yield(scope: &Scope, body: &TicketBody) -> Option<Yield> {
    if scope.host.bookings.is_empty() && scope.kept.is_empty() {
        return fewest(scope, body, &|_| true);
    }
    Some(sparing(in_time(scope, body, &|_| true)?, |may_go| in_time(scope, body, may_go)))
}

/// Chooses again without each victim in turn, the oldest first, and spares those that it can.
fn sparing(mut asked: Yield, choose_among: impl Fn(MayGo) -> Option<Yield>) -> Yield {
    for spared in asked.claims.clone().iter().rev() {
        let may_go = |id: &ClaimId| id != spared && asked.claims.contains(id);
        if let Some(fewer) = choose_among(&may_go) {
            asked = fewer;
        }
    }
    asked
}

/// The job starts only once its victims have gone. If it must be over in time for a booking or for
/// the end of a loan, it must be so from then, or they would have yielded for nothing.
fn in_time(scope: &Scope, body: &TicketBody, may_go: MayGo) -> Option<Yield> {
    let mut asked = fewest(scope, body, may_go)?;
    let mut delayed = scope.clone();
    loop {
        let start = after(scope.host.now, time_to_go(scope, body, &asked.claims));
        if start <= delayed.start {
            return Some(asked);
        }
        delayed.start = start;
        asked = fewest(&delayed, body, may_go)?;
    }
}

/// How much longer the slowest of these claims may take to yield.
fn time_to_go(scope: &Scope, body: &TicketBody, claims: &[ClaimId]) -> Duration {
    let now = scope.host.now;
    let left = |allocation: &Allocation| {
        let id = allocation.claim().filter(|id| claims.contains(id))?;
        let asked = body.report.asked_at(id).unwrap_or(now);
        Some(
            scope
                .host
                .planning
                .grace_to_yield(&allocation.timing)
                .saturating_sub(between(asked, now)),
        )
    };
    scope.allocations.iter().filter_map(left).max().unwrap_or_default()
}

/// Each device's victims are chosen apart. So a share that must leave one device may free enough of
/// another too, and that one's own victim can then be spared.
fn fewest(scope: &Scope, body: &TicketBody, may_go: MayGo) -> Option<Yield> {
    let asked = choose(scope, body, may_go)?;
    if asked.grant.extent != Extent::Whole && asked.grant.slots.len() > 1 {
        return Some(sparing(asked, |may_go| choose(scope, body, may_go)));
    }
    Some(asked)
}

fn choose(scope: &Scope, body: &TicketBody, may_go: MayGo) -> Option<Yield> {
    let request = &body.request;
    let mut offers: Vec<Takeover> =
        scope.candidates(request).filter_map(|device| offer(scope, device, body, may_go)).collect();
    placement::retain_allowed(scope, request, &mut offers, |offer| &offer.fit);
    if offers.len() < request.min {
        return None;
    }
    // Those that have been asked already are going anyway, and so cost nothing.
    let cost = |victims: &BTreeSet<Victim<'_>>| {
        (victims.iter().filter(|(_, id)| !is_asked(scope, body, id)).count(), victims.len())
    };
    offers
        .sort_by_cached_key(|offer| (cost(&offer.victims), offer.victims.clone(), offer.fit.rank));
    let served_by = |victims: &BTreeSet<Victim>| {
        offers.iter().filter(|offer| offer.victims.is_subset(victims)).count()
    };
    // One claim may free several devices, so each device is tried as the first choice.
    let grown = offers.iter().take(MOST_SEEDS).filter_map(|seed| {
        let mut victims = seed.victims.clone();
        while served_by(&victims) < request.min {
            let unserved = offers.iter().filter(|offer| !offer.victims.is_subset(&victims));
            victims = unserved.map(|offer| &victims | &offer.victims).min_by_key(cost)?;
        }
        for victim in victims.clone().into_iter().rev() {
            victims.remove(&victim);
            if served_by(&victims) < request.min {
                victims.insert(victim);
            }
        }
        Some(victims)
    });
    let victims = grown.min_by_key(|victims| (cost(victims), victims.clone()))?;
    offers.retain(|offer| offer.victims.is_subset(&victims));
    // The waiter cannot start before its victims have gone, so it counts on their devices first. One
    // that is free already may have been freed for a later waiter, which can start on it now.
    offers.sort_by_key(|offer| offer.victims.is_empty());
    // A request for a range will take as many of them as it may, so later waiters cannot count on those.
    let vacated = offers.iter().filter(|offer| !offer.victims.is_empty()).count();
    let count = vacated.min(request.max).max(request.min);
    let chosen = offers.into_iter().take(count).map(|offer| offer.fit);
    let grant = Grant::of(scope, request, chosen.collect())?;
    let claims: Vec<ClaimId> = victims.into_iter().map(|(_, id)| id.clone()).collect();
    // With nobody to ask, the devices are only on their way to being free.
    (!claims.is_empty()).then_some(Yield { grant, claims })
}

/// The fewest claims on one device whose going would let the request fit there.
fn offer<'a>(
    scope: &'a Scope,
    device: &Device,
    body: &TicketBody,
    may_go: MayGo,
) -> Option<Takeover<'a>> {
    let is_loan = check_access(scope, device, body).ok()?;
    let fit_if_gone = |leaving: &[&Allocation]| fit_without(scope, device, leaving, body);
    let mut leaving = scope.met_by(&body.request, device);
    leaving.retain(|it| can_be_asked(scope, it, body) && it.claim().is_some_and(may_go));
    fit_if_gone(&leaving)?;
    let was_asked = |it: &Allocation| it.claim().is_some_and(|id| is_asked(scope, body, id));
    leaving.sort_by_key(|allocation| (!was_asked(allocation), Reverse(allocation.started)));
    if fit_if_gone(&[]).is_some() {
        leaving.clear();
    } else if let Some(enough) = leaving.iter().find(|one| fit_if_gone(&[one]).is_some()) {
        leaving = vec![enough];
    } else {
        // All go but those that can be spared, which are likeliest to be the smallest.
        leaving.sort_by_key(|it| (was_asked(it), it.slot.mem_mib, it.started));
        for spared in leaving.clone() {
            let mut rest = leaving.clone();
            rest.retain(|other| !std::ptr::eq(*other, spared));
            if fit_if_gone(&rest).is_some() {
                leaving = rest;
            }
        }
    }
    let mut fit = fit_if_gone(&leaving)?;
    fit.rank.is_loan = is_loan;
    let victims = leaving.into_iter().filter_map(|it| Some((Reverse(it.started), it.claim()?)));
    Some(Takeover { fit, victims: victims.collect() })
}
