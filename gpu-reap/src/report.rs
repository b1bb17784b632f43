//! What was found and done, as table rows and as notices.

use crate::confirm::Confirmed;
use crate::idle::IdleClaim;
use crate::kill::KillSignal;
use crate::notify::Notice;
use crate::pinned::PinnedMemory;
use crate::usage::Use;
use anyhow::Result;
use gpu_core::model::{Claim, ClaimId, Index, show_duration};
use gpu_core::sys::process::ProcessId;
use gpu_core::sys::wait::Deadline;
use gpu_core::sys::{Pid, host_name, user};
use gpu_core::table::Shown::{Always, Wide};
use gpu_core::table::{Cell, Color, Column, OutputArgs, Table};
use jiff::Timestamp;
use serde_json::json;
use std::time::Duration;

/// The outcome of one pass.
pub struct Pass {
    pub rows: Vec<Row>,
    pub doubt: Option<String>,
    /// When the next signal, release or report is due.
    pub due: Deadline,
}

impl Pass {
    pub fn failed(error: anyhow::Error) -> Self {
        Self { rows: Vec::new(), doubt: Some(format!("{error:#}")), due: Deadline::Never }
    }
}

const COLUMNS: [Column; 11] = [
    ("host", Wide),
    ("time", Wide),
    ("pid", Always),
    ("user", Always),
    ("index", Always),
    ("uuid", Wide),
    ("mem_mib", Always),
    ("command", Always),
    ("claim", Wide),
    ("action", Always),
    ("reason", Always),
];

pub type Cells = [Cell; COLUMNS.len()];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    Covered,
    Spared,
    Unjudged,
    Reported,
    /// `--kill` would end it.
    Listed,
    Warned,
    Terminated,
    Killed,
    Released,
}

#[derive(Clone)]
pub enum RowSubject {
    Process(Use),
    Memory(PinnedMemory),
    Claim(Claim),
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Process(Index, Pid, Option<ProcessId>),
    Memory(Index),
    Claim(ClaimId),
}

impl Key {
    pub fn of_use(used: &Use) -> Self {
        Self::Process(used.index, used.process.pid, used.id())
    }
}

#[derive(Clone)]
pub struct Row {
    pub subject: RowSubject,
    pub action: Action,
    pub reason: String,
    pub time: Timestamp,
}

impl Row {
    pub fn new(subject: RowSubject, action: Action, reason: impl Into<String>) -> Self {
        Self { subject, action, reason: reason.into(), time: Timestamp::now() }
    }

    pub fn key(&self) -> Key {
        match &self.subject {
            RowSubject::Process(used) => Key::of_use(used),
            RowSubject::Memory(memory) => Key::Memory(memory.index),
            RowSubject::Claim(claim) => Key::Claim(claim.id.clone()),
        }
    }

    fn cells(&self, host: &str) -> Cells {
        let (pid, owner, slot, memory, command, claim) = match &self.subject {
            RowSubject::Process(Use { process, index, uuid, .. }) => (
                Some(process.pid),
                process.owner(),
                Some((*index, uuid)),
                process.memory,
                process.identity.as_ref().map(|who| &who.name),
                None,
            ),
            RowSubject::Memory(PinnedMemory { index, uuid, size, .. }) => {
                (None, None, Some((*index, uuid)), Some(*size), None, None)
            }
            RowSubject::Claim(claim) => {
                let slot = claim.devices.first().map(|slot| (slot.index, &slot.uuid));
                (
                    gpu_core::claim::keeper::pid_in_charge(claim),
                    Some(claim.owner),
                    slot,
                    claim.mem_mib(),
                    claim.label.command.as_ref(),
                    Some(&claim.id),
                )
            }
        };
        let (action, tint) = match self.action {
            Action::Covered => ("covered", Color::Green),
            Action::Spared => ("spared", Color::Green),
            Action::Unjudged => ("unjudged", Color::Magenta),
            Action::Reported => ("reported", Color::Cyan),
            Action::Listed => ("listed", Color::Yellow),
            Action::Warned => ("warned", Color::Yellow),
            Action::Terminated => ("terminated", Color::Red),
            Action::Killed => ("killed", Color::Red),
            Action::Released => ("released", Color::Red),
        };
        [
            Cell::text(host),
            Cell::Time(self.time),
            Cell::maybe(pid, |pid| Cell::Count(pid.0.into())),
            Cell::maybe(owner, |owner| Cell::text(user::name(owner))),
            Cell::maybe(slot, |(index, _)| Cell::Count(index.gpu.into())),
            Cell::maybe(slot, |(_, uuid)| Cell::text(uuid)),
            Cell::maybe(memory, |size| Cell::Count(size.0)),
            Cell::maybe(command, Cell::text),
            Cell::maybe(claim, Cell::text),
            Cell::Tinted(action, tint),
            Cell::text(&self.reason),
        ]
    }
}

