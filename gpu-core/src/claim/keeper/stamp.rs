//! Noting that a lock claim is still alive, without keeping it alive.

use crate::claim::own::{OwnClaim, reread, stamp};
use crate::ledger::cancel_flag;
use crate::model::ClockSetting;
use crate::sys::lock;
use jiff::Timestamp;
use std::cell::Cell;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

/// A claim's file, opened afresh so that it has no part in the lock.
pub struct Stamper {
    file: File,
    clock: ClockSetting,
    stored_limit: Cell<Option<Timestamp>>,
}

impl OwnClaim {
    pub fn stamper(&self) -> io::Result<Stamper> {
        File::open(crate::sys::file::path_of(self.lock())).map(|file| Stamper {
            file,
            clock: self.clock,
            stored_limit: self.stored_limit.into(),
        })
    }
}

impl Stamper {
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    /// When the job is to be told to end, as the file now has it.
    pub fn limit(&self) -> Option<Timestamp> {
        let mut stored = self.stored_limit.get();
        let limit = reread(&self.file, self.clock, &mut stored);
        self.stored_limit.set(stored);
        limit
    }

    pub fn is_cancelled(&self) -> bool {
        cancel_flag::is_set(&self.file)
    }

    /// Stamps the file if anybody has its lock, and says whether anybody does. History takes the
    /// last stamp for the end of a claim that nobody was left to release.
    pub fn stamp_if_held(&self) -> bool {
        let is_held = lock::is_held(&self.file).unwrap_or(false);
        if is_held {
            let _ = stamp(&self.file, self.clock, Timestamp::now());
        }
        is_held
    }
}
