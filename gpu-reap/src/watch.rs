//! Repeating the pass: until the first findings are dealt with, or for good.

use crate::args::ReapArgs;
use crate::changes::Changes;
use crate::judge::Treatment;
use crate::notify::way::{Outgoing, Way};
use crate::reaper::Reaper;
use crate::report::{self, ReportRow, Subject};
use crate::settings;
use anyhow::{Result, bail};
use gpu_core::cli::{self, Notice};
use gpu_core::model::show_duration;
use gpu_core::site::Site;
use gpu_core::sys::signal::Signals;
use gpu_core::sys::wait::{Deadline, is_readable};
use gpu_core::sys::{Pid, Signal};
use std::collections::BTreeMap;
use std::time::Duration;

/// Most processes are gone this soon after TERM.
const AFTER_A_SIGNAL: Duration = Duration::from_millis(100);
/// How long a dying watcher waits for its queued notices, and then for its output.
const LAST_NOTICES: Duration = Duration::from_secs(10);
const LAST_OUTPUT: Duration = Duration::from_secs(1);
const FATAL_SIGNALS: [Signal; 9] = [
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
/// The exit status for an error.
pub const FAILURE: u8 = 2;

fn is_shown(row: &ReportRow, args: &ReapArgs) -> bool {
    args.all || row.treatment > Treatment::Spared
}

/// Repeats the pass until its first findings are dealt with, and returns the exit status.
pub fn once(mut reaper: Reaper, args: &ReapArgs) -> Result<u8> {
    let Reaper { settings, notifiers, .. } = reaper;
    let mut rows = BTreeMap::<Subject, ReportRow>::new();
    let (mut doubt, mut announced) = (None, false);
    loop {
        let pass = reaper.pass()?;
        let mut signalled = false;
        for row in pass.rows {
            let before = rows.get(&row.subject).map(|before| before.treatment);
            signalled |= row.treatment == Treatment::Terminated && before != Some(row.treatment);
            // What was done stays on record, however the process looks as it dies.
            if before.is_none_or(|before| before < Treatment::Terminated || row.treatment > before)
            {
                rows.insert(row.subject.clone(), row);
            }
        }
        doubt = pass.doubt.or(doubt);
        let Some(left) = pass.due.left() else { break };
        if !announced && rows.values().any(|row| row.treatment == Treatment::Warned) {
            let grace = show_duration(settings.grace);
            notifiers.warn(format_args!("warned the owners; the grace of {grace} has begun"));
            announced = true;
        }
        let pause = if signalled { AFTER_A_SIGNAL } else { settings.interval };
        std::thread::sleep(left.min(pause));
    }
    // The notices come first, since a reader that has stalled or gone must not cost any of them.
    notifiers.drain_notices(Deadline::Never);
    notifiers.drain_warnings(Deadline::Never);
    if doubt.is_none() || !rows.is_empty() {
        let shown: Vec<_> = rows.values().filter(|row| is_shown(row, args)).cloned().collect();
        report::table(&args.output, &shown)?.finish()?;
    }
    if let Some(doubt) = doubt {
        bail!("could not judge: {doubt}");
    }
    if let Some(row) = rows.values().find(|row| row.treatment == Treatment::Unjudged) {
        bail!("could not judge everything: {}", row.reason);
    }
    Ok(rows.values().any(|row| row.treatment > Treatment::Spared).into())
}

/// Watches until an error or a signal ends it, and sends a last notice before it returns.
pub fn forever(reaper: Reaper, args: &ReapArgs) -> Result<u8> {
    let Reaper { settings, notifiers, .. } = reaper;
    let ways = settings.ways.clone();
    let watcher = Pid::this();
    std::panic::set_hook(Box::new(move |panic| {
        // The probe process inherits this hook, and the watcher outlives its panic.
        if Pid::this() == watcher {
            last_notice(&ways, &panic.to_string()).iter().for_each(cli::warn);
        }
    }));
    let mut changes = Changes::start(&args.output)?;
    let ended = until_signalled(reaper, args, &mut changes);
    let cause = match &ended {
        Ok(signal) => format!("it received {signal}"),
        Err(error) => format!("{error:#}"),
    };
    notifiers.drain_notices(Deadline::after(LAST_NOTICES));
    for failure in last_notice(&settings.ways, &cause) {
        notifiers.warn(failure);
    }
    if ended.is_err() {
        notifiers.warn(cause);
    }
    changes.drain(Deadline::after(LAST_OUTPUT));
    notifiers.drain_warnings(Deadline::after(LAST_OUTPUT));
    let Ok(signal) = ended else { return Ok(FAILURE) };
    signal.raise_with_default_action();
    Ok(128 + signal.number() as u8)
}

/// Sends a watcher's last notice ahead of any queue, and returns what went wrong.
fn last_notice(ways: &[Way], cause: &str) -> Vec<String> {
    let subject = "the watcher has stopped";
    let message = format!("{subject}, so use without a reservation goes unseen: {cause}");
    let notice = Notice::new("died", message, serde_json::json!({ "reason": cause }));
    let outgoing = Outgoing::new(notice, Some(subject.into()), None);
    ways.iter().filter_map(|way| way.send(&outgoing).err()).collect()
}

/// Each change of the config starts the watch anew, since it may spare what was about to be ended.
fn until_signalled(reaper: Reaper, args: &ReapArgs, changes: &mut Changes) -> Result<Signal> {
    let Reaper { settings: first_settings, notifiers, .. } = reaper;
    let signals = Signals::take_unless_ignored(&FATAL_SIGNALS)?;
    let mut received = while_unchanged(reaper, args, changes, &signals)?;
    let mut last_mistake = String::new();
    loop {
        if let Some(signal) = received {
            return Ok(signal);
        }
        received = match settings::load(args) {
            Ok((config, settings)) => {
                last_mistake.clear();
                notifiers.warn("the config has changed, so each grace begins anew");
                let reaper = Reaper::anew(Site::new(config), &settings, notifiers);
                while_unchanged(reaper, args, changes, &signals)?
            }
            Err(error) => {
                let mistake = format!("could not judge: {error:#}");
                if mistake != last_mistake {
                    notifiers.warn(&mistake);
                    last_mistake = mistake;
                }
                next_signal(&signals, Deadline::after(first_settings.interval))
            }
        };
    }
}

/// Returns the signal that has come, or `None` once the config has changed.
fn while_unchanged(
    mut reaper: Reaper,
    args: &ReapArgs,
    changes: &mut Changes,
    signals: &Signals,
) -> Result<Option<Signal>> {
    let Reaper { settings, notifiers, .. } = reaper;
    let mut last_doubt = None;
    while !reaper.has_config_changed() {
        let mut pass = reaper.pass()?;
        if pass.doubt != last_doubt {
            match &pass.doubt {
                Some(doubt) => notifiers.warn(format_args!("could not judge: {doubt}")),
                None => notifiers.warn("judging again"),
            }
            last_doubt = pass.doubt;
        }
        pass.rows.retain(|row| is_shown(row, args));
        changes.print(pass.rows, notifiers)?;
        if let Some(signal) = next_signal(signals, Deadline::after(settings.interval).min(pass.due))
        {
            return Ok(Some(signal));
        }
    }
    Ok(None)
}

fn next_signal(signals: &Signals, until: Deadline) -> Option<Signal> {
    is_readable(signals.fd(), until);
    signals.next().map(|received| received.signal)
}
