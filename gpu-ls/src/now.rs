//! What the tables of the present have in common.

use anyhow::Result;
use gpu_core::cli;
use gpu_core::model::{Device, Host, Inventory, Mib};
use gpu_core::site::{Gpus, Site};
use gpu_core::sys::clock::show_time;
use gpu_core::sys::wait::Deadline;
use gpu_core::table::Cell;
use jiff::Timestamp;
use std::time::Instant;

/// Declared devices are never read, so their use is unknown rather than zero.
pub fn memory_used(site: &Site, device: &Device) -> Option<Mib> {
    if site.probe.is_real() { device.memory.map(|memory| memory.used) } else { None }
}

/// A time that the forecast gives.
pub fn estimate(time: Timestamp, host: &Host, is_at_a_glance: bool) -> Cell {
    if !is_at_a_glance {
        Cell::Time(time)
    } else if time.as_second() <= host.now.as_second() {
        Cell::text("now")
    } else {
        Cell::text(show_time(time))
    }
}

/// Leaves out the claims that are not yet verified, since they may overlap others.
pub fn survey(site: &mut Site, gpus: Gpus) -> Result<Host> {
    let mut host = site.survey(gpus)?;
    host.claims.retain(|claim| !claim.tentative);
    host.bookings.retain(|booking| !booking.tentative);
    Ok(host)
}

/// Claims and tickets matter most when the driver is in trouble, so they are listed without it.
/// While the whole host is on hold it is not even tried, since that could load its module again.
pub fn survey_even_without_driver(site: &mut Site) -> Result<Host> {
    if site.probe.is_real() && site.host_wide_hold().is_some() {
        return survey(site, Gpus::Skip);
    }
    let began = Instant::now();
    let gpus = site.probe.read(Deadline::Never).unwrap_or_else(|error| {
        cli::warn(format_args!("{error:#}"));
        Inventory::default()
    });
    survey(site, Gpus::AsOf(gpus, began))
}
