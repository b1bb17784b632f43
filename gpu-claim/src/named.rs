//! Finds the claims that `--release`, `--renew` or `--cancel` names.

use crate::mode::Target;
use anyhow::{Error, Result, anyhow, ensure};
use gpu_core::model::{Claim, Host, Index, List, Named, named_by};
use gpu_core::site::{Gpus, Site};
use gpu_core::sys::text::join;
use gpu_core::sys::wait::Deadline;
use gpu_core::sys::{Uid, user};

/// So many of the caller's claims are listed when a name matches none.
const MOST_LISTED: usize = 4;

pub struct Found {
    pub host: Host,
    /// The devices that the target lists, if it is a list.
    pub devices: Vec<Index>,
    pub claims: Vec<Claim>,
}

/// A tag or a device names only the owner's claims. It is an error if an ID names one that the
/// caller may not change.
pub fn find(site: &mut Site, target: &Target, owner: Uid) -> Result<Found> {
    let (host, devices) = survey(site, target)?;
    let claims = if let Target::Devices(_) = target {
        // Giving back today's GPU must not cancel tomorrow's booking of it.
        let is_to_come = |claim: &Claim| claim.is_booking() && claim.started > host.now;
        let is_named = |it: &&Claim| it.owner == owner && is_on(it, &devices) && !is_to_come(it);
        all_claims(&host).filter(is_named).collect()
    } else {
        by_name(target, owner, all_claims(&host))?
    };
    let claims = claims.into_iter().cloned().collect();
    Ok(Found { host, devices, claims })
}

/// Those of `all` that a name or a tag stands for, if the caller may change them.
pub fn by_name<'a, T: Named + ?Sized>(
    target: &Target,
    owner: Uid,
    all: impl IntoIterator<Item = &'a T>,
) -> Result<Vec<&'a T>> {
    let named = match target {
        Target::Name(name) => named_by(name, owner, all)?,
        Target::Tag(tag) => {
            all.into_iter().filter(|it| it.owner() == owner && it.tag() == Some(tag)).collect()
        }
        Target::Devices(_) => Vec::new(),
    };
    for one in &named {
        let may = one.owner() == owner || Uid::effective().is_root();
        ensure!(may, "claim {} belongs to {}; ask them or root", one.id(), user::name(one.owner()));
    }
    Ok(named)
}

/// Says why a target names none of `all`, and what the caller could have meant.
pub fn nothing_matches(target: &Target, owner: Uid, all: &[&dyn Named]) -> String {
    let (mut message, name) = match target {
        Target::Name(name) => (format!("you have nothing with the ID or tag `{name}`"), Some(name)),
        Target::Tag(tag) => (format!("you have nothing with the tag `{tag}`"), Some(tag)),
        Target::Devices(_) => ("you have no claim on those GPUs".into(), None),
    };
    if let Some(other) = all.iter().find(|it| name.is_some() && it.tag() == name) {
        let other = user::name(other.owner());
        return format!("{message}, but {other} has; ask them, or as root add --user {other}");
    }
    if let Target::Name(name) = target
        && name.as_str().bytes().all(|byte| byte.is_ascii_digit() || b",:".contains(&byte))
    {
        message += &format!(" (for a GPU's index, give -d {name})");
    }
    let describe = |it: &&dyn Named| match it.tag() {
        Some(tag) => format!("{} ({tag})", it.id()),
        None => it.id().to_string(),
    };
    let own: Vec<String> = all.iter().filter(|it| it.owner() == owner).map(describe).collect();
    let listed = join(own.iter().take(MOST_LISTED), ", ");
    match own.len() {
        0 => format!("{message}; you hold nothing"),
        1..=MOST_LISTED => format!("{message}; you hold {listed}"),
        count => format!("{message}; you hold {listed} and {} more", count - MOST_LISTED),
    }
}

/// Every verified claim once. A booking comes with all its devices, even those it has yet to get.
pub fn all_claims(host: &Host) -> impl Iterator<Item = &Claim> {
    host.claims_and_bookings().filter(|claim| !claim.tentative)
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
    let Target::Devices(list) = target else { return Ok((site.survey(Gpus::Skip)?, Vec::new())) };
    let list = list.read()?;
    let host = site.survey(Gpus::Read(Deadline::Never))?;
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
