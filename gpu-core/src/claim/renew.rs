//! Moving a claim's end, which its owner can do from outside.
//!
//! A job holds the lock of its claim's file, so that file cannot be replaced. Instead its limit is
//! stored as a fixed number of digits, which are overwritten in place. A reader who catches that
//! half-done sees a wrong time for a moment, but never a claim that cannot be read.
//!
//! A lease's renewal checks that the lease is live and then stamps it, and may be stopped for any time in
//! between. If the lease expired meanwhile and somebody took its devices, the stamp would bring it
//! back beside that claim. So the renewal first publishes a guard: an unverified lock claim on the
//! same devices, nested in the lease. While the lease lives the guard hides inside it. If the lease
//! expires, the guard stands alone and keeps others out until the stamp is made. If the renewal is
//! killed, the guard dies with it and no stamp follows.
//!
//! A booking's guard is itself a booking, up to the new end, and is verified like one. So a renewal
//! and a new booking of the time that follows cannot both succeed.

use super::own::record;
use super::publish::{other_claims, publish};
use crate::ledger::FileState;
use crate::ledger::claims::{self, is_confirmed};
use crate::ledger::format::StoredLimit;
use crate::model::{Account, Claim, ClaimId, Host, Kind, Lifetime, Origin};
use crate::policy::booking::{clashing, over_the_cap};
use crate::site::Site;
use crate::sys::folder::Folder;
use crate::sys::{file, new_id};
use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

/// False if the claim had ended by then, since somebody else may have its devices. For a booking,
/// also if another booking has taken some of the time.
pub fn move_end(site: &Site, claim: &mut Claim, until: Timestamp) -> Result<bool> {
    let is_moved = match claim.kind() {
        Kind::Lock => move_limit(site, claim, until)?,
        Kind::Lease => renew(site, claim, until)?,
    };
    if is_moved {
        claim.set_end(until);
    }
    Ok(is_moved)
}

fn move_limit(site: &Site, claim: &Claim, until: Timestamp) -> Result<bool> {
    let Some((file, folder)) = site.ledger.open(claim)? else { return Ok(false) };
    let content = claims::content_of(&file).map_err(|error| folder.trouble(&error))?;
    ensure!(
        StoredLimit::offset_in(&content).is_some(),
        "claim {} was made by another release, whose limit cannot be moved",
        claim.id
    );
    let written = claims::by_its_clock(&file, until).and_then(|it| write_limit(&file, Some(it)));
    written.map_err(|error| folder.trouble(&error))?;
    Ok(!file::is_deleted(&file))
}

/// The limit is by the file's own clock.
pub(super) fn write_limit(file: &File, limit: Option<Timestamp>) -> io::Result<()> {
    let offset = StoredLimit::offset_in(&claims::content_of(file)?);
    let digits = String::from(StoredLimit(limit));
    file::reopen_to_write(file)?
        .write_all_at(digits.as_bytes(), offset.ok_or(io::ErrorKind::InvalidData)?)
}

fn renew(site: &Site, lease: &Claim, until: Timestamp) -> Result<bool> {
    let files = site.ledger.open_with_copies(lease)?;
    let mut guard = Claim {
        origin: Origin::Renewal,
        extent: lease.extent,
        ancestors: lease.lineage(),
        ..Claim::bare(new_id(), lease.owner, lease.devices.clone(), lease.started)
    };
    if let Some(made) = lease.booked_at() {
        guard.lifetime = Lifetime::Booking { expires: until, made };
    }
    let guard = publish(site, guard)?;
    let renewed = has_its_time(site, &guard.claim, lease.live_until())
        .and_then(|may| Ok(may && stamp_all(&files, &lease.id, until)?));
    guard.release();
    if matches!(renewed, Ok(true)) {
        record(site, lease, until, Account::default());
    }
    renewed
}

/// False for the guard of a booking that does not have all of its time to itself. The whole span is
/// checked, because the booking may have been shortened since the caller read it.
fn has_its_time(site: &Site, guard: &Claim, old_end: Timestamp) -> Result<bool> {
    let Lifetime::Booking { expires, .. } = guard.lifetime else { return Ok(true) };
    let host = Host { now: Timestamp::now(), ..Host::default() };
    let Some(others) = other_claims(site, guard, &host)? else { return Ok(false) };
    let cap = site.config.max_gpus_per_user.filter(|_| !guard.owner.is_root() && expires > old_end);
    if let Some(why) = over_the_cap(&others, cap, guard.owner, &guard.devices, old_end..expires) {
        bail!("{why}; ask for less");
    }
    Ok(clashing(&others, guard, guard.started..expires).next().is_none())
}

fn stamp_all(files: &[(File, Folder)], id: &ClaimId, until: Timestamp) -> Result<bool> {
    let Some(((file, folder), copies)) = files.split_first() else { return Ok(false) };
    if !stamp_if_live(file, id, until).map_err(|error| folder.trouble(&error))? {
        return Ok(false);
    }
    for (copy, folder) in copies {
        file::set_modified(copy, until).map_err(|error| folder.trouble(&error))?;
    }
    Ok(true)
}

fn stamp_if_live(file: &File, id: &ClaimId, until: Timestamp) -> io::Result<bool> {
    let found = claims::read_open(file, &claims::name_of(id), Timestamp::now())?;
    if !matches!(found, FileState::Live(claim) if claim.kind() == Kind::Lease && !claim.tentative) {
        return Ok(false);
    }
    file::set_modified(file, claims::by_its_clock(file, until)?)?;
    // It may have been released since the check.
    Ok(is_confirmed(&file.metadata()?) && !file::is_deleted(file))
}
