//! What Slurm and Grid Engine have granted, for gpu-reap and `gpu-claim --job`.
//! An answer that is not understood in full is an error, never an empty queue.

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
/// All that a scheduler's commands inherit. Others, such as `SQUEUE_USERS`, silently hide jobs.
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
pub struct Job {
    pub id: JobId,
    pub owner: Uid,
    /// Never fewer than it has on this host. For a job on several hosts it may be more.
    pub gpus: usize,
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

    fn run(&self, program: &str, arguments: &[&str]) -> Result<Finished> {
        let mut command = Command::new(program);
        command.args(arguments).env_clear().envs(self.environment.clone()).current_dir("/");
        command::run(&mut command, &[], self.timeout, LARGEST_ANSWER).context(program.to_owned())
    }
}

fn output(program: &str, finished: Finished) -> Result<String> {
    ensure!(finished.status.success(), "{program} failed: {}", finished.complaint());
    Ok(String::from_utf8(finished.stdout)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
}
