//! The schedulers' jobs, each with the GPU processes that belong to it.
//!
//! A job whose grant cannot be read puts its own processes in doubt, and all others are judged as
//! usual. Only if there is no telling which processes are its own does the doubt reach further.

use super::{Allotment, Answers, Grantee};
use crate::usage::Use;
use anyhow::Result;
use gpu_core::scheduler::sge::{self, Shepherd};
use gpu_core::scheduler::{Client, JobId, UnreadableJob, slurm};
use gpu_core::sys::process::{self, ProcessId};
use gpu_core::sys::{Uid, user};
use std::collections::{BTreeMap, BTreeSet};

/// The GPU processes of each job.
type Members = BTreeMap<JobId, BTreeSet<ProcessId>>;

pub fn of_slurm(client: &Client, uses: &[Use], answers: &mut Answers) -> Result<()> {
    let tracked = slurm::tracked_processes(client)?;
    let listing = slurm::listing(client)?;
    let may_own = |user: Uid, id: JobId| {
        let may_be_users = |job: &UnreadableJob| job.owner.is_none_or(|owner| owner == user);
        listing.jobs.iter().any(|job| job.id == id && job.owner == user)
            || listing.unreadable.iter().any(|job| job.id == id && may_be_users(job))
    };
    let has_step_here =
        |id: JobId| tracked.values().any(|job| *job == id) || slurm::step_daemon(id).is_some();
    let mut members = Members::new();
    for who in uses.iter().filter_map(|used| used.process.identity.as_ref()) {
        // proctrack/linuxproc loses a process that daemonises, and a list may be cut short.
        let traced = || {
            let mut traces = slurm::traces_of_jobs(who.id.pid).into_iter();
            traces.find(|id| may_own(who.owner, *id) && has_step_here(*id))
        };
        let by_ancestor = || {
            process::lineage(who.id.pid)
                .find_map(|ancestor| slurm::job_of_step_daemon(ancestor.pid))
        };
        if let Some(job) = tracked.get(&who.id.pid).copied().or_else(traced).or_else(by_ancestor) {
            members.entry(job).or_default().insert(who.id);
        }
    }

    let mut tally = Tally { scheduler: "Slurm", members, answers };
    for job in &listing.jobs {
        tally.allot_to_members(job.id, job.gpus);
    }
    for job in &listing.unreadable {
        tally.doubt_members(job.id, &job.why);
    }
    tally.doubt_unlisted_jobs();
    Ok(())
}

pub fn of_sge(client: &Client, resource: &str, uses: &[Use], answers: &mut Answers) -> Result<()> {
    let shepherds = Shepherd::all()?;
    let listing = sge::listing(client, resource)?;
    let members = members_of_shepherds(&shepherds, uses);
    let has_shepherd = |id: JobId| shepherds.iter().any(|shepherd| shepherd.job == id);
    let in_jobs: BTreeSet<ProcessId> = members.values().flatten().copied().collect();
    // Tasks that MPI starts through ssh have no shepherd here, and are known only by their owner.
    let outside_jobs = |owner: Option<Uid>| {
        let everybody = uses.iter().filter_map(|used| used.process.identity.as_ref());
        let owned = everybody.filter(|who| owner.is_none_or(|owner| owner == who.owner));
        owned.map(|who| who.id).filter(|id| !in_jobs.contains(id)).collect()
    };

    let mut tally = Tally { scheduler: "Grid Engine", members, answers };
    for job in &listing.jobs {
        let gpus = job.gpus(job.slots);
        if has_shepherd(job.id) {
            tally.allot_to_members(job.id, gpus);
            continue;
        }
        match user::parse(&job.owner) {
            Ok(owner) => tally.allot(job.id, Grantee::User(owner), gpus),
            Err(_) if gpus == 0 => {}
            Err(_) => {
                let why = format!("its owner `{}` is unknown on this host", job.owner);
                tally.doubt(job.id, &why, outside_jobs(None));
            }
        }
    }
    for job in &listing.unreadable {
        if has_shepherd(job.id) {
            tally.doubt_members(job.id, &job.why);
        } else {
            tally.doubt(job.id, &job.why, outside_jobs(job.owner));
        }
    }
    tally.doubt_unlisted_jobs();
    Ok(())
}

fn members_of_shepherds(shepherds: &[Shepherd], uses: &[Use]) -> Members {
    let mut members = Members::new();
    if shepherds.is_empty() {
        return members;
    }
    let job_of_group: BTreeMap<u32, JobId> =
        shepherds.iter().filter_map(|shepherd| Some((shepherd.group()?, shepherd.job))).collect();
    for id in uses.iter().filter_map(Use::id) {
        let groups = process::status_numbers(id.pid, "Groups").unwrap_or_default();
        let by_group = groups.iter().find_map(|group| job_of_group.get(group).copied());
        let by_ancestor = || {
            let shepherd = process::lineage(id.pid)
                .find_map(|ancestor| shepherds.iter().find(|one| one.process == ancestor));
            shepherd.map(|shepherd| shepherd.job)
        };
        if let Some(job) = by_group.or_else(by_ancestor) {
            members.entry(job).or_default().insert(id);
        }
    }
    members
}

/// Adds one scheduler's jobs to the answers.
struct Tally<'a> {
    scheduler: &'static str,
    /// The processes of the jobs that have not been added yet.
    members: Members,
    answers: &'a mut Answers,
}

impl Tally<'_> {
    fn name(&self, job: JobId) -> String {
        format!("{} job {job}", self.scheduler)
    }

    fn allot(&mut self, job: JobId, to: Grantee, devices: usize) {
        self.answers.allotments.push(Allotment { name: self.name(job), to, devices });
    }

    fn allot_to_members(&mut self, job: JobId, devices: usize) {
        let processes = self.members.remove(&job).unwrap_or_default();
        self.allot(job, Grantee::Job(processes), devices);
    }

    fn doubt(&mut self, job: JobId, why: &str, processes: BTreeSet<ProcessId>) {
        let name = format!("{} ({why})", self.name(job));
        self.answers.doubtful.extend(processes.into_iter().map(|process| (process, name.clone())));
        // The job may have a GPU to spare, and a container that it has started may be using it.
        self.allot(job, Grantee::Job(BTreeSet::new()), 1);
    }

    fn doubt_members(&mut self, job: JobId, why: &str) {
        let processes = self.members.remove(&job).unwrap_or_default();
        self.doubt(job, why, processes);
    }

    /// Puts the processes of unlisted jobs in doubt. Such a job is starting, ending, or hidden from
    /// us.
    fn doubt_unlisted_jobs(self) {
        for (job, processes) in &self.members {
            let name = self.name(*job);
            self.answers.doubtful.extend(processes.iter().map(|process| (*process, name.clone())));
        }
    }
}
