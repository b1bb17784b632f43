//! Moving a lease's end.
//!
//! A renewal checks that the lease is live and then stamps it, and may be stopped for any time in
//! between. If the lease expired meanwhile and somebody took its devices, the stamp would bring it
//! back beside that claim. So the renewal first publishes a guard: an unverified lock claim on the
//! same devices, nested in the lease. While the lease lives the guard hides inside it. If the lease
//! expires, the guard stands alone and keeps others out until the stamp is made. If the renewal is
//! killed, the guard dies with it and no stamp follows.

use crate::ledger::Found;
use crate::ledger::claims::{self, is_confirmed};
use crate::model::account::Account;
use crate::model::claim::{Claim, Kind, Origin};
use crate::model::ids::ClaimId;
use crate::site::Site;
use crate::sys::clock::ClockSetting;
use crate::sys::file;
use anyhow::Result;
use jiff::Timestamp;
use std::fs::File;
use std::io;

impl Site {
    /// False if the lease had ended by then, since somebody else may have its devices.
    pub fn renew(&self, lease: &mut Claim, until: Timestamp) -> Result<bool> {
        let Some((file, folder)) = self.ledger.open(lease)? else { return Ok(false) };
        let id = ClaimId::from_random(fastrand::u64(..));
        let guard = self.publish(Claim {
            origin: Origin::Exec,
            extent: lease.extent,
            ancestors: lease.lineage(),
            ..Claim::bare(id, lease.owner, lease.devices.clone(), lease.started)
        })?;
        let renewed = stamp_if_live(&file, &lease.id, until);
        guard.release();
        let renewed = renewed.map_err(|error| folder.trouble(&error))?;
        if renewed {
            lease.stamp = until;
            self.record(lease, until, Account::default());
        }
        Ok(renewed)
    }
}

fn stamp_if_live(file: &File, id: &ClaimId, until: Timestamp) -> io::Result<bool> {
    let found = claims::read_open(file, &claims::name_of(id), Timestamp::now())?;
    if !matches!(found, Found::Live(claim) if claim.kind == Kind::Lease && !claim.tentative) {
        return Ok(false);
    }
    let today = ClockSetting::now();
    file::set_modified(file, today.convert(until, claims::clock_of(file)?.unwrap_or(today)))?;
    // It may have been released since the check.
    Ok(is_confirmed(&file.metadata()?) && !file::is_deleted(file))
}
