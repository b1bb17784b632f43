//! Copies of this process that run a closure instead of a program.
#![allow(unsafe_code)]

use super::Pid;
use nix::sys::signal::{SigHandler, Signal, signal};
use nix::unistd::ForkResult;
use std::io;
use std::os::fd::RawFd;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs `work` in a child that exits with its result and never returns to the caller's code.
pub fn child(work: impl FnOnce() -> u8) -> io::Result<Pid> {
    // SAFETY: our other threads only sleep in system calls and take no lock that a child needs,
    // and glibc keeps its allocator and loader usable across fork.
    match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Ok(Pid(child.as_raw() as u32)),
        ForkResult::Child => {
            // Or siblings would all draw the same claim IDs.
            super::seed_random_names();
            let status = catch_unwind(AssertUnwindSafe(work)).unwrap_or(125);
            // SAFETY: `_exit` skips the destructors and buffers that belong to the parent.
            unsafe { libc::_exit(status.into()) }
        }
    }
}

/// Like [`child`], but with no descriptor except `keep`, so that it pins no lock or pipe.
pub fn isolated(keep: &[RawFd], work: impl FnOnce() -> u8) -> io::Result<Pid> {
    let mut keep = keep.to_vec();
    keep.sort_unstable();
    child(move || {
        close_range(0, 2);
        for _ in 0..3 {
            // SAFETY: a valid C string. The three opens land on the descriptors just closed.
            unsafe { libc::open(c"/dev/null".as_ptr(), libc::O_RDWR) };
        }
        let mut first = 3;
        for fd in keep {
            close_range(first, fd - 1);
            first = fd + 1;
        }
        close_range(first, RawFd::MAX);
        work()
    })
}

fn close_range(first: RawFd, last: RawFd) {
    // SAFETY: only a fresh child calls this, and it never drops the objects that owned these.
    if first > last || unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) } == 0 {
        return;
    }
    // Linux before 5.9 has no close_range.
    let listing = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open: Vec<RawFd> = listing.filter_map(|fd| fd.file_name().to_str()?.parse().ok()).collect();
    for fd in open.into_iter().filter(|fd| (first..=last).contains(fd)) {
        // SAFETY: as above.
        unsafe { libc::close(fd) };
    }
}

/// With SIGCHLD ignored the kernel discards exit statuses, and a child's PID could be reused
/// while we still mean to signal it.
pub(crate) fn keep_child_statuses() {
    restore_default(Signal::SIGCHLD);
}

pub(super) fn restore_default(which: Signal) {
    // SAFETY: the default disposition runs no code of ours.
    let _ = unsafe { signal(which, SigHandler::SigDfl) };
}

/// Puts a command in a process group of its own, and ends it if this process dies first.
pub(crate) fn tether(command: &mut std::process::Command) {
    use std::os::unix::process::CommandExt;
    let prepare = || {
        nix::sys::signal::SigSet::empty().thread_set_mask()?;
        Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?)
    };
    // SAFETY: the closure makes two async-signal-safe system calls and allocates nothing.
    unsafe { command.process_group(0).pre_exec(prepare) };
}
