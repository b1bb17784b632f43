//! A claim that this process has taken.

use crate::history::Record;
use crate::ledger::OwnPipe;
use crate::ledger::cancel_flag;
use crate::ledger::claims::{self, CONFIRMED, UNCONFIRMED, is_confirmed};
use crate::ledger::format::{ClaimFile, encode};
use crate::model::{
    Account, Claim, ClockSetting, Inventory, Kind, Lifetime, Request, after, between,
};
use crate::policy::Due;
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
    /// This is set while it has a limit that it did not ask for.
    pub cut: Option<Cut>,
    /// When history last heard of it.
    pub(super) recorded: Timestamp,
    /// The setting by which the file's mtime is written.
    pub(super) clock: ClockSetting,
    /// The job's limit, by that setting.
    pub(super) stored_limit: Option<Timestamp>,
    /// Only a pre-emptible claim has one.
    pub(super) wake_pipe: Option<OwnPipe>,
    pub(super) file: File,
    pub(super) folder: Folder,
}

/// Why a claim has a limit that it did not ask for, and what is needed to lift that.
pub struct Cut {
    pub due: Due,
    /// The limit that we gave it, and the one that it has without the cut, by its file's clock.
    pub(super) given: Timestamp,
    pub(super) uncut: Option<Timestamp>,
    pub(super) cap: Option<usize>,
    pub(super) gpus: Inventory,
}

impl OwnClaim {
    pub(crate) fn note_cut(&mut self, due: Due, request: &Request, gpus: Inventory) {
        let uncut = request.terms.timing.end(self.claim.started);
        let cap = request.terms.users_cap();
        self.cut = self.stored_limit.map(|given| Cut { due, given, uncut, cap, gpus });
    }

    /// The descriptor that carries the lock.
    pub fn lock(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    /// Opens the claim's file afresh, so that the result has no part in the lock.
    fn reopen(&self) -> io::Result<File> {
        File::open(file::path_of(self.lock()))
    }

    /// Whether anybody has the lock, be it we or the job.
    pub fn is_locked(&self) -> bool {
        self.reopen().and_then(|file| lock::is_held(&file)).unwrap_or(false)
    }

    /// Gives up our part in the lock, so that the claim ends when the job has closed its copies.
    pub fn leave_lock_to_job(&mut self) -> io::Result<()> {
        self.file = self.reopen()?;
        Ok(())
    }

    pub fn is_deleted(&self) -> bool {
        file::is_deleted(&self.file)
    }

    /// Removes the wake pipe, until `who_needs_the_devices` makes another.
    pub fn drop_wake_pipe(&mut self) {
        self.wake_pipe = None;
    }

    /// What a keeper must inherit.
    pub fn descriptors(&self) -> Vec<RawFd> {
        let wake_pipe = self.wake_pipe.iter().flat_map(OwnPipe::descriptors);
        wake_pipe
            .chain([self.file.as_fd(), self.folder.handle.as_fd()])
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
    pub fn wake_pipe(&self) -> Option<BorrowedFd<'_>> {
        self.wake_pipe.as_ref().map(OwnPipe::fd)
    }

    /// When the job is to be told to end, as the file now has it. A file that cannot be read leaves
    /// that as it was.
    pub fn limit(&mut self) -> Option<Timestamp> {
        // Two readings that agree did not fall in the middle of a write.
        if let Some(stored) = self.read_file()
            && self.read_file().is_some_and(|again| again.limit() == stored.limit())
        {
            self.stored_limit = stored.limit();
        }
        if let Lifetime::Lock { limit, .. } = &mut self.claim.lifetime {
            *limit = self.stored_limit.map(|limit| self.clock.convert(limit, ClockSetting::now()));
        }
        self.claim.end()
    }

    fn read_file(&self) -> Option<ClaimFile> {
        serde_json::from_slice(&claims::content_of(&self.file).ok()?).ok()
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
            self.stamp(&self.file, expires)?;
        }
        file::set_mode(&self.file, CONFIRMED)?;
        if self.claim.kind() == Kind::Lease {
            lock::release(&self.file);
        }
        Ok(())
    }

    /// Sets the mtime of the claim's file, or of its copy. Only a booking goes by the wall clock,
    /// however that has been set since the file was written.
    pub(super) fn stamp(&self, file: &File, time: Timestamp) -> io::Result<()> {
        if self.claim.is_booking() {
            return file::set_modified(file, time);
        }
        file::set_modified(file, ClockSetting::now().convert(time, self.clock))
    }
}

/// Writes history, whose failure must never fail a job, nor add to a job's output.
pub(super) fn record(site: &Site, claim: &Claim, until: Timestamp, account: Account) {
    if !claim.is_deviceless() {
        let _ = site.history.append(&Record::of(claim, until, account));
    }
}
