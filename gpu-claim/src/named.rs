//! Finds the claims that `--release` or `--renew` names.

use crate::mode::Target;
use anyhow::{Error, Result, anyhow, ensure};
use gpu_core::sys::wait::Deadline;
use gpu_core::sys::{Uid, user};
use gpu_core::{Claim, Host, Index, List, Site};

pub struct Named {
    pub host: Host,
    /// The devices that the target lists, if it is a list.
    pub devices: Vec<Index>,
    pub claims: Vec<Claim>,
}

/// A tag or a device names only the owner's claims. It is an error if an ID names one that the
/// caller may not change.
pub fn find(site: &mut Site, target: &Target, owner: Uid) -> Result<Named> {
    let (host, devices) = survey(site, target)?;
    let is_named = |claim: &&Claim| match target {
        Target::Id(id) => claim.id == *id,
        Target::Tag(tag) => claim.owner == owner && claim.label.tag.as_ref() == Some(tag),
        // Giving back today's GPU must not cancel tomorrow's booking of it.
        Target::Devices(_) => {
            let is_to_come = claim.timing.is_booking && claim.started > host.now;
            claim.owner == owner && is_on(claim, &devices) && !is_to_come
        }
    };
    let claims: Vec<Claim> = all_claims(&host).filter(is_named).cloned().collect();
    for claim in &claims {
        let may = claim.owner == owner || Uid::effective().is_root();
        ensure!(may, "claim {} belongs to {}; ask them or root", claim.id, user::name(claim.owner));
    }
    Ok(Named { host, devices, claims })
}

/// Every verified claim once. A booking comes with all its devices, even those it has yet to get.
pub fn all_claims(host: &Host) -> impl Iterator<Item = &Claim> {
    let others = host.claims.iter().filter(|claim| !claim.timing.is_booking);
    others.chain(&host.bookings).filter(|claim| !claim.tentative)
}

pub fn is_on(claim: &Claim, devices: &[Index]) -> bool {
    claim.devices.iter().any(|slot| devices.contains(&slot.index))
}

/// The error for a claim that none of these tools made.
pub fn foreign(claim: &Claim) -> Error {
    let id = &claim.id;
    anyhow!("claim {id} was made by another program or a later release; use that to change it")
}

/// The host, and the devices that the target lists. Only a list of devices needs the driver.
fn survey(site: &mut Site, target: &Target) -> Result<(Host, Vec<Index>)> {
    let Target::Devices(list) = target else { return Ok((site.survey_claims()?, Vec::new())) };
    let list = list.read()?;
    let host = site.survey(Deadline::Never)?;
    let listed = find_all(&list, &host)?;
    Ok((host, listed))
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
