//! Signals: their names, sending them, and taking them from a descriptor.
#![allow(unsafe_code)]

mod queue;

pub(super) use queue::continue_after;
pub use queue::{Received, Signals};

use crate::model::Ending;
use anyhow::{Context, Error, Result};
use nix::sys::signal::{SigSet, SigmaskHow, Signal as Named};
use std::str::FromStr;
use std::{fmt, io};

/// Any signal that can be sent. nix's own type has no room for the real-time ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signal(i32);

impl Signal {
    pub const ALRM: Self = Self(libc::SIGALRM);
    pub const CHLD: Self = Self(libc::SIGCHLD);
    pub const CONT: Self = Self(libc::SIGCONT);
    pub const HUP: Self = Self(libc::SIGHUP);
    pub const INT: Self = Self(libc::SIGINT);
    pub const KILL: Self = Self(libc::SIGKILL);
    pub const PIPE: Self = Self(libc::SIGPIPE);
    pub const PROF: Self = Self(libc::SIGPROF);
    pub const PWR: Self = Self(libc::SIGPWR);
    pub const QUIT: Self = Self(libc::SIGQUIT);
    pub const STOP: Self = Self(libc::SIGSTOP);
    pub const TERM: Self = Self(libc::SIGTERM);
    pub const TSTP: Self = Self(libc::SIGTSTP);
    pub const TTIN: Self = Self(libc::SIGTTIN);
    pub const TTOU: Self = Self(libc::SIGTTOU);
    pub const USR1: Self = Self(libc::SIGUSR1);
    pub const USR2: Self = Self(libc::SIGUSR2);
    pub const VTALRM: Self = Self(libc::SIGVTALRM);
    pub const WINCH: Self = Self(libc::SIGWINCH);
    pub const XCPU: Self = Self(libc::SIGXCPU);

    pub fn from_number(number: i32) -> Option<Self> {
        (1..=libc::SIGRTMAX()).contains(&number).then_some(Self(number))
    }

    pub fn number(self) -> i32 {
        self.0
    }

    /// The ending of a process that dies of this signal.
    pub fn ending(self) -> Ending {
        Ending::Signalled(self.0 as u8)
    }

    pub(super) fn to_rustix(self) -> rustix::process::Signal {
        // SAFETY: the number is not zero, and the signal goes to other processes, not to our libc.
        unsafe { rustix::process::Signal::from_raw_unchecked(self.0) }
    }

    /// Lets the signal do to us what it does by default, and leaves it blocked. This returns if the
    /// default is to do nothing, or when we are continued after a stop.
    pub fn raise_with_default_action(self) {
        // SAFETY: the default action runs no code of ours, and all zeroes is an empty set.
        unsafe {
            let usual = libc::signal(self.0, libc::SIG_DFL);
            let mut only: libc::sigset_t = std::mem::zeroed();
            libc::sigaddset(&mut only, self.0);
            libc::raise(self.0);
            libc::sigprocmask(libc::SIG_UNBLOCK, &only, std::ptr::null_mut());
            libc::sigprocmask(libc::SIG_BLOCK, &only, std::ptr::null_mut());
            libc::signal(self.0, usual);
        }
    }

    /// Whether this process is set to ignore the signal.
    pub fn is_ignored(self) -> bool {
        // SAFETY: the call only queries, into a C struct for which all zeroes are valid.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(self.0, std::ptr::null(), &mut action) == 0
                && action.sa_sigaction == libc::SIG_IGN
        }
    }

    /// Whether the signal is blocked, and waits to be taken.
    pub fn is_pending(self) -> bool {
        // SAFETY: the calls only query, into a C struct for which all zeroes are valid.
        unsafe {
            let mut pending: libc::sigset_t = std::mem::zeroed();
            libc::sigpending(&mut pending) == 0 && libc::sigismember(&pending, self.0) == 1
        }
    }

    pub(super) fn restore_default_action(self) {
        // SAFETY: the default action runs no code of ours.
        unsafe { libc::signal(self.0, libc::SIG_DFL) };
    }
}

/// Reads a name such as `TERM`, `sigint` or `RTMIN+1`, or a number.
impl FromStr for Signal {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.to_ascii_uppercase();
        let name = name.strip_prefix("SIG").unwrap_or(&name);
        if let Ok(named) = format!("SIG{name}").parse::<Named>() {
            return Ok(Self(named as i32));
        }
        let number = real_time_number(name).or_else(|| text.parse().ok());
        number
            .and_then(Self::from_number)
            .context("not a signal; give a name such as TERM, or its number")
    }
}

fn real_time_number(name: &str) -> Option<i32> {
    let (first, last) = (libc::SIGRTMIN(), libc::SIGRTMAX());
    let (base, offset) = match name.split_at_checked("RTMIN".len())? {
        ("RTMIN", offset) => (first, offset),
        ("RTMAX", offset) => (last, offset),
        _ => return None,
    };
    let number = if offset.is_empty() { base } else { base.checked_add(offset.parse().ok()?)? };
    (first..=last).contains(&number).then_some(number)
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Named::try_from(self.0) {
            Ok(named) => named.fmt(f),
            Err(_) => write!(f, "signal {}", self.0),
        }
    }
}

/// Runs `start` with every signal blocked, so that a thread or a child that it starts takes none.
pub fn with_all_blocked<T>(start: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let before = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let started = start();
    before.thread_set_mask()?;
    started
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signal_is_read_by_name_or_number_and_real_time_ones_too() {
        let read = |text: &str| text.parse().ok().map(Signal::number);
        let (first, last) = (libc::SIGRTMIN(), libc::SIGRTMAX());
        assert_eq!(["TERM", "sigterm", "15"].map(read), [Some(15); 3]);
        assert_eq!(
            ["RTMIN", "SIGRTMIN+1", "rtmax-1"].map(read),
            [first, first + 1, last - 1].map(Some)
        );
        assert_eq!(["", "0", "-9", "999", "RTMIN-1", "RTMAX+1", "RTMIé"].map(read), [None; 7]);
    }
}
