//! One picture of the host, laid out for a window.

use super::reader::Reading;
use crate::args::{Args, Listing};
use crate::now::confirmed;
use crate::{claims, devices, procs, queue};
use anyhow::Result;
use console::Style;
use gpu_core::model::Host;
use gpu_core::site::{Gpus, Site};
use gpu_core::sys::host_name;
use gpu_core::sys::terminal::WindowSize;
use gpu_core::sys::text::{join, printable};
use gpu_core::table::{Table, cut, has_colour};
use jiff::tz::TimeZone;
use std::collections::BTreeSet;
use std::time::Instant;

pub struct Frame {
    host: Host,
    /// What keeps the tables from being complete.
    pub warnings: Vec<String>,
    pub listings: Vec<Listing>,
}

struct Section {
    title: Option<&'static str>,
    header: Option<String>,
    rows: Vec<String>,
}

impl Frame {
    pub fn new(site: &mut Site, args: &Args, reading: Reading) -> Result<Self> {
        let output = &args.output;
        let is_overview = args.table == Listing::Devices
            && !output.csv
            && !output.json
            && output.columns.is_empty();
        let mut listings = vec![args.table];
        if is_overview {
            listings.extend([Listing::Claims, Listing::Queue]);
        }
        let mut warnings = Vec::new();
        let gpus = reading.unwrap_or_else(|why| {
            warnings.push(why);
            listings.retain(|listing| matches!(listing, Listing::Claims | Listing::Queue));
            Default::default()
        });
        let host = confirmed(site.survey(Gpus::AsOf(gpus, Instant::now()))?);
        if args.table == Listing::Procs {
            warnings.extend(procs::left_out(&host));
        }
        Ok(Self { host, warnings, listings })
    }

    pub fn table(&self, listing: Listing, site: &Site, args: &Args) -> Result<Table> {
        match listing {
            Listing::Procs => procs::table(&self.host, args),
            Listing::Claims => claims::table(site, &self.host, args),
            Listing::Queue => queue::table(site, &self.host, args),
            _ => devices::table(site, &self.host, args),
        }
    }

    pub fn lines(&self, site: &Site, args: &Args, size: WindowSize) -> Result<Vec<String>> {
        let mut lines = vec![self.top_line(size.columns)];
        for warning in &self.warnings {
            lines.push(styled(&cut(&printable(warning), size.columns), Style::new().yellow()));
        }
        let mut sections = Vec::new();
        for listing in &self.listings {
            let mut rows = self.table(*listing, site, args)?.into_lines(size.columns)?;
            let has_header = !args.output.no_header && !rows.is_empty();
            let header = has_header.then(|| rows.remove(0));
            let title = match listing {
                Listing::Claims => Some("Claims"),
                Listing::Queue => Some("Queue"),
                Listing::Procs => Some("Processes"),
                _ => None,
            };
            sections.push(Section { title, header, rows });
        }
        let shares = share_lines(&sections, size.rows.saturating_sub(lines.len()));
        for (section, room) in sections.iter().zip(shares) {
            lines.extend(section.lines(room, size.columns));
        }
        Ok(lines)
    }

    /// Names the GPUs' model too, since a narrow window has no column for it.
    fn top_line(&self, width: usize) -> String {
        let models: BTreeSet<_> =
            self.host.gpus.devices.iter().map(|device| &device.name).collect();
        let models = join(models, ", ");
        let clock = TimeZone::system().to_datetime(self.host.now).strftime("%H:%M:%S");
        let right = format!("  q quits  {clock}");
        let room = width.saturating_sub(right.len());
        let left = cut(&printable(&format!("{}  {models}", host_name())), room);
        let left = console::pad_str(&left, room, console::Alignment::Left, None);
        styled(&cut(&format!("{left}{right}"), width), Style::new().reverse())
    }
}

impl Section {
    fn lines_wanted(&self) -> usize {
        let header = self.header.is_some() && !self.rows.is_empty();
        usize::from(self.title.is_some()) + usize::from(header) + self.rows.len()
    }

    /// With too little room, the rule above the rows says how many of them are shown.
    fn lines(&self, room: usize, width: usize) -> Vec<String> {
        let has_rule = self.title.is_some() || room < self.lines_wanted();
        let room_for_rows = room.saturating_sub(usize::from(has_rule) + self.header.iter().len());
        let (all, shown) = (self.rows.len(), self.rows.len().min(room_for_rows));
        let mut lines = Vec::new();
        if has_rule && room > 0 {
            let count = match all {
                0 => "none".into(),
                _ if shown == all => all.to_string(),
                _ => format!("{shown} of {all} shown"),
            };
            let title = cut(&format!("── {}: {count} ", self.title.unwrap_or("Devices")), width);
            let rule = "─".repeat(width.saturating_sub(title.chars().count()));
            lines.push(styled(&(title + &rule), Style::new().cyan()));
        }
        if shown > 0 {
            lines.extend(self.header.iter().chain(&self.rows[..shown]).cloned());
        }
        lines
    }
}

/// Every section gets a line for its rule. The devices then get all that they want, and the others
/// take turns at the rest.
fn share_lines(sections: &[Section], mut left: usize) -> Vec<usize> {
    let mut shares = vec![0; sections.len()];
    let mut give = |section: usize, lines: usize| {
        let given = lines.min(left).min(sections[section].lines_wanted() - shares[section]);
        shares[section] += given;
        left -= given;
        given
    };
    for section in 0..sections.len() {
        give(section, 1);
    }
    if sections.first().is_some_and(|first| first.title.is_none()) {
        give(0, usize::MAX);
    }
    // A header alone would be of no use, so it comes with the first row.
    for section in 0..sections.len() {
        give(section, 2);
    }
    while (0..sections.len()).map(|section| give(section, 1)).sum::<usize>() > 0 {}
    shares
}

fn styled(text: &str, style: Style) -> String {
    style.force_styling(has_colour()).apply_to(text).to_string()
}
