//! The flags of one job.

use crate::enforce::Strictness;
use anyhow::{Result, ensure};
use gpu_core::cli::select::SelectArgs;
use gpu_core::config::{Config, ConfigArgs, duration_with_unit, positive_duration};
use gpu_core::model::{Note, Tag, parse_duration};
use gpu_core::remote::HostsArgs;
use gpu_core::sys::Signal;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, clap::Args)]
pub struct JobFlags {
    /// Limit the run, which may let it start sooner; 0 is no limit
    #[arg(short, long, value_name = "DUR", value_parser = parse_duration)]
    pub timeout: Option<Duration>,
    /// Slurm's name for `--timeout`. It needs a unit, since Slurm takes a bare number for minutes.
    #[arg(long, hide = true, value_name = "DUR", value_parser = duration_with_unit, overrides_with = "timeout")]
    pub time: Option<Duration>,
    /// Limit the wait and the run together
    #[arg(long, value_name = "DUR", value_parser = parse_duration)]
    pub deadline: Option<Duration>,
    /// The signal to send at a limit, or to yield
    #[arg(long, value_name = "SIG", value_parser = str::parse::<Signal>, default_value = "TERM")]
    pub signal: Signal,
    /// Send KILL this long after it; 0 is never [default: 30s]
    #[arg(short, long, value_name = "DUR", value_parser = parse_duration)]
    pub kill_after: Option<Duration>,
    /// Run on whatever is free or kept, and yield to ordinary requests
    #[arg(long)]
    pub preemptible: bool,
    /// After yielding, wait again and rerun the command
    #[arg(long)]
    pub requeue: bool,
    /// Go ahead of your own other requests
    #[arg(long)]
    pub first: bool,
    /// End what the command leaves that would keep its claim
    #[arg(long)]
    pub kill_leftovers: bool,
    /// End the job for any use beyond its claim, even of what is free
    #[arg(long)]
    pub enforce: bool,
    /// Run the words as one command line, in bash by default
    #[arg(long)]
    pub shell: bool,
    /// Put UUIDs in CUDA_VISIBLE_DEVICES or its like
    #[arg(long)]
    pub uuid: bool,
    /// Put indices there, even if they could shift
    #[arg(long, conflicts_with = "uuid")]
    pub indices: bool,
    /// Name the job
    #[arg(long, alias = "name")]
    pub tag: Option<Tag>,
    /// Tell others what it is for
    #[arg(long, value_name = "TEXT")]
    pub note: Option<Note>,
    /// How long the job may take to reach its GPUs [default: 30s]
    #[arg(short, long, value_name = "DUR", value_parser = positive_duration)]
    pub startup_time: Option<Duration>,
    /// The exit status for "not obtained"
    #[arg(short = 'E', long, value_name = "N", default_value_t = 75)]
    pub conflict_exit_code: u8,
    /// Do not say why it waits
    #[arg(short, long)]
    pub quiet: bool,
    /// Print the job's ID and return; it survives a logout
    #[arg(long)]
    pub detach: bool,
    /// Start only once these jobs have succeeded: an ID or a tag; repeatable
    #[arg(long, value_name = "NAME")]
    pub after: Vec<Tag>,
    /// Keep the output here, and a batch's statuses
    #[arg(long, value_name = "DIR")]
    pub log_dir: Option<PathBuf>,
    /// Run this shell command at the end, with JSON on its stdin
    #[arg(long, value_name = "CMD")]
    pub notify_command: Option<String>,
    /// The command and its arguments
    #[arg(trailing_var_arg = true, hide = true)]
    pub command: Vec<OsString>,
    /// How often the job has been pre-empted and requeued.
    #[arg(skip)]
    pub restarts: u32,
    #[command(flatten)]
    pub hosts: HostsArgs,
    #[command(flatten)]
    pub select: SelectArgs,
    #[command(flatten)]
    pub files: ConfigArgs,
}

impl JobFlags {
    /// Moves `--time` into `timeout`. clap cannot give two spellings of a flag a parser each.
    pub fn merge_time_flags(&mut self) {
        self.timeout = self.time.take().or(self.timeout);
    }

    /// Fails for what no single job can be given, on whichever host.
    pub(crate) fn check(&self) -> Result<()> {
        ensure!(
            !self.command.is_empty(),
            "no command; give one, as in `gpu-exec -- python train.py`"
        );
        ensure!(
            self.preemptible || !self.requeue,
            "--requeue reruns a job that has yielded; add --preemptible"
        );
        ensure!(
            !self.select.wants_no_gpu() || self.select.gate.is_empty(),
            "a job with -n 0 does not wait, so no gate would be asked; leave out --gate"
        );
        ensure!(
            !self.select.wants_no_gpu() || self.select.claim_name.is_none(),
            "a job with -n 0 runs in no claim; give --claim to the jobs that it submits"
        );
        Ok(())
    }

    /// Whether the command's output goes to files.
    pub fn has_log(&self) -> bool {
        self.detach || self.log_dir.is_some()
    }

    pub fn startup_time(&self, config: &Config) -> Duration {
        self.startup_time.unwrap_or(config.startup_time)
    }

    pub fn strictness(&self, config: &Config) -> Strictness {
        match (self.enforce, config.enforce) {
            (true, _) | (_, Some(true)) => Strictness::Strict,
            (false, None) => Strictness::Protective,
            (false, Some(false)) => Strictness::Lenient,
        }
    }
}
