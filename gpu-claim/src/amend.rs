//! `--release` and `--renew`.

use crate::args::Format;
use crate::mode::Target;
use crate::{lease, show};
use anyhow::{Result, bail, ensure};
use gpu_core::sys::wait::Deadline;
use gpu_core::sys::{Uid, user};
use gpu_core::{Claim, Host, Index, Kind, List, Origin, Site, cli};
use jiff::Timestamp;
use std::time::Duration;

pub fn release(site: &mut Site, target: &Target, owner: Uid) -> Result<()> {
    let (host, listed) = survey(site, target)?;
    let named = named(&host, target, &listed, owner);
    // This is no error, since a second release may find the device taken again. It gets a
    // warning all the same, because the caller may believe that the device is now free.
    if named.is_empty()
        && let Some(other) = host.claims.iter().find(|claim| is_on(claim, &listed))
    {
        cli::warn(format_args!(
            "nothing released: claim {} belongs to {}; ask them, or as root add --user",
            other.id,
            user::name(other.owner)
        ));
    }
    changeable(named, owner)?.iter().try_for_each(|claim| site.release(claim))
}

/// Returns false if there is no live lease to renew.
pub fn renew(
    site: &mut Site,
    target: &Target,
    asked: Option<Duration>,
    owner: Uid,
    format: Format,
) -> Result<bool> {
    let span = lease::span(asked, &site.config)?;
    let (host, listed) = survey(site, target)?;
    let mut claims = changeable(named(&host, target, &listed, owner), owner)?;
    if let Some(lock) = claims.iter().find(|claim| claim.kind == Kind::Lock) {
        bail!("claim {} is no lease, and lasts as long as its process; leave it as it is", lock.id);
    }
    let mut renewed = !claims.is_empty();
    for claim in &mut claims {
        // Without a time, a renewal must not cut a long lease down to the start-up time.
        let least = if asked.is_some() { Timestamp::MIN } else { claim.stamp };
        renewed &= site.renew(claim, (Timestamp::now() + span).max(least))?;
    }
    if !renewed {
        cli::warn("there is no such lease, or it has ended; make a new claim");
        return Ok(false);
    }
    claims.iter().try_for_each(|claim| show::print(claim, &host, format)).map(|()| true)
}

/// The host, and the devices that the target lists. Only a list of devices needs the driver.
fn survey(site: &mut Site, target: &Target) -> Result<(Host, Vec<Index>)> {
    let Target::Devices(list) = target else { return Ok((site.survey_claims()?, Vec::new())) };
    let list = list.read()?;
    let host = site.survey(Deadline::Never)?;
    let listed = find_all(&list, &host)?;
    Ok((host, listed))
}

fn is_on(claim: &Claim, devices: &[Index]) -> bool {
    claim.devices.iter().any(|slot| devices.contains(&slot.index))
}

/// The live claims that the target names. A tag or a device names only the owner's.
fn named<'a>(host: &'a Host, target: &Target, listed: &[Index], owner: Uid) -> Vec<&'a Claim> {
    let is_named = |claim: &&Claim| match target {
        Target::Id(id) => claim.id == *id,
        Target::Tag(tag) => claim.owner == owner && claim.label.tag.as_ref() == Some(tag),
        Target::Devices(_) => claim.owner == owner && is_on(claim, listed),
    };
    host.claims.iter().filter(is_named).collect()
}

/// Picks the claims that gpu-claim made. It is an error if the caller may not change one of those
/// named, or if all of them were made by other programs.
fn changeable(named: Vec<&Claim>, owner: Uid) -> Result<Vec<Claim>> {
    let verified = named.into_iter().filter(|claim| !claim.tentative).cloned();
    let (claims, fixed): (Vec<Claim>, Vec<Claim>) =
        verified.partition(|claim| claim.origin.is_gpu_claim());
    for claim in claims.iter().chain(&fixed) {
        let may = claim.owner == owner || Uid::effective().is_root();
        ensure!(may, "claim {} belongs to {}; ask them or root", claim.id, user::name(claim.owner));
    }
    if claims.is_empty()
        && let Some(Claim { id, origin, .. }) = fixed.first()
    {
        if *origin == Origin::Exec {
            bail!("claim {id} belongs to a running gpu-exec; end that job instead");
        }
        bail!("claim {id} was made by another program or a later release; use that to change it");
    }
    Ok(claims)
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
