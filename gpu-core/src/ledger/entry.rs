//! A claim's life: published, verified, kept up, renewed and released.

use super::folder::{Folder, Location};
use super::{Ledger, claim_name, encode, read};
use crate::model::account::Account;
use crate::model::claim::{Claim, Kind};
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

fn publish(location: &Location, claim: &Claim, mode: u32) -> Result<(File, Folder)> {
    let folder = location.home()?;
    // systemd-tmpfiles leaves a locked folder alone.
    let _ = lock::hold_shared(&folder.handle);
    let mut content = encode(claim)?;
    content.push(b'\n');
    Ok((folder.publish(&claim_name(&claim.id), &content, claim.owner, mode)?, folder))
}

impl Ledger {
    pub(crate) fn publish(&self, claim: Claim) -> Result<Tentative> {
        let (file, folder) = publish(&self.location, &claim, UNCONFIRMED)?;
        Ok(Tentative(Held {
            recorded: claim.started,
            account: Account::default(),
            claim,
            file,
            folder,
            location: self.location.clone(),
        }))
    }

    fn open(&self, claim: &Claim) -> Result<Option<(File, Folder)>> {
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

    /// Moves a lease's end. False if it had ended by then, since somebody else may have its devices.
    pub(crate) fn renew(&self, claim: &Claim, until: Timestamp) -> Result<bool> {
        let Some((file, folder)) = self.open(claim)? else { return Ok(false) };
        let renew = || -> io::Result<bool> {
            let before = file::modified(&file.metadata()?);
            if before <= Timestamp::now() {
                return Ok(false);
            }
            file::set_modified(&file, until)?;
            // Stamp, then verify: we may have been stopped since the check above.
            let in_time = before > Timestamp::now();
            if !in_time {
                file::set_modified(&file, before)?;
            }
            Ok(in_time && read::is_confirmed(&file.metadata()?))
        };
        renew().map_err(|error| folder.trouble(&error))
    }
}

impl Tentative {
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
            self.claim.stamp = Timestamp::now() + span;
            file::set_modified(&self.file, self.claim.stamp)?;
        }
        set_mode(&self.file, CONFIRMED)?;
        if self.claim.kind == Kind::Lease {
            lock::release(&self.file);
        }
        Ok(())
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
            let _ = file::set_modified(&self.file, Timestamp::now());
            return Ok(Upkeep::Intact);
        }
        let published = publish(&self.location, &self.claim, CONFIRMED);
        let (file, folder) = published
            .with_context(|| format!("the file of claim {} has vanished", self.claim.id))?;
        lock::release(&self.file);
        (self.file, self.folder) = (file, folder);
        Ok(Upkeep::Republished)
    }

    /// Unlocks outright, so that a stray daemon with a copy of the descriptor keeps nothing.
    /// False if somebody else had released it.
    pub(crate) fn release(&self) -> bool {
        let removed = self.folder.remove(&claim_name(&self.claim.id));
        lock::release(&self.file);
        removed || self.file.metadata().is_ok_and(|metadata| read::is_confirmed(&metadata))
    }
}
