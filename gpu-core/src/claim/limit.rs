//! A running job's limit, which its owner can move from outside.
//!
//! The job holds the lock of its claim's file, so that file cannot be replaced. Instead the limit is
//! stored as a fixed number of digits, which are overwritten in place. A reader who catches that
//! half-done sees a wrong time for a moment, but never a claim that cannot be read.

use super::OwnClaim;
use crate::ledger::claims;
use crate::ledger::format::{ClaimFile, StoredLimit};
use crate::model::{Claim, ClockSetting};
use crate::site::Site;
use crate::sys::file;
use anyhow::{Context, Result};
use jiff::Timestamp;
use std::fs::File;
use std::os::unix::fs::FileExt;

/// Brings `known`, which goes by `clock` as the file does, up to date, and returns it as on today's
/// clock. A file that cannot be read leaves it as it was.
pub(super) fn reread(
    file: &File,
    clock: ClockSetting,
    known: &mut Option<Timestamp>,
) -> Option<Timestamp> {
    let read = || {
        let content = claims::content_of(file).ok()?;
        serde_json::from_slice::<ClaimFile>(&content).ok().map(|stored| stored.limit())
    };
    // Two readings that agree did not fall in the middle of a write.
    if let Some(limit) = read().filter(|limit| read() == Some(*limit)) {
        *known = limit;
    }
    known.map(|limit| clock.convert(limit, ClockSetting::now()))
}

impl OwnClaim {
    /// When the job is to be told to end, as the file now has it.
    pub fn limit(&mut self) -> Option<Timestamp> {
        self.claim.timing.limit = reread(&self.file, self.clock, &mut self.stored_limit);
        self.claim.timing.limit
    }
}

impl Site {
    /// Moves the limit of a gpu-exec job. False if the job has ended.
    pub fn move_limit(&self, claim: &mut Claim, until: Timestamp) -> Result<bool> {
        let Some((file, folder)) = self.ledger.open(claim)? else { return Ok(false) };
        let content = claims::content_of(&file).map_err(|error| folder.trouble(&error))?;
        let offset = StoredLimit::offset_in(&content).with_context(|| {
            format!("claim {} was made by another release, whose limit cannot be moved", claim.id)
        })?;
        let write = || {
            let until = claims::by_its_clock(&file, until)?;
            let digits = String::from(StoredLimit(Some(until)));
            file::reopen_to_write(&file)?.write_all_at(digits.as_bytes(), offset)
        };
        write().map_err(|error| folder.trouble(&error))?;
        claim.timing.limit = Some(until);
        Ok(!file::is_deleted(&file))
    }
}
