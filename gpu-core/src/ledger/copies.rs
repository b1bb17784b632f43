//! The copies of bookings, which lie beside the history because a reboot empties the state folder.
//! A copy counts only where its original is missing. Whoever changes a booking changes both.

use super::claims::{self, CLAIM};
use super::{Found, Ledger};
use crate::model::{Claim, Fingerprint, Kind, Location};
use crate::sys::folder::Folder;
use anyhow::Result;
use jiff::Timestamp;
use std::os::unix::ffi::OsStrExt;

const BOOKINGS: &str = "bookings";

impl Ledger {
    /// Several state folders may share one history, and each has its own bookings.
    fn name_of_copies(&self) -> String {
        match &self.location {
            Location::Default { .. } => BOOKINGS.into(),
            Location::Given(path) => {
                let path: std::path::PathBuf = path.components().collect();
                format!("{BOOKINGS}.{}", Fingerprint::of(path.as_os_str().as_bytes()))
            }
        }
    }

    /// Trouble with the history's folder never stops a job, so it only hides the copies.
    pub(super) fn folders_of_copies(&self) -> Vec<Folder> {
        let (homes, name) = (self.lasting.existing().unwrap_or_default(), self.name_of_copies());
        homes.iter().filter_map(|home| Folder::open(&home.path.join(&name), false).ok()?).collect()
    }

    pub(crate) fn make_folder_of_copies(&self) -> Result<Folder> {
        Folder::make(&self.lasting.home()?.path.join(self.name_of_copies()), false)
    }

    /// Adds the bookings that neither list has.
    pub(super) fn add_copies(
        &self,
        live: &mut Vec<Claim>,
        ended: &mut Vec<Claim>,
        now: Timestamp,
    ) -> Result<()> {
        for folder in self.folders_of_copies() {
            for name in folder.names_starting(CLAIM)? {
                let (copy, is_live) = match claims::read(&folder, &name, now)? {
                    Found::Live(copy) => (copy, true),
                    Found::Dead(Some(copy)) => (copy, false),
                    Found::Dead(None) | Found::Unreadable => continue,
                };
                let is_known = live
                    .iter()
                    .chain(&*ended)
                    .any(|it| (it.owner, &it.id) == (copy.owner, &copy.id));
                if copy.timing.is_booking && copy.kind == Kind::Lease && !is_known {
                    if is_live { live.push(copy) } else { ended.push(copy) }
                }
            }
        }
        Ok(())
    }

    /// The live bookings. There are none if the folder cannot be read.
    pub(crate) fn bookings(&self, now: Timestamp) -> Vec<Claim> {
        let mut claims = self.snapshot_of_claims(now).unwrap_or_default().claims;
        claims.retain(|claim| claim.timing.is_booking);
        claims
    }
}
