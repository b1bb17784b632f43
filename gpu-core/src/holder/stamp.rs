//! Noting that a lock claim is still held, without holding it.

use crate::ledger::entry::Held;
use crate::sys::{file, lock};
use jiff::Timestamp;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

/// A claim's file, opened afresh so that it has no part in the lock.
pub struct Stamper(File);

impl Held {
    pub fn stamper(&self) -> io::Result<Stamper> {
        File::open(format!("/proc/self/fd/{}", self.lock().as_raw_fd())).map(Stamper)
    }
}

impl Stamper {
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    /// Stamps the file if anybody holds its lock, and says whether anybody does. History takes
    /// the last stamp for the end of a claim that nobody was left to release.
    pub fn stamp_if_held(&self) -> bool {
        let is_held = lock::is_held(&self.0).unwrap_or(false);
        if is_held {
            let _ = file::set_modified(&self.0, Timestamp::now());
        }
        is_held
    }
}
