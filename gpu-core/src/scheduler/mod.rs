//! What Slurm and Grid Engine have granted, for gpu-reap and `gpu-claim --job`.
//!
//! A missing job looks like a job without a grant, so nothing is ever dropped from an answer. One
//! that is cut short or malformed is an error. But each job's entry holds what its submitter
//! typed, and one odd request must not switch the tools off for everybody. So a job that cannot
//! be read is listed with the reason, and the others are read as usual.

pub mod sge;
pub mod slurm;

use crate::config::Config;
use crate::sys::Uid;
use crate::sys::command::{self, Finished};
use anyhow::{Context, Result, ensure};
use std::ffi::OsString;
use std::fmt;
use std::process::Command;
use std::time::Duration;

/// Slurm 22.05 ignores filters, and prints about 4 KiB for every job of the cluster.
const LARGEST_ANSWER: usize = 512 << 20;
const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// A scheduler's commands inherit only these. Others, such as `SQUEUE_USERS`, silently hide jobs.
const INHERITED: [&str; 7] = [
    "PATH",
    "LD_LIBRARY_PATH",
    "SLURM_CONF",
    "SLURM_CONF_SERVER",
    "SGE_ROOT",
    "SGE_CELL",
    "SGE_QMASTER_PORT",
];

/// Slurm's job number, or Grid Engine's with its task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct JobId {
    pub number: u64,
    pub task: Option<u64>,
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.task {
            Some(task) => write!(f, "{}.{task}", self.number),
            None => self.number.fmt(f),
        }
    }
}

/// A job that holds its resources.
#[derive(Clone, Debug, PartialEq)]
pub struct SchedulerJob {
    pub id: JobId,
    /// An owner who is not known on this host is given as the scheduler has it.
    pub owner: Result<Uid, String>,
    /// This is never fewer than the job has on this host. For a job on several hosts it may be more.
    /// One that could not be read has the reason here, and may hold any number.
    pub gpus: Result<usize, String>,
}

/// Runs a scheduler's commands, each with a time limit and a clean environment.
#[derive(Clone, Debug)]
pub struct Client {
    environment: Vec<(OsString, OsString)>,
    timeout: Duration,
}

impl Client {
    /// `inherited` must come from somebody whom the caller trusts.
    pub fn new(config: &Config, inherited: impl IntoIterator<Item = (OsString, OsString)>) -> Self {
        let mut environment = vec![("PATH".into(), SYSTEM_PATH.into())];
        environment.extend(
            inherited.into_iter().filter(|(name, _)| INHERITED.iter().any(|known| name == known)),
        );
        environment.extend(
            config.scheduler_environment.iter().map(|(name, value)| (name.into(), value.into())),
        );
        Self { environment, timeout: config.scheduler_timeout }
    }

    fn output(&self, program: &str, arguments: &[&str]) -> Result<String> {
        output(program, self.run(program, arguments)?)
    }

    fn run(&self, program: &str, arguments: &[&str]) -> Result<Finished> {
        let mut command = Command::new(program);
        command.args(arguments).env_clear().envs(self.environment.clone()).current_dir("/");
        command::run(&mut command, &[], self.timeout, LARGEST_ANSWER).context(program.to_owned())
    }
}

fn output(program: &str, finished: Finished) -> Result<String> {
    ensure!(finished.status.success(), "{program} failed: {}", finished.complaint());
    Ok(String::from_utf8_lossy(&finished.stdout).into_owned())
}
