//! Helper processes that stand apart from their caller's terminal, signals and descriptors.

use super::{Pid, Signal, fork, signal};
use nix::sys::prctl;
use nix::sys::signal::SigSet;
use nix::sys::signal::Signal::{SIGALRM, SIGKILL};
use nix::unistd::{getpid, setpgid, setsid};
use std::ffi::CStr;
use std::io;
use std::os::fd::RawFd;
use std::time::Duration;

/// What a helper leaves, so that a KILL or a STOP for all of its caller's processes passes it by.
pub enum Leaves {
    Session,
    /// This is much quicker, since the kernel makes a new scheduling group for each session.
    ProcessGroup,
}

/// Takes a child that has just been forked out of its parent's session or group.
///
/// A STOP for the group may be on its way as we leave, and the group's CONT would then miss us. So
/// a timer stands ready to continue us. Such a STOP takes effect before the call returns, and so
/// before the timer is dropped.
pub fn leave(leaves: Leaves) -> nix::Result<()> {
    let _rescue = signal::continue_after(Duration::from_secs(1));
    match leaves {
        Leaves::Session => setsid().map(drop),
        Leaves::ProcessGroup => setpgid(getpid(), getpid()),
    }
}

/// Runs `work` in a child that has all signals blocked, and no descriptor but `keep`.
/// So a hang-up or a Ctrl-C that a job survives does not end it.
///
/// # Safety
///
/// This forks, so the rules of [`fork::run_isolated`] about threads and descriptors apply.
#[allow(unsafe_code)]
pub(crate) unsafe fn start(
    name: &CStr,
    leaves: Leaves,
    keep: &[RawFd],
    work: impl FnOnce(),
) -> io::Result<Pid> {
    // The child inherits its name, so that it can be found by it from its first moment.
    // nix's `get_name` lets the kernel write to a constant, which an optimised build reads as empty.
    let own_name = rustix::thread::name()?;
    prctl::set_name(name)?;
    let detached = || {
        let _ = leave(leaves);
        work();
        0
    };
    // SAFETY: neither call takes a lock, and the caller answers for `work`.
    let child = signal::with_all_blocked(|| unsafe { fork::run_isolated(keep, detached) });
    prctl::set_name(&own_name)?;
    child
}

/// Changes to the root folder. A helper that stayed in its caller's folder would keep that file
/// system from being unmounted.
pub(crate) fn leave_working_folder() {
    let _ = std::env::set_current_dir("/");
}

/// Has the kernel kill this process when its parent ends.
pub fn die_with_parent() {
    let _ = prctl::set_pdeathsig(SIGKILL);
}

/// Undoes [`die_with_parent`].
pub fn outlive_parent() {
    let _ = prctl::set_pdeathsig(None);
}

/// Lets SIGALRM end this process, although it was started with all signals blocked.
pub(crate) fn obey_alarms() {
    Signal::ALRM.restore_default_action();
    let _ = SigSet::from(SIGALRM).thread_unblock();
}
