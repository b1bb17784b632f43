//! The schedulers' jobs, each with the GPU processes that belong to it.
//!
//! A job whose grant cannot be read puts its own processes in doubt, and all others are judged as
//! usual. Only if there is no telling which processes are its own does the doubt reach further.

use super::answers::{Allotment, Grantee, SourceAnswers};
use anyhow::Result;
use gpu_core::scheduler::sge::{self, Shepherd};
use gpu_core::scheduler::{Client, JobId, SchedulerJob, slurm};
use gpu_core::sys::process::{self, Identity, ProcessId};
use std::collections::{BTreeMap, BTreeSet};

/// The GPU processes of each job.
type Members = BTreeMap<JobId, BTreeSet<ProcessId>>;

pub fn of_slurm(client: &Client, on_gpus: &[Identity], answers: &mut SourceAnswers) -> Result<()> {
    let tracked = slurm::tracked_processes(client)?;
    let jobs = slurm::jobs(client)?;
    let mut members = Members::new();
    for who in on_gpus {
        // proctrack/linuxproc loses a process that daemonises, and a list may be cut short.
        let job = tracked.get(&who.id.pid).copied().or_else(|| {
            let traced = slurm::traces_of_jobs(who.id.pid).into_iter().find(|id| {
                jobs.iter().any(|job| job.id == *id && may_own(who, job))
                    && (tracked.values().any(|job| job == id) || slurm::step_daemon(*id).is_some())
            });
            let mut ancestors = process::lineage(who.id.pid);
            traced.or_else(|| ancestors.find_map(|it| slurm::job_of_step_daemon(it.pid)))
        });
        if let Some(job) = job {
            members.entry(job).or_default().insert(who.id);
        }
    }
    for job in jobs {
        let processes = members.remove(&job.id).unwrap_or_default();
        add_job(answers, format!("Slurm job {}", job.id), job.gpus, processes);
    }
    doubt_unlisted_jobs(answers, "Slurm", members);
    Ok(())
}

pub fn of_sge(
    client: &Client,
    resource: &str,
    on_gpus: &[Identity],
    answers: &mut SourceAnswers,
) -> Result<()> {
    let shepherds = Shepherd::all()?;
    let jobs = sge::jobs(client, resource, None)?;
    let mut members = members_of_shepherds(&shepherds, on_gpus);
    let in_jobs: BTreeSet<ProcessId> = members.values().flatten().copied().collect();
    for job in jobs {
        let name = format!("Grid Engine job {}", job.id);
        if shepherds.iter().any(|shepherd| shepherd.job == job.id) {
            add_job(answers, name, job.gpus, members.remove(&job.id).unwrap_or_default());
            continue;
        }
        // Tasks that MPI starts through ssh have no shepherd here, and are known only by their owner.
        let owned = on_gpus.iter().filter(|who| may_own(who, &job)).map(|who| who.id);
        let tasks = owned.filter(|id| !in_jobs.contains(id)).collect();
        match (job.gpus, job.owner) {
            (Ok(devices), Ok(owner)) => {
                answers.allotments.push(Allotment { name, to: Grantee::User(owner), devices });
            }
            (Ok(0), Err(_)) => {}
            (Ok(_), Err(owner)) => {
                let why = format!("its owner `{owner}` is unknown on this host");
                add_job(answers, name, Err(why), tasks);
            }
            (Err(why), _) => add_job(answers, name, Err(why), tasks),
        }
    }
    doubt_unlisted_jobs(answers, "Grid Engine", members);
    Ok(())
}

fn may_own(who: &Identity, job: &SchedulerJob) -> bool {
    job.owner.is_err() || job.owner == Ok(who.owner)
}

fn members_of_shepherds(shepherds: &[Shepherd], on_gpus: &[Identity]) -> Members {
    let mut members = Members::new();
    if shepherds.is_empty() {
        return members;
    }
    let job_of_group: BTreeMap<u32, JobId> =
        shepherds.iter().filter_map(|shepherd| Some((shepherd.group()?, shepherd.job))).collect();
    for Identity { id, .. } in on_gpus {
        let groups = process::status_numbers(id.pid, "Groups").unwrap_or_default();
        let by_group = groups.iter().find_map(|group| job_of_group.get(group).copied());
        if let Some(job) = by_group.or_else(|| Some(Shepherd::above(id.pid, shepherds)?.job)) {
            members.entry(job).or_default().insert(*id);
        }
    }
    members
}

fn add_job(
    answers: &mut SourceAnswers,
    name: String,
    gpus: Result<usize, String>,
    mut processes: BTreeSet<ProcessId>,
) {
    let devices = gpus.unwrap_or_else(|why| {
        let doubtful = std::mem::take(&mut processes);
        answers.doubtful.extend(doubtful.into_iter().map(|id| (id, format!("{name} ({why})"))));
        // The job may have a GPU to spare, and a container that it has started may be using it.
        1
    });
    answers.allotments.push(Allotment { name, to: Grantee::Job(processes), devices });
}

/// A job that is not listed is starting, ending, or hidden from us.
fn doubt_unlisted_jobs(answers: &mut SourceAnswers, scheduler: &str, members: Members) {
    for (job, processes) in members {
        let name = format!("{scheduler} job {job}");
        answers.doubtful.extend(processes.into_iter().map(|id| (id, name.clone())));
    }
}
