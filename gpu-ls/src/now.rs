//! What the tables of the present have in common.

use anyhow::Result;
use gpu_core::cli;
use gpu_core::model::{Device, Host, Mib};
use gpu_core::site::{Gpus, Site};
use gpu_core::sys::wait::Deadline;
use gpu_core::table::Cell;
use std::time::Instant;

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
/// While the whole host is on hold it is not even tried, since that could load its module again.
pub fn survey_even_without_driver(site: &mut Site) -> Result<Host> {
    if site.probe.is_real() && site.host_wide_hold().is_some() {
        return site.survey(Gpus::Skip).map(confirmed);
    }
    let began = Instant::now();
    let gpus =
        site.probe.read(Deadline::Never).inspect_err(|error| cli::warn(format_args!("{error:#}")));
    site.survey(Gpus::AsOf(gpus.unwrap_or_default(), began)).map(confirmed)
}
