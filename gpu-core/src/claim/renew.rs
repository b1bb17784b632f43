//! Moving a lease's end.
//!
//! A renewal checks that the lease is live and then stamps it, and may be stopped for any time in
//! between. If the lease expired meanwhile and somebody took its devices, the stamp would bring it
//! back beside that claim. So the renewal first publishes a guard: an unverified lock claim on the
//! same devices, nested in the lease. While the lease lives the guard hides inside it. If the lease
//! expires, the guard stands alone and keeps others out until the stamp is made. If the renewal is
//! killed, the guard dies with it and no stamp follows.
//!
//! A booking's guard is itself a booking, up to the new end, and is verified like one. So a renewal
//! and a new booking of the time that follows cannot both succeed.

use super::own::record;
use super::publish::{publish, verify};
use crate::ledger::Found;
use crate::ledger::claims::{self, is_confirmed};
use crate::model::{Account, Claim, ClaimId, ClaimTiming, Host, Kind, Origin};
use crate::policy::booking::{beyond, clashing};
use crate::site::Site;
use crate::sys::folder::Folder;
use crate::sys::{file, new_id};
use anyhow::{Result, bail};
use jiff::Timestamp;
use std::fs::File;
use std::io;

/// False if the lease had ended by then, since somebody else may have its devices.
/// For a booking, also if another booking has taken some of the time.
pub fn renew(site: &Site, lease: &mut Claim, until: Timestamp) -> Result<bool> {
    let files = site.ledger.open_with_copies(lease)?;
    let is_booking = lease.timing.is_booking;
    let id = new_id();
    let guard = publish(
        site,
        Claim {
            origin: Origin::Exec,
            extent: lease.extent,
            ancestors: lease.lineage(),
            timing: if is_booking {
                ClaimTiming::of_booking(until)
            } else {
                ClaimTiming::default()
            },
            ..Claim::bare(id, lease.owner, lease.devices.clone(), lease.started)
        },
    )?;
    let may =
        if is_booking { has_its_time(site, &guard.claim, lease.stamp, until) } else { Ok(true) };
    let renewed = may.and_then(|may| Ok(may && stamp_all(&files, &lease.id, until)?));
    guard.release();
    let renewed = renewed?;
    if renewed {
        lease.stamp = until;
        record(site, lease, until, Account::default());
    }
    Ok(renewed)
}

/// Whether the guard of a booking has all of its time to itsite. The whole span is checked,
/// because the booking may have been shortened since the caller read it.
fn has_its_time(site: &Site, guard: &Claim, old_end: Timestamp, until: Timestamp) -> Result<bool> {
    let host = Host { now: Timestamp::now(), ..Host::default() };
    let is_capped = !guard.owner.is_root() && until > old_end;
    let cap = site.config.max_gpus_per_user.filter(|_| is_capped);
    let mut excess = None;
    let is_alone = verify(site, guard, &host, |guard, others| {
        let Claim { owner, devices, started, .. } = guard;
        excess = cap.and_then(|most| beyond(most, others, *owner, devices, old_end..until));
        clashing(others, guard, *started..until).next().is_none()
    })?;
    if let Some(why) = excess {
        bail!("{why}; ask for less");
    }
    Ok(is_alone)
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
    if !matches!(found, Found::Live(claim) if claim.kind == Kind::Lease && !claim.tentative) {
        return Ok(false);
    }
    file::set_modified(file, claims::by_its_clock(file, until)?)?;
    // It may have been released since the check.
    Ok(is_confirmed(&file.metadata()?) && !file::is_deleted(file))
}
