//! The claims that a waiter has seen, in case their files are deleted.
//!
//! Somebody who empties the state folder ends no job. A job's file is put back within seconds,
//! but a waiter wakes sooner than that. So a waiter keeps each claim's file open, and goes on
//! counting a deleted one for as long as it would have been live. A claim that was released is told
//! apart by its mode, or by its lock being free.

use super::{Found, Ledger, claims};
use crate::model::{Claim, ClaimId};
use anyhow::Result;
use jiff::Timestamp;
use std::collections::BTreeMap;
use std::fs::File;

/// Leaves most of the usual 1024 descriptors for other things.
const MOST_FILES: usize = 512;

#[derive(Default)]
pub(crate) struct SeenClaims(BTreeMap<ClaimId, File>);

impl SeenClaims {
    /// Notes the claims that were `listed`, and returns the live ones that were not.
    pub fn missing_from(
        &mut self,
        listed: &[Claim],
        ledger: &Ledger,
        now: Timestamp,
    ) -> Result<Vec<Claim>> {
        let mut missing = Vec::new();
        self.0.retain(|id, file| {
            if listed.iter().any(|claim| claim.id == *id) {
                // One that has been put back is a new file, which is opened below.
                return !crate::sys::file::is_deleted(file);
            }
            match claims::read_open(file, &claims::name_of(id), now) {
                Ok(Found::Live(claim)) if !claim.tentative => missing.push(claim),
                _ => return false,
            }
            true
        });
        for claim in listed {
            if self.0.len() < MOST_FILES
                && !self.0.contains_key(&claim.id)
                && let Some((file, _)) = ledger.open(claim)?
            {
                self.0.insert(claim.id.clone(), file);
            }
        }
        Ok(missing)
    }
}
