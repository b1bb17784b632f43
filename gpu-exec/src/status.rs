//! How a job ended, and ending the same way.

use crate::command::Fault;
use gpu_core::cli;
use gpu_core::model::{Cause, Fate};
use gpu_core::sys::process::ChildEvent;
use gpu_core::sys::{Signal, Uid};
use std::ffi::OsString;
use std::io;

pub const OUR_FAILURE: u8 = 125;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Exited(u8),
    Signalled(Signal),
    TimedOut,
    /// The job was ended in order to yield to this user.
    Preempted(Uid),
    /// The job was cancelled, or ended for breaking a rule.
    Stopped(Cause),
    NotObtained,
}

impl Ending {
    /// Returns `None` for a child that has not ended.
    pub fn of(event: ChildEvent) -> Option<Self> {
        match event {
            ChildEvent::Exited(code) => Some(Self::Exited(code)),
            ChildEvent::Killed(signal) => Some(Self::Signalled(signal)),
            _ => None,
        }
    }

    pub fn not_started(words: &[OsString], error: &io::Error) -> Self {
        cli::warn(Fault::behind(words, error));
        Self::Exited(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
    }

    /// Returns the status as a shell would give it.
    pub fn code(self, not_obtained: u8) -> u8 {
        match self {
            Self::Exited(code) => code,
            Self::Signalled(signal) => 128 + signal.number() as u8,
            Self::TimedOut => 124,
            Self::Preempted(_) => 76,
            // This is what `kill` on the wrapper gives, too.
            Self::Stopped(Cause::Cancelled) => Self::Signalled(Signal::TERM).code(not_obtained),
            Self::Stopped(_) => 77,
            Self::NotObtained => not_obtained,
        }
    }

    /// The same words as history's `outcome`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Exited(_) => "exited",
            Self::Signalled(_) => "signalled",
            Self::TimedOut => "timeout",
            Self::Preempted(_) => "preempted",
            Self::Stopped(cause) => cause.name(),
            Self::NotObtained => "not_obtained",
        }
    }

    pub fn fate(self) -> Fate {
        match self {
            Self::Exited(_) => Fate::Exited,
            Self::Signalled(_) | Self::Preempted(_) | Self::Stopped(_) => Fate::Signalled,
            Self::TimedOut => Fate::Timeout,
            Self::NotObtained => Fate::Released,
        }
    }

    /// Dies of the job's signal, since a shell stops a loop only for a real SIGINT.
    /// Otherwise, and as PID 1, which no signal kills, returns the code to exit with.
    pub fn exit_like(self, not_obtained: u8) -> u8 {
        if let Self::Signalled(signal) = self {
            // A core dump of ours would overwrite the job's.
            let _ = nix::sys::prctl::set_dumpable(false);
            signal.raise_with_default_action();
        }
        self.code(not_obtained)
    }
}
