//! Repeating the pass: until the first findings are dealt with, or for good.

use crate::args::Args;
use crate::reaper::{Pass, Reaper};
use crate::report::{self, Action, Key, Row};
use crate::settings::Settings;
use anyhow::{Result, bail};
use gpu_core::cli::{self, table::OutputArgs};
use gpu_core::sys::wait::{Deadline, is_readable};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::time::Duration;

/// Most processes are gone this soon after TERM.
const AFTER_A_SIGNAL: Duration = Duration::from_millis(100);

fn is_shown(row: &Row, args: &Args) -> bool {
    args.all || row.action > Action::Spared
}

/// Returns the exit status.
pub fn once(mut reaper: Reaper, args: &Args, settings: &Settings) -> Result<u8> {
    let mut rows = BTreeMap::<Key, Row>::new();
    let (mut doubt, mut announced) = (None, false);
    loop {
        let pass = reaper.pass().unwrap_or_else(Pass::failed);
        let mut signalled = false;
        for row in pass.rows {
            let before = rows.get(&row.key()).map(|before| before.action);
            signalled |= row.action == Action::Terminated && before != Some(row.action);
            // What was done stays on record, however the process looks as it dies.
            if before.is_none_or(|before| before < Action::Terminated || row.action > before) {
                rows.insert(row.key(), row);
            }
        }
        doubt = pass.doubt.or(doubt);
        let Some(due) = pass.due else { break };
        if !announced && rows.values().any(|row| row.action == Action::Warned) {
            cli::warn(format_args!(
                "warned the owners; the grace of {} has begun",
                gpu_core::show_duration(settings.grace)
            ));
            announced = true;
        }
        let pause = if signalled { AFTER_A_SIGNAL } else { settings.interval };
        std::thread::sleep(due.left().map_or(pause, |left| left.min(pause)));
    }
    if doubt.is_none() || !rows.is_empty() {
        report::print(&args.output, rows.values().filter(|row| is_shown(row, args)))?;
    }
    if let Some(doubt) = doubt {
        bail!("could not judge: {doubt}");
    }
    let unjudged = rows.values().any(|row| row.action == Action::Unjudged);
    Ok(if unjudged { 2 } else { rows.values().any(|row| row.action > Action::Spared).into() })
}

/// Returns only by an error or a signal, and sends a last notice first.
pub fn forever(reaper: Reaper, args: &Args, settings: &Settings) -> Result<u8> {
    let notifier = settings.notifier.clone();
    std::panic::set_hook(Box::new(move |panic| notifier.watcher_died(&panic.to_string())));
    match until_signalled(reaper, args, settings) {
        Ok(signal) => {
            settings.notifier.watcher_died(&format!("it received {signal}"));
            let _ = nix::sys::signal::raise(signal)
                .and_then(|()| SigSet::from(signal).thread_unblock());
            Ok(128 + signal as u8)
        }
        Err(error) => {
            settings.notifier.watcher_died(&format!("{error:#}"));
            bail!("{error:#}")
        }
    }
}

fn until_signalled(mut reaper: Reaper, args: &Args, settings: &Settings) -> Result<Signal> {
    let fatal = fatal_signals();
    fatal.thread_block()?;
    let signals = SignalFd::with_flags(&fatal, SfdFlags::SFD_CLOEXEC)?;
    let mut output: OutputArgs = args.output.clone();
    let (mut shown, mut last_doubt) = (BTreeMap::<Key, Action>::new(), None);
    // A first look that fails means a mistake in the set-up. Later, the driver may come back.
    let mut pass = reaper.pass()?;
    loop {
        if pass.doubt != last_doubt {
            cli::warn(pass.doubt.as_ref().map_or_else(
                || "judging again".into(),
                |doubt| format!("could not judge: {doubt}"),
            ));
            last_doubt = pass.doubt;
        }
        pass.rows.retain(|row| is_shown(row, args));
        let changes: Vec<&Row> =
            pass.rows.iter().filter(|row| shown.get(&row.key()) != Some(&row.action)).collect();
        if !changes.is_empty() {
            report::print(&output, changes)?;
            output.no_header = true;
        }
        shown = pass.rows.iter().map(|row| (row.key(), row.action)).collect();
        let next = Deadline::after(settings.interval).min(pass.due.unwrap_or(Deadline::Never));
        if is_readable(signals.as_fd(), next)
            && let Some(info) = signals.read_signal()?
        {
            return Ok(Signal::try_from(info.ssi_signo as i32)?);
        }
        pass = reaper.pass().unwrap_or_else(Pass::failed);
    }
}

/// Those that would end us, apart from any that we were started to ignore, as under nohup.
fn fatal_signals() -> SigSet {
    use Signal::*;
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok())
        .unwrap_or(0);
    let fatal = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU, SIGPWR];
    fatal.into_iter().filter(|signal| ignored >> (*signal as i32 - 1) & 1 == 0).collect()
}
