//! The caller's own jobs, from their records.

use crate::args::LsArgs;
use anyhow::{Result, ensure};
use gpu_core::jobs::{self, Job, JobList, JobState, Waking};
use gpu_core::model::between;
use gpu_core::site::Site;
use gpu_core::sys::text::join;
use gpu_core::sys::{Uid, host_name};
use gpu_core::table::{Cell, Color, ColumnList, Squeeze, Table};
use jiff::{SignedDuration, Timestamp};
use std::time::Duration;

/// Without `--since` or a name, a job that has ended is listed for this long.
const RECENT: SignedDuration = SignedDuration::from_hours(7 * 24);

pub fn table(site: &Site, args: &LsArgs) -> Result<Table> {
    ensure!(
        args.includes(Uid::effective()),
        "only its owner can read a job's record; for others' jobs, list claims, queue or history"
    );
    jobs::prune(&site.config);
    let list = JobList::read(site, &args.names, Waking::Cheaply)?;
    let named = jobs::named(&list, &args.names, false)?;
    let mut rows: Vec<&Job> = named.iter().flat_map(|id| list.with_lines(id)).collect();
    if args.names.is_empty() {
        // A batch may have thousands of lines, so it shows only those that need looking at.
        let stands_out = |job: &Job| {
            job.runs > 0 && !matches!(job.state(), JobState::Succeeded | JobState::Cancelled)
        };
        rows.extend(
            list.all().filter(|job| !job.is_a_line() || args.tag.is_some() || stands_out(job)),
        );
    }
    let since = args.since.or(args.names.is_empty().then(|| Timestamp::now() - RECENT));
    let until = args.horizon()?.unwrap_or(Timestamp::MAX);
    rows.retain(|job| {
        (job.end.is_none() || Some(job.last_seen) >= since)
            && job.submitted < until
            && args.includes_tag(&job.about.tag)
    });
    rows.sort_by_key(|job| {
        (list.job(&job.id.root()).submitted, job.id.root(), job.id.as_str().len())
    });

    let is_brief = args.output.is_at_a_glance();
    let mut columns = ColumnList::<&Job>::default();
    columns.add("host", |_| host_name()).wide();
    columns.add("id", |job| job.id.clone());
    columns.add("state", |job| state(job.state()));
    columns.add("status", |job| job.end.as_ref().map(|end| u32::from(end.status)));
    columns.add("tag", |job| job.about.tag.clone()).squeeze(Squeeze::CutMiddle);
    columns.add("devices", |job| job.devices.clone()).heading("gpus");
    columns.add("submitted", |job| job.submitted);
    columns.add("started", |job| job.started).wide();
    columns.add("ended", |job| job.end.is_some().then_some(job.last_seen)).wide();
    columns.add("elapsed_s", |job| elapsed(job));
    columns.add("peak_mem_mib", |job| job.end.as_ref()?.peak_mem_mib).heading("peak");
    columns.add("log", |job| job.about.log.clone()).squeeze(Squeeze::CutMiddle);
    columns.add("command", |job| command(job, is_brief));
    columns.add("outcome", |job| job.end.as_ref().map(|end| end.outcome.clone())).wide();
    columns.add("reason", |job| reason(job, &list)).wide();
    columns.add("folder", |job| list.job(&job.id.root()).about.folder.clone()).wide();
    columns.spare = Some(vec!["log", "submitted", "peak_mem_mib", "devices", "elapsed_s"]);
    Table::new(&args.output, &columns, &rows)
}

fn command(job: &Job, is_brief: bool) -> String {
    let command = &job.about.command;
    if job.about.is_batch && is_brief { format!("--batch {command}") } else { command.clone() }
}

/// How long its latest run has taken.
fn elapsed(job: &Job) -> Option<Duration> {
    match job.state() {
        JobState::Waiting | JobState::Lost => None,
        JobState::Running => Some(between(job.started?, Timestamp::now())),
        _ => Some(between(job.started?, job.last_seen)),
    }
}

/// Why it has ended as it has, or which jobs it still waits for.
fn reason(job: &Job, list: &JobList) -> Option<String> {
    if let Some(end) = &job.end {
        return end.why.clone();
    }
    let has_ended = |id: &&_| list.find(id).is_some_and(|job| job.end.is_some());
    let awaited = join(job.about.after.iter().filter(|id| !has_ended(id)), ", ");
    (job.runs == 0 && !awaited.is_empty()).then(|| format!("after {awaited}"))
}

fn state(state: JobState) -> Cell {
    match state {
        JobState::Running => Cell::Tinted(state.name().into(), Color::Blue),
        JobState::Succeeded => Cell::Tinted(state.name().into(), Color::Green),
        JobState::Failed | JobState::Lost => Cell::Tinted(state.name().into(), Color::Red),
        JobState::Waiting | JobState::Cancelled => Cell::text(state.name()),
    }
}
