//! The devices, those that cannot be read included.

use crate::args::Args;
use crate::estimates::Estimates;
use crate::now::{count, memory_used, mib};
use crate::state::DeviceState;
use anyhow::Result;
use gpu_core::model::{Device, Fraction, Host};
use gpu_core::policy::{State, schedule, status};
use gpu_core::reason;
use gpu_core::site::Site;
use gpu_core::sys::clock::show_time;
use gpu_core::sys::text::join;
use gpu_core::sys::{host_name, user};
use gpu_core::table::Shown::{Always, Picture, Wide};
use gpu_core::table::{Cell, Table};

pub fn table(site: &Site, host: &Host, args: &Args) -> Result<Table> {
    let split = host.gpus.devices.iter().any(|device| device.index.mig.is_some());
    let columns = [
        ("host", Wide),
        ("index", Always),
        ("uuid", Wide),
        ("name", Always),
        ("state", Always),
        ("memory", Picture),
        ("mem_total_mib", Wide),
        ("mem_used_mib", Always),
        ("mem_available_mib", Always),
        ("util_pct", Always),
        ("users", Wide),
        ("reason", Always),
        ("mig", if split { Always } else { Wide }),
        ("free_by", if host.claims.is_empty() { Wide } else { Always }),
        ("cpus", Wide),
    ];
    let mut table = Table::new(&args.output, &columns)?;
    table.put_first(&["index", "mig"]);
    table.may_leave_out(&["name", "mem_used_mib"]);
    let estimates = Estimates::for_column("free_by", &table, host, site);
    let (schedule, mut rows) = (schedule(host), Vec::new());
    for device in &host.gpus.devices {
        let status = status(host, device, site.config.max_used);
        let has_tag = || host.claims_on(device).any(|claim| args.includes_tag(&claim.label.tag));
        if args.user.is_some_and(|wanted| !status.users.contains(&wanted))
            || (args.tag.is_some() && !has_tag())
        {
            continue;
        }
        let bar = device.memory.zip(device.capacity()).zip(status.available).map(
            |((memory, capacity), available)| {
                Cell::Bar(
                    Fraction::ratio(memory.used, capacity).as_f64(),
                    Fraction::ratio(capacity - available, capacity).as_f64(),
                )
            },
        );
        let state = DeviceState::of(device, status.state, &schedule);
        let reason = match state {
            DeviceState::Reserved(user) => Some(format!("kept for {}", user::name(user))),
            DeviceState::Plain(_) if table.is_at_a_glance() => {
                status.reason.map(|why| reason::of_obstacle_briefly(&why, host))
            }
            DeviceState::Plain(_) => status.reason.map(|why| reason::of_obstacle(&why, host)),
        };
        let reason = reason.or_else(|| next_booking(host, device));
        let cells = [
            Cell::text(host_name()),
            count(device.index.gpu),
            Cell::text(&device.uuid),
            Cell::text(&device.name),
            state.cell(),
            bar.unwrap_or(Cell::Unknown),
            mib(device.memory.map(|memory| memory.total)),
            mib(memory_used(site, device)),
            mib(status.available),
            count(device.utilization.map(|load| (load.as_f64() * 100.0).round() as u32)),
            Cell::text(join(status.users.iter().copied().map(user::name), ",")),
            Cell::maybe(reason, Cell::text),
            count(device.index.mig),
            estimates.free_by(device),
            Cell::maybe(device.cpus.as_ref(), Cell::text),
        ];
        rows.push((device.index, cells));
    }
    // A device that cannot be read has no known users, so a filter leaves it out.
    let faults = if args.is_filtered() { &[] } else { &host.gpus.faults[..] };
    for fault in faults {
        let cells = columns.map(|(column, _)| match column {
            "host" => Cell::text(host_name()),
            "index" => count(fault.index.gpu),
            "uuid" => Cell::maybe(fault.uuid.as_ref(), Cell::text),
            "name" => Cell::maybe(fault.name.as_ref(), Cell::text),
            "state" => DeviceState::Plain(State::Error).cell(),
            "reason" => Cell::text(&fault.why),
            "mig" => count(fault.index.mig),
            _ => Cell::Unknown,
        });
        rows.push((fault.index, cells));
    }
    rows.sort_by_key(|(index, _)| *index);
    rows.iter().try_for_each(|(_, cells)| table.row(cells))?;
    Ok(table)
}

/// Tells why an idle device is refused to a job that would not be over in time.
fn next_booking(host: &Host, device: &Device) -> Option<String> {
    let bookings = host.bookings.iter().filter(|booking| booking.slot(device).is_some());
    let next = bookings.min_by_key(|booking| booking.started)?;
    Some(format!("booked by {} from {}", user::name(next.owner), show_time(next.started)))
}
