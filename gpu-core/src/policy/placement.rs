//! Which of the devices that fit to take: packing first, then topology.

use super::booking::peak_holding;
use super::due::Due;
use super::fit::{Fit, fit};
use super::obstacle::Shortfall;
use super::scope::Scope;
use super::stay::{self, SHORTEST_CUT, Stay};
use crate::model::{
    Claim, ClaimId, Extent, Lifetime, Link, Links, Request, Slot, TicketBody, Timing, Uuid, after,
};
use jiff::Timestamp;
use std::cmp::Reverse;
use std::collections::BTreeSet;

/// The topology is ignored if the devices to choose from, times the devices wanted, exceed this.
/// The cost of the search grows with the square of that product.
const LARGEST_SEARCH: usize = 32 * 32;

#[derive(Clone, Debug)]
pub struct Grant {
    pub slots: Vec<Slot>,
    pub extent: Extent,
    /// Other devices were just as good, so the topology could change the answer.
    pub(crate) had_choice: bool,
    /// Some of the devices are kept for an earlier ticket.
    pub(crate) is_loan: bool,
    /// The request named no end, and is given this one.
    pub(crate) cut: Option<Due>,
}

impl Grant {
    pub(crate) fn uuids(&self) -> Vec<Uuid> {
        self.slots.iter().map(|slot| slot.uuid.clone()).collect()
    }

    pub(super) fn of(scope: &Scope, request: &Request, fits: Vec<Fit>) -> Option<Self> {
        let extent = fits.first()?.extent;
        // What may outlive a loan is a loan itself.
        let is_loan = fits.iter().any(|fit| fit.rank.is_loan)
            || Stay::of_request(scope.host, request).loan().is_some();
        let slots: Vec<Slot> = fits.into_iter().map(|fit| fit.slot).collect();
        let cut = stay::admit(scope, request, &slots).ok()?;
        Some(Self { slots, extent, had_choice: false, is_loan, cut })
    }

    /// The request's timing, with the cut.
    pub(super) fn timing(&self, request: &Request) -> Timing {
        let mut timing = request.terms.timing;
        if let Some(cut) = self.cut {
            timing.deadline = Some(cut.limit(timing.grace.span()));
            // A claim with no job to be told simply lapses.
            timing.grace = Some(timing.grace.span().unwrap_or_default()).into();
        }
        timing
    }

    /// The claim, with all that the schedule goes by.
    pub(crate) fn into_claim(self, id: ClaimId, request: &Request, now: Timestamp) -> Claim {
        let timing = self.timing(request);
        Claim {
            extent: self.extent,
            ancestors: request.ancestors.clone(),
            group: request.terms.group(),
            lifetime: Lifetime::Lock { limit: timing.end(now), seen: now },
            timing: timing.granted(self.is_loan),
            ..Claim::bare(id, request.terms.owner, self.slots, now)
        }
    }
}

/// The devices that the ticket would get in this scope, or why it would get none.
pub(super) fn choose(scope: &Scope, body: &TicketBody) -> Result<Grant, Shortfall> {
    let request = &body.request;
    let (mut fits, mut obstacles) = (Vec::new(), Vec::new());
    for device in scope.candidates(request) {
        match fit(scope, device, body) {
            Ok(found) => fits.push(found),
            Err(obstacle) => obstacles.push((device.index, obstacle)),
        }
    }
    let fits = compatible(spread_over_pools(scope, fits), request);
    let free = fits.len();
    let mut fits = within_caps(scope, request, fits);
    // Another user's ticket may ask for any number, even none.
    if fits.len() < request.min.max(1) {
        let caps = request.terms.binding_caps(scope.parent.is_some());
        let cap = caps.min_by_key(|cap| cap.devices).copied().filter(|_| free >= request.min);
        return Err(Shortfall { free, obstacles, cap });
    }
    // A range takes no booked device that it can do without.
    if fits.iter().filter(|fit| fit.rank.runs_into.is_none()).count() >= request.min.max(1) {
        fits.retain(|fit| fit.rank.runs_into.is_none());
    }
    let (chosen, tied) = best(scope, fits, request.max.max(1));
    let had_choice = tied || (free > request.max && !request.terms.caps.is_empty());
    Ok(Grant { had_choice, ..Grant::of(scope, request, chosen).ok_or_else(Shortfall::default)? })
}

/// Devices of one pool have the same room, but each has its own processors. So a device is dropped
/// if an equally good one of its pool has fewer claims.
fn spread_over_pools(scope: &Scope, mut fits: Vec<Fit>) -> Vec<Fit> {
    let gpus = &scope.host.gpus;
    let claims =
        |fit: &Fit| scope.allocations.iter().filter(|it| it.slot.uuid == fit.slot.uuid).count();
    let parts: Vec<Fit> = fits.iter().filter(|fit| fit.slot.index.mig.is_some()).cloned().collect();
    fits.retain(|fit| {
        !parts.iter().any(|other| {
            other.rank == fit.rank
                && gpus.have_same_memory(&other.slot.uuid, &fit.slot.uuid)
                && claims(other) < claims(fit)
        })
    });
    fits
}

/// Leaves only those items whose devices the request could have together, within its caps.
pub(super) fn retain_allowed<T>(
    scope: &Scope,
    request: &Request,
    items: &mut Vec<T>,
    fit_of: impl Fn(&T) -> &Fit,
) {
    let fits = items.iter().map(|item| fit_of(item).clone()).collect();
    let allowed = within_caps(scope, request, compatible(fits, request));
    items.retain(|item| allowed.iter().any(|fit| fit.slot.uuid == fit_of(item).slot.uuid));
}

