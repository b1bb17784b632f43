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
use crate::ledger::claims::{self, BEGUN, UNCONFIRMED};
use crate::ledger::format::{ClaimFile, encode};
use crate::ledger::waking;
use crate::model::{Account, Claim, ClockSetting, Host, Request};
use crate::policy::verify::still_fits;
use crate::remote::{self, Offer};
use crate::site::Site;
use crate::sys::folder::Folder;
use crate::sys::{file, lock};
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

/// Takes a claim that was granted to `request` on `host`.
/// `None` if another claim got there first.
pub(crate) fn take(
    site: &Site,
    claim: Claim,
    request: &Request,
    host: &Host,
) -> Result<Option<OwnClaim>> {
    let mut own = publish(site, claim)?;
    if own.claim.timing.preemptible {
        // Whoever sees the claim must find its wake pipe.
        own.wake_pipe = waking::pipe_for_claim(&own.folder, &own.claim);
    }
    let verify = |claim: &Claim| -> Result<Option<Host>> {
        let others = other_claims(site, claim, host)?;
        Ok(others.filter(|others| still_fits(others, request, claim, Timestamp::now())))
    };
    let mut verified = verify(&own.claim);
    // A job of an earlier release, in a booking that does not bind us, takes an unverified claim for
    // one that will withdraw. So ours is checked once more when it no longer looks like one.
    if let Ok(Some(others)) = &verified
        && others.bookings.iter().any(|booking| booking.booked_at() > Some(request.arrived))
    {
        let confirmed = own.confirm().map_err(|error| own.folder.trouble(&error));
        verified = confirmed.and_then(|()| verify(&own.claim));
    }
    // Its caller may have given the job to another host, and it must then leave no trace here.
    let is_wanted = || remote::caller().is_none_or(|caller| caller.accepts(Offer::Now));
    let fits = verified.map(|others| others.is_some() && is_wanted());
    let own = confirm_or_withdraw(site, own, fits)?;
    if let Some(booking) = request.ancestors.last().and_then(|id| host.booking(id)) {
        let _ = mark_as_begun(site, booking);
    }
    Ok(own)
}

/// For a job that is to have no GPU. It can conflict with nothing, and so is not verified.
pub(crate) fn take_deviceless(site: &Site, claim: Claim) -> Result<OwnClaim> {
    let mut own = publish(site, claim)?;
    own.confirm().map_err(|error| own.folder.trouble(&error))?;
    Ok(own)
}

fn mark_as_begun(site: &Site, booking: &Claim) -> Result<()> {
    let Some((file, _)) = site.ledger.open(booking)? else { return Ok(()) };
    file::set_mode(&file, BEGUN)?;
    // A release sets the mode before and after it removes the file, so one of us has the last word.
    if file::is_deleted(&file) {
        file::set_mode(&file, UNCONFIRMED)?;
    }
    Ok(())
}

/// The third step. `None` if the claim has been withdrawn.
pub(super) fn confirm_or_withdraw(
    site: &Site,
    mut own: OwnClaim,
    fits: Result<bool>,
) -> Result<Option<OwnClaim>> {
    if !matches!(fits, Ok(true)) {
        own.withdraw();
        return fits.map(|_| None);
    }
    if let Err(error) = own.confirm() {
        own.withdraw();
        return Err(own.folder.trouble(&error));
    }
    record(site, &own.claim, own.claim.live_until(), Account::default());
    Ok(Some(own))
}

/// The first step. The claim does not count until it has been verified.
pub(super) fn publish(site: &Site, claim: Claim) -> Result<OwnClaim> {
    let clock = ClockSetting::now();
    let (file, folder) = write_claim(site, &claim, clock, UNCONFIRMED)?;
    Ok(OwnClaim {
        account: Account::default(),
        recorded: claim.started,
        stored_limit: claim.end(),
        wake_pipe: None,
        cut: None,
        claim,
        clock,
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

/// The second step: the host with every claim but this one, as their files now have them. It is
/// `None` if the claim must be withdrawn whatever their devices are.
pub(super) fn other_claims(site: &Site, claim: &Claim, host: &Host) -> Result<Option<Host>> {
    let Some(mut others) = site.ledger.all_claims(host.now)? else { return Ok(None) };
    // If our own file has been deleted, it has kept nobody out.
    let Some(ours) = others.iter().position(|other| other.id == claim.id) else { return Ok(None) };
    others.swap_remove(ours);
    if claim.name().is_some()
        && others.iter().any(|other| other.owner == claim.owner && other.name() == claim.name())
    {
        return Ok(None);
    }
    Ok(Some(site.host_of_claims(others, host.gpus.clone(), host.now)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;
    use crate::ledger::FileState;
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
        assert!(matches!(found, FileState::Unreadable));
    }
}
