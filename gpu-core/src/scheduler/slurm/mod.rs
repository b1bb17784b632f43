//! The questions that are put to Slurm 22.05 to 24.11.

mod gres;
mod processes;
mod squeue;

pub use processes::{
    job_of_step_daemon, parse_pids, step_daemon, traces_of_jobs, tracked_processes,
};

use super::{Client, JobId, SchedulerJob, output};
use crate::model::Fraction;
use crate::sys::host_name;
use anyhow::{Context, Result};
use gres::{NodeResources, Portion};
use jiff::Timestamp;

fn job_id(text: &str) -> Option<JobId> {
    text.parse().ok().map(|number| JobId { number, task: None })
}

/// The running and suspended jobs of this node. Some versions add those of all other nodes.
pub fn jobs(client: &Client) -> Result<Vec<SchedulerJob>> {
    let mut finished = client.run("squeue", &["--json", "--all", "--nodelist=localhost"])?;
    // The node's name in Slurm need not be its host name.
    if !finished.status.success() && finished.complaint().contains("Invalid node name") {
        finished = client.run("squeue", &["--json", "--all"])?;
    }
    parse_jobs(&output("squeue", finished)?)
}

/// Reads the output of `squeue --json`.
pub fn parse_jobs(json: &str) -> Result<Vec<SchedulerJob>> {
    // Slurm's `localhost` is the host name up to its first dot.
    let host = host_name();
    let node = host.split('.').next().unwrap_or_default();
    Ok(squeue::parse(json)?.iter().filter_map(|job| job.on(node)).collect())
}

/// What a job has been given on one node.
#[derive(Default)]
pub struct JobTerms {
    /// The part that it has of each of its GPUs, or `None` if it has them to itself.
    pub share: Option<Fraction>,
    pub end: Option<Timestamp>,
}

pub fn terms_of_job(client: &Client, job: JobId, node: &str) -> Result<JobTerms> {
    let (portion, end) = match portion_and_end(client, job, node) {
        // Slurm may be built without JSON, which does not matter where no GPU is ever divided.
        Err(_) if node_resources(client, node).is_ok_and(|node| !node.divides_gpus()) => {
            return Ok(JobTerms::default());
        }
        answer => answer?,
    };
    let share = match portion {
        Portion::Whole => None,
        Portion::Part(part) => Some(part),
        Portion::Units(units) => Some(node_resources(client, node)?.part(units)),
    };
    Ok(JobTerms { share, end })
}

fn portion_and_end(
    client: &Client,
    job: JobId,
    node: &str,
) -> Result<(Portion, Option<Timestamp>)> {
    let json = client.output("squeue", &["--json", "--all", &format!("--jobs={job}")])?;
    let jobs = squeue::parse(&json)?;
    let listed = jobs.iter().find(|listed| listed.id() == job);
    let listed = listed.context("squeue does not list the job")?;
    Ok((listed.grant_on(node)?.portion, listed.end()))
}

fn node_resources(client: &Client, node: &str) -> Result<NodeResources> {
    let arguments = ["--noheader", "--all", "--Node", "--format=%G", &format!("--nodes={node}")];
    let lines = client.output("sinfo", &arguments)?;
    // The line is repeated for each partition that the node is in.
    let line = lines.lines().next().with_context(|| format!("sinfo does not list node {node}"))?;
    NodeResources::parse(line.trim())
}

/// Whether the job has given up its resources. After an error it may well be running.
pub fn has_ended(client: &Client, job: JobId) -> Result<bool> {
    let finished = client
        .run("squeue", &["--noheader", "--all", "--format=%A %T", &format!("--jobs={job}")])?;
    if finished.complaint().contains("Invalid job id") {
        return Ok(true);
    }
    let states = output("squeue", finished)?;
    let mut own = states
        .lines()
        .filter_map(|line| line.trim().split_once(' '))
        .filter(|(id, _)| job_id(id) == Some(job));
    Ok(!own.any(|(_, state)| {
        ["RUNNING", "SUSPENDED", "STOPPED", "CONFIGURING", "RESIZING", "SIGNALING"].contains(&state)
    }))
}
