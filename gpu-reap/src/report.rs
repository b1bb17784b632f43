//! What was found and done, as a table.

use crate::judge::{Finding, Treatment};
use crate::sources::usage::Use;
use anyhow::Result;
use gpu_core::claim::keeper;
use gpu_core::model::{Claim, ClaimId, Device, Index, Mib, Uuid};
use gpu_core::sys::process::ProcessId;
use gpu_core::sys::{Pid, host_name, user};
use gpu_core::table::{Cell, Color, ColumnList, OutputArgs, Squeeze, Table};
use jiff::Timestamp;

/// What a row is about, which is the same from one pass to the next.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Process(Index, Pid, Option<ProcessId>),
    Memory(Index),
    Claim(ClaimId),
}

impl Subject {
    pub fn of_use(used: &Use) -> Self {
        Self::Process(used.index, used.process.pid, used.id())
    }
}

/// A watcher prints these from a thread that may look nothing up, so they hold all that is shown.
#[derive(Clone)]
pub struct ReportRow {
    pub subject: Subject,
    pub treatment: Treatment,
    pub reason: String,
    time: Timestamp,
    pid: Option<Pid>,
    user: Option<String>,
    device: Option<(Index, Uuid)>,
    memory: Option<Mib>,
    command: Option<String>,
    claim: Option<ClaimId>,
}

impl ReportRow {
    pub fn of_use(Finding { used, treatment, reason }: Finding) -> Self {
        Self {
            subject: Subject::of_use(&used),
            treatment,
            reason,
            time: Timestamp::now(),
            pid: Some(used.process.pid),
            user: used.process.owner().map(user::name),
            device: Some((used.index, used.uuid)),
            memory: used.process.memory,
            command: used.process.identity.map(|who| who.name),
            claim: None,
        }
    }

    pub fn of_memory(device: &Device, size: Mib, reason: String) -> Self {
        Self {
            subject: Subject::Memory(device.index),
            treatment: Treatment::Reported,
            reason,
            time: Timestamp::now(),
            pid: None,
            user: None,
            device: Some((device.index, device.uuid.clone())),
            memory: Some(size),
            command: None,
            claim: None,
        }
    }

    pub fn of_claim(claim: &Claim, reason: String) -> Self {
        Self {
            subject: Subject::Claim(claim.id.clone()),
            treatment: Treatment::Reported,
            reason,
            time: Timestamp::now(),
            pid: keeper::pid_in_charge(claim),
            user: Some(user::name(claim.owner)),
            device: claim.devices.first().map(|slot| (slot.index, slot.uuid.clone())),
            memory: claim.mem_mib(),
            command: claim.label.command.clone(),
            claim: Some(claim.id.clone()),
        }
    }
}

pub fn table(output: &OutputArgs, rows: &[ReportRow]) -> Result<Table> {
    let mut columns = ColumnList::<ReportRow>::default();
    columns.add("host", |_| host_name()).wide();
    columns.add("time", |row| row.time).wide();
    columns.add("pid", |row| row.pid);
    columns.add("user", |row| row.user.clone());
    columns.add("index", |row| row.device.as_ref().map(|(index, _)| index.gpu)).heading("gpu");
    columns.add("uuid", |row| row.device.clone().map(|(_, uuid)| uuid)).wide();
    columns.add("mem_mib", |row| row.memory);
    columns.add("command", |row| row.command.clone());
    columns.add("claim", |row| row.claim.clone()).wide();
    columns.add("action", |row| action(row.treatment));
    columns.add("reason", |row| row.reason.clone()).squeeze(Squeeze::Wrap);
    Table::new(output, &columns, rows)
}

fn action(treatment: Treatment) -> Cell {
    match treatment {
        Treatment::Covered => Cell::Tinted("covered".into(), Color::Green),
        Treatment::Spared => Cell::Tinted("spared".into(), Color::Green),
        Treatment::Unjudged => Cell::Tinted("unjudged".into(), Color::Magenta),
        Treatment::Reported => Cell::Tinted("reported".into(), Color::Cyan),
        Treatment::Listed => Cell::Tinted("listed".into(), Color::Yellow),
        Treatment::Warned => Cell::Tinted("warned".into(), Color::Yellow),
        Treatment::Terminated => Cell::Tinted("terminated".into(), Color::Red),
        Treatment::Killed => Cell::Tinted("killed".into(), Color::Red),
        Treatment::Released => Cell::Tinted("released".into(), Color::Red),
    }
}
