//! gpu-wait: wait for jobs, and exit with their status. It only reads their records.

mod args;
mod hosts;
mod output;
mod status;

use anyhow::{Result, ensure};
use args::WaitArgs;
use gpu_core::cli::{self, progress};
use gpu_core::config::Config;
use gpu_core::jobs::{self, Job, JobList, JobState, Waking};
use gpu_core::model::{ClaimId, Tag};
use gpu_core::remote::{self, CallerLink, Found, Note};
use gpu_core::site::Site;
use gpu_core::sys::wait::Deadline;
use output::LogCopier;
use status::{GAVE_UP, OUR_FAILURE, first_failure};
use std::time::Duration;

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
    if args.hosts.are_to_be_asked() {
        return hosts::wait(&args);
    }
    let give_up = Deadline::after(args.wait);
    let site = Site::new(Config::load(&args.files).inspect(cli::warn_of_mistakes)?);
    let mut list = JobList::read(&site, &args.names, Waking::AtOnce)?;
    if let Some(caller) = remote::caller().filter(|it| it.call.namesakes.is_none()) {
        for name in &args.names {
            caller.tell(&Note::Namesakes(name.clone(), jobs::namesakes(&list, name, true)?));
        }
        return Ok(0);
    }
    let mut wanted = match &args.names[..] {
        [] => jobs::unfinished(&list),
        names => jobs::named(&list, names, true)?,
    };
    let mut meanings = Vec::new();
    for name in args.names.iter().filter(|_| remote::caller().is_some()) {
        meanings.push((name.clone(), jobs::named(&list, std::slice::from_ref(name), true)?));
    }
    list.keep_only(&wanted);
    let is_one_job =
        matches!((&args.names[..], &wanted[..]), ([name], [id]) if id.is_named_by(name.as_str()));
    let may_be_more = remote::caller().is_some() && !is_one_job;
    let mut output = args.follow.then(|| LogCopier::new(&list, &wanted, may_be_more));
    let mut left = wanted.clone();
    loop {
        if let Some(id) = left.iter().find(|id| list.is_elsewhere(id)) {
            ensure!(remote::caller().is_some(), "job {id} has gone to another host; add --hosts");
            wanted.retain(|id| !list.is_elsewhere(id));
            left.retain(|id| !list.is_elsewhere(id));
        }
        if let Some(output) = &mut output {
            output.catch_up(&list, &wanted)?;
        }
        for id in left.extract_if(.., |id| list.job(id).end.is_some()) {
            // The user may well press Ctrl-C at this news, and submit again.
            if !args.quiet {
                report(&args, &list, &id);
            }
        }
        if left.is_empty() || give_up.passed() {
            break;
        }
        if !args.quiet && output.as_ref().is_none_or(LogCopier::is_of_several) {
            progress::draw(|| counts(&list, &wanted));
        }
        let next_reading = Deadline::after(output.is_some().then_some(READ_LOGS_EVERY));
        list.sleep(&site, give_up.min(next_reading), None);
    }
    progress::clear();
    if let Some(caller) = remote::caller() {
        tell_of_names(caller, &list, meanings);
    }
    if !left.is_empty() {
        if !args.quiet {
            cli::warn(format_args!("gave up: {}", counts(&list, &wanted)));
        }
        return Ok(GAVE_UP);
    }
    // A caller with several hosts may yet give up on another, and so tell nothing.
    if args.quiet && remote::caller().is_none() {
        wanted.iter().for_each(|id| report(&args, &list, id));
    }
    let Some((time, status)) = first_failure(wanted.iter().map(|id| list.job(id))) else {
        return Ok(0);
    };
    if wanted.iter().any(|id| !list.job(id).about.after.is_empty()) {
        // The cause may be a job that we have not been following.
        let all = JobList::read(&site, &[], Waking::Cheaply).unwrap_or(list);
        jobs::causes(&all, &wanted).iter().for_each(|id| report(&args, &all, id));
    }
    remote::caller().into_iter().for_each(|caller| caller.tell(&Note::Failed(time)));
    Ok(status)
}

/// For a caller with several hosts, which is to know whether any of them has a job of each name.
fn tell_of_names(caller: &CallerLink, list: &JobList, meanings: Vec<(Tag, Vec<ClaimId>)>) {
    for (name, ids) in meanings {
        if let Some(id) = ids.iter().find(|id| !list.is_elsewhere(id)) {
            let is_tag = !id.is_named_by(name.as_str());
            caller.tell(&Note::Found(Found { name, is_tag }));
        }
    }
}

/// Tells of a job's end, after which it counts no more against a later job with its tag.
fn report(args: &WaitArgs, list: &JobList, id: &ClaimId) {
    if !args.quiet {
        name_failures(list, id);
    }
    // A look, or a wait for everything, may come in the middle of a sweep.
    if !args.names.is_empty() && args.wait != Some(Duration::ZERO) {
        list.note_reported(id);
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
