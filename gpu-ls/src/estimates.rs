//! The columns that look ahead: `starts_by` and `free_by`.

use gpu_core::model::{Device, Host, Ticket};
use gpu_core::policy::{Forecast, forecast};
use gpu_core::site::Site;
use gpu_core::sys::clock::show_time;
use gpu_core::table::{Cell, Table};
use jiff::Timestamp;

pub struct Estimates {
    forecast: Forecast,
    now: Timestamp,
    is_at_a_glance: bool,
}

impl Estimates {
    /// A forecast runs the whole queue forward, so it is made only if the column is printed.
    pub fn for_column(column: &str, table: &Table, host: &Host, site: &Site) -> Self {
        let forecast = if table.shows(column) {
            forecast(host, site.config.max_used)
        } else {
            Forecast::default()
        };
        Self { forecast, now: host.now, is_at_a_glance: table.is_at_a_glance() }
    }

    pub fn starts_by(&self, ticket: &Ticket) -> Cell {
        self.cell(self.forecast.starts_by(ticket))
    }

    pub fn free_by(&self, device: &Device) -> Cell {
        self.cell(self.forecast.free_by(&device.uuid))
    }

    fn cell(&self, time: Option<Timestamp>) -> Cell {
        let Some(time) = time else { return Cell::Unknown };
        if !self.is_at_a_glance {
            Cell::Time(time)
        } else if time.as_second() <= self.now.as_second() {
            Cell::text("now")
        } else {
            Cell::text(show_time(time))
        }
    }
}
