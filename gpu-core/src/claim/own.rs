//! A claim that this process has taken.

use crate::history::Record;
use crate::ledger::OwnPipe;
use crate::ledger::cancel_flag;
use crate::ledger::claims::{self, CONFIRMED, UNCONFIRMED, is_confirmed};
use crate::ledger::format::{ClaimFile, encode};
use crate::model::{Account, Claim, ClaimId, ClockSetting, Kind, Lifetime, after, between};
use crate::site::Site;
use crate::sys::folder::Folder;
use crate::sys::{file, lock};
use jiff::Timestamp;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::fs::FileExt;

/// A claim that this process has taken. Dropping it releases nothing: a lock lives on in whoever
/// inherited it.
pub struct OwnClaim {
    pub claim: Claim,
    /// For history.
    pub account: Account,
    /// When history last heard of it.
    pub(super) recorded: Timestamp,
    /// The claims that were granted on its devices while its file was missing.
    pub(super) overlaps: Vec<ClaimId>,
    /// The setting by which the file's mtime is written.
    pub(super) clock: ClockSetting,
    /// The job's limit, by that setting.
    pub(super) stored_limit: Option<Timestamp>,
    /// Only a pre-emptible claim has one.
    pub(super) bell: Option<OwnPipe>,
    pub(super) file: File,
    pub(super) folder: Folder,
}

impl OwnClaim {
    /// The descriptor that carries the lock.
    pub fn lock(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    /// The claims that overlap this one, as found when its file was last put back.
    pub fn overlaps(&self) -> &[ClaimId] {
        &self.overlaps
    }

    pub(super) fn descriptors(&self) -> Vec<RawFd> {
        let bell = self.bell.iter().flat_map(OwnPipe::descriptors);
        bell.chain([self.file.as_fd(), self.folder.handle.as_fd()])
            .map(|fd| fd.as_raw_fd())
            .collect()
    }

    pub fn is_cancelled(&self) -> bool {
        cancel_flag::is_set(&self.file)
    }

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

    /// Readable when `who_needs_the_devices` is worth calling at once.
    pub fn bell(&self) -> Option<BorrowedFd<'_>> {
        self.bell.as_ref().map(OwnPipe::fd)
    }

    /// When the job is to be told to end, as the file now has it.
    pub fn limit(&mut self) -> Option<Timestamp> {
        if let Lifetime::Lock { limit, .. } = &mut self.claim.lifetime {
            *limit = reread(&self.file, self.clock, &mut self.stored_limit);
        }
        self.claim.end()
    }

    /// The request tries again under the same name. Whoever has just opened this file must not find
    /// it dead, and then sweep its successor. Every release passes over a claim with no devices.
    pub(super) fn withdraw(&self) {
        self.folder.remove(&claims::name_of(&self.claim.id));
        let empty = Claim { devices: Vec::new(), ..self.claim.clone() };
        if let Ok(content) = encode(&ClaimFile::of(&empty, None)) {
            let written = self.file.write_all_at(&content, 0);
            let _ = written.and_then(|()| self.file.set_len(content.len() as u64));
        }
        self.release();
    }

    pub(super) fn confirm(&mut self) -> io::Result<()> {
        // A lease runs from now, however long it has taken to verify.
        if let Lifetime::Lease { expires } = &mut self.claim.lifetime {
            *expires = after(Timestamp::now(), between(self.claim.started, *expires));
        }
        if let Some(expires) = self.claim.expires() {
            stamp(&self.file, self.clock, expires)?;
        }
        file::set_mode(&self.file, CONFIRMED)?;
        if self.claim.kind() == Kind::Lease {
            lock::release(&self.file);
        }
        Ok(())
    }
}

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

/// Sets the mtime of a file that goes by `clock`.
pub(super) fn stamp(file: &File, clock: ClockSetting, time: Timestamp) -> io::Result<()> {
    file::set_modified(file, ClockSetting::now().convert(time, clock))
}

/// Writes history, whose failure must never fail a job, nor add to a job's output.
pub(super) fn record(site: &Site, claim: &Claim, until: Timestamp, account: Account) {
    let _ = site.history.append(&Record::of(claim, until, account));
}
