//! The processes on the devices.

use crate::args::Args;
use crate::now::{count, mib};
use anyhow::Result;
use gpu_core::model::Host;
use gpu_core::site::claim_of;
use gpu_core::sys::{host_name, user};
use gpu_core::table::Shown::{Always, Wide};
use gpu_core::table::{Cell, Table};

/// What to say of each device whose processes cannot be listed.
pub fn left_out(host: &Host) -> impl Iterator<Item = String> {
    host.gpus.faults.iter().map(|fault| format!("GPU {} is left out: {}", fault.index, fault.why))
}

pub fn table(host: &Host, args: &Args) -> Result<Table> {
    let columns = [
        ("host", Wide),
        ("index", Always),
        ("uuid", Wide),
        ("pid", Always),
        ("user", Always),
        ("mem_mib", Always),
        ("claim", Always),
        ("started", Always),
        ("command", Always),
    ];
    let mut table = Table::new(&args.output, &columns)?;
    for device in &host.gpus.devices {
        for found in device
            .processes
            .iter()
            .filter(|found| args.user.is_none() || found.owner() == args.user)
        {
            let who = found.identity.as_ref();
            let claim = claim_of(host, device, found);
            if !args.includes_tag(claim.map_or(&None, |claim| &claim.label.tag)) {
                continue;
            }
            table.row(&[
                Cell::text(host_name()),
                count(device.index.gpu),
                Cell::text(&device.uuid),
                count(found.pid.0),
                Cell::maybe(who, |who| Cell::text(user::name(who.owner))),
                mib(found.memory),
                Cell::maybe(claim, |claim| Cell::text(&claim.id)),
                Cell::maybe(who, |who| Cell::Time(who.started)),
                Cell::maybe(who, |who| Cell::text(&who.name)),
            ])?;
        }
    }
    Ok(table)
}
