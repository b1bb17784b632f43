//! gpu-wait: wait for jobs, and exit with their status. It only reads their records.

mod args;
mod output;

use anyhow::Result;
use args::WaitArgs;
use gpu_core::cli::{self, progress};
use gpu_core::config::Config;
use gpu_core::jobs::{self, Job, JobList, JobState, Waking};
use gpu_core::model::ClaimId;
use gpu_core::site::Site;
use gpu_core::sys::wait::Deadline;
use output::Output;
use std::time::Duration;

const OUR_FAILURE: u8 = 125;
/// No outcome of gpu-exec has this status, nor does a shell, xargs or timeout(1) give it.
const GAVE_UP: u8 = 122;
/// Logs may lie where nothing tells of a change, as on NFS.
const READ_LOGS_EVERY: Duration = Duration::from_millis(100);
/// So many of a batch's failed lines are named.
const MOST_LINES: usize = 10;

pub fn run() -> u8 {
    cli::main("gpu-wait", OUR_FAILURE, wait)
}

pub fn command() -> clap::Command {
    <WaitArgs as clap::CommandFactory>::command()
}

fn wait(args: WaitArgs) -> Result<u8> {
    let give_up = Deadline::after(args.wait);
    let site = Site::new(Config::load(&args.files).inspect(cli::warn_of_mistakes)?);
    let mut list = JobList::read(&site, &args.names, Waking::AtOnce)?;
    let wanted = match &args.names[..] {
        [] => jobs::unfinished(&list),
        names => jobs::named(&list, names, true)?,
    };
    list.keep_only(&wanted);
    let mut output = args.follow.then(|| Output::new(&list, &wanted));
    let mut left = wanted.clone();
    loop {
        output.iter_mut().for_each(|output| output.catch_up(&list, &wanted));
        for id in left.extract_if(.., |id| list.job(id).end.is_some()) {
            if !args.quiet {
                name_failures(&list, &id);
            }
        }
        if left.is_empty() || give_up.passed() {
            break;
        }
        if !args.quiet && output.as_ref().is_none_or(Output::is_of_several) {
            progress::draw(|| counts(&list, &wanted));
        }
        let next_reading = Deadline::after(output.is_some().then_some(READ_LOGS_EVERY));
        list.sleep(&site, give_up.min(next_reading), None);
    }
    progress::clear();
    if !left.is_empty() {
        if !args.quiet {
            cli::warn(format_args!("gave up: {}", counts(&list, &wanted)));
        }
        return Ok(GAVE_UP);
    }
    wanted.iter().for_each(|id| list.note_reported(id));
    Ok(status_of(wanted.iter().map(|id| list.job(id))))
}

/// That of the job which failed first, since later failures may only follow from it.
fn status_of<'a>(jobs: impl Iterator<Item = &'a Job>) -> u8 {
    let ends = jobs.filter_map(|job| Some((job.last_seen, job.end.as_ref()?.status)));
    match ends.filter(|(_, status)| *status != 0).min() {
        // A caller would otherwise ask again for ever.
        Some((_, GAVE_UP)) => 1,
        Some((_, status)) => status,
        None => 0,
    }
}

fn name_failures(list: &JobList, id: &ClaimId) {
    let has_failed =
        |job: &&Job| job.state() != JobState::Succeeded && (job.id == *id || job.runs > 0);
    for job in list.with_lines(id).filter(has_failed).take(1 + MOST_LINES) {
        let Some(end) = &job.end else { continue };
        let [_, log] = job.logs();
        let log = log.map(|log| format!("; see {log}")).unwrap_or_default();
        cli::warn(format_args!("{} {}{log}", job.title(), end.describe()));
    }
}

/// Such as `3/10 done, 4 running, 1 failed`. A batch counts as its lines.
fn counts(list: &JobList, wanted: &[ClaimId]) -> String {
    let (mut all, mut done, mut running, mut failed) = (0, 0, 0, 0);
    for job in wanted.iter().flat_map(|id| list.with_lines(id)).filter(|job| !job.about.is_batch) {
        all += 1;
        done += usize::from(job.end.is_some());
        running += usize::from(job.state() == JobState::Running);
        failed += usize::from(job.end.as_ref().is_some_and(|end| !end.is_success()));
    }
    format!("{done}/{all} done, {running} running, {failed} failed")
}
