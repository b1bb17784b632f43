//! Signalling a process and waiting for its end, with no risk that its PID has been reused.

use crate::model::ProcessId;
use crate::sys::Signal;
use crate::sys::wait::{Deadline, is_readable};
use nix::errno::Errno;
use rustix::process::PidfdFlags;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

/// Refers to one process, through a pidfd where the kernel has them (Linux 5.3).
pub struct Handle {
    id: ProcessId,
    pidfd: Option<OwnedFd>,
}

impl Handle {
    /// Returns `None` once the process has ended.
    pub fn open(id: ProcessId) -> Option<Self> {
        let pidfd = rustix::process::pidfd_open(id.pid.to_rustix()?, PidfdFlags::empty()).ok();
        // This is checked after the open, so the pidfd is of this process and not of a successor.
        id.is_running().then_some(Self { id, pidfd })
    }

    pub fn id(&self) -> ProcessId {
        self.id
    }

    /// The descriptor is readable once the process has ended. A kernel without pidfds has none.
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.pidfd.as_ref().map(AsFd::as_fd)
    }

    /// Fails with `ESRCH` if the process has gone, and with `EPERM` if it is not ours to signal.
    pub fn send(&self, signal: Signal) -> Result<(), Errno> {
        let signal = signal.to_rustix();
        let sent = match (&self.pidfd, self.id.pid.to_rustix()) {
            (Some(pidfd), _) => rustix::process::pidfd_send_signal(pidfd, signal),
            (None, Some(pid)) if self.id.is_running() => rustix::process::kill_process(pid, signal),
            (None, _) => return Err(Errno::ESRCH),
        };
        sent.map_err(|errno| Errno::from_raw(errno.raw_os_error()))
    }

    pub fn ends_by(&self, deadline: Deadline) -> bool {
        if let Some(pidfd) = &self.pidfd {
            return is_readable(pidfd.as_fd(), deadline);
        }
        while self.id.is_running() && !deadline.passed() {
            std::thread::sleep(Duration::from_millis(50));
        }
        !self.id.is_running()
    }
}
