//! `sge_shepherd`, which ties a process on this host to its job.

use crate::scheduler::JobId;
use crate::sys::Pid;
use crate::sys::file::read_text;
use crate::sys::process::{self, ProcessId};
use anyhow::{Context, Result};
use std::path::{Path, PathBuf};

const SHEPHERD: &str = "sge_shepherd";
const LARGEST_SPOOL_FILE: usize = 1 << 20;

/// The process that runs one job or task. It is found by its name and by being root's.
#[derive(Clone, Debug)]
pub struct Shepherd {
    pub process: ProcessId,
    pub job: JobId,
    /// This is `…/active_jobs/JOB.TASK`, or a folder below it for a parallel task.
    spool: PathBuf,
}

impl Shepherd {
    pub fn all() -> Result<Vec<Self>> {
        // A shepherd in a container belongs to another cluster, whose job numbers are not ours.
        let our_depth = process::namespace_depth(Pid::this());
        let found = process::roots_named(SHEPHERD)
            .into_iter()
            .filter(|process| process::namespace_depth(process.pid) == our_depth)
            .map(|process| (process, Self::of(process)));
        // A job's own process is called sge_shepherd too, in the moment before it starts.
        found
            .filter(|(process, _)| process.is_running())
            .filter_map(|(_, shepherd)| shepherd.transpose())
            .collect()
    }

    /// The shepherd that started this hook. Nothing in the hook's environment needs to be believed.
    pub fn above_us() -> Result<Self> {
        let found = Self::above(Pid::this(), &Self::all()?).cloned();
        found.context("not inside a Grid Engine hook; set this up as a root@ prolog or epilog")
    }

    /// The nearest of `all` among the process's ancestors.
    pub fn above(pid: Pid, all: &[Self]) -> Option<&Self> {
        process::lineage(pid).find_map(|ancestor| all.iter().find(|it| it.process == ancestor))
    }

    fn of(process: ProcessId) -> Result<Option<Self>> {
        let spool = std::fs::read_link(format!("/proc/{}/cwd", process.pid));
        let spool =
            spool.context("cannot tell which job an sge_shepherd runs; run this as root")?;
        let name = spool
            .iter()
            .skip_while(|part| *part != "active_jobs")
            .nth(1)
            .and_then(|name| name.to_str()?.split_once('.'));
        let job = name.and_then(|(number, task)| {
            Some(JobId { number: number.parse().ok()?, task: Some(task.parse().ok()?) })
        });
        Ok(job.map(|job| Self { process, job, spool }))
    }

    fn read(&self, name: impl AsRef<Path>) -> Option<String> {
        read_text(&self.spool.join(name), LARGEST_SPOOL_FILE).ok()
    }

    /// The extra group that marks the job's processes, even those that have daemonised.
    pub fn group(&self) -> Option<u32> {
        self.read("addgrpid")?.trim().parse().ok()
    }

    /// A parallel job's slots on this host, which is the first in its host file.
    pub fn local_slots(&self) -> Option<u32> {
        let hosts = self.read("pe_hostfile")?;
        let rows: Vec<Vec<&str>> =
            hosts.lines().map(|line| line.split_whitespace().collect()).collect();
        let here = rows.first()?.first()?;
        rows.iter()
            .filter(|row| row.first() == Some(here))
            .map(|row| row.get(1)?.parse::<u32>().ok())
            .sum()
    }
}
