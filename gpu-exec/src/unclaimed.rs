//! Running a command that needs no GPU, such as a script's `mkdir out`. It has no claim, and sees none.

use crate::flags::JobFlags;
use crate::job::Report;
use crate::spawn::spawn;
use anyhow::Result;
use gpu_core::model::Ending;
use gpu_core::sys::signal::Signals;
use gpu_core::sys::wait::{Deadline, is_readable};
use gpu_core::sys::{Pid, Signal, process};
use gpu_core::vendor::Vendor;
use nix::sys::signal::{Signal as Named, killpg};

/// Call this in a process that leads its own group.
pub fn run(flags: &JobFlags, vendor: &Vendor, deadline: Deadline) -> Result<Report> {
    let hidden = vendor.hiding_variables();
    let mut variables: Vec<_> = std::env::vars_os().collect();
    variables.retain(|(name, _)| !hidden.iter().any(|hidden| name == hidden));
    variables.extend(hidden.iter().map(|name| (name.into(), "".into())));
    let signals = Signals::take(Deadline::Never)?;
    let ending = match spawn(&flags.command, variables, None)? {
        Ok(shell) => wait(shell, &signals, deadline)?,
        Err(error) => crate::status::not_started(&flags.command, &error),
    };
    Ok(Report { ending, was_told_to_end: ending == Signal::TERM.ending(), peak: None })
}

fn wait(shell: Pid, signals: &Signals, deadline: Deadline) -> Result<Ending> {
    let ending = loop {
        if !is_readable(signals.fd(), deadline) && deadline.passed() {
            break Ending::TimedOut;
        }
        if std::iter::from_fn(|| signals.next()).any(|it| it.signal == Signal::TERM) {
            break Signal::TERM.ending();
        }
        while let Some((pid, event)) = process::next_child_event() {
            if pid == shell
                && let process::ChildEvent::Ended(ending) = event
            {
                return Ok(ending);
            }
        }
    };
    // Such commands have nothing to save. We are in the group too, but have blocked the signal.
    killpg(nix::unistd::getpgrp(), Named::SIGTERM)?;
    shell.signal_child(Signal::KILL);
    Ok(ending)
}
