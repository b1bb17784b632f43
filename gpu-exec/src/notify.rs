//! `--notify-command`: telling the user's own command that a job or a batch has ended.

use gpu_core::cli;
use gpu_core::sys::Uid;
use gpu_core::sys::{command, host_name, user};
use jiff::Timestamp;
use serde_json::Value;
use std::time::Duration;

const TIME: Duration = Duration::from_secs(60);
const MOST_OUTPUT: usize = 1 << 20;

/// Gives the shell command one line of JSON, laid out as gpu-reap's is. A command that fails gets a
/// warning, and changes no exit status.
pub fn send(line: &str, event: &str, message: &str, mut details: Value) {
    details["event"] = event.into();
    details["host"] = host_name().into();
    details["user"] = user::name(Uid::effective()).into();
    details["time"] = format!("{:.0}", Timestamp::now()).into();
    details["message"] = message.into();
    let input = format!("{details}\n");
    let why = match command::run(&mut command::shell(line), input.as_bytes(), TIME, MOST_OUTPUT) {
        Ok(finished) if finished.status.success() => return,
        Ok(finished) => finished.complaint(),
        Err(error) => format!("{error:#}"),
    };
    cli::warn(format_args!("no notice went out by --notify-command: {why}"));
}
