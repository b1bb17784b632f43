//! A claim's life: published, verified, kept up, renewed and released.

use super::folder::{Folder, Location};
use super::read::{self, ClaimFile};
use super::{Ledger, claim_name, encode};
use crate::model::account::Account;
use crate::model::claim::{Claim, Kind};
use crate::model::ids::ClaimId;
use crate::sys::clock::ClockSetting;
use crate::sys::{file, lock};
use anyhow::{Context, Result};
use jiff::Timestamp;
use std::fs::{File, Permissions};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::time::Duration;

const CONFIRMED: u32 = 0o644;
const UNCONFIRMED: u32 = 0o444;

/// Published, but it may have raced with another claim. Only [`Tentative::verify`] makes it count.
pub(crate) struct Tentative(Held);

/// A verified claim. Dropping it releases nothing: a lock lives on in whoever inherited it.
pub struct Held {
    pub claim: Claim,
    /// For history.
    pub account: Account,
    pub(crate) recorded: Timestamp,
    /// The claims that were granted on its devices while its file was missing.
    pub(crate) overlaps: Vec<ClaimId>,
    /// The setting by which the file's mtime is written.
    pub(crate) clock: ClockSetting,
    file: File,
    folder: Folder,
    location: Location,
}

pub enum Upkeep {
    Intact,
    /// Somebody had deleted the file.
    Republished,
    Released,
}

fn set_mode(file: &File, mode: u32) -> io::Result<()> {
    file.set_permissions(Permissions::from_mode(mode))
}

fn publish(
    location: &Location,
    claim: &Claim,
    clock: ClockSetting,
    mode: u32,
) -> Result<(File, Folder)> {
    let folder = location.home()?;
    // systemd-tmpfiles leaves a locked folder alone.
    let _ = lock::hold_shared(&folder.handle);
    let mut content = encode(&ClaimFile { claim: claim.clone(), clock: Some(clock) })?;
    content.push(b'\n');
    Ok((folder.publish(&claim_name(&claim.id), &content, claim.owner, mode)?, folder))
}

impl Ledger {
    pub(crate) fn publish(&self, claim: Claim) -> Result<Tentative> {
        let clock = ClockSetting::now();
        let (file, folder) = publish(&self.location, &claim, clock, UNCONFIRMED)?;
        Ok(Tentative(Held {
            recorded: claim.started,
            account: Account::default(),
            overlaps: Vec::new(),
            clock,
            claim,
            file,
            folder,
            location: self.location.clone(),
        }))
    }

    pub(super) fn open(&self, claim: &Claim) -> Result<Option<(File, Folder)>> {
        for folder in self.location.existing()? {
            let file = folder.file(&claim_name(&claim.id))?;
            if let Some(file) =
                file.filter(|file| file.metadata().is_ok_and(|found| found.uid() == claim.owner.0))
            {
                return Ok(Some((file, folder)));
            }
        }
        Ok(None)
    }

    /// Ends a claim from outside, and says whether this call did.
    pub(crate) fn release(&self, claim: &Claim) -> Result<bool> {
        let Some((file, folder)) = self.open(claim)? else { return Ok(false) };
        // Tells a holder that the file's going is no accident.
        set_mode(&file, UNCONFIRMED).map_err(|error| folder.trouble(&error))?;
        Ok(folder.remove(&claim_name(&claim.id)))
    }
}

impl Tentative {
    pub fn withdraw(self) {
        self.0.release();
    }

    /// Rereads the other claims, and withdraws unless `fits` accepts them.
    pub fn verify(
        self,
        ledger: &Ledger,
        now: Timestamp,
        lease: Option<Duration>,
        fits: impl FnOnce(Vec<Claim>) -> bool,
    ) -> Result<Option<Held>> {
        let mut held = self.0;
        let verdict = ledger.all_claims(now).and_then(|claims| {
            let Some(mut claims) = claims else { return Ok(false) };
            let ours = claims.iter().position(|claim| claim.id == held.claim.id);
            let Some(ours) = ours else { return Ok(false) };
            claims.swap_remove(ours);
            let fits = fits(claims);
            if fits {
                held.confirm(lease).map_err(|error| held.folder.trouble(&error))?;
            }
            Ok(fits)
        });
        if matches!(verdict, Ok(true)) {
            return Ok(Some(held));
        }
        held.release();
        verdict.map(|_| None)
    }
}

impl Held {
    fn confirm(&mut self, lease: Option<Duration>) -> io::Result<()> {
        if let Some(span) = lease {
            self.claim.stamp = self.stamp(span)?;
        }
        set_mode(&self.file, CONFIRMED)?;
        if self.claim.kind == Kind::Lease {
            lock::release(&self.file);
        }
        Ok(())
    }

    /// Sets the file's mtime to `span` from now, and returns that time.
    fn stamp(&self, span: Duration) -> io::Result<Timestamp> {
        let (clock, now) = ClockSetting::with_time();
        file::set_modified(&self.file, clock.convert(now + span, self.clock))?;
        Ok(now + span)
    }

    /// The claims that overlap this one, as found when its file was last put back.
    pub fn overlaps(&self) -> &[ClaimId] {
        &self.overlaps
    }

    /// The descriptor that carries the lock.
    pub fn lock(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    pub(crate) fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        [self.file.as_fd(), self.folder.handle.as_fd()]
    }

    /// Notes that a lock claim is still held, and puts its file back if it has vanished.
    pub(crate) fn keep_up(&mut self) -> Result<Upkeep> {
        let metadata = self.file.metadata()?;
        if !read::is_confirmed(&metadata) {
            return Ok(Upkeep::Released);
        }
        if metadata.nlink() > 0 {
            // If we are killed, this is how history learns about when the claim ended.
            let _ = self.stamp(Duration::ZERO);
            return Ok(Upkeep::Intact);
        }
        let published = publish(&self.location, &self.claim, self.clock, CONFIRMED);
        let (file, folder) = published
            .with_context(|| format!("the file of claim {} has vanished", self.claim.id))?;
        lock::release(&self.file);
        (self.file, self.folder) = (file, folder);
        let _ = self.stamp(Duration::ZERO);
        Ok(Upkeep::Republished)
    }

    /// Unlocks outright, so that a stray daemon with a copy of the descriptor keeps nothing.
    /// False if somebody else had released it.
    pub(crate) fn release(&self) -> bool {
        let was_ours = self.file.metadata().is_ok_and(|metadata| read::is_confirmed(&metadata));
        // The mode tells a waiter that has the file open that its going is no accident.
        let _ = set_mode(&self.file, UNCONFIRMED);
        let removed = self.folder.remove(&claim_name(&self.claim.id));
        lock::release(&self.file);
        removed || was_ours
    }
}
