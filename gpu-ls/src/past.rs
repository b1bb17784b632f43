//! The past: history and usage.

use crate::args::Args;
use crate::now::mib;
use anyhow::{Result, ensure};
use gpu_core::cli;
use gpu_core::model::{Ending, between};
use gpu_core::site::Site;
use gpu_core::sys::{Uid, host_name, user};
use gpu_core::table::Shown::{Always, Picture, Wide};
use gpu_core::table::{Cell, Color, Table};
use jiff::Timestamp;
use std::collections::BTreeMap;

#[derive(Clone, Copy)]
struct Window {
    since: Timestamp,
    until: Timestamp,
}

impl Window {
    fn of(args: &Args) -> Result<Self> {
        let window = Self {
            since: args.since.unwrap_or(Timestamp::MIN),
            until: args.until.unwrap_or(Timestamp::MAX),
        };
        ensure!(
            window.since < window.until,
            "--since is not before --until; a date stands for the start of its day"
        );
        Ok(window)
    }

    fn hours_of(self, from: Timestamp, to: Timestamp) -> f64 {
        between(from.max(self.since), to.min(self.until)).as_secs_f64() / 3600.0
    }

    fn touches(self, from: Timestamp, to: Timestamp) -> bool {
        from < self.until && to >= self.since
    }
}

pub fn history(site: &Site, args: &Args) -> Result<()> {
    let columns = [
        ("host", Wide),
        ("id", Always),
        ("user", Always),
        ("devices", Always),
        ("tag", Always),
        ("started", Always),
        ("ended", Always),
        ("waited_s", Always),
        ("status", Always),
        ("peak_mem_mib", Always),
        ("outcome", Always),
        ("command", Always),
        ("kind", Wide),
        ("mem_mib", Wide),
        ("parent", Wide),
        ("preempted_by", Wide),
        ("ran_s", Picture),
    ];
    let (window, host) = (Window::of(args)?, host_name());
    let mut table = Table::new(&args.output, &columns)?;
    table.put_first(&[
        "id",
        "user",
        "devices",
        "started",
        "ended",
        "waited_s",
        "ran_s",
        "outcome",
        "status",
        "peak_mem_mib",
    ]);
    table.may_leave_out(&["ended", "waited_s", "peak_mem_mib", "status"]);
    let now = Timestamp::now();
    let skipped = site.history.read(window.until, &site.ledger, |record| {
        if !args.includes(record.uid)
            || !args.includes_tag(&record.tag)
            || !window.touches(record.started, record.until)
        {
            return Ok(());
        }
        let ending = record.ending();
        let ran = between(record.started, record.until.min(now));
        table.row(&[
            Cell::Text(host.clone()),
            Cell::Text(record.id.as_str().into()),
            Cell::Text(user::name(record.uid)),
            Cell::Text(record.devices),
            Cell::maybe(record.tag, Cell::text),
            Cell::Time(record.started),
            if ending.is_some() { Cell::Time(record.until) } else { Cell::Unknown },
            Cell::Count(record.waited_ms / 1000),
            Cell::maybe(record.status, |status| Cell::Count(status.into())),
            mib(record.peak_mem_mib),
            outcome(ending),
            Cell::maybe(record.command, Cell::Text),
            Cell::Tinted(record.kind.name(), Color::White),
            mib(record.mem_mib),
            Cell::maybe(record.parent, Cell::text),
            Cell::maybe(record.preempted_by.map(user::name), Cell::text),
            Cell::Count(ran.as_secs()),
        ])
    })?;
    skipped.iter().for_each(cli::warn);
    table.finish()
}

fn outcome(ending: Option<Ending>) -> Cell {
    let Some(ending) = ending else { return Cell::Tinted("running", Color::Blue) };
    let tint = match ending {
        Ending::Exited(0) | Ending::Released | Ending::Expired => Color::Green,
        Ending::TimedOut | Ending::Preempted(_) | Ending::Cancelled => Color::Yellow,
        Ending::Lost => Color::Magenta,
        _ => Color::Red,
    };
    Cell::Tinted(ending.name(), tint)
}

#[derive(Default)]
struct Usage {
    jobs: u64,
    gpu_hours: f64,
    waited_hours: f64,
}

pub fn usage(site: &Site, args: &Args) -> Result<()> {
    let columns = [
        ("user", Always),
        ("jobs", Always),
        ("gpu_hours", Always),
        ("waited_hours", Always),
        ("share", Picture),
    ];
    let window = Window::of(args)?;
    let mut table = Table::new(&args.output, &columns)?;
    let mut users = BTreeMap::<Uid, Usage>::new();
    let skipped = site.history.charges(window.until, &site.ledger, |charge| {
        if !args.includes(charge.uid) || !window.touches(charge.from, charge.until) {
            return;
        }
        let usage = users.entry(charge.uid).or_default();
        usage.gpu_hours += charge.gpus * window.hours_of(charge.from, charge.until);
        if let Some(waited) = charge.waited {
            let arrived = charge.from.checked_sub(waited).unwrap_or(charge.from);
            usage.jobs += 1;
            usage.waited_hours += window.hours_of(arrived, charge.from);
        }
    })?;
    skipped.iter().for_each(cli::warn);
    let mut users: Vec<(Uid, Usage)> = users.into_iter().collect();
    users.sort_by(|(_, a), (_, b)| b.gpu_hours.total_cmp(&a.gpu_hours));
    let most = users.first().map_or(0.0, |(_, usage)| usage.gpu_hours).max(f64::MIN_POSITIVE);
    for (uid, Usage { jobs, gpu_hours, waited_hours }) in users {
        table.row(&[
            Cell::text(user::name(uid)),
            Cell::Count(jobs),
            Cell::Decimal(gpu_hours),
            Cell::Decimal(waited_hours),
            Cell::Bar(gpu_hours / most, 0.0),
        ])?;
    }
    table.finish()
}
