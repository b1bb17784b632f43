//! Time limits, and how one ends a job's processes.

use gpu_core::cli;
use gpu_core::sys::Signal;
use gpu_core::sys::process::{Handle, ProcessId};
use gpu_core::sys::wait::Deadline;
use nix::errno::Errno;
use std::collections::BTreeSet;
use std::time::Duration;

/// Only our own children's ends wake us, so other processes are looked for this often.
const ROUND: Duration = Duration::from_millis(100);

/// Returns the end of a limit that starts now. Zero means no limit, as it does for timeout(1).
pub fn limit(span: impl Into<Option<Duration>>) -> Deadline {
    Deadline::after(span.into().filter(|span| !span.is_zero()))
}

/// Sends a signal once to each process, and KILL to those that outlast `--kill-after`.
pub struct Termination {
    signal: Signal,
    pub kill_at: Deadline,
    signalled: BTreeSet<ProcessId>,
    out_of_reach: BTreeSet<ProcessId>,
}

impl Termination {
    /// With no `grace`, KILL is never sent.
    pub fn begin(signal: Signal, grace: Option<Duration>) -> Self {
        Self {
            signal,
            kill_at: Deadline::after(grace),
            signalled: BTreeSet::new(),
            out_of_reach: BTreeSet::new(),
        }
    }

    /// Sends what is due to the processes that remain, and says when to call again.
    pub fn round(&mut self, remaining: &[ProcessId]) -> Deadline {
        let is_late = self.kill_at.passed();
        for handle in remaining.iter().copied().filter_map(Handle::open) {
            let sent = if is_late {
                handle.send(Signal::KILL)
            } else if self.signalled.insert(handle.id()) {
                // A stopped process must run in order to act on the signal.
                handle.send(self.signal).and_then(|()| handle.send(Signal::CONT))
            } else {
                Ok(())
            };
            if sent == Err(Errno::EPERM) && self.out_of_reach.insert(handle.id()) {
                cli::warn(format_args!(
                    "may not signal pid {}; the claim stays until it ends",
                    handle.id().pid
                ));
            }
        }
        let next = Deadline::after(ROUND);
        if is_late { next } else { next.min(self.kill_at) }
    }
}

pub fn signal_each(processes: impl IntoIterator<Item = ProcessId>, signal: Signal) {
    for handle in processes.into_iter().filter_map(Handle::open) {
        let _ = handle.send(signal);
    }
}
