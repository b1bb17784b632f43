//! Copies of this process that run a closure instead of a program.
//!
//! # The rule about threads
//!
//! A child has only the thread that forked it. A lock that another thread had at that moment stays
//! locked in the child for good, and what it guards may be half changed. So while a process forks,
//! its other threads must have no lock that the child will take. glibc sees to its allocator, but
//! nothing protects Rust's stdout and stderr, the environment, or the look-up of users.
//!
//! The tools have three kinds of extra thread. One closes an inotify descriptor and takes no lock.
//! Others write gpu-reap's output and notices, and one reads the GPUs for `gpu-ls --watch`. The only
//! child that those two tools fork is the probe, which prints nothing and looks up no user. A new
//! thread has to keep this rule too. Those of `remote` start only where nothing is forked but ssh.
#![allow(unsafe_code)]

use super::{Pid, Signal};
use nix::unistd::ForkResult;
use std::io;
use std::os::fd::RawFd;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs `work` in a child that exits with its result. The child has /dev/null for its three
/// streams and no other descriptor except `keep`, so that it pins no lock or pipe.
///
/// # Safety
///
/// No other thread may have a lock that `work` takes. The top of this file explains why.
/// `work` must not use or drop anything that owns a descriptor which is not in `keep`.
pub unsafe fn run_isolated(keep: &[RawFd], work: impl FnOnce() -> u8) -> io::Result<Pid> {
    let mut keep = keep.to_vec();
    keep.sort_unstable();
    // SAFETY: the caller keeps the rule about threads.
    if let ForkResult::Parent { child } = unsafe { nix::unistd::fork() }? {
        return Ok(Pid(child.as_raw() as u32));
    }
    // Reseed after the fork, since children would otherwise draw the same claim IDs.
    super::seed_random_names();
    close_range(0, 2);
    for _ in 0..3 {
        // SAFETY: the path is a C string. The opens land on the descriptors just closed.
        unsafe { libc::open(c"/dev/null".as_ptr(), libc::O_RDWR) };
    }
    let mut first = 3;
    for fd in keep {
        close_range(first, fd - 1);
        first = fd + 1;
    }
    close_range(first, RawFd::MAX);
    let status = catch_unwind(AssertUnwindSafe(work)).unwrap_or(125);
    // SAFETY: `_exit` skips the destructors and buffers that belong to the parent.
    unsafe { libc::_exit(status.into()) }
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
        // SAFETY: the child never drops the object that owned this descriptor.
        unsafe { libc::close(fd) };
    }
}

/// Undoes an inherited setting that ignores SIGCHLD. With it the kernel discards exit statuses, and
/// a child's PID could be reused while we still mean to signal it.
pub(crate) fn keep_child_statuses() {
    Signal::CHLD.restore_default_action();
}
