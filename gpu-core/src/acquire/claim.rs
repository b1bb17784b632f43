//! From a grant to a verified claim.

use super::{Ask, Purpose};
use crate::ledger::entry::Held;
use crate::model::Host;
use crate::model::claim::{Claim, Extent, Kind, Origin};
use crate::model::ids::{ClaimId, Fingerprint, Tag};
use crate::model::request::Request;
use crate::policy::Grant;
use crate::policy::verify::still_fits;
use crate::site::Site;
use anyhow::{Result, ensure};
use jiff::Timestamp;
use std::time::Duration;

pub(super) fn draft(
    ask: &Ask,
    purpose: &Purpose,
    request: &Request,
    grant: Grant,
    waited: Duration,
) -> Claim {
    let now = Timestamp::now();
    let fills = grant.extent == Extent::Stack && request.terms.mem.is_none();
    Claim {
        kind: if purpose.lease.is_some() { Kind::Lease } else { Kind::Lock },
        origin: purpose.origin,
        extent: grant.extent,
        waited_ms: waited.as_millis() as u64,
        filling_until: fills.then(|| now + purpose.startup_time),
        ancestors: request.ancestors.clone(),
        label: purpose.label.clone(),
        process: purpose.process,
        request: unique_tag(purpose.origin, purpose.label.tag.as_ref())
            .map(|_| fingerprint(ask, purpose)),
        group: request.terms.group(),
        ..Claim::bare(
            ClaimId::from_random(fastrand::u64(..)),
            request.terms.owner,
            grant.slots,
            now,
        )
    }
}

/// Publishes and verifies. `None` if another claim got there first.
pub(super) fn take(
    site: &mut Site,
    host: &Host,
    request: &Request,
    claim: Claim,
    lease: Option<Duration>,
) -> Result<Option<Held>> {
    let fits = |others: Vec<Claim>| {
        let same_name = |other: &Claim| {
            other.owner == claim.owner && name(other).is_some() && name(other) == name(&claim)
        };
        let claims = site.place_claims(others, &host.gpus, host.now);
        let reread = Host { now: host.now, gpus: host.gpus.clone(), claims, ..Host::default() };
        !reread.claims.iter().any(same_name)
            && still_fits(&reread, request, &claim, Timestamp::now())
    };
    let held = site.ledger.publish(claim.clone())?.verify(&site.ledger, host.now, lease, fits)?;
    Ok(held.inspect(|held| site.record(&held.claim, held.claim.stamp, Default::default())))
}

/// gpu-exec's tags are only labels. The others name one claim of their owner.
fn unique_tag(origin: Origin, tag: Option<&Tag>) -> Option<&Tag> {
    tag.filter(|_| origin.is_gpu_claim())
}

fn name(claim: &Claim) -> Option<&Tag> {
    unique_tag(claim.origin, claim.label.tag.as_ref())
}

/// Leaves out what `eval "$(gpu-claim --format env)"` sets, so that it can be run twice.
fn fingerprint(ask: &Ask, purpose: &Purpose) -> Fingerprint {
    let asked = &ask.selection;
    let essence = (
        asked.count,
        &asked.exactly,
        &asked.model,
        asked.terms.mem,
        asked.terms.stack,
        purpose.process,
    );
    Fingerprint::of(&serde_json::to_vec(&essence).unwrap_or_default())
}

/// The claim that an earlier run of the same tagged request obtained.
pub(super) fn repeated(ask: &Ask, purpose: &Purpose, claims: &[Claim]) -> Result<Option<Claim>> {
    let Some(tag) = unique_tag(purpose.origin, purpose.label.tag.as_ref()) else { return Ok(None) };
    let named = |claim: &&Claim| {
        // The survey may be seconds old, and a lease that has expired since is nobody's.
        let live = !claim.tentative && claim.expires().is_none_or(|end| end > Timestamp::now());
        live && claim.owner == ask.selection.terms.owner && name(claim) == Some(tag)
    };
    let Some(claim) = claims.iter().find(named) else { return Ok(None) };
    let mut excluded = ask.selection.exclude.iter().flat_map(|list| &list.0);
    let forbidden = excluded.any(|selector| {
        claim.devices.iter().any(|slot| selector.matches(slot.index, Some(&slot.uuid)))
    });
    ensure!(
        claim.request == Some(fingerprint(ask, purpose)) && !forbidden,
        "the tag `{tag}` names claim {}, which was asked for differently; release it, or choose another tag",
        claim.id
    );
    Ok(Some(claim.clone()))
}
