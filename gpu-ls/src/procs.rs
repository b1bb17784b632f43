//! The processes on the devices.

use crate::args::LsArgs;
use anyhow::Result;
use gpu_core::model::{Claim, Device, GpuProcess, Host};
use gpu_core::site::claim_of;
use gpu_core::sys::{host_name, user};
use gpu_core::table::{ColumnList, Table};

struct ProcessRow<'a> {
    device: &'a Device,
    process: &'a GpuProcess,
    claim: Option<&'a Claim>,
}

/// What to say of each device whose processes cannot be listed.
pub fn left_out(host: &Host) -> impl Iterator<Item = String> {
    host.gpus.faults.iter().map(|fault| format!("GPU {} is left out: {}", fault.index, fault.why))
}

pub fn table(host: &Host, args: &LsArgs) -> Result<Table> {
    let mut rows = Vec::new();
    for device in &host.gpus.devices {
        for process in &device.processes {
            rows.push(ProcessRow { device, process, claim: claim_of(host, device, process) });
        }
    }
    rows.retain(|row| args.user.is_none() || row.process.owner() == args.user);
    rows.retain(|row| args.includes_tag(row.claim.map_or(&None, |claim| &claim.label.tag)));

    let mut columns = ColumnList::<ProcessRow>::default();
    columns.add("host", |_| host_name()).wide();
    columns.add("index", |row| row.device.index.gpu).heading("gpu");
    columns.add("uuid", |row| row.device.uuid.clone()).wide();
    columns.add("pid", |row| row.process.pid);
    columns.add("user", |row| row.process.owner().map(user::name));
    columns.add("mem_mib", |row| row.process.memory);
    columns.add("claim", |row| Some(row.claim?.id.clone()));
    columns.add("started", |row| Some(row.process.identity.as_ref()?.started));
    columns.add("command", |row| Some(row.process.identity.as_ref()?.name.clone()));
    Table::new(&args.output, &columns, &rows)
}
