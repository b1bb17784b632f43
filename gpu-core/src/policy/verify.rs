//! Whether a claim that has been published can stand beside the others.

use super::fit::{Fit, fit};
use super::scope::{Scope, live_parent, set_aside};
use super::{due, placement, stay};
use crate::model::{Claim, ClaimId, Extent, Host, Request, Slot, Ticket, after};
use jiff::Timestamp;
use std::time::Duration;

/// A limit counts from a moment after the survey.
const LEEWAY: Duration = Duration::from_millis(50);

/// Whether a claim that was granted to `request` is compatible with all of the host's others.
/// The test is symmetric, so of two claims that conflict at least one withdraws.
///
/// `published` is a time after the claim was published. Leases keep others out as of `host.now`,
/// which is earlier, but a lease can only be divided if it was still live at `published`. Otherwise
/// somebody may have seen it expire, and taken its devices, before this claim was there to see.
pub(crate) fn still_fits(
    host: &Host,
    request: &Request,
    claim: &Claim,
    published: Timestamp,
) -> bool {
    let scope = Scope::of(host, request);
    if scope.parent.and_then(Claim::expires).is_some_and(|end| end <= published) {
        return false;
    }
    // A booking may have been made since the claim was given its limit.
    let cut = stay::admit(&scope, request, &claim.devices);
    let is_in_time = |due: due::Due| {
        claim.end().is_some_and(|end| end <= after(due.limit(claim.timing.grace), LEEWAY))
    };
    if !cut.is_ok_and(|cut| cut.is_none_or(is_in_time)) {
        return false;
    }
    let trial = Ticket::trial(request.clone());
    let fits = |slot: &Slot| {
        // A booking loses a device to any claim that has got there meanwhile.
        let device = host.gpus.device(&slot.uuid).filter(|device| scope.includes(device))?;
        let found = fit(&scope, device, trial.body()).ok();
        found.filter(|found| found.extent == claim.extent && found.slot.mem_mib >= slot.mem_mib)
    };
    let all: Option<Vec<Fit>> = claim.devices.iter().map(fits).collect();
    all.is_some_and(|all| placement::within_caps(&scope, request, all).len() == claim.devices.len())
}

/// The other claims of the host that overlap this one, going by their sizes alone.
pub(crate) fn overlapping(host: &Host, claim: &Claim) -> Vec<ClaimId> {
    let parent = live_parent(host, claim.owner, &claim.ancestors);
    let scope = Scope::under(host, parent);
    let mut found = Vec::new();
    for slot in &claim.devices {
        let mut here: Vec<_> = scope.allocations.iter().collect();
        here.retain(|other| host.gpus.have_same_memory(&other.slot.uuid, &slot.uuid));
        let budget =
            parent.and_then(|it| it.devices.iter().find(|it| it.uuid == slot.uuid)?.mem_mib);
        let is_overfull = budget.or(slot.capacity_mib).is_some_and(|room| set_aside(&here) > room);
        for other in here {
            let extents = [claim.extent, other.extent];
            let excluded = extents.contains(&Extent::Whole)
                || (extents.contains(&Extent::Stack) && other.owner != claim.owner);
            if let Some(id) = other.claim()
                && (is_overfull || excluded)
                && *id != claim.id
                && !found.contains(id)
            {
                found.push(id.clone());
            }
        }
    }
    found
}
