//! Moving a lease's end.
//!
//! A renewal checks that the lease is live and then stamps it, and may be stopped for any time in
//! between. If the lease expired meanwhile and somebody took its devices, the stamp would bring it
//! back beside that claim. So the renewal first publishes a guard: an unverified lock claim on the
//! same devices, nested in the lease. While the lease lives the guard hides inside it. If the lease
//! expires, the guard stands alone and keeps others out until the stamp is made. If the renewal is
//! killed, the guard dies with it and no stamp follows.

use super::{Ledger, read};
use crate::model::claim::{Claim, Origin};
use crate::model::ids::ClaimId;
use crate::sys::clock::ClockSetting;
use crate::sys::file;
use anyhow::Result;
use jiff::Timestamp;

impl Ledger {
    /// False if the lease had ended by then, since somebody else may have its devices.
    pub(crate) fn renew(&self, lease: &Claim, until: Timestamp) -> Result<bool> {
        let Some((file, folder)) = self.open(lease)? else { return Ok(false) };
        let id = ClaimId::from_random(fastrand::u64(..));
        let guard = self.publish(Claim {
            origin: Origin::Exec,
            extent: lease.extent,
            ancestors: lease.lineage(),
            ..Claim::bare(id, lease.owner, lease.devices.clone(), lease.started)
        })?;
        let stamp = || {
            let (now, written) = (ClockSetting::now(), read::clock_of(&file)?);
            if !read::is_live_lease(&file, &lease.id)? {
                return Ok(false);
            }
            file::set_modified(&file, now.convert(until, written.unwrap_or(now)))?;
            // It may have been released since the check.
            Ok(read::is_confirmed(&file.metadata()?) && !read::is_deleted(&file))
        };
        let renewed = stamp().map_err(|error| folder.trouble(&error));
        guard.withdraw();
        renewed
    }
}
