//! The present: devices and procs.

use crate::args::Args;
use crate::estimates::Estimates;
use crate::state::DeviceState;
use anyhow::Result;
use gpu_core::cli::table::Shown::{Always, Picture, Wide};
use gpu_core::cli::table::{Cell, Table};
use gpu_core::sys::clock::show_time;
use gpu_core::sys::text::join;
use gpu_core::sys::wait::Deadline;
use gpu_core::sys::{host_name, process, user};
use gpu_core::{Device, Fraction, Host, Mib, Site, State, cli, covering, schedule, status};
use jiff::Timestamp;

pub fn mib(size: Option<Mib>) -> Cell {
    Cell::maybe(size, |size| Cell::Count(size.0))
}

pub fn count(number: impl Into<Option<u32>>) -> Cell {
    Cell::maybe(number.into(), |number| Cell::Count(number.into()))
}

/// Declared devices are never read, so their use is unknown rather than zero.
pub fn memory_used(site: &Site, device: &Device) -> Option<Mib> {
    if site.probe.is_real() { device.memory.map(|memory| memory.used) } else { None }
}

/// Leaves out the claims that are not yet verified, since they may overlap others.
pub fn confirmed(mut host: Host) -> Host {
    host.claims.retain(|claim| !claim.tentative);
    host.bookings.retain(|booking| !booking.tentative);
    host
}

/// Claims and tickets matter most when the driver is in trouble, so they are listed without it.
pub fn survey_even_without_nvml(site: &mut Site) -> Result<Host> {
    let now = Timestamp::now();
    let gpus =
        site.probe.read(Deadline::Never).inspect_err(|error| cli::warn(format_args!("{error:#}")));
    site.survey_with(gpus.unwrap_or_default(), now).map(confirmed)
}

pub fn devices(site: &mut Site, args: &Args) -> Result<()> {
    let host = confirmed(site.survey(Deadline::Never)?);
    let split = host.gpus.devices.iter().any(|device| device.index.mig.is_some());
    let columns = [
        ("host", Wide),
        ("index", Always),
        ("uuid", Wide),
        ("name", Always),
        ("state", Always),
        ("memory", Picture),
        ("mem_total_mib", Wide),
        ("mem_used_mib", Wide),
        ("mem_available_mib", Always),
        ("util_pct", Always),
        ("users", Wide),
        ("reason", Always),
        ("mig", if split { Always } else { Wide }),
        ("free_by", if host.claims.is_empty() { Wide } else { Always }),
    ];
    let mut table = Table::new(&args.output, &columns)?;
    let estimates = Estimates::for_column("free_by", &table, &host, site);
    let (schedule, mut rows) = (schedule(&host), Vec::new());
    for device in &host.gpus.devices {
        let status = status(&host, device, site.config.max_used);
        if args.user.is_some_and(|wanted| !status.users.contains(&wanted)) {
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
            DeviceState::Plain(_) => status.reason.map(|why| why.describe(&host, user::name)),
        };
        let reason = reason.or_else(|| next_booking(&host, device));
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
        ];
        rows.push((device.index, cells));
    }
    // A device that cannot be read has no known users, so `--user` leaves it out.
    let faults = if args.user.is_none() { &host.gpus.faults[..] } else { &[] };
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
    table.finish()
}

/// Tells why an idle device is refused to a job that would not be over in time.
fn next_booking(host: &Host, device: &Device) -> Option<String> {
    let bookings = host.bookings.iter().filter(|booking| booking.slot(device).is_some());
    let next = bookings.min_by_key(|booking| booking.started)?;
    Some(format!("booked by {} from {}", user::name(next.owner), show_time(next.started)))
}

pub fn procs(site: &mut Site, args: &Args) -> Result<()> {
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
    let host = confirmed(site.survey(Deadline::Never)?);
    let mut table = Table::new(&args.output, &columns)?;
    for fault in &host.gpus.faults {
        cli::warn(format_args!("GPU {} is left out: {}", fault.index, fault.why));
    }
    for device in &host.gpus.devices {
        for found in device
            .processes
            .iter()
            .filter(|found| args.user.is_none() || found.owner() == args.user)
        {
            let who = found.identity.as_ref();
            let claim = who.and_then(|who| {
                covering(&host, device, who.owner, &process::lineage(found.pid).collect::<Vec<_>>())
            });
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
    table.finish()
}
