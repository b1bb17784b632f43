//! Taking signals from a descriptor, naming them, and raising them.
#![allow(unsafe_code)]

use anyhow::{Context, Result};
use gpu_core::sys::Pid;
use gpu_core::sys::wait::Deadline;
use nix::sys::signal::{SigEvent, SigSet, SigevNotify, Signal as Named};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use rustix::process::Signal;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

pub struct Signals {
    fd: SignalFd,
    _alarm: Option<Timer>,
}

pub struct Received {
    pub signal: Signal,
    /// `None` if the kernel sent it, as it does for a terminal.
    pub sender: Option<Pid>,
}

impl Signals {
    /// Blocks every signal, to be read with [`Signals::next`]. From `wake` on, a timer sends us
    /// SIGCONT, so that a job suspended with Ctrl-Z cannot outlast its time limit.
    pub fn take(wake: Deadline) -> Result<Self> {
        SigSet::all().thread_block()?;
        let fd =
            SignalFd::with_flags(&SigSet::all(), SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        let alarm = wake.left().map(|left| {
            let event =
                SigEvent::new(SigevNotify::SigevSignal { signal: Named::SIGCONT, si_value: 0 });
            let mut timer = Timer::new(nix::time::ClockId::CLOCK_MONOTONIC, event)?;
            let first = left.max(Duration::from_nanos(1));
            timer.set(
                Expiration::IntervalDelayed(first.into(), Duration::from_secs(1).into()),
                TimerSetTimeFlags::empty(),
            )?;
            nix::Result::Ok(timer)
        });
        Ok(Self { fd, _alarm: alarm.transpose()? })
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }

    pub fn next(&self) -> Option<Received> {
        let info = self.fd.read_signal().ok()??;
        let from_process = [libc::SI_USER, libc::SI_QUEUE, libc::SI_TKILL].contains(&info.ssi_code);
        Some(Received {
            signal: by_number(info.ssi_signo as i32)?,
            sender: from_process.then_some(Pid(info.ssi_pid)),
        })
    }
}

/// Any signal, the real-time ones included.
pub fn by_number(number: i32) -> Option<Signal> {
    // SAFETY: the number is not zero, and the signal goes to other processes, not to our libc.
    (1..=libc::SIGRTMAX()).contains(&number).then(|| unsafe { Signal::from_raw_unchecked(number) })
}

pub fn parse(text: &str) -> Result<Signal> {
    let name = text.to_ascii_uppercase();
    let name = name.strip_prefix("SIG").unwrap_or(&name);
    let (min, max) = (libc::SIGRTMIN(), libc::SIGRTMAX());
    let real_time = |(prefix, base): (&str, i32)| {
        let offset = name.strip_prefix(prefix)?;
        let number =
            base.checked_add(if offset.is_empty() { 0 } else { offset.parse().ok()? })?;
        (min..=max).contains(&number).then_some(number)
    };
    let named = format!("SIG{name}").parse::<Named>();
    (named.ok().map(|signal| signal as i32))
        .or_else(|| [("RTMIN", min), ("RTMAX", max)].into_iter().find_map(real_time))
        .or_else(|| text.parse().ok())
        .and_then(by_number)
        .context("not a signal; give a name such as TERM, or its number")
}

/// Lets a signal do to us what it does by default. Returns if that is nothing, or after a stop.
pub fn raise_with_default_action(signal: Signal) {
    let number = signal.as_raw();
    // SAFETY: a default disposition runs no code of ours, and all zeroes is an empty set.
    unsafe {
        let mut only: libc::sigset_t = std::mem::zeroed();
        libc::sigaddset(&mut only, number);
        libc::signal(number, libc::SIG_DFL);
        libc::raise(number);
        libc::sigprocmask(libc::SIG_UNBLOCK, &only, std::ptr::null_mut());
        libc::sigprocmask(libc::SIG_BLOCK, &only, std::ptr::null_mut());
    }
}
