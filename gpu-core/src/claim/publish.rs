//! Taking a claim with no lock over the whole host: publish, then verify.
//!
//! A global lock would let one stopped process hang everybody. So a claimant acts first and checks
//! afterwards:
//!
//! 1. It publishes its claim's file: whole, locked and read-only. From here on the claim keeps
//!    others out, but is shown to nobody.
//! 2. It reads all of the other claims again.
//! 3. If its own still fits beside them, it makes the file writable, and the claim counts.
//!    Otherwise it removes the file and tries again after a random pause.
//!
//! Say that alice and bob both choose GPU 0. Each publishes before reading, so whoever reads last
//! finds the other's file and withdraws. Both may withdraw, but both cannot stay. Nothing else,
//! such as the queue or a reading, is needed for two claims never to overlap.

use super::own::{OwnClaim, record};
use crate::ledger::claims::{self, UNCONFIRMED};
use crate::ledger::format::{ClaimFile, encode};
use crate::ledger::waking;
use crate::model::{Account, Claim, ClockSetting, Host, Request};
use crate::policy::verify::still_fits;
use crate::site::Site;
use crate::sys::folder::Folder;
use crate::sys::lock;
use anyhow::Result;
use jiff::Timestamp;
use std::fs::File;
use std::time::Duration;

/// After so many lost races in a row, which take about half a second, the other claim is taken to
/// belong to a process that has been stopped.
pub(crate) const MOST_RACES: u32 = 40;

/// The pause is random, so that two who withdrew together do not come back together.
pub(crate) fn pause_after_race(lost: u32) {
    std::thread::sleep(Duration::from_micros(fastrand::u64(..250 << lost.min(7))));
}

/// Takes a claim that was granted to `request` on `host`. With `lease`, it lasts that long.
/// `None` if another claim got there first.
pub(crate) fn take(
    site: &Site,
    claim: Claim,
    lease: Option<Duration>,
    request: &Request,
    host: &Host,
) -> Result<Option<OwnClaim>> {
    let mut own = publish(site, claim)?;
    if own.claim.timing.preemptible {
        // Whoever sees the claim must find its bell.
        own.bell = waking::pipe_for_claim(&own.folder, &own.claim);
    }
    let end = || lease.map(|span| Timestamp::now() + span);
    let fits = |claim: &Claim, others: &Host| still_fits(others, request, claim, Timestamp::now());
    if !verify_and_confirm(site, &mut own, host, end, fits)? {
        return Ok(None);
    }
    record(site, &own.claim, own.claim.stamp, Account::default());
    Ok(Some(own))
}

/// The second and third steps. A lease is stamped with `end`. False if it has been withdrawn.
pub(super) fn verify_and_confirm(
    site: &Site,
    own: &mut OwnClaim,
    host: &Host,
    end: impl FnOnce() -> Option<Timestamp>,
    fits: impl FnOnce(&Claim, &Host) -> bool,
) -> Result<bool> {
    let verified = verify(site, &own.claim, host, fits).and_then(|fits| {
        if fits {
            own.confirm(end()).map_err(|error| own.folder.trouble(&error))?;
        }
        Ok(fits)
    });
    if !matches!(verified, Ok(true)) {
        own.withdraw();
    }
    verified
}

/// The first step alone. The claim does not count until it has been verified.
pub(super) fn publish(site: &Site, claim: Claim) -> Result<OwnClaim> {
    let clock = ClockSetting::now();
    let (file, folder) = write_claim(site, &claim, clock, UNCONFIRMED)?;
    let (recorded, account) = (claim.started, Account::default());
    let (stored_limit, overlaps) = (claim.timing.limit, Vec::new());
    Ok(OwnClaim {
        claim,
        account,
        recorded,
        overlaps,
        clock,
        stored_limit,
        bell: None,
        file,
        folder,
    })
}

pub(super) fn write_claim(
    site: &Site,
    claim: &Claim,
    clock: ClockSetting,
    mode: u32,
) -> Result<(File, Folder)> {
    let folder = site.ledger.location.home()?;
    // systemd-tmpfiles leaves a locked folder alone.
    let _ = lock::take_shared(&folder.handle);
    let content = encode(&ClaimFile::of(claim, Some(clock)))?;
    Ok((folder.publish(&claims::name_of(&claim.id), &content, claim.owner, mode)?, folder))
}

pub(super) fn verify(
    site: &Site,
    claim: &Claim,
    host: &Host,
    fits: impl FnOnce(&Claim, &Host) -> bool,
) -> Result<bool> {
    let Some(mut others) = site.ledger.all_claims(host.now)? else { return Ok(false) };
    // If our own file has been deleted, it has kept nobody out.
    let Some(ours) = others.iter().position(|other| other.id == claim.id) else {
        return Ok(false);
    };
    others.swap_remove(ours);
    let has_our_name = |other: &Claim| {
        other.owner == claim.owner && other.name().is_some() && other.name() == claim.name()
    };
    let reread = site.host_of_claims(others, host.gpus.clone(), host.now);
    Ok(!reread.claims.iter().chain(&reread.bookings).any(has_our_name) && fits(claim, &reread))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;
    use crate::ledger::Found;
    use crate::model::Slot;
    use crate::policy::fixtures;
    use crate::sys::{Uid, new_id};

    #[test]
    fn whoever_has_opened_a_withdrawn_claim_does_not_find_it_dead() {
        let folder = tempfile::tempdir().unwrap();
        let config = format!("state_dir = '{}'", folder.path().display());
        let site = Site::new(Config::parse("".as_ref(), &config).unwrap());
        let slot = Slot::on(&fixtures::host(1).gpus.devices[0], None);
        let claim = Claim::bare(new_id(), Uid::effective(), vec![slot], Timestamp::now());
        let (name, own) = (claims::name_of(&claim.id), publish(&site, claim).unwrap());
        let opened = File::open(folder.path().join(&name)).unwrap();
        own.withdraw();
        let found = claims::read_open(&opened, &name, Timestamp::now()).unwrap();
        assert!(matches!(found, Found::Unreadable));
    }
}
