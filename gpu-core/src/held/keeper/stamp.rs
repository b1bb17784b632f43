//! Noting that a lock claim is still alive, without keeping it alive.

use crate::held::{OwnClaim, stamp};
use crate::sys::clock::ClockSetting;
use crate::sys::lock;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

/// A claim's file, opened afresh so that it has no part in the lock.
pub struct Stamper(File, ClockSetting);

impl OwnClaim {
    pub fn stamper(&self) -> io::Result<Stamper> {
        File::open(format!("/proc/self/fd/{}", self.lock().as_raw_fd()))
            .map(|file| Stamper(file, self.clock))
    }
}

impl Stamper {
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    /// Stamps the file if anybody has its lock, and says whether anybody does. History takes the
    /// last stamp for the end of a claim that nobody was left to release.
    pub fn stamp_if_held(&self) -> bool {
        let is_held = lock::is_held(&self.0).unwrap_or(false);
        if is_held {
            let _ = stamp(&self.0, self.1, jiff::Timestamp::now());
        }
        is_held
    }
}
