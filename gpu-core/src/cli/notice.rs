//! What `--notify-command` is told, by any tool: one line of JSON on its stdin.

use crate::sys::{command, host_name};
use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde_json::Value;
use std::os::fd::BorrowedFd;
use std::time::Duration;

const MOST_OUTPUT: usize = 1 << 20;

#[derive(Clone)]
pub struct Notice {
    pub message: String,
    json: String,
}

impl Notice {
    /// `details` is an object with the event's own fields.
    pub fn new(event: &str, message: String, mut details: Value) -> Self {
        details["event"] = event.into();
        details["host"] = host_name().into();
        details["time"] = format!("{:.0}", Timestamp::now()).into();
        details["message"] = message.as_str().into();
        Self { message, json: format!("{details}\n") }
    }

    /// Runs the shell command, which is killed after `time` or once `stop` is readable.
    pub fn give_to(&self, line: &str, time: Duration, stop: Option<BorrowedFd>) -> Result<()> {
        let input = self.json.as_bytes();
        let ran = command::run_until(&mut command::shell(line), input, time, MOST_OUTPUT, stop)?;
        ensure!(ran.status.success(), ran.complaint());
        Ok(())
    }
}
