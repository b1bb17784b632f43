//! Finds the claims that `--release`, `--renew` or `--cancel` names.

use crate::invocation::Invocation;
use crate::mode::Target;
use anyhow::{Context, Error, Result, anyhow, ensure};
use gpu_core::cli;
use gpu_core::model::text::join;
use gpu_core::model::{Claim, Host, Index, List, Named, named_by};
use gpu_core::site::Gpus;
use gpu_core::sys::wait::Deadline;
use gpu_core::sys::{Uid, file, text, user};

/// So many of the caller's claims are listed when a name matches none.
const MOST_LISTED: usize = 4;
const MOST_ON_STDIN: usize = 16 << 20;

/// Puts the names on stdin, one to a line, in the place of `-`.
pub fn with_stdin(targets: &[Target]) -> Result<Vec<Target>> {
    let mut all = Vec::new();
    for target in targets {
        if !matches!(target, Target::Name(name) if name.as_str() == "-") {
            all.push(target.clone());
            continue;
        }
        let read = || -> Result<Vec<Target>> {
            let text =
                text::decode(&file::read_capped(std::io::stdin(), MOST_ON_STDIN)?).to_string();
            let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
            lines.map(|line| line.parse().map(Target::Name)).collect()
        };
        all.extend(read().context("the names on stdin")?);
    }
    Ok(all)
}

/// Acts on each target, whatever becomes of the others. Returns false if `act` did for any, and
/// fails at the end if it failed for any.
pub fn for_each(targets: &[Target], mut act: impl FnMut(&Target) -> Result<bool>) -> Result<bool> {
    let (mut is_done, mut last_error) = (true, None);
    for target in with_stdin(targets)? {
        match act(&target) {
            Ok(done) => is_done &= done,
            Err(error) => {
                last_error.replace(error).iter().for_each(|it| cli::warn(format_args!("{it:#}")))
            }
        }
    }
    last_error.map_or(Ok(is_done), Err)
}

pub struct Matches {
    pub host: Host,
    /// The devices that the target lists, if it is a list.
    pub devices: Vec<Index>,
    pub claims: Vec<Claim>,
}

/// A tag or a device names only the owner's claims. It is an error if an ID names one that the
/// caller may not change.
pub fn find(run: &mut Invocation, target: &Target) -> Result<Matches> {
    // Only a list of devices needs the driver.
    let Target::Devices(list) = target else {
        let host = run.site.survey(Gpus::Skip)?;
        let named = by_name(target, run.owner, all_claims(&host).map(Named::of_claim).collect())?;
        let claims = all_claims(&host).filter(|it| named.contains(&Named::of_claim(it)));
        return Ok(Matches { claims: claims.cloned().collect(), host, devices: Vec::new() });
    };
    let list = list.read()?;
    let host = run.site.survey(Gpus::Read(Deadline::Never))?;
    let devices = find_all(&list, &host)?;
    let own = all_claims(&host).filter(|it| it.owner == run.owner && is_on(it, &devices));
    // Giving back today's GPU must not cancel tomorrow's booking of it.
    let claims = own.filter(|it| !it.is_booking() || it.started <= host.now).cloned().collect();
    Ok(Matches { host, devices, claims })
}

/// Those of `all` that a name or a tag stands for, if the caller may change them.
pub fn by_name(target: &Target, owner: Uid, mut all: Vec<Named>) -> Result<Vec<Named>> {
    match target {
        Target::Name(name) => all = named_by(name, owner, all)?,
        Target::Tag(tag) => all.retain(|it| it.owner == owner && it.tag.as_ref() == Some(tag)),
        Target::Devices(_) => all.clear(),
    }
    for one in &all {
        let may = one.owner == owner || Uid::effective().is_root();
        ensure!(may, "claim {} belongs to {}; ask them or root", one.id, user::name(one.owner));
    }
    Ok(all)
}

/// Says why a target names none of `all`, and what the caller could have meant.
pub fn nothing_matches(target: &Target, owner: Uid, all: &[Named]) -> String {
    let (mut message, name) = match target {
        Target::Name(name) => (format!("you have nothing with the ID or tag `{name}`"), Some(name)),
        Target::Tag(tag) => (format!("you have nothing with the tag `{tag}`"), Some(tag)),
        Target::Devices(_) if owner.is_root() => {
            ("you have no claim on those GPUs (for another's, add --user NAME)".into(), None)
        }
        Target::Devices(_) => ("you have no claim on those GPUs".into(), None),
    };
    if let Some(other) = all.iter().find(|it| name.is_some() && it.tag.as_ref() == name) {
        let other = user::name(other.owner);
        return format!("{message}, but {other} has; ask them, or as root add --user {other}");
    }
    if let Target::Name(name) = target
        && name.as_str().bytes().all(|byte| byte.is_ascii_digit() || b",:".contains(&byte))
    {
        message += &format!(" (for a GPU's index, give -d {name})");
    }
    let describe = |it: &Named| match &it.tag {
        Some(tag) => format!("{} ({tag})", it.id),
        None => it.id.to_string(),
    };
    let own: Vec<String> = all.iter().filter(|it| it.owner == owner).map(describe).collect();
    let listed = join(own.iter().take(MOST_LISTED), ", ");
    match own.len() {
        0 => format!("{message}; you hold nothing"),
        1..=MOST_LISTED => format!("{message}; you hold {listed}"),
        count => format!("{message}; you hold {listed} and {} more", count - MOST_LISTED),
    }
}

/// Every verified claim once. A booking comes with all its devices, even those it has yet to get.
pub fn all_claims(host: &Host) -> impl Iterator<Item = &Claim> {
    host.claims_and_bookings().chain(&host.deviceless).filter(|claim| !claim.tentative)
}

pub fn is_on(claim: &Claim, devices: &[Index]) -> bool {
    claim.devices.iter().any(|slot| devices.contains(&slot.index))
}

/// The error for a claim that none of these tools made.
pub fn foreign(claim: &Claim) -> Error {
    let id = &claim.id;
    anyhow!("claim {id} was made by another program or a later release; use that to change it")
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
