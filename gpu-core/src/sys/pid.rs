//! The calls that take a bare PID. To signal any process but a child, use a `process::Handle`.

use super::{Pid, Signal};
use nix::errno::Errno;
use nix::unistd;

impl Pid {
    pub fn this() -> Self {
        Self(std::process::id())
    }

    /// Returns our parent, or `None` if it lies outside our PID namespace.
    pub fn parent() -> Option<Self> {
        let parent = std::os::unix::process::parent_id();
        (parent != 0).then_some(Self(parent))
    }

    pub fn is_in_our_group(self) -> bool {
        self.to_nix().is_some_and(|pid| unistd::getpgid(Some(pid)) == Ok(unistd::getpgrp()))
    }

    /// Whether no process has this PID, not even one that /proc hides from us.
    pub fn is_unused(self) -> bool {
        self.to_nix().is_some_and(|pid| nix::sys::signal::kill(pid, None) == Err(Errno::ESRCH))
    }

    /// Signals a child. It must not have been reaped, or its PID could be another process's.
    pub fn signal_child(self, signal: Signal) {
        if let Some(pid) = self.to_rustix() {
            let _ = rustix::process::kill_process(pid, signal.to_rustix());
        }
    }

    /// Returns `None` for the numbers that `kill` would take to mean a whole group.
    pub(super) fn to_nix(self) -> Option<unistd::Pid> {
        i32::try_from(self.0).ok().filter(|pid| *pid > 0).map(unistd::Pid::from_raw)
    }

    pub(super) fn to_rustix(self) -> Option<rustix::process::Pid> {
        rustix::process::Pid::from_raw(self.to_nix()?.as_raw())
    }
}
