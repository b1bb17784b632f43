//! TERM, then KILL.

use crate::confirm::Confirmed;
use anyhow::{Context, Result};
use gpu_core::sys::Signal;
use nix::errno::Errno;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KillSignal {
    Term,
    Kill,
}

impl KillSignal {
    pub fn name(self) -> &'static str {
        match self {
            Self::Term => "TERM",
            Self::Kill => "KILL",
        }
    }
}

/// Sends the signal, and returns false if the process had already gone.
pub fn send_signal(confirmed: &Confirmed, signal: KillSignal) -> Result<bool> {
    let handle = confirmed.handle();
    match handle.send(if signal == KillSignal::Term { Signal::TERM } else { Signal::KILL }) {
        Err(Errno::ESRCH) => return Ok(false),
        sent => sent.map_err(std::io::Error::from).context("it cannot be signalled")?,
    }
    // A stopped process would not act on TERM.
    let _ = handle.send(Signal::CONT);
    Ok(true)
}
