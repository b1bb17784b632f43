//! The past: history and usage.

use crate::args::LsArgs;
use anyhow::{Result, ensure};
use gpu_core::cli;
use gpu_core::history::Record;
use gpu_core::model::{Ending, between};
use gpu_core::site::Site;
use gpu_core::sys::{Uid, host_name, user};
use gpu_core::table::{Cell, Color, ColumnList, Squeeze, Table};
use jiff::Timestamp;
use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Clone, Copy)]
struct Period {
    since: Timestamp,
    until: Timestamp,
}

impl Period {
    fn of(args: &LsArgs) -> Result<Self> {
        let period = Self {
            since: args.since.unwrap_or(Timestamp::MIN),
            until: args.horizon()?.unwrap_or(Timestamp::MAX),
        };
        ensure!(
            period.since < period.until,
            "--since is not before --until; a date stands for the start of its day"
        );
        Ok(period)
    }

    fn hours_of(self, from: Timestamp, to: Timestamp) -> f64 {
        between(from.max(self.since), to.min(self.until)).as_secs_f64() / 3600.0
    }

    fn touches(self, from: Timestamp, to: Timestamp) -> bool {
        from < self.until && to >= self.since
    }
}

pub fn history(site: &Site, args: &LsArgs) -> Result<()> {
    let period = Period::of(args)?;
    let host = host_name();
    let now = Timestamp::now();
    let mut columns = ColumnList::<Record>::default();
    columns.add("host", |_| Cell::Text(host.clone())).wide();
    columns.add("id", |job| job.id.clone());
    columns.add("user", |job| user::name(job.uid));
    columns.add("devices", |job| Cell::Text(job.devices.clone())).heading("gpus");
    columns.add("tag", |job| job.tag.clone()).squeeze(Squeeze::CutMiddle);
    columns.add("started", |job| job.started);
    columns.add("ended", |job| job.ending().map(|_| job.until));
    columns.add("waited_s", |job| Duration::from_millis(job.waited_ms));
    columns.add("status", |job| job.status.map(u32::from));
    columns.add("peak_mem_mib", |job| job.peak_mem_mib).heading("peak");
    columns.add("outcome", |job| outcome(job.ending()));
    columns.add("command", |job| job.command.clone().map(Cell::Text));
    columns.add("kind", |job| Cell::Tinted(job.kind.name().into(), Color::White)).wide();
    columns.add("mem_mib", |job| job.mem_mib).wide();
    columns.add("parent", |job| job.parent.clone()).wide();
    columns.add("preempted_by", |job| job.preempted_by.map(user::name)).wide();
    columns.add("ended_by", |job| job.ended_by.map(user::name)).wide();
    columns.add("ran_s", |job| between(job.started, job.until.min(now))).picture();
    columns.first = vec![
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
    ];
    columns.spare = Some(vec!["ended", "waited_s", "peak_mem_mib", "status"]);

    let mut table = Table::new(&args.output, &columns, &[])?;
    let skipped = site.history.read(period.until, &site.ledger, |job| {
        let is_wanted = args.includes(job.uid)
            && args.includes_tag(&job.tag)
            && period.touches(job.started, job.until);
        if is_wanted { table.add(&columns, &job) } else { Ok(()) }
    })?;
    skipped.iter().for_each(cli::warn);
    table.finish()
}

fn outcome(ending: Option<Ending>) -> Cell {
    let Some(ending) = ending else { return Cell::Tinted("running".into(), Color::Blue) };
    let tint = match ending {
        Ending::Exited(0) | Ending::Released | Ending::Expired => Color::Green,
        Ending::TimedOut | Ending::Preempted(_) | Ending::Cancelled => Color::Yellow,
        Ending::Lost => Color::Magenta,
        _ => Color::Red,
    };
    Cell::Tinted(ending.name().into(), tint)
}

#[derive(Default)]
struct Usage {
    jobs: usize,
    gpu_hours: f64,
    waited_hours: f64,
}

pub fn usage(site: &Site, args: &LsArgs) -> Result<()> {
    let period = Period::of(args)?;
    let mut users = BTreeMap::<Uid, Usage>::new();
    let skipped = site.history.charges(period.until, &site.ledger, |charge| {
        if !args.includes(charge.uid) || !period.touches(charge.from, charge.until) {
            return;
        }
        let usage = users.entry(charge.uid).or_default();
        usage.gpu_hours += charge.gpus * period.hours_of(charge.from, charge.until);
        if let Some(waited) = charge.waited {
            let arrived = charge.from.checked_sub(waited).unwrap_or(charge.from);
            usage.jobs += 1;
            usage.waited_hours += period.hours_of(arrived, charge.from);
        }
    })?;
    skipped.iter().for_each(cli::warn);
    let mut users = Vec::from_iter(users);
    users.sort_by(|(_, a), (_, b)| b.gpu_hours.total_cmp(&a.gpu_hours));
    let most = users.first().map_or(0.0, |(_, usage)| usage.gpu_hours).max(f64::MIN_POSITIVE);

    let mut columns = ColumnList::<(Uid, Usage)>::default();
    columns.add("user", |(uid, _)| user::name(*uid));
    columns.add("jobs", |(_, usage)| usage.jobs);
    columns.add("gpu_hours", |(_, usage)| Cell::Decimal(usage.gpu_hours));
    columns.add("waited_hours", |(_, usage)| Cell::Decimal(usage.waited_hours));
    columns.add("share", |(_, usage)| Cell::Bar(usage.gpu_hours / most, 0.0)).picture();
    Table::new(&args.output, &columns, &users)?.finish()
}
