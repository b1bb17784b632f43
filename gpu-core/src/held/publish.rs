//! Taking a claim with no lock over the whole host: publish, then verify.
//!
//! A global lock would let one stopped process hang everybody. So a claimant acts first and checks
//! afterwards:
//!
//! 1. It publishes its claim's file: whole, locked and read-only. From here on the claim keeps
//!    others out, but is shown to nobody.
//! 2. It reads all of the other claims again.
//! 3. If its own still fits beside them, it makes the file writable, and the claim counts.
//!    Otherwise it removes the file and tries again after a random pause.
//!
//! Say that alice and bob both choose GPU 0. Each publishes before reading, so whoever reads last
//! finds the other's file and withdraws. Both may withdraw, but both cannot stay. Nothing else,
//! such as the queue or a reading, is needed for two claims never to overlap.

use super::{CONFIRMED, OwnClaim, UNCONFIRMED, stamp};
use crate::ledger::claims;
use crate::ledger::format::{ClaimFile, encode};
use crate::model::Host;
use crate::model::account::Account;
use crate::model::claim::{Claim, Kind};
use crate::model::request::Request;
use crate::policy::verify::still_fits;
use crate::site::Site;
use crate::sys::clock::ClockSetting;
use crate::sys::folder::Folder;
use crate::sys::{file, lock};
use anyhow::Result;
use jiff::Timestamp;
use std::fs::File;
use std::io;
use std::time::Duration;

impl Site {
    /// Takes a claim that was granted to `request` on `host`. With `lease`, it lasts that long.
    /// `None` if another claim got there first.
    pub(crate) fn take(
        &self,
        claim: Claim,
        lease: Option<Duration>,
        request: &Request,
        host: &Host,
    ) -> Result<Option<OwnClaim>> {
        let mut own = self.publish(claim)?;
        let verified = self.verify(&own.claim, request, host).and_then(|fits| {
            if fits {
                own.confirm(lease).map_err(|error| own.folder.trouble(&error))?;
            }
            Ok(fits)
        });
        if !matches!(verified, Ok(true)) {
            own.release();
            return verified.map(|_| None);
        }
        self.record(&own.claim, own.claim.stamp, Account::default());
        Ok(Some(own))
    }

    /// The first step alone. The claim does not count until it has been verified.
    pub(super) fn publish(&self, claim: Claim) -> Result<OwnClaim> {
        let clock = ClockSetting::now();
        let (file, folder) = self.write_claim(&claim, clock, UNCONFIRMED)?;
        let (recorded, account) = (claim.started, Account::default());
        Ok(OwnClaim { claim, account, recorded, overlaps: Vec::new(), clock, file, folder })
    }

    pub(super) fn write_claim(
        &self,
        claim: &Claim,
        clock: ClockSetting,
        mode: u32,
    ) -> Result<(File, Folder)> {
        let folder = self.ledger.location.home()?;
        // systemd-tmpfiles leaves a locked folder alone.
        let _ = lock::take_shared(&folder.handle);
        let content = encode(&ClaimFile::of(claim, Some(clock)))?;
        Ok((folder.publish(&claims::name_of(&claim.id), &content, claim.owner, mode)?, folder))
    }

    fn verify(&self, claim: &Claim, request: &Request, host: &Host) -> Result<bool> {
        let Some(mut others) = self.ledger.all_claims(host.now)? else { return Ok(false) };
        // If our own file has been deleted, it has kept nobody out.
        let Some(ours) = others.iter().position(|other| other.id == claim.id) else {
            return Ok(false);
        };
        others.swap_remove(ours);
        let has_our_name = |other: &Claim| {
            other.owner == claim.owner && other.name().is_some() && other.name() == claim.name()
        };
        let reread = self.host_of_claims(others, host.gpus.clone(), host.now);
        Ok(!reread.claims.iter().any(has_our_name)
            && still_fits(&reread, request, claim, Timestamp::now()))
    }
}

impl OwnClaim {
    fn confirm(&mut self, lease: Option<Duration>) -> io::Result<()> {
        if let Some(span) = lease {
            self.claim.stamp = stamp(&self.file, self.clock, span)?;
        }
        file::set_mode(&self.file, CONFIRMED)?;
        if self.claim.kind == Kind::Lease {
            lock::release(&self.file);
        }
        Ok(())
    }
}
