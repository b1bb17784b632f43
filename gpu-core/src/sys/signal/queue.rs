//! Taking signals from a descriptor, so that a loop deals with them and no handler is needed.

use super::Signal;
use crate::sys::Pid;
use crate::sys::wait::Deadline;
use anyhow::Result;
use nix::sys::signal::{SigEvent, SigSet, SigevNotify, Signal as Named};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

/// The signals stay blocked when this is dropped.
pub struct Signals {
    fd: SignalFd,
    alarm: Option<Timer>,
}

pub struct Received {
    pub signal: Signal,
    /// This is `None` if the kernel sent it, as it does for a terminal.
    pub sender: Option<Pid>,
}

impl Signals {
    /// Blocks every signal, to be read with [`Signals::next`]. From `wake` on, a timer sends us
    /// SIGCONT, so that a job suspended with Ctrl-Z cannot outlast its time limit.
    pub fn take(wake: Deadline) -> Result<Self> {
        let mut signals = Self::of(&SigSet::all())?;
        if let Some(left) = wake.left() {
            signals.alarm = Some(continue_after(left)?);
        }
        Ok(signals)
    }

    /// Blocks only these signals, none of which may be a real-time one.
    pub fn take_only(signals: &[Signal]) -> Result<Self> {
        let named = signals.iter().map(|signal| Named::try_from(signal.number()));
        Self::of(&named.collect::<Result<_, _>>()?)
    }

    /// The same, but a signal that we were started to ignore, as under nohup, stays ignored.
    pub fn take_unless_ignored(signals: &[Signal]) -> Result<Self> {
        Self::take_only(&Vec::from_iter(signals.iter().copied().filter(|it| !it.is_ignored())))
    }

    fn of(set: &SigSet) -> Result<Self> {
        set.thread_block()?;
        let fd = SignalFd::with_flags(set, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        Ok(Self { fd, alarm: None })
    }

    /// The descriptor is readable while a signal waits.
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }

    /// Takes a signal that has come, and never waits for one.
    pub fn next(&self) -> Option<Received> {
        let info = self.fd.read_signal().ok()??;
        let from_process = [libc::SI_USER, libc::SI_QUEUE, libc::SI_TKILL].contains(&info.ssi_code);
        Some(Received {
            signal: Signal::from_number(info.ssi_signo as i32)?,
            sender: from_process.then_some(Pid(info.ssi_pid)),
        })
    }
}

/// Sends us SIGCONT after `span`, and then every second in case we are stopped again.
pub(crate) fn continue_after(span: Duration) -> nix::Result<Timer> {
    let event = SigEvent::new(SigevNotify::SigevSignal { signal: Named::SIGCONT, si_value: 0 });
    let mut timer = Timer::new(ClockId::CLOCK_MONOTONIC, event)?;
    // A span of zero would switch the timer off.
    let first = span.max(Duration::from_nanos(1));
    let times = Expiration::IntervalDelayed(first.into(), Duration::from_secs(1).into());
    timer.set(times, TimerSetTimeFlags::empty())?;
    Ok(timer)
}
