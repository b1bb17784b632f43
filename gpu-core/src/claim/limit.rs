//! A running job's limit, which its owner can move from outside.
//!
//! The job holds the lock of its claim's file, so that file cannot be replaced. Instead the limit is
//! stored as a fixed number of digits, which are overwritten in place. A reader who catches that
//! half-done sees a wrong time for a moment, but never a claim that cannot be read.

use crate::ledger::claims;
use crate::ledger::format::StoredLimit;
use crate::model::Claim;
use crate::site::Site;
use crate::sys::file;
use anyhow::{Context, Result};
use jiff::Timestamp;
use std::os::unix::fs::FileExt;

/// Moves the limit of a gpu-exec job. False if the job has ended.
pub fn move_limit(site: &Site, claim: &mut Claim, until: Timestamp) -> Result<bool> {
    let Some((file, folder)) = site.ledger.open(claim)? else { return Ok(false) };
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
