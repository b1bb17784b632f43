//! `--notify-command`: telling the user's own command that a job or a batch has ended.

use crate::status::{OUR_FAILURE, exit_like};
use anyhow::{Error, Result};
use gpu_core::cli::{self, Notice};
use gpu_core::model::{ClaimId, Ending, Label, Tag};
use gpu_core::sys::signal::Signals;
use gpu_core::sys::{Signal, Uid, user};
use serde_json::{Value, json};
use std::time::Duration;

const TIME: Duration = Duration::from_secs(60);

/// What is said of the end of a job and of a batch alike.
pub struct EndNotice<'a> {
    /// This is `job` or `batch`.
    pub what: &'a str,
    pub id: &'a ClaimId,
    pub label: &'a Label,
    pub ending: Result<Ending, &'a Error>,
    /// The message ends with this, if there is more to tell than the ending's name.
    pub summary: Option<String>,
}

impl EndNotice<'_> {
    /// `not_obtained` is the status for an ending that has none, and `details` has the fields that
    /// differ. A command that fails gets a warning, and changes no exit status.
    pub fn send(self, line: &str, not_obtained: u8, mut details: Value) {
        let Self { what, id, label, ending, summary } = self;
        let status = ending.map_or(OUR_FAILURE, |ending| ending.status().unwrap_or(not_obtained));
        let outcome = ending.map_or("failed", Ending::name);
        details["id"] = json!(id);
        details["user"] = json!(user::name(Uid::effective()));
        details["tag"] = json!(label.tag);
        details["note"] = json!(label.note);
        details["command"] = json!(label.command);
        details["status"] = json!(status);
        details["outcome"] = json!(outcome);
        details["error"] = json!(ending.err().map(|error| format!("{error:#}")));
        let title = label.tag.as_ref().map(Tag::as_str).or(label.command.as_deref()).unwrap_or("");
        let summary = summary.unwrap_or(outcome.replace('_', " "));
        let message = format!("{what} {id} ({title}) has ended with status {status}: {summary}");
        if let Err(error) = run(line, &Notice::new(&format!("{what}_ended"), message, details)) {
            cli::warn(format_args!("no notice went out by --notify-command: {error:#}"));
        }
    }
}

/// A signal that tells us to end kills the command, with all that it has started, and then us. A
/// hang-up does not, since whoever has logged out wants the notice most.
fn run(line: &str, notice: &Notice) -> Result<()> {
    let signals = Signals::take_unless_ignored(&[Signal::INT, Signal::TERM, Signal::QUIT])?;
    // Those that have come already were meant for the job, and must not cost the notice of its end.
    while signals.next().is_some() {}

    let given = notice.give_to(line, TIME, Some(signals.fd()));
    if let Some(received) = signals.next() {
        std::process::exit(exit_like(received.signal.ending(), OUR_FAILURE).into());
    }
    given
}
