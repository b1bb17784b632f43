//! One picture of the host, laid out for a window.

use super::reader::GpuReading;
use crate::args::{LsArgs, Topic};
use crate::{claims, devices, now, plan, procs, queue, timeline};
use anyhow::Result;
use console::Style;
use gpu_core::model::Host;
use gpu_core::remote;
use gpu_core::site::{Gpus, Site};
use gpu_core::sys::host_name;
use gpu_core::sys::terminal::WindowSize;
use gpu_core::sys::text::{join, printable};
use gpu_core::table::{Table, cut, paint};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use std::collections::BTreeSet;
use std::time::Instant;

pub struct Frame {
    host: Host,
    /// What keeps the tables from being complete.
    pub warnings: Vec<String>,
    pub topics: Vec<Topic>,
}

struct Pane {
    title: Option<&'static str>,
    header: Option<String>,
    rows: Vec<String>,
}

impl Frame {
    pub fn new(site: &mut Site, args: &LsArgs, reading: GpuReading) -> Result<Self> {
        let mut topics = vec![args.table];
        if args.table == Topic::Devices
            && args.output.is_aligned()
            && args.output.columns.is_empty()
            && remote::caller().is_none()
        {
            topics.extend([Topic::Claims, Topic::Queue]);
        }
        let mut warnings = Vec::new();
        let gpus = reading.unwrap_or_else(|why| {
            warnings.push(why);
            topics.retain(|topic| matches!(topic, Topic::Claims | Topic::Queue));
            Default::default()
        });
        let host = now::survey(site, Gpus::AsOf(gpus, Instant::now()))?;
        if args.table == Topic::Procs {
            warnings.extend(procs::left_out(&host));
        }
        Ok(Self { host, warnings, topics })
    }

    pub fn print(&self, topic: Topic, site: &Site, args: &LsArgs) -> Result<()> {
        match topic {
            Topic::Plan => timeline::print(site, &self.host, args),
            _ => self.table(topic, site, args)?.finish(),
        }
    }

    fn table(&self, topic: Topic, site: &Site, args: &LsArgs) -> Result<Table> {
        match topic {
            Topic::Plan => plan::table(site, &self.host, args),
            Topic::Procs => procs::table(&self.host, args),
            Topic::Claims => claims::table(site, &self.host, args),
            Topic::Queue => queue::table(site, &self.host, args),
            _ => devices::table(site, &self.host, args),
        }
    }

    pub fn lines(&self, site: &Site, args: &LsArgs, size: WindowSize) -> Result<Vec<String>> {
        let mut panes = Vec::new();
        for topic in &self.topics {
            let rows = if *topic == Topic::Plan && args.wants_picture() {
                timeline::lines(site, &self.host, args, size.columns)?
            } else {
                self.table(*topic, site, args)?.into_lines(size.columns)?
            };
            panes.push(Pane::of(*topic, rows, args));
        }
        // It names the GPUs' model too, since a narrow window has no column for it.
        let models: BTreeSet<_> =
            self.host.gpus.devices.iter().map(|device| &device.name).collect();
        let title = format!("{}  {}", host_name(), join(models, ", "));
        Ok(lay_out(&title, &self.warnings, &panes, size))
    }
}

pub fn of_hosts(
    args: &LsArgs,
    warnings: &[String],
    rows: Vec<String>,
    size: WindowSize,
) -> Vec<String> {
    lay_out(&args.hosts.names().join(" "), warnings, &[Pane::of(args.table, rows, args)], size)
}

fn lay_out(title: &str, warnings: &[String], panes: &[Pane], size: WindowSize) -> Vec<String> {
    let mut lines = vec![top_line(title, size.columns)];
    for warning in warnings {
        lines.push(paint(&cut(&printable(warning), size.columns), Style::new().yellow()));
    }
    let shares = share_lines(panes, size.rows.saturating_sub(lines.len()));
    for (pane, room) in panes.iter().zip(shares) {
        lines.extend(pane.lines(room, size.columns));
    }
    lines
}

fn top_line(title: &str, width: usize) -> String {
    let clock = TimeZone::system().to_datetime(Timestamp::now()).strftime("%H:%M:%S");
    let right = format!("  q quits  {clock}");
    let room = width.saturating_sub(right.len());
    let left = cut(&printable(title), room);
    let left = console::pad_str(&left, room, console::Alignment::Left, None);
    paint(&cut(&format!("{left}{right}"), width), Style::new().reverse())
}

impl Pane {
    fn of(topic: Topic, mut rows: Vec<String>, args: &LsArgs) -> Self {
        let has_header = !args.output.no_header && !rows.is_empty();
        let header = has_header.then(|| rows.remove(0));
        let title = match topic {
            Topic::Claims => Some("Claims"),
            Topic::Queue => Some("Queue"),
            Topic::Procs => Some("Processes"),
            _ => None,
        };
        Self { title, header, rows }
    }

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
            lines.push(paint(&(title + &rule), Style::new().cyan()));
        }
        if shown > 0 {
            lines.extend(self.header.iter().chain(&self.rows[..shown]).cloned());
        }
        lines
    }
}

/// Every pane gets a line for its rule. The devices then get all that they want, and the others
/// take turns at the rest.
fn share_lines(panes: &[Pane], mut left: usize) -> Vec<usize> {
    let mut shares = vec![0; panes.len()];
    let mut give = |pane: usize, lines: usize| {
        let given = lines.min(left).min(panes[pane].lines_wanted() - shares[pane]);
        shares[pane] += given;
        left -= given;
        given
    };
    for pane in 0..panes.len() {
        give(pane, 1);
    }
    if panes.first().is_some_and(|first| first.title.is_none()) {
        give(0, usize::MAX);
    }
    // A header alone would be of no use, so it comes with the first row.
    for pane in 0..panes.len() {
        give(pane, 2);
    }
    while (0..panes.len()).map(|pane| give(pane, 1)).sum::<usize>() > 0 {}
    shares
}
