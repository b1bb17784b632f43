//! The claim that a grant becomes, and the one that a repeated request already has.

use super::waiter::Waiter;
use super::{ClaimSpec, WaitSpec};
use crate::model::{
    Claim, ClaimId, Extent, Fingerprint, Host, Inventory, Lifetime, PriorUse, Terms, between,
};
use crate::policy::placement::Grant;
use crate::sys::process;
use anyhow::{Result, ensure};
use jiff::Timestamp;

pub(super) fn draft(waiter: &Waiter, wanted: &ClaimSpec, grant: Grant, gpus: &Inventory) -> Claim {
    let request = waiter.request();
    let now = Timestamp::now();
    let fills = grant.extent == Extent::Stack && request.terms.mem.is_none();
    let mut claim = Claim {
        origin: wanted.origin,
        waited_ms: between(request.arrived, now).as_millis() as u64,
        filling_until: fills.then(|| now + wanted.startup_time),
        label: wanted.label.clone(),
        process: wanted.process,
        request: wanted.label.name(wanted.origin).map(|_| fingerprint(&waiter.spec, wanted)),
        prior_use: prior_use(&grant, gpus),
        ..grant.into_claim(waiter.entry.claim_id.clone(), request, now)
    };
    if let Some(span) = wanted.lease {
        let expires = claim.end().map_or(now + span, |cut| cut.min(now + span));
        claim.lifetime = Lifetime::Lease { expires };
    }
    claim
}

pub(super) fn deviceless(id: ClaimId, terms: &Terms, wanted: &ClaimSpec) -> Claim {
    let now = Timestamp::now();
    Claim {
        origin: wanted.origin,
        label: wanted.label.clone(),
        process: wanted.process,
        lifetime: Lifetime::Lock { limit: terms.timing.end(now), seen: now },
        timing: terms.timing.granted(false),
        ..Claim::bare(id, terms.owner, Vec::new(), now)
    }
}

/// Only a share needs this, since all that is on a whole device is its claim's.
fn prior_use(grant: &Grant, gpus: &Inventory) -> Vec<PriorUse> {
    if grant.extent == Extent::Whole {
        return Vec::new();
    }
    let devices = grant.slots.iter().filter_map(|slot| gpus.device(&slot.uuid));
    devices
        .filter_map(|device| PriorUse::of(&gpus.pooled(device), process::pid_namespace()))
        .collect()
}

/// Recognises a repeat of a tagged request. Claims store it, so it must never change. Unlike
/// [`WaitSpec::class`], it leaves out what `eval "$(gpu-claim --format env)"` sets.
fn fingerprint(spec: &WaitSpec, wanted: &ClaimSpec) -> Fingerprint {
    let (asked, terms) = (&spec.selection, &spec.selection.terms);
    let essence =
        (asked.count, &asked.exactly, &asked.model, terms.mem, terms.stack, wanted.process);
    Fingerprint::of(&serde_json::to_vec(&essence).unwrap_or_default())
}

/// The claim that an earlier run of the same tagged request obtained.
pub(super) fn repeated(spec: &WaitSpec, wanted: &ClaimSpec, host: &Host) -> Result<Option<Claim>> {
    let Some(tag) = wanted.label.name(wanted.origin) else { return Ok(None) };
    let is_it = |claim: &&Claim| {
        // The survey may be seconds old, and a lease that has expired since is nobody's.
        let is_live = !claim.tentative && claim.expires().is_none_or(|end| end > Timestamp::now());
        is_live && claim.owner == spec.selection.terms.owner && claim.name() == Some(tag)
    };
    let Some(claim) = host.claims.iter().chain(&host.bookings).find(is_it) else { return Ok(None) };
    let mut excluded = spec.selection.exclude.iter().flat_map(|list| &list.0);
    let is_excluded = excluded.any(|selector| {
        claim.devices.iter().any(|slot| selector.matches(slot.index, Some(&slot.uuid)))
    });
    ensure!(
        claim.request == Some(fingerprint(spec, wanted)) && !is_excluded,
        "the tag `{tag}` names claim {}, which was asked for differently; release it, or choose another tag",
        claim.id
    );
    Ok(Some(claim.clone()))
}
