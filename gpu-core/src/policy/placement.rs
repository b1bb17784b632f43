//! Which of the devices that fit to take: packing first, then topology.

use super::booking::peak_holding;
use super::fit::{Fit, fit};
use super::obstacle::Shortfall;
use super::scope::Scope;
use crate::model::{
    Claim, ClaimId, Extent, Lifetime, Link, Links, Request, Slot, TicketBody, Uuid,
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
}

impl Grant {
    pub(crate) fn uuids(&self) -> Vec<Uuid> {
        self.slots.iter().map(|slot| slot.uuid.clone()).collect()
    }

    pub(super) fn of(fits: Vec<Fit>, had_choice: bool) -> Option<Self> {
        let extent = fits.first()?.extent;
        let is_loan = fits.iter().any(|fit| fit.rank.is_loan);
        let slots = fits.into_iter().map(|fit| fit.slot).collect();
        Some(Self { slots, extent, had_choice, is_loan })
    }

    /// The claim, with all that the schedule goes by.
    pub(crate) fn into_claim(self, id: ClaimId, request: &Request, now: Timestamp) -> Claim {
        Claim {
            extent: self.extent,
            ancestors: request.ancestors.clone(),
            group: request.terms.group(),
            lifetime: Lifetime::Lock { limit: request.terms.timing.end(now), seen: now },
            timing: request.terms.timing.granted(self.is_loan),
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
    let fits = within_caps(scope, request, fits);
    // Another user's ticket may ask for any number, even none.
    if fits.len() < request.min.max(1) {
        let caps = request.terms.binding_caps(scope.parent.is_some());
        let cap = caps.min_by_key(|cap| cap.devices).copied().filter(|_| free >= request.min);
        return Err(Shortfall { free, obstacles, cap });
    }
    let (chosen, tied) = best(scope, fits, request.max.max(1));
    let had_choice = tied || (free > request.max && !request.terms.caps.is_empty());
    Grant::of(chosen, had_choice).ok_or_else(Shortfall::default)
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
            // The owner's bookings that begin while the job may still run count too.
            let (now, terms) = (scope.host.now, &request.terms);
            let span = now..terms.timing.gone_by(now).unwrap_or(Timestamp::MAX);
            held = held.max(peak_holding(scope.host, terms.owner, &[], span));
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
