//! Repeating the pass: until the first findings are dealt with, or for good.

use crate::args::Args;
use crate::changes::Changes;
use crate::outlets::Outlets;
use crate::reaper::Reaper;
use crate::report::{self, Action, Key, Pass, Row};
use crate::settings::Settings;
use anyhow::{Result, bail};
use gpu_core::cli;
use gpu_core::sys::signal::Signals;
use gpu_core::sys::wait::{Deadline, is_readable};
use gpu_core::sys::{Pid, Signal, process};
use std::collections::BTreeMap;
use std::time::Duration;

/// Most processes are gone this soon after TERM.
const AFTER_A_SIGNAL: Duration = Duration::from_millis(100);
/// How long a dying watcher waits for its queued notices, and then for its output.
const LAST_NOTICES: Duration = Duration::from_secs(10);
const LAST_OUTPUT: Duration = Duration::from_secs(1);
/// The exit status for an error.
pub const FAILURE: u8 = 2;

fn is_shown(row: &Row, args: &Args) -> bool {
    args.all || row.action > Action::Spared
}

/// Repeats the pass until its first findings are dealt with, and returns the exit status.
pub fn once(mut reaper: Reaper, args: &Args, settings: &Settings, outlets: &Outlets) -> Result<u8> {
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
        let Some(left) = pass.due.left() else { break };
        if !announced && rows.values().any(|row| row.action == Action::Warned) {
            outlets.warn(format_args!(
                "warned the owners; the grace of {} has begun",
                gpu_core::model::show_duration(settings.grace)
            ));
            announced = true;
        }
        let pause = if signalled { AFTER_A_SIGNAL } else { settings.interval };
        std::thread::sleep(left.min(pause));
    }
    // The notices come first, since a reader that has stalled or gone must not cost any of them.
    outlets.drain_notices(Deadline::Never);
    outlets.drain_warnings(Deadline::Never);
    if doubt.is_none() || !rows.is_empty() {
        report::print(
            &args.output,
            report::cells(rows.values().filter(|row| is_shown(row, args))),
        )?;
    }
    if let Some(doubt) = doubt {
        bail!("could not judge: {doubt}");
    }
    if let Some(row) = rows.values().find(|row| row.action == Action::Unjudged) {
        bail!("could not judge everything: {}", row.reason);
    }
    Ok(rows.values().any(|row| row.action > Action::Spared).into())
}

/// Watches until an error or a signal ends it, and sends a last notice before it returns.
pub fn forever(reaper: Reaper, args: &Args, settings: &Settings, outlets: &Outlets) -> Result<u8> {
    let (notifier, watcher) = (settings.notifier.clone(), Pid::this());
    std::panic::set_hook(Box::new(move |panic| {
        // The probe process inherits this hook, and the watcher outlives its panic.
        if Pid::this() == watcher {
            notifier.watcher_died(&panic.to_string()).iter().for_each(cli::warn);
        }
    }));
    let mut changes = Changes::start(&args.output)?;
    let ended = until_signalled(reaper, args, settings, outlets, &mut changes);
    let cause = match &ended {
        Ok(signal) => format!("it received {signal}"),
        Err(error) => format!("{error:#}"),
    };
    outlets.drain_notices(Deadline::after(LAST_NOTICES));
    for failure in settings.notifier.watcher_died(&cause) {
        outlets.warn(failure);
    }
    if ended.is_err() {
        outlets.warn(cause);
    }
    changes.drain(Deadline::after(LAST_OUTPUT));
    outlets.drain_warnings(Deadline::after(LAST_OUTPUT));
    let Ok(signal) = ended else { return Ok(FAILURE) };
    signal.raise_with_default_action();
    Ok(128 + signal.number() as u8)
}

fn until_signalled(
    mut reaper: Reaper,
    args: &Args,
    settings: &Settings,
    outlets: &Outlets,
    changes: &mut Changes,
) -> Result<Signal> {
    let signals = Signals::take_only(&fatal_signals())?;
    let mut last_doubt = None;
    // A first look that fails means a mistake in the set-up. Later, the driver may come back.
    let mut pass = reaper.pass()?;
    loop {
        if pass.doubt != last_doubt {
            match &pass.doubt {
                Some(doubt) => outlets.warn(format_args!("could not judge: {doubt}")),
                None => outlets.warn("judging again"),
            }
            last_doubt = pass.doubt;
        }
        pass.rows.retain(|row| is_shown(row, args));
        changes.print(&pass.rows, outlets)?;
        if is_readable(signals.fd(), Deadline::after(settings.interval).min(pass.due))
            && let Some(received) = signals.next()
        {
            return Ok(received.signal);
        }
        pass = reaper.pass().unwrap_or_else(Pass::failed);
    }
}

/// Returns the signals that would end us. One that we were started to ignore, as under nohup, is
/// left out.
fn fatal_signals() -> Vec<Signal> {
    let mut fatal = vec![
        Signal::HUP,
        Signal::INT,
        Signal::QUIT,
        Signal::TERM,
        Signal::USR1,
        Signal::USR2,
        Signal::ALRM,
        Signal::XCPU,
        Signal::PWR,
    ];
    fatal.retain(|signal| !process::ignores(Pid::this(), *signal));
    fatal
}