/// Keeps the devices that can be in one claim together. A process gets one partition of a GPU,
/// and a claim either shares all of its devices or none.
fn compatible(fits: Vec<Fit>, request: &Request) -> Vec<Fit> {
    if request.max == 1 {
        return fits;
    }
    let (instances, gpus): (Vec<_>, Vec<_>) =
        fits.into_iter().partition(|fit| fit.slot.index.mig.is_some());
    let (whole, shared): (Vec<_>, Vec<_>) =
        gpus.into_iter().partition(|fit| fit.extent == Extent::Whole);
    if whole.is_empty() && shared.is_empty() {
        return instances.into_iter().min_by_key(|fit| fit.rank).into_iter().collect();
    }
    if shared.len() >= whole.len() { shared } else { whole }
}

/// Drops the worst of the devices that would take the owner over a cap.
pub(super) fn within_caps(scope: &Scope, request: &Request, mut fits: Vec<Fit>) -> Vec<Fit> {
    for cap in request.terms.binding_caps(scope.parent.is_some()) {
        let own =
            scope.allocations.iter().filter(|allocation| allocation.owner == request.terms.owner);
        let counted = own.filter(|allocation| match cap.group {
            Some(_) => allocation.group == cap.group,
            None => !allocation.timing.preemptible,
        });
        let owned: BTreeSet<_> = counted.map(|allocation| &allocation.slot.uuid).collect();
        let (kept, new): (Vec<_>, Vec<_>) =
            fits.into_iter().partition(|fit| owned.contains(&fit.slot.uuid));
        let mut held = owned.len();
        if cap.group.is_none() && !scope.host.bookings.is_empty() {
            // The owner's bookings that begin while the job must still run count too.
            let (start, terms) = (scope.start, &request.terms);
            let mut gone = terms.timing.gone_by(start).unwrap_or(Timestamp::MAX);
            if terms.timing.is_open_ended {
                gone = gone.min(after(start, SHORTEST_CUT));
            }
            held = held.max(peak_holding(scope.host, terms.owner, &[], scope.host.now..gone));
        }
        let room = cap.devices.saturating_sub(held);
        fits = kept;
        fits.extend(if room >= request.max { new } else { best(scope, new, room).0 });
    }
    fits
}

/// The best `count` of `fits`, and whether only the topology told them from the rest.
fn best(scope: &Scope, mut fits: Vec<Fit>, count: usize) -> (Vec<Fit>, bool) {
    fits.sort_by_key(|fit| (fit.rank, fit.slot.index));
    if count == 0 || fits.len() <= count || fits[count - 1].rank != fits[count].rank {
        fits.truncate(count);
        return (fits, false);
    }
    let last_rank = fits[count - 1].rank;
    fits.retain(|fit| fit.rank <= last_rank);
    // With only two devices to choose from, the topology cannot matter: either breaks up the pair.
    let tied = fits.len() > 2;
    if fits.len() * count <= LARGEST_SEARCH
        && let Some(links) = &scope.host.links
    {
        let certain = fits.partition_point(|fit| fit.rank < last_rank);
        return (best_connected(links, &fits, certain, count), tied);
    }
    fits.truncate(count);
    (fits, tied)
}

/// Chooses `count` of `fits`, the first `certain` of them in any case.
///
/// A set is grown from each of the others in turn. The set with the best links inside it wins, and
/// among equals the one with the weakest links to the rest. So if only GPUs 0 and 1 share a
/// link, a request for two gets that pair, and a request for one gets GPU 2 and leaves it whole.
fn best_connected(links: &Links, fits: &[Fit], certain: usize, count: usize) -> Vec<Fit> {
    let sets = (certain..fits.len())
        .map(|seed| grow(links, fits, (0..certain).chain([seed]).collect(), count));
    let set = sets.min_by_key(|set| {
        let rest: Vec<usize> = (0..fits.len()).filter(|other| !set.contains(other)).collect();
        let mut broken = links_between(links, fits, set, &rest);
        broken.reverse();
        (Reverse(links_between(links, fits, set, set)), broken)
    });
    let mut set = set.unwrap_or_default();
    set.sort_unstable();
    set.into_iter().map(|chosen| fits[chosen].clone()).collect()
}

/// Adds the best-connected device until there are `count`.
fn grow(links: &Links, fits: &[Fit], mut set: Vec<usize>, count: usize) -> Vec<usize> {
    while set.len() < count {
        let outside = (0..fits.len()).filter(|other| !set.contains(other));
        let next = outside.min_by_key(|other| Reverse(links_between(links, fits, &set, &[*other])));
        set.extend(next);
    }
    set
}

/// Lists the links weakest first, since a collective runs at the pace of its slowest link.
fn links_between(links: &Links, fits: &[Fit], from: &[usize], to: &[usize]) -> Vec<Link> {
    let pairs = from.iter().flat_map(|a| to.iter().map(move |b| (*a, *b))).filter(|(a, b)| a != b);
    let mut found: Vec<Link> =
        pairs.map(|(a, b)| links.between(fits[a].slot.index, fits[b].slot.index)).collect();
    found.sort_unstable();
    found
}
