//! Gates: shell commands that must exit 0 before a request is granted. They fail closed.

use super::WaitSpec;
use crate::config::Config;
use crate::model::{ExistingUse, Request, text};
use crate::sys::command;
use crate::sys::wait::Deadline;
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// How often the gates are asked while the request waits anyway.
const INTERVAL: Duration = Duration::from_secs(2);
/// Those far back among like requests ask less often, down to every so many intervals.
const MOST_INTERVALS: usize = 15;
/// A lookout whose gates take longer than this would keep the others waiting.
const SLOW: Duration = Duration::from_millis(250);
const LARGEST_OUTPUT: usize = 64 << 10;

pub(super) struct Gates {
    /// Why the first gate that was shut said to wait.
    pub shut: Option<String>,
    /// They were open when last asked, and the waiter has not slept since.
    pub are_just_open: bool,
    pub were_slow: bool,
    pub due: Deadline,
}

impl Gates {
    pub fn new() -> Self {
        let due = Deadline::after(Duration::ZERO);
        Self { shut: None, are_just_open: false, were_slow: false, due }
    }

    /// The longest that asking can take.
    pub fn time_limit(commands: &[String], config: &Config) -> Duration {
        config.gate_timeout.saturating_mul(commands.len() as u32)
    }

    pub fn ask(&mut self, commands: &[String], config: &Config, deadline: Deadline, ahead: usize) {
        let began = Instant::now();
        self.shut = commands.iter().find_map(|gate| reason_to_wait(gate, config, deadline));
        self.are_just_open = self.shut.is_none();
        self.were_slow = began.elapsed() > SLOW;
        self.due = Deadline::after(INTERVAL * (1 + ahead).min(MOST_INTERVALS) as u32);
    }
}

/// The gates that a request must pass.
pub(super) fn commands(ask: &WaitSpec, request: &Request, config: &Config) -> Vec<String> {
    let mut commands = Vec::new();
    // The host's gates drain it of new work, and must not deadlock work that has begun.
    if request.ancestors.is_empty() && request.terms.existing_use != ExistingUse::Ignore {
        commands.clone_from(&config.gates);
    }
    commands.extend_from_slice(&ask.gates);
    commands
}

fn reason_to_wait(gate: &str, config: &Config, deadline: Deadline) -> Option<String> {
    let limit = deadline.left().map_or(config.gate_timeout, |left| left.min(config.gate_timeout));
    let mut command = command::shell(gate);
    if let Ok(path) = std::env::join_paths(search_path(config)) {
        command.env("PATH", path);
    }
    let why = match command::run(&mut command, &[], limit, LARGEST_OUTPUT) {
        Ok(finished) if finished.status.success() => return None,
        Ok(finished) => text::first_line(&text::decode(&finished.stdout))
            .unwrap_or_else(|| finished.complaint()),
        Err(error) => format!("{error:#}"),
    };
    // Others can read this in the queue, so the gate's arguments stay out of it.
    let program = gate.split_whitespace().find(|word| !word.contains('=')).unwrap_or_default();
    Some(format!("gate {}: {why}", program.rsplit('/').next().unwrap_or_default()))
}

/// PATH, then the host's own gates, then those that ship with the tools.
fn search_path(config: &Config) -> Vec<PathBuf> {
    let inherited = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    let shipped = std::env::current_exe()
        .ok()
        .and_then(|exe| Some(exe.parent()?.parent()?.join("share/gpuutils/gates")));
    let hosts = config.folder().join("gates");
    std::env::split_paths(&inherited).chain([hosts]).chain(shipped).collect()
}
