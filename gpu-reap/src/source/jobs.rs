//! The schedulers' jobs, each with the GPU processes that belong to it.

use super::{Allotment, Answers, Grantee};
use crate::usage::Use;
use anyhow::Result;
use gpu_core::scheduler::sge::{self, Shepherd};
use gpu_core::scheduler::{Client, Job, JobId, slurm};
use gpu_core::sys::process::{self, ProcessId};
use std::collections::{BTreeMap, BTreeSet};

type Members = BTreeMap<JobId, BTreeSet<ProcessId>>;

pub fn of_slurm(client: &Client, uses: &[Use], answers: &mut Answers) -> Result<()> {
    let tracked = slurm::tracked_processes(client)?;
    let jobs = slurm::jobs(client)?;
    let mut members = Members::new();
    for who in uses.iter().filter_map(|used| used.process.identity.as_ref()) {
        // proctrack/linuxproc loses a process that daemonises, and a list may be cut short.
        let traced = || {
            let own = |id: &JobId| {
                jobs.iter().any(|job| job.id == *id && job.owner == who.owner)
                    && (tracked.values().any(|job| job == id) || slurm::step_daemon(*id).is_some())
            };
            slurm::traces_of_jobs(who.id.pid).into_iter().find(own)
        };
        let by_ancestor = || {
            process::lineage(who.id.pid)
                .find_map(|ancestor| slurm::job_of_step_daemon(ancestor.pid))
        };
        if let Some(job) = tracked.get(&who.id.pid).copied().or_else(traced).or_else(by_ancestor) {
            members.entry(job).or_default().insert(who.id);
        }
    }
    allot("Slurm", &jobs, members, answers);
    Ok(())
}

pub fn of_sge(client: &Client, resource: &str, uses: &[Use], answers: &mut Answers) -> Result<()> {
    let shepherds: Vec<_> =
        Shepherd::all()?.into_iter().map(|shepherd| (shepherd.group(), shepherd)).collect();
    let jobs: Vec<Job> =
        sge::jobs(client, resource)?.iter().map(sge::Listed::job).collect::<Result<_>>()?;
    let mut members = Members::new();
    for id in uses.iter().filter_map(Use::id).filter(|_| !shepherds.is_empty()) {
        let groups = process::status_numbers(id.pid, "Groups").unwrap_or_default();
        let by_group =
            shepherds.iter().find(|(group, _)| group.is_some_and(|group| groups.contains(&group)));
        let by_ancestor = || {
            process::lineage(id.pid).find_map(|ancestor| {
                shepherds.iter().find(|(_, shepherd)| shepherd.process == ancestor)
            })
        };
        if let Some((_, shepherd)) = by_group.or_else(by_ancestor) {
            members.entry(shepherd.job).or_default().insert(id);
        }
    }
    let has_shepherd = |job: &Job| shepherds.iter().any(|(_, shepherd)| shepherd.job == job.id);
    let (here, elsewhere): (Vec<Job>, Vec<Job>) = jobs.into_iter().partition(has_shepherd);
    // Tasks that MPI starts through ssh have no shepherd here, and can be known only by their owner.
    for job in elsewhere {
        answers.allotments.push(Allotment {
            name: format!("Grid Engine job {}", job.id),
            to: Grantee::User(job.owner),
            devices: job.gpus,
        });
    }
    allot("Grid Engine", &here, members, answers);
    Ok(())
}

fn allot(scheduler: &str, jobs: &[Job], mut members: Members, answers: &mut Answers) {
    let name = |id: JobId| format!("{scheduler} job {id}");
    for job in jobs {
        let processes = members.remove(&job.id).unwrap_or_default();
        answers.allotments.push(Allotment {
            name: name(job.id),
            to: Grantee::Job(processes),
            devices: job.gpus,
        });
    }
    // The job is starting, ending, or hidden from us.
    for (id, processes) in members {
        answers.doubtful.extend(processes.into_iter().map(|process| (process, name(id))));
    }
}
