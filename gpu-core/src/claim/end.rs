//! The three ways in which a claim ends: by its keeper, from outside, or by being found dead.

use super::{OwnClaim, UNCONFIRMED};
use crate::ledger::claims::{self, is_confirmed};
use crate::model::{Account, Claim, Fate, Host, Kind};
use crate::site::Site;
use crate::sys::{file, lock};
use anyhow::Result;
use jiff::Timestamp;

impl OwnClaim {
    /// Unlocks outright, so that a stray daemon with a copy of the descriptor keeps nothing.
    /// False if somebody else had released it.
    pub(super) fn release(&self) -> bool {
        let was_ours = self.file.metadata().is_ok_and(|metadata| is_confirmed(&metadata));
        // The mode tells a waiter that has the file open that its going is no accident.
        let _ = file::set_mode(&self.file, UNCONFIRMED);
        let removed = self.folder.remove(&claims::name_of(&self.claim.id));
        lock::release(&self.file);
        removed || was_ours
    }
}

impl Site {
    /// Ends a claim that this process has taken.
    pub fn finish(&self, own: OwnClaim) {
        if own.account.preempted_by.is_some() || own.account.cause.is_some() {
            self.release_leases_inside(&own.claim);
        }
        // The devices go first, since somebody may be waiting for them.
        if own.release() {
            let fate = own.account.fate.or(Some(Fate::Released));
            self.record(&own.claim, Timestamp::now(), Account { fate, ..own.account });
        }
    }

    /// Leases inside a job would keep the devices that it has been made to give up.
    fn release_leases_inside(&self, job: &Claim) {
        let claims = self.ledger.snapshot_of_claims(Timestamp::now()).unwrap_or_default().claims;
        let is_inside = |it: &&Claim| it.owner == job.owner && it.ancestors.contains(&job.id);
        for lease in claims.iter().filter(is_inside).filter(|it| it.kind == Kind::Lease) {
            let _ = self.release(lease);
        }
    }

    /// Ends a claim from outside. Ending one that has already gone succeeds.
    pub fn release(&self, claim: &Claim) -> Result<()> {
        let mut removed = false;
        // A booking's copy goes first, since it would count without its original.
        for (file, folder) in self.ledger.open_with_copies(claim)?.iter().rev() {
            // The mode tells the claim's keeper that the file's going is no accident.
            file::set_mode(file, UNCONFIRMED).map_err(|error| folder.trouble(&error))?;
            removed |= folder.remove(&claims::name_of(&claim.id));
        }
        if removed {
            self.record(claim, Timestamp::now(), ended(Fate::Released));
        }
        Ok(())
    }

    /// Removes the dead files that we may, of those that the survey of `host` found.
    pub fn sweep(&mut self, host: &Host) {
        for claim in self.ledger.sweep(host, &mut self.listing) {
            if claim.kind == Kind::Lock && !claim.tentative {
                self.record(claim, claim.stamp.max(claim.started), ended(Fate::Lost));
            }
        }
    }
}

fn ended(fate: Fate) -> Account {
    Account { fate: Some(fate), ..Account::default() }
}