/// Refuses bad output flags before anything is signalled.
pub fn check(output: &OutputArgs) -> Result<()> {
    Table::new(&OutputArgs { no_header: true, ..output.clone() }, &COLUMNS).map(drop)
}

pub fn cells<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Vec<Cells> {
    let host = host_name();
    rows.into_iter().map(|row| row.cells(&host)).collect()
}

pub fn print(output: &OutputArgs, rows: Vec<Cells>) -> Result<()> {
    let mut table = Table::new(output, &COLUMNS)?;
    rows.iter().try_for_each(|cells| table.row(cells))?;
    table.finish()
}

/// Names a use, as in `python (pid 7) of alice on GPU 0`.
pub fn name(used: &Use) -> String {
    let who = used.process.identity.as_ref();
    let (command, owner) =
        who.map(|who| (who.name.as_str(), user::name(who.owner))).unwrap_or_default();
    format!("{command} (pid {}) of {owner} on GPU {}", used.process.pid, used.index)
}

pub fn kill_notice(
    Confirmed { used, reason, .. }: &Confirmed,
    signal: KillSignal,
    seen_for: Duration,
) -> Notice {
    let (process, signal_name) = (&used.process, signal.name());
    let memory = process.memory.map(|size| format!(", using {size}")).unwrap_or_default();
    Notice {
        event: "kill",
        subject: format!("ended pid {} on GPU {}", process.pid, used.index),
        message: format!(
            "sent {signal_name} to {}{memory}: {reason}, seen for {}",
            name(used),
            show_duration(seen_for)
        ),
        owner: process.owner(),
        // The KILL that may follow is the same kill.
        mailed: signal == KillSignal::Term,
        evidence: json!({
            "signal": signal_name,
            "pid": process.pid,
            "uid": process.owner(),
            "user": process.owner().map(user::name),
            "command": process.identity.as_ref().map(|who| &who.name),
            "index": used.index.gpu,
            "uuid": used.uuid,
            "mem_mib": process.memory,
            "reason": reason,
            "seen_s": seen_for.as_secs(),
        }),
    }
}

pub fn release_notice(claim: &Claim, reason: &str) -> Notice {
    let owner = user::name(claim.owner);
    Notice {
        event: "release",
        subject: format!("ended the unused lease on {}", claim.name_gpus()),
        message: format!("ended a lease of {owner}: {reason}"),
        owner: Some(claim.owner),
        mailed: true,
        evidence: json!({ "claim": claim.id, "uid": claim.owner, "user": owner, "devices": claim.indices(), "reason": reason }),
    }
}

pub fn idle_notice(IdleClaim { claim, held }: &IdleClaim, reason: &str, span: Duration) -> Notice {
    let owner = user::name(claim.owner);
    let command = claim.label.command.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
    Notice {
        event: "idle",
        subject: format!("the claim on {} is idle", claim.name_gpus()),
        message: format!(
            "a job of {owner}{command} is idle: {reason}; nothing has been ended, so please end it if it is no longer needed"
        ),
        owner: Some(claim.owner),
        mailed: true,
        evidence: json!({
            "claim": claim.id,
            "uid": claim.owner,
            "user": owner,
            "command": claim.label.command,
            "devices": claim.indices(),
            "mem_mib": held,
            "reason": reason,
            "seen_s": span.as_secs(),
        }),
    }
}
