//! Detached processes that keep a lock claim on behalf of other processes.
//!
//! A lock claim lasts as long as some process has its file open. Where the job cannot inherit that
//! file, as with `gpu-claim --pid`, the tool forks a keeper, which does inherit it, and then exits.
//! The keeper has no terminal and blocks every signal, so a hang-up does not end the claim. It puts
//! the claim's file back if that vanishes, and releases the claim when the job is over.
//!
//! Each function here that starts a process forks, so the rule about threads in `sys::fork` applies
//! to its caller.
#![allow(unsafe_code)]

mod find;

pub(crate) use find::holders_of;
pub use find::{STANDBY, drop_inherited_locks, has_lock, pid_in_charge, supervisor_of};

use super::{OwnClaim, Upkeep, finish, keep_up, lift_limit};
use crate::model::{ClaimId, Origin, between};
use crate::site::Site;
use crate::sys::process::{Handle, ProcessId};
use crate::sys::wait::Deadline;
use crate::sys::{Pid, detach};
use anyhow::{Context, Result};
use jiff::Timestamp;
use nix::sys::prctl;
use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, AsRawFd, RawFd};

pub use crate::ledger::claims::UPKEEP;
pub use crate::ledger::evidence::started_under;

/// Leaves the claim with a keeper until `ends_by` says that what it waits for is over, or until
/// the claim lapses. `ends_by` may sleep until the deadline that it is given.
pub fn detach(
    site: &mut Site,
    mut own: OwnClaim,
    mut ends_by: impl FnMut(Deadline) -> bool,
) -> Result<()> {
    site.probe.stop();
    let keep = own.descriptors();
    let keep_claim = || {
        loop {
            lift_limit(site, &mut own);
            // A scheduler's job has a limit too, but it is for the scheduler to enforce or to move.
            let lapses = own.claim.origin == Origin::Claim || own.cut.is_some();
            let limit = own.limit().filter(|_| lapses);
            let left = limit.map_or(UPKEEP, |limit| between(Timestamp::now(), limit));
            if ends_by(Deadline::after(left.min(UPKEEP)))
                || matches!(keep_up(site, &mut own), Ok(Upkeep::Released))
            {
                break;
            }
            if left.is_zero() {
                // Its dead file shows gpu-reap that the work was not begun without a claim.
                return;
            }
        }
        finish(site, &own);
    };
    // SAFETY: gpu-claim has no thread that takes a lock, and the claim's descriptors are kept.
    unsafe { start(c"gpu-holder", &keep, keep_claim) }.map(drop)
}

/// Keeps the claim until all of `processes` have ended.
pub fn detach_until_exit(
    site: &mut Site,
    own: OwnClaim,
    mut processes: Vec<ProcessId>,
) -> Result<()> {
    detach(site, own, |deadline| {
        processes.retain(|process| {
            Handle::open(*process).is_some_and(|handle| !handle.ends_by(deadline))
        });
        processes.is_empty()
    })
}

/// Starts a keeper for a job of gpu-exec, which can still warn on our stderr.
///
/// # Safety
///
/// This forks, so no other thread may have a lock that `work` takes. Of our descriptors, `work` may
/// use only those in `keep`.
pub unsafe fn start_for_job(name: &str, mut keep: Vec<RawFd>, work: impl FnOnce()) -> Result<Pid> {
    let stderr = lasting_stderr();
    keep.extend(stderr.as_ref().map(AsRawFd::as_raw_fd));
    let work = || {
        if let Some(stderr) = stderr {
            let _ = nix::unistd::dup2_stderr(stderr);
        }
        work();
    };
    // SAFETY: `dup2` takes no lock, and the caller answers for `work`.
    unsafe { start(&CString::new(name)?, &keep, work) }
}

/// Returns a copy of our stderr if that is a terminal or a file. Whoever reads a pipe would wait for
/// the keeper to close it.
fn lasting_stderr() -> Option<File> {
    let stderr = File::from(io::stderr().as_fd().try_clone_to_owned().ok()?);
    (stderr.is_terminal() || stderr.metadata().ok()?.is_file()).then_some(stderr)
}

/// Makes this the process that [`pid_in_charge`] finds.
pub fn take_charge(claim: &ClaimId) {
    if let Ok(name) = CString::new(claim.keeper_name()) {
        let _ = prctl::set_name(&name);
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
    let started = unsafe { detach::start(name, detach::Leaves::Session, keep, work) };
    started.context("cannot start a process to keep the claim")
}
