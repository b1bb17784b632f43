//! What is left to find after somebody has deleted the state folder or its files.

use super::claims::{self, CLAIM};
use super::{Found, Ledger};
use crate::model::{Claim, Kind};
use crate::sys::file;
use jiff::Timestamp;
use std::fs;
use std::path::Path;
use std::time::UNIX_EPOCH;

impl Ledger {
    /// When the state folder was made, if its file system records that.
    pub fn folder_made(&self) -> Option<Timestamp> {
        let folders = self.location.existing().ok()?;
        let made = folders.first()?.handle.metadata().ok()?.created().ok()?;
        // A folder that came from a disk image may have a birth time of zero.
        if made == UNIX_EPOCH { None } else { made.try_into().ok() }
    }

    /// The claims whose files have been deleted, but whose locks are still held, once for each
    /// process that has one open. This looks at every process that we may inspect, so it is slow.
    pub fn deleted_locks(&self) -> Vec<Claim> {
        let folders = self.location.existing().unwrap_or_default();
        let paths: Vec<_> = folders.iter().flat_map(|folder| folder.path.canonicalize()).collect();
        let held_through = |descriptor: &Path| {
            let target = fs::read_link(descriptor).ok()?;
            let name = target.file_name()?.to_str()?.strip_suffix(" (deleted)")?;
            if !name.starts_with(CLAIM) || paths.iter().all(|path| target.parent() != Some(path)) {
                return None;
            }
            match claims::read_open(&file::reopen_anothers(descriptor)?, name, Timestamp::now()) {
                Ok(Found::Live(claim)) if claim.kind == Kind::Lock => Some(claim),
                _ => None,
            }
        };
        let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
        let descriptors = processes.flat_map(|process| fs::read_dir(process.path().join("fd")));
        descriptors.flatten().flatten().filter_map(|fd| held_through(&fd.path())).collect()
    }
}
