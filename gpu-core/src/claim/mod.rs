//! A claim's life, from publishing to history.

mod book;
mod cancel;
mod end;
mod give_way;
pub mod keeper;
mod limit;
mod publish;
mod renew;
mod upkeep;

pub use book::Booked;
pub use upkeep::Upkeep;

use crate::history::Record;
use crate::ledger::bell::Bell;
use crate::ledger::claims::{CONFIRMED, UNCONFIRMED};
use crate::model::{Account, Claim, ClaimId, ClockSetting};
use crate::site::Site;
use crate::sys::file;
use crate::sys::folder::Folder;
use jiff::Timestamp;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::time::Duration;

/// After so many lost races in a row, which take about half a second, the other claim is taken to
/// belong to a process that has been stopped.
pub(crate) const MOST_RACES: u32 = 40;

/// A claim that this process has taken. Dropping it releases nothing: a lock lives on in whoever
/// inherited it.
pub struct OwnClaim {
    pub claim: Claim,
    /// For history.
    pub account: Account,
    /// When history last heard of it.
    recorded: Timestamp,
    /// The claims that were granted on its devices while its file was missing.
    overlaps: Vec<ClaimId>,
    /// The setting by which the file's mtime is written.
    clock: ClockSetting,
    /// The job's limit, by that setting.
    stored_limit: Option<Timestamp>,
    /// Only a pre-emptible claim has one.
    bell: Option<Bell>,
    file: File,
    folder: Folder,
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

    fn descriptors(&self) -> Vec<RawFd> {
        let bell = self.bell.iter().flat_map(Bell::descriptors);
        bell.chain([self.file.as_fd(), self.folder.handle.as_fd()])
            .map(|fd| fd.as_raw_fd())
            .collect()
    }
}

/// The pause is random, so that two who withdrew together do not come back together.
pub(crate) fn pause_after_race(lost: u32) {
    std::thread::sleep(Duration::from_micros(fastrand::u64(..250 << lost.min(7))));
}

/// Sets the mtime of a file that goes by `clock`.
fn stamp(file: &File, clock: ClockSetting, time: Timestamp) -> io::Result<()> {
    file::set_modified(file, ClockSetting::now().convert(time, clock))
}

impl Site {
    /// Writes history, whose failure must never fail a job, nor add to a job's output.
    fn record(&self, claim: &Claim, until: Timestamp, account: Account) {
        let _ = self.history.append(&Record::of(claim, until, account));
    }
}
