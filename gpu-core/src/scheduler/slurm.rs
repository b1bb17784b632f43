//! Slurm 22.05 to 24.11: `squeue --json`, the only output in which users' text is escaped,
//! and `scontrol listpids`.

use super::{Client, Job, JobId, output};
use crate::sys::process::{self, ProcessId};
use crate::sys::{Pid, Uid};
use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use std::collections::BTreeMap;

#[derive(Deserialize)]
struct Queue {
    #[serde(default)]
    errors: Vec<serde_json::Value>,
    jobs: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    job_id: u64,
    user_id: Uid,
    job_state: States,
    /// One for each node.
    gres_detail: Vec<String>,
}

/// A list from 23.11 on.
#[derive(Deserialize)]
#[serde(untagged)]
enum States {
    One(String),
    Many(Vec<String>),
}

fn job_id(text: &str) -> Option<JobId> {
    text.parse().ok().map(|number| JobId { number, task: None })
}

pub fn jobs(client: &Client) -> Result<Vec<Job>> {
    let mut finished = client.run("squeue", &["--json", "--all", "--nodelist=localhost"])?;
    // The node's name in Slurm need not be its host name.
    if !finished.status.success() && finished.complaint().contains("Invalid node name") {
        finished = client.run("squeue", &["--json", "--all"])?;
    }
    parse_jobs(&output("squeue", finished)?)
}

pub fn parse_jobs(json: &str) -> Result<Vec<Job>> {
    let queue: Queue = serde_json::from_str(json).context("squeue's answer is not understood")?;
    // 22.05 exits 0 with no jobs when the controller is down.
    if let Some(error) = queue.errors.first() {
        bail!("squeue failed: {}", error["description"].as_str().unwrap_or("it reports an error"));
    }
    let holds_resources = |entry: &&Entry| {
        let states = match &entry.job_state {
            States::One(state) => std::slice::from_ref(state),
            States::Many(states) => states,
        };
        // A completing job's GPUs are no longer shown, though its processes may still be there.
        !states.iter().any(|state| state == "COMPLETING")
            && states.iter().any(|state| state == "RUNNING" || state == "SUSPENDED")
    };
    let job = |entry: &Entry| {
        let per_node: Result<Vec<usize>> =
            entry.gres_detail.iter().map(|detail| gpus_in(detail)).collect();
        Ok(Job {
            id: JobId { number: entry.job_id, task: None },
            owner: entry.user_id,
            gpus: per_node?.into_iter().max().unwrap_or(0),
        })
    };
    queue.jobs.iter().filter(holds_resources).map(job).collect()
}

/// Counts the GPUs in `gpu:a100:2(IDX:0,2),nic:1`. Parts of a GPU count as whole ones.
fn gpus_in(detail: &str) -> Result<usize> {
    let mut depth = 0_i32;
    let outside_brackets = |c: char| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        c == ',' && depth == 0
    };
    let mut total = 0_usize;
    for gres in detail.split(outside_brackets).filter(|gres| !gres.is_empty()) {
        let (head, brackets) = gres.split_once('(').unwrap_or((gres, ""));
        let fields: Vec<&str> =
            head.trim_start_matches("gres").trim_start_matches([':', '/']).split(':').collect();
        let counted = brackets.strip_prefix("CNT:").map(|rest| rest.trim_end_matches(')'));
        let amount = || counted.or(fields.last().copied())?.parse::<usize>().ok();
        let devices = match fields[0] {
            "mps" => Some(1),
            "gpu" | "shard" => amount(),
            // A count without device files, such as a site's `gpumem`, is no GPU.
            name if name.starts_with(|c: char| c.is_ascii_alphabetic())
                && (counted.is_some() || !name.contains("gpu")) =>
            {
                Some(0)
            }
            _ => None,
        };
        total = total.saturating_add(
            devices.with_context(|| format!("squeue's resource `{gres}` is not understood"))?,
        );
    }
    Ok(total)
}

/// The job of each process that Slurm tracks on this node. Needs no controller.
pub fn tracked_processes(client: &Client) -> Result<BTreeMap<Pid, JobId>> {
    let finished = client.run("scontrol", &["listpids"])?;
    // It then prints the header alone, and exits 1.
    if finished.complaint().contains("No job steps exist on this node") {
        return Ok(BTreeMap::new());
    }
    parse_pids(&output("scontrol listpids", finished)?)
}

pub fn parse_pids(table: &str) -> Result<BTreeMap<Pid, JobId>> {
    let mut rows = table
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>())
        .filter(|row| !row.is_empty());
    let whole = table.ends_with('\n')
        && rows.next().is_some_and(|header| header.starts_with(&["PID", "JOBID"]));
    ensure!(whole, "scontrol listpids gave no whole table");
    let mut jobs = BTreeMap::new();
    for row in rows {
        let read =
            || Some((row[0].parse::<i64>().ok()?, job_id(row.get(1).filter(|_| row.len() >= 5)?)?));
        let (pid, job) = read().with_context(|| {
            format!("scontrol listpids's line `{}` is not understood", row.join(" "))
        })?;
        // A task that has ended is listed as -1.
        jobs.extend(u32::try_from(pid).ok().map(|pid| (Pid(pid), job)));
    }
    Ok(jobs)
}

/// The jobs that a process which Slurm has lost track of seems to come from. Its owner can forge
/// the variable, so this may only ever spare it.
pub fn traces_of_jobs(pid: Pid) -> Vec<JobId> {
    let groups = process::cgroups(pid);
    let by_cgroup = groups.split(['/', '\n']).filter_map(|part| job_id(part.strip_prefix("job_")?));
    let by_variable =
        process::environment(pid).into_iter().filter(|(name, _)| name == "SLURM_JOB_ID");
    by_cgroup.chain(by_variable.filter_map(|(_, value)| job_id(value.to_str()?))).collect()
}

/// The job that a process serves, if it is a step daemon. Anybody can copy the title, but not the owner.
pub fn job_of_step_daemon(pid: Pid) -> Option<JobId> {
    let title = process::command_line(pid)?;
    let (number, _) = title.strip_prefix("slurmstepd: [")?.split_once('.')?;
    job_id(number).filter(|_| process::identify(pid).is_some_and(|daemon| daemon.owner.is_root()))
}

pub fn step_daemon(job: JobId) -> Option<ProcessId> {
    process::roots_named("slurmstepd")
        .into_iter()
        .find(|daemon| job_of_step_daemon(daemon.pid) == Some(job))
}

/// An error is no answer: the job may well be running.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_a_nodes_resources_is_counted() {
        let cases = [
            ("", 0),
            ("gpu:a100:2(IDX:0,2)", 2),
            ("gpu:1(IDX:3)", 1),
            ("gpu:a100:1(IDX:0),gpu:v100:2(IDX:2-3),nic:1(IDX:0)", 3),
            ("gpu(CNT:2)", 2),
            ("gpu:1g.10gb:1(IDX:4)", 1),
            ("shard:a100:1(0/4,1/4)", 1),
            ("mps:50(IDX:0)", 1),
            ("gpu:1(IDX:0),gpumem(CNT:40G)", 1),
            ("bandwidth:lustre(CNT:4G)", 0),
        ];
        for (detail, gpus) in cases {
            assert_eq!(gpus_in(detail).unwrap(), gpus, "{detail}");
        }
        for detail in ["gpu:a100", "gpu:a100:x(IDX:0)", "(IDX:0)", "gpus=2"] {
            assert!(gpus_in(detail).is_err(), "{detail}");
        }
    }
}
