//! Detached processes that keep or watch a lock claim on behalf of other processes.
//!
//! A lock claim lasts as long as some process has its file open. Where the job cannot inherit that
//! file, as with `gpu-claim --pid`, the tool forks a keeper, which does inherit it, and then exits.
//! The keeper has no terminal and blocks every signal, so a hang-up does not end the claim. It puts
//! the claim's file back if that vanishes, and releases the claim when the job is over.
//!
//! Each function here that starts a process forks, so the rule about threads in `sys::fork` applies
//! to its caller. The ones that are not marked `unsafe` were released that way.
#![allow(unsafe_code)]

mod find;
mod stamp;

pub use find::{has_lock, pid_in_charge};
pub(crate) use find::{holders_of, supervisor_of};
pub use stamp::Stamper;

use super::{OwnClaim, Upkeep, finish, keep_up};
use crate::ledger::waking;
use crate::model::ClaimId;
use crate::site::Site;
use crate::sys::process::{self, Handle, ProcessId};
use crate::sys::wait::Deadline;
use crate::sys::{Pid, detach};
use anyhow::{Context, Result};
use nix::sys::prctl;
use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};

pub use crate::ledger::claims::UPKEEP;
pub use crate::ledger::evidence::started_under;

const PROCESS_NAME: &CStr = c"gpu-holder";

/// Leaves the claim with a keeper until `ends_by` says that what it waits for is over.
/// `ends_by` may sleep until the deadline that it is given.
pub fn detach(
    site: &mut Site,
    mut held: OwnClaim,
    mut ends_by: impl FnMut(Deadline) -> bool,
) -> Result<()> {
    site.probe.stop();
    let keep = held.descriptors();
    let keep_claim = || {
        while !ends_by(Deadline::after(UPKEEP))
            && !matches!(keep_up(site, &mut held), Ok(Upkeep::Released))
        {}
        finish(site, held);
    };
    // SAFETY: gpu-claim has no thread that takes a lock, and the claim's descriptors are kept.
    unsafe { start(PROCESS_NAME, &keep, keep_claim) }.map(drop)
}

/// Keeps the claim until all of `processes` have ended.
pub fn detach_until_exit(
    site: &mut Site,
    held: OwnClaim,
    mut processes: Vec<ProcessId>,
) -> Result<()> {
    detach(site, held, |deadline| {
        processes.retain(|process| {
            Handle::open(*process).is_some_and(|handle| !handle.ends_by(deadline))
        });
        processes.is_empty()
    })
}

/// Keeps a second copy of the lock until `process` has ended. The claim stays the caller's.
pub fn share_lock_until_exit(held: &OwnClaim, process: ProcessId) -> Result<Pid> {
    let wait = || {
        Handle::open(process).map(|handle| handle.ends_by(Deadline::Never));
    };
    // SAFETY: the child only reads /proc and sleeps, which takes no lock and no descriptor of ours.
    unsafe { start(PROCESS_NAME, &[held.lock().as_raw_fd()], wait) }
}

/// Leaves the claim with a keeper that is in charge of its job, and that runs `supervise`.
///
/// # Safety
///
/// This forks, so no other thread may have a lock that `supervise` takes. Of our descriptors,
/// `supervise` may use only the claim's.
pub unsafe fn hand_over(
    site: &mut Site,
    mut held: OwnClaim,
    supervise: impl FnOnce(&mut Site, OwnClaim),
) -> Result<Pid> {
    site.probe.stop();
    // The keeper makes a bell of its own, since our copy would take the name away when dropped.
    let had_bell = held.bell.take().is_some();
    let mut keep = held.descriptors();
    let stderr = lasting_stderr();
    keep.extend(stderr.as_ref().map(AsRawFd::as_raw_fd));
    let name = CString::new(find::name_in_charge(&held.claim.id))?;
    let take_over = || {
        if let Some(stderr) = stderr {
            let _ = nix::unistd::dup2_stderr(stderr);
        }
        if had_bell {
            held.bell = waking::pipe_for_claim(&held.folder, &held.claim);
        }
        supervise(site, held);
    };
    // SAFETY: making a bell takes no lock, and the caller answers for `supervise`.
    unsafe { start(&name, &keep, take_over) }
}

/// Returns a copy of our stderr if that is a terminal or a file. Whoever reads a pipe would wait for
/// the keeper to close it.
fn lasting_stderr() -> Option<File> {
    let stderr = File::from(io::stderr().as_fd().try_clone_to_owned().ok()?);
    (stderr.is_terminal() || stderr.metadata().ok()?.is_file()).then_some(stderr)
}

/// Makes this the process that [`pid_in_charge`] finds.
pub fn take_charge(claim: &ClaimId) {
    if let Ok(name) = CString::new(find::name_in_charge(claim)) {
        let _ = prctl::set_name(&name);
    }
}

/// A detached child that outlives us only if we are killed. Dropping this ends it.
pub struct Helper(ProcessId);

impl Helper {
    /// Runs `work` with all signals blocked, and no descriptor but `keep`.
    ///
    /// # Safety
    ///
    /// This forks, so no other thread may have a lock that `work` takes.
    pub unsafe fn start(keep: BorrowedFd<'_>, work: impl FnOnce()) -> Result<Self> {
        // SAFETY: the caller answers for `work`.
        let child = unsafe { start(c"gpu-standby", &[keep.as_raw_fd()], work) }?;
        Self::adopt(child).context("it ended at once")
    }

    /// Returns `None` if the child has already ended.
    pub fn adopt(child: Pid) -> Option<Self> {
        ProcessId::of(child).map(Self)
    }

    pub fn id(&self) -> ProcessId {
        self.0
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        // If somebody else killed it, its PID may be another child's by now.
        if self.0.is_running() {
            process::kill_child(self.0.pid);
        }
    }
}

/// # Safety
///
/// This forks, so the rules of [`detach::start`] apply.
unsafe fn start(name: &CStr, keep: &[RawFd], work: impl FnOnce()) -> Result<Pid> {
    let work = || {
        detach::leave_working_folder();
        work();
    };
    // SAFETY: changing folder takes no lock, and the caller answers for `work`.
    let started = unsafe { detach::start(name, keep, work) };
    started.context("cannot start a process to keep the claim")
}
