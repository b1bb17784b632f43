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
/// A leader whose gates take longer than this would keep the others waiting.
const SLOW: Duration = Duration::from_millis(250);
const LARGEST_OUTPUT: usize = 64 << 10;

/// What the gates said when they were last asked.
enum GateAnswer {
    /// They have not been asked, or were open before the waiter last slept.
    Unknown,
    Open,
    /// The first gate that was shut said to wait, for this reason.
    Shut(String),
}

pub(super) struct Gates {
    commands: Vec<String>,
    answer: GateAnswer,
    next_time: Deadline,
    pub were_slow: bool,
}

impl Gates {
    pub(super) fn new() -> Self {
        let next_time = Deadline::after(Duration::ZERO);
        Self { commands: Vec::new(), answer: GateAnswer::Unknown, next_time, were_slow: false }
    }

    /// Finds the gates that the request must pass.
    pub(super) fn choose(&mut self, spec: &WaitSpec, request: &Request, config: &Config) {
        self.commands.clear();
        // The host's gates drain it of new work, and must not deadlock work that has begun.
        if request.ancestors.is_empty() && request.terms.existing_use != ExistingUse::Ignore {
            self.commands.clone_from(&config.gates);
        }
        self.commands.extend_from_slice(&spec.gates);
        if self.commands.is_empty() {
            *self = Self::new();
        }
    }

    /// Whether the request may go ahead without asking them first.
    pub(super) fn are_open(&self) -> bool {
        self.commands.is_empty() || matches!(self.answer, GateAnswer::Open)
    }

    pub(super) fn why_shut(&self) -> Option<&String> {
        match &self.answer {
            GateAnswer::Shut(why) => Some(why),
            GateAnswer::Unknown | GateAnswer::Open => None,
        }
    }

    /// When to ask them, if the request is still waiting then.
    pub(super) fn due(&self) -> Deadline {
        if self.commands.is_empty() { Deadline::Never } else { self.next_time }
    }

    pub(super) fn ask_soon_if_shut(&mut self) {
        if self.why_shut().is_some() {
            self.next_time = Deadline::after(Duration::ZERO);
        }
    }

    /// An open gate may shut while the waiter sleeps.
    pub(super) fn forget_if_open(&mut self) {
        if let GateAnswer::Open = self.answer {
            self.answer = GateAnswer::Unknown;
        }
    }

    /// The longest that asking can take.
    pub(super) fn time_limit(&self, config: &Config) -> Duration {
        config.gate_timeout.saturating_mul(self.commands.len() as u32)
    }

    pub(super) fn ask(&mut self, config: &Config, deadline: Deadline, like_ahead: usize) {
        let began = Instant::now();
        let why = self.commands.iter().find_map(|gate| reason_to_wait(gate, config, deadline));
        self.answer = why.map_or(GateAnswer::Open, GateAnswer::Shut);
        self.were_slow = began.elapsed() > SLOW;
        self.next_time = Deadline::after(INTERVAL * (1 + like_ahead).min(MOST_INTERVALS) as u32);
    }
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
