//! Which jobs a name stands for.

use super::list::JobList;
use super::record::{Job, JobState};
use crate::config::variable;
use crate::model::{ClaimId, JobTimes, Named, Pid, Tag, Uid, latest_round, named_by};
use crate::remote;
use crate::sys::{clock, process};
use anyhow::{Result, ensure};
use jiff::Timestamp;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

/// The jobs that `names` stand for, in the order of their submission. A batch stands for its lines.
/// If they are to be waited for, those that cannot end before we do are left out.
pub fn named(list: &JobList, names: &[Tag], to_wait: bool) -> Result<Vec<ClaimId>> {
    let elsewhere = remote::caller().and_then(|caller| caller.call.namesakes.as_ref());
    let mut all = Vec::new();
    for name in names {
        let here = namesakes(list, name, to_wait)?;
        let others = elsewhere.into_iter().flatten().filter(|(its, _)| its == name);
        let others = others.flat_map(|(_, jobs)| jobs);
        let round = latest_round(here.iter().chain(others).cloned().collect());
        all.extend(here.iter().filter(|job| round.contains(&job.id)).map(|job| list.job(&job.id)));
    }
    Ok(in_order(without_lines_of_batches(all)))
}

/// All jobs that have the name, of whatever round.
pub fn namesakes(list: &JobList, name: &Tag, to_wait: bool) -> Result<Vec<JobTimes>> {
    let mut jobs = meant_by(list, name)?;
    // A caller with several hosts sees for itself whether any of them knows the name.
    if jobs.is_empty() && remote::caller().is_some() {
        return Ok(Vec::new());
    }
    ensure!(
        !jobs.is_empty(),
        "you have no job with the ID or tag `{name}`; `gpu-ls jobs` lists yours"
    );
    let around_us = if to_wait { waiting_for_us(list) } else { BTreeSet::new() };
    jobs.retain(|job| !around_us.contains(&job.id));
    ensure!(!jobs.is_empty(), "`{name}` cannot end before this command does; name another job");
    let heard = times_heard(list);
    let times = jobs.into_iter().map(|job| JobTimes {
        id: job.id.clone(),
        submitted: job.submitted,
        ended: job.end.as_ref().map(|_| job.last_seen),
        heard: heard.get(&job.id).copied(),
    });
    Ok(times.collect())
}

/// Every job and batch that has yet to end, and that can end before we do.
pub fn unfinished(list: &JobList) -> Vec<ClaimId> {
    let around_us = waiting_for_us(list);
    let jobs = list.all().filter(|job| job.end.is_none() && !job.is_a_line());
    in_order(jobs.filter(|job| !around_us.contains(&job.id)).collect())
}

/// The failures for which these jobs were cancelled, however far back in a chain.
pub fn causes(list: &JobList, ids: &[ClaimId]) -> Vec<ClaimId> {
    let mut seen: BTreeSet<&ClaimId> = ids.iter().collect();
    let mut to_explain: Vec<&Job> = ids.iter().filter_map(|id| list.find(id)).collect();
    let mut causes = Vec::new();
    while let Some(job) = to_explain.pop() {
        for earlier in job.about.after.iter().filter_map(|id| list.find(id)) {
            if earlier.end.as_ref().is_some_and(|end| !end.is_success()) && seen.insert(&earlier.id)
            {
                to_explain.push(earlier);
                causes.push(earlier);
            }
        }
    }
    in_order(causes)
}

/// When the owner heard how each job ends. To hear of a failure is to hear of the jobs that it
/// cancels, or a chain could not be run again under its tags.
fn times_heard(list: &JobList) -> BTreeMap<&ClaimId, Timestamp> {
    let mut jobs: Vec<&Job> = list.all().collect();
    jobs.sort_by_key(|job| job.submitted);
    let mut heard = BTreeMap::new();
    for job in jobs {
        let earlier = job.about.after.iter().filter_map(|id| list.find(id));
        let doomed = earlier.filter(|it| it.state() != JobState::Succeeded);
        let told =
            doomed.filter_map(|it| heard.get(&it.id).copied()).filter(|at| *at > job.submitted);
        let first = told.chain(job.reported).min();
        heard.extend(first.map(|at| (&job.id, at)));
    }
    heard
}

fn in_order(mut jobs: Vec<&Job>) -> Vec<ClaimId> {
    jobs.sort_by_key(|job| (job.submitted, &job.id));
    jobs.dedup_by_key(|job| job.id.clone());
    jobs.into_iter().map(|job| job.id.clone()).collect()
}

fn meant_by<'a>(list: &'a JobList, name: &Tag) -> Result<Vec<&'a Job>> {
    // A later run has an ID of its own, which names the job too.
    let mut by_id = BTreeMap::new();
    for job in list.all() {
        let later_runs = (2..=job.runs).map(|run| job.id.part(run));
        by_id.extend(later_runs.chain([job.id.clone()]).map(|id| (id, job)));
    }
    let all = by_id.iter().map(|(id, job)| Named { id: id.clone(), ..job.named() });
    let found = named_by(name, Uid::effective(), all.collect())?;
    let mut jobs = without_lines_of_batches(found.iter().map(|it| by_id[&it.id]).collect());
    // A batch that has been started again, as with `--resume`, takes the place of its earlier self.
    let batches: BTreeSet<ClaimId> = jobs.iter().map(|job| job.id.root()).collect();
    let batches: Vec<&Job> =
        batches.iter().map(|id| list.job(id)).filter(|it| it.about.is_batch).collect();
    jobs.retain(|job| {
        !batches.iter().any(|later| takes_the_place_of(later, list.job(&job.id.root())))
    });
    Ok(jobs)
}

fn takes_the_place_of(later: &Job, earlier: &Job) -> bool {
    earlier.about.is_batch
        && earlier.end.is_some()
        && earlier.last_seen <= later.submitted
        && earlier.id != later.id
        && earlier.about.command != "-"
        && (&earlier.about.command, &earlier.about.folder)
            == (&later.about.command, &later.about.folder)
        && log_folder(earlier) == log_folder(later)
}

fn log_folder(batch: &Job) -> Option<PathBuf> {
    let folder = batch.about.log.as_ref()?;
    Some(std::fs::canonicalize(folder).unwrap_or(folder.into()))
}

fn without_lines_of_batches(mut jobs: Vec<&Job>) -> Vec<&Job> {
    let ids: BTreeSet<&ClaimId> = jobs.iter().map(|job| &job.id).collect();
    jobs.retain(|job| !job.is_a_line() || !ids.contains(&job.id.root()));
    jobs
}

/// The jobs that we run in, and those that are to start after them.
fn waiting_for_us(list: &JobList) -> BTreeSet<ClaimId> {
    let above: Vec<_> = process::lineage(Pid::this()).map(Some).collect();
    let ours: Option<ClaimId> = variable("GPU_CLAIM", str::parse).unwrap_or_default();
    let is_around_us = |job: &&Job| {
        (above.contains(&job.about.process) && job.about.boot == Some(clock::this_boot()))
            || ours.iter().any(|id| id.is_named_by(job.id.as_str()))
    };
    let mut unfinished: Vec<&Job> = list.all().filter(|job| job.end.is_none()).collect();
    let mut found: BTreeSet<ClaimId> =
        unfinished.iter().copied().filter(is_around_us).map(|job| job.id.clone()).collect();
    // A job can only be after earlier ones.
    unfinished.sort_by_key(|job| job.submitted);
    for job in unfinished {
        if job.about.after.iter().any(|id| found.contains(id)) {
            found.insert(job.id.clone());
        }
    }
    found
}
