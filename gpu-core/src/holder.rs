//! The detached process that keeps a lock claim on behalf of other processes.

use crate::ledger::entry::{Held, Upkeep};
use crate::site::Site;
use crate::sys::process::{Handle, ProcessId};
use crate::sys::wait::Deadline;
use crate::sys::{Pid, fork};
use anyhow::{Context, Result};
use nix::sys::signal::{SigSet, SigmaskHow};
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

/// How often whoever holds a lock claim checks on its file.
pub const UPKEEP: Duration = Duration::from_secs(2);

/// Leaves the claim with a holder until `ends_by` says that what it waits for is over.
/// `ends_by` may sleep until the deadline that it is given.
pub fn detach(
    site: &mut Site,
    mut held: Held,
    mut ends_by: impl FnMut(Deadline) -> bool,
) -> Result<()> {
    site.probe.stop();
    let keep = held.descriptors().map(|fd| fd.as_raw_fd());
    let hold = || {
        while !ends_by(Deadline::after(UPKEEP))
            && !matches!(site.keep_up(&mut held), Ok(Upkeep::Released))
        {}
        site.finish(held);
    };
    start(&keep, hold).map(drop)
}

/// Keeps the claim until all of `processes` have ended.
pub fn detach_until_exit(site: &mut Site, held: Held, mut processes: Vec<ProcessId>) -> Result<()> {
    detach(site, held, |deadline| {
        processes.retain(|process| {
            Handle::open(*process).is_some_and(|handle| !handle.ends_by(deadline))
        });
        processes.is_empty()
    })
}

/// Holds a second copy of the lock until `process` has ended. The claim stays the caller's.
pub fn share_lock_until_exit(held: &Held, process: ProcessId) -> Result<Pid> {
    start(&[held.lock().as_raw_fd()], || {
        Handle::open(process).map(|handle| handle.ends_by(Deadline::Never));
    })
}

fn start(keep: &[RawFd], hold: impl FnOnce()) -> Result<Pid> {
    // A hang-up or a Ctrl-C that the job survives must not end its claim.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let holder = fork::isolated(keep, || {
        let _ = rustix::process::setsid();
        // Or it would keep a file system from being unmounted.
        let _ = std::env::set_current_dir("/");
        let _ = nix::sys::prctl::set_name(c"gpu-holder");
        hold();
        0
    });
    mask.thread_set_mask()?;
    holder.context("cannot start a process to hold the claim")
}
