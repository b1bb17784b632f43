//! What is left to find after somebody has deleted the state folder or its files.

use super::file::FileState;
use super::format::CLAIM;
use super::{Ledger, claims};
use crate::model::{Claim, ClaimId, Kind};
use crate::sys::{file, rlimit};
use anyhow::Result;
use jiff::Timestamp;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::Path;
use std::time::UNIX_EPOCH;

/// When the state folder was made, if its file system records that.
pub fn folder_made(ledger: &Ledger) -> Option<Timestamp> {
    let folders = ledger.location.existing().ok()?;
    let made = folders.first()?.handle.metadata().ok()?.created().ok()?;
    // A folder that came from a disk image may have a birth time of zero.
    if made == UNIX_EPOCH { None } else { made.try_into().ok() }
}

/// The claims whose files have been deleted, but whose locks are still held, once for each
/// process that has one open. This looks at every process that we may inspect, so it is slow.
pub fn deleted_locks(ledger: &Ledger) -> Vec<Claim> {
    let folders = ledger.location.existing().unwrap_or_default();
    let paths: Vec<_> = folders.iter().flat_map(|folder| folder.path.canonicalize()).collect();
    let held_through = |descriptor: &Path| {
        let target = fs::read_link(descriptor).ok()?;
        let name = target.file_name()?.to_str()?.strip_suffix(" (deleted)")?;
        if !name.starts_with(CLAIM) || paths.iter().all(|path| target.parent() != Some(path)) {
            return None;
        }
        match claims::read_open(&file::reopen_anothers(descriptor)?, name, Timestamp::now()) {
            Ok(FileState::Live(claim)) if claim.kind() == Kind::Lock => Some(claim),
            _ => None,
        }
    };
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let descriptors = processes.flat_map(|process| fs::read_dir(process.path().join("fd")));
    descriptors.flatten().flatten().filter_map(|fd| held_through(&fd.path())).collect()
}

/// Bounds the kernel's memory for a long queue of waiters.
const MOST_FILES: usize = 512;

/// The claims that a waiter has seen, in case their files are deleted.
///
/// Somebody who empties the state folder ends no job. A job's file is put back within seconds,
/// but a waiter wakes sooner than that. So a waiter keeps each claim's file open, and goes on
/// counting a deleted one for as long as it would have been live. A claim that was released is told
/// apart by its mode, or by its lock being free.
#[derive(Default)]
pub(crate) struct SeenClaims(BTreeMap<ClaimId, File>);

impl SeenClaims {
    /// Notes the claims that were `listed`, and returns the live ones that were not.
    pub(crate) fn missing_from(
        &mut self,
        listed: &[Claim],
        ledger: &Ledger,
        now: Timestamp,
    ) -> Result<Vec<Claim>> {
        let mut missing = Vec::new();
        let ids: BTreeSet<&ClaimId> = listed.iter().map(|claim| &claim.id).collect();
        self.0.retain(|id, file| {
            if ids.contains(id) {
                // One that has been put back is a new file, which is opened below.
                return !file::is_deleted(file);
            }
            match claims::read_open(file, &claims::name_of(id), now) {
                Ok(FileState::Live(claim)) if !claim.tentative => missing.push(claim),
                _ => return false,
            }
            true
        });
        for claim in listed {
            if self.0.len() < MOST_FILES
                && !self.0.contains_key(&claim.id)
                && self.0.len() < rlimit::files_to_spare()
                && let Some((file, _)) = ledger.open(claim)?
            {
                self.0.insert(claim.id.clone(), file);
            }
        }
        Ok(missing)
    }
}
