//! `--release` and `--renew`.

use crate::args::Args;
use crate::{lease_span, show};
use anyhow::{Result, bail, ensure};
use gpu_core::sys::wait::Deadline;
use gpu_core::sys::{Uid, user};
use gpu_core::{Claim, ClaimId, Host, Index, Kind, List, Origin, Site, cli};
use jiff::Timestamp;

pub fn release(site: &mut Site, args: &Args, id: Option<&ClaimId>, owner: Uid) -> Result<()> {
    let (claims, _) = named(site, args, id, owner)?;
    claims.iter().try_for_each(|claim| site.release(claim))
}

/// False if there is no live lease to renew.
pub fn renew(site: &mut Site, args: &Args, id: Option<&ClaimId>, owner: Uid) -> Result<bool> {
    let span = lease_span(args, &site.config)?;
    let (mut claims, host) = named(site, args, id, owner)?;
    if let Some(lock) = claims.iter().find(|claim| claim.kind == Kind::Lock) {
        bail!("claim {} is no lease, and lasts as long as its process; leave it as it is", lock.id);
    }
    let mut renewed = !claims.is_empty();
    for claim in &mut claims {
        // Without a time, a renewal must not cut a long lease down to the start-up time.
        let least =
            if args.lease.or(args.startup_time).is_some() { Timestamp::MIN } else { claim.stamp };
        renewed &= site.renew(claim, (Timestamp::now() + span).max(least))?;
    }
    if !renewed {
        cli::warn("there is no such lease, or it has ended; make a new claim");
        return Ok(false);
    }
    claims.iter().try_for_each(|claim| show::print(claim, &host, args.format)).map(|()| true)
}

/// The live claims that the arguments name, all of which the caller may change.
fn named(
    site: &mut Site,
    args: &Args,
    id: Option<&ClaimId>,
    owner: Uid,
) -> Result<(Vec<Claim>, Host)> {
    let ways = [id.is_some(), args.tag.is_some(), args.select.devices.is_some()];
    ensure!(
        ways.iter().filter(|given| **given).count() == 1,
        "say which claim; give one of an ID, --tag TAG or -d LIST"
    );
    let devices = args.select.devices.as_ref().map(|list| list.read()).transpose()?;
    let host = match devices {
        Some(_) => site.survey(Deadline::Never)?,
        None => site.survey_claims()?,
    };
    let listed = find_all(&devices.unwrap_or_default(), &host)?;
    let is_listed = |claim: &Claim| claim.devices.iter().any(|slot| listed.contains(&slot.index));
    let is_named = |claim: &&Claim| match (id, &args.tag) {
        (Some(id), _) => claim.id == *id,
        (_, Some(tag)) => claim.owner == owner && claim.label.tag.as_ref() == Some(tag),
        _ => claim.owner == owner && is_listed(claim),
    };
    // No error, since a second release may find the device taken again. But it is not free.
    if args.release.is_some()
        && !host.claims.iter().any(|claim| is_named(&claim))
        && let Some(other) = host.claims.iter().find(|claim| is_listed(claim))
    {
        cli::warn(format_args!(
            "nothing released: claim {} belongs to {}; ask them, or as root add --user",
            other.id,
            user::name(other.owner)
        ));
    }
    let matched = host.claims.iter().filter(|claim| !claim.tentative).filter(is_named).cloned();
    let (claims, fixed): (Vec<Claim>, Vec<Claim>) =
        matched.partition(|claim| claim.origin.is_gpu_claim());
    for claim in claims.iter().chain(&fixed) {
        let may = claim.owner == owner || Uid::effective().is_root();
        ensure!(may, "claim {} belongs to {}; ask them or root", claim.id, user::name(claim.owner));
    }
    match fixed.first().filter(|_| claims.is_empty()) {
        Some(Claim { id, origin: Origin::Exec, .. }) => {
            bail!("claim {id} belongs to a running gpu-exec; end that job instead")
        }
        Some(Claim { id, .. }) => bail!(
            "claim {id} was made by another program or a later release; use that to change it"
        ),
        None => Ok((claims, host)),
    }
}

fn find_all(list: &List, host: &Host) -> Result<Vec<Index>> {
    let mut all = Vec::new();
    for selector in &list.0 {
        let mut found = selector.find(&host.gpus)?;
        if found.is_empty() {
            // The device may have been lost or removed since it was claimed.
            let slots = host.claims.iter().flat_map(|claim| &claim.devices);
            let named = slots.filter(|slot| selector.matches(slot.index, Some(&slot.uuid)));
            found.extend(named.map(|slot| slot.index));
        }
        let maybe_lost = host.gpus.faults.iter().any(|fault| fault.uuid.is_none());
        ensure!(
            !found.is_empty() || maybe_lost,
            "there is no GPU {selector} here; `gpu-ls` lists them"
        );
        all.extend(found);
    }
    Ok(all)
}
