//! Which of Slurm's jobs a process on this node belongs to.

use super::job_id;
use crate::scheduler::{Client, JobId, output};
use crate::sys::Pid;
use crate::sys::process::{self, ProcessId};
use anyhow::{Context, Result, ensure};
use std::collections::BTreeMap;

/// The job of each process that Slurm tracks on this node. This works without the controller.
pub fn tracked_processes(client: &Client) -> Result<BTreeMap<Pid, JobId>> {
    let finished = client.run("scontrol", &["listpids"])?;
    // On a node without jobs, scontrol prints the header alone and exits 1.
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
        let read = || match row[..] {
            [pid, job, _step, _local, _global, ..] => {
                Some((pid.parse::<i64>().ok()?, job_id(job)?))
            }
            _ => None,
        };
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
    let by_cgroup = by_cgroup.chain(job_folder(&groups).and_then(job_with_folder));
    let by_variable =
        process::environment(pid).into_iter().filter(|(name, _)| name == "SLURM_JOB_ID");
    by_cgroup.chain(by_variable.filter_map(|(_, value)| job_id(value.to_str()?))).collect()
}

/// The name of the job's own folder under cgroup v2. From 26.05 on it does not hold the job's number.
fn job_folder(cgroups: &str) -> Option<&str> {
    cgroups.split_once("slurmstepd.scope/")?.1.split(['/', '\n']).next()
}

/// A job's step daemons run below its folder too.
fn job_with_folder(folder: &str) -> Option<JobId> {
    let daemons = process::roots_named("slurmstepd").into_iter().map(|daemon| daemon.pid);
    daemons
        .filter(|pid| job_folder(&process::cgroups(*pid)) == Some(folder))
        .find_map(job_of_step_daemon)
}

/// The job that a process serves, if it is a step daemon. Anybody can copy a daemon's title, so
/// the process must also be root's.
pub fn job_of_step_daemon(pid: Pid) -> Option<JobId> {
    let title = process::command_line(pid)?;
    let (number, _) = title.strip_prefix("slurmstepd: [")?.split_once('.')?;
    if !process::identify(pid)?.owner.is_root() {
        return None;
    }
    job_id(number)
}

/// Any step daemon of the job on this node. An allocation may have none between its steps.
pub fn step_daemon(job: JobId) -> Option<ProcessId> {
    process::roots_named("slurmstepd")
        .into_iter()
        .find(|daemon| job_of_step_daemon(daemon.pid) == Some(job))
}

#[cfg(test)]
mod tests {
    use super::job_folder;

    #[test]
    fn a_job_and_its_step_daemon_have_one_folder_whatever_it_is_called() {
        let job = "0::/system.slice/n1_slurmstepd.scope/sEKNKTV3WPV500/step_0/user/task_0\n";
        let daemon = "0::/system.slice/n1_slurmstepd.scope/sEKNKTV3WPV500/step_extern/slurm\n";
        assert_eq!([job, daemon].map(job_folder), [Some("sEKNKTV3WPV500"); 2]);
        assert_eq!(job_folder("0::/user.slice/session-1.scope\n"), None);
    }
}
