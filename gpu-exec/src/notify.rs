//! `--notify-command`: telling the user's own command that a job or a batch has ended.

use crate::entry;
use crate::status::{OUR_FAILURE, exit_like};
use anyhow::Result;
use gpu_core::cli::{self, Notice};
use gpu_core::sys::signal::Signals;
use gpu_core::sys::{Signal, Uid, user};
use serde_json::Value;
use std::time::Duration;

const TIME: Duration = Duration::from_secs(60);

/// A command that fails gets a warning, and changes no exit status.
pub fn send(line: &str, event: &str, message: &str, mut details: Value) {
    details["user"] = user::name(Uid::effective()).into();
    if let Err(error) = run(line, &Notice::new(event, message.into(), details)) {
        cli::warn(format_args!("no notice went out by --notify-command: {error:#}"));
    }
}

/// A signal that tells us to end kills the command, with all that it has started, and then us. A
/// hang-up does not, since whoever has logged out wants the notice most.
fn run(line: &str, notice: &Notice) -> Result<()> {
    let mut obeyed = vec![Signal::INT, Signal::TERM, Signal::QUIT];
    obeyed.retain(|signal| !entry::state().ignores(*signal));
    let signals = Signals::take_only(&obeyed)?;
    // Those that have come already were meant for the job, and must not cost the notice of its end.
    while signals.next().is_some() {}

    let given = notice.give_to(line, TIME, Some(signals.fd()));
    if let Some(received) = signals.next() {
        std::process::exit(exit_like(received.signal.ending(), OUR_FAILURE).into());
    }
    given
}
