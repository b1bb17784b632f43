//! The devices, those that cannot be read included.

use crate::args::LsArgs;
use crate::now::{estimate, memory_used};
use anyhow::Result;
use gpu_core::model::{Device, Fraction, Host, Index, Mib, Uuid};
use gpu_core::policy::{State, forecast, schedule, status};
use gpu_core::reason;
use gpu_core::site::Site;
use gpu_core::sys::clock::show_time;
use gpu_core::sys::text::join;
use gpu_core::sys::{Uid, host_name, user};
use gpu_core::table::{Cell, Color, ColumnList, Squeeze, Table};
use std::cell::LazyCell;

/// What an idle device is called while it is kept for a waiter.
pub const RESERVED: &str = "reserved";

/// A device as the table and the metrics list it.
pub struct DeviceRow<'a> {
    /// This is `None` if it cannot be read.
    pub device: Option<&'a Device>,
    pub index: Index,
    pub uuid: Option<&'a Uuid>,
    name: Option<&'a String>,
    pub state: &'static str,
    tint: Color,
    pub available: Option<Mib>,
    users: Vec<Uid>,
    reason: Option<String>,
}

pub fn rows<'a>(site: &Site, host: &'a Host, is_brief: bool) -> Vec<DeviceRow<'a>> {
    let schedule = schedule(host);
    let mut rows = Vec::new();
    for device in &host.gpus.devices {
        let status = status(host, device, site.config.max_used);
        let waiter = schedule.reserved_for(&device.uuid).filter(|_| status.state == State::Idle);
        let reason = match (waiter, status.reason) {
            (Some(ticket), _) => Some(format!("kept for {}", user::name(ticket.id.owner))),
            (None, Some(why)) if is_brief => Some(reason::of_obstacle_briefly(&why, host)),
            (None, Some(why)) => Some(reason::of_obstacle(&why, host)),
            (None, None) => next_booking(host, device),
        };
        rows.push(DeviceRow {
            device: Some(device),
            index: device.index,
            uuid: Some(&device.uuid),
            name: Some(&device.name),
            state: if waiter.is_some() { RESERVED } else { status.state.name() },
            tint: if waiter.is_some() { Color::Magenta } else { tint(status.state) },
            available: status.available,
            users: Vec::from_iter(status.users),
            reason,
        });
    }
    for fault in &host.gpus.faults {
        rows.push(DeviceRow {
            device: None,
            index: fault.index,
            uuid: fault.uuid.as_ref(),
            name: fault.name.as_ref(),
            state: State::Error.name(),
            tint: tint(State::Error),
            available: None,
            users: Vec::new(),
            reason: Some(fault.why.clone()),
        });
    }
    rows.sort_by_key(|row| row.index);
    rows
}

pub fn table(site: &Site, host: &Host, args: &LsArgs) -> Result<Table> {
    let is_brief = args.output.is_at_a_glance();
    let mut rows = rows(site, host, is_brief);
    rows.retain(|row| args.user.is_none_or(|wanted| row.users.contains(&wanted)));
    rows.retain(|row| args.tag.is_none() || row.device.is_some_and(|it| has_tag(host, it, args)));
    let is_split = host.gpus.devices.iter().any(|device| device.index.mig.is_some());
    // A forecast runs the whole queue forward, so it is made only if its column is printed.
    let forecast = LazyCell::new(|| forecast(host, site.config.max_used));

    let mut columns = ColumnList::<DeviceRow>::default();
    columns.add("host", |_| host_name()).wide();
    columns.add("index", |row| row.index.gpu).heading("gpu");
    columns.add("uuid", |row| row.uuid.cloned()).wide();
    columns.add("name", |row| row.name.cloned()).squeeze(Squeeze::CutEnd(16));
    columns.add("state", |row| Cell::Tinted(row.state.into(), row.tint));
    columns.add("memory", memory_bar).picture();
    columns.add("mem_total_mib", |row| Some(row.device?.memory?.total)).wide();
    columns.add("mem_used_mib", |row| memory_used(site, row.device?)).heading("used");
    columns.add("mem_available_mib", |row| row.available).heading("avail");
    columns.add("util_pct", |row| row.device?.utilization.map(percent));
    columns.add("users", |row| join(row.users.iter().copied().map(user::name), ",")).wide();
    columns.add("reason", |row| row.reason.clone()).squeeze(Squeeze::Wrap);
    columns.add("mig", |row| row.index.mig).wide_unless(is_split);
    columns
        .add("free_by", |row| Some(estimate(forecast.free_by(&row.device?.uuid)?, host, is_brief)))
        .wide_unless(!host.claims.is_empty());
    columns.add("cpus", |row| row.device?.cpus.as_ref().map(Cell::text)).wide();
    columns.first = vec!["index", "mig"];
    columns.spare = Some(vec!["name", "mem_used_mib"]);
    Table::new(&args.output, &columns, &rows)
}

fn has_tag(host: &Host, device: &Device, args: &LsArgs) -> bool {
    host.claims_on(device).any(|claim| args.includes_tag(&claim.label.tag))
}

fn tint(state: State) -> Color {
    match state {
        State::Idle => Color::Green,
        State::Claimed => Color::Blue,
        State::Shared => Color::Cyan,
        State::Busy => Color::Yellow,
        State::Maintenance => Color::Magenta,
        State::Error => Color::Red,
    }
}

fn memory_bar(row: &DeviceRow) -> Option<Cell> {
    let capacity = row.device?.capacity()?;
    let used = Fraction::ratio(row.device?.memory?.used, capacity);
    let spoken_for = Fraction::ratio(capacity - row.available?, capacity);
    Some(Cell::Bar(used.as_f64(), spoken_for.as_f64()))
}

fn percent(part: Fraction) -> Cell {
    Cell::Percent((part.as_f64() * 100.0).round() as u64)
}

/// Tells why an idle device is refused to a job that would not be over in time.
fn next_booking(host: &Host, device: &Device) -> Option<String> {
    let bookings = host.bookings.iter().filter(|booking| booking.slot(device).is_some());
    let next = bookings.min_by_key(|booking| booking.started)?;
    Some(format!("booked by {} from {}", user::name(next.owner), show_time(next.started)))
}
