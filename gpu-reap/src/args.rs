//! The command line.

use crate::notify::way::MailAddress;
use crate::sources::Source;
use anyhow::Result;
use gpu_core::config::{ConfigArgs, long_duration, positive_duration, positive_long_duration};
use gpu_core::model::parse_duration;
use gpu_core::sys::{Uid, user};
use gpu_core::table::OutputArgs;
use std::time::Duration;

const AFTER_HELP: &str = "\
Examples:
  gpu-reap                        list what no claim covers; signal nothing
  gpu-reap --source slurm --all   every GPU process, and how it is judged
  gpu-reap --source slurm --kill --watch --notify-email admin@example.org

Exit status: 0 none found, 1 found, 2 could not judge.";

/// List, and with --kill end, the processes that use a GPU without a reservation
#[derive(clap::Parser)]
#[command(name = "gpu-reap", version, after_help = AFTER_HELP, args_override_self = true)]
pub struct ReapArgs {
    /// What reserves: claims, slurm, sge or exec:CMD; repeatable
    #[arg(long)]
    pub source: Vec<Source>,
    /// Warn, then send TERM, then KILL; needs a source
    #[arg(long)]
    pub kill: bool,
    /// Keep watching, and print each change
    #[arg(long)]
    pub watch: bool,
    /// Also list what is covered or spared
    #[arg(short, long)]
    pub all: bool,
    /// How often to look [default: 2s]
    #[arg(long, value_name = "DUR", value_parser = positive_duration)]
    pub query_interval: Option<Duration>,
    /// From the warning to TERM [default: 60s]
    #[arg(long, value_name = "DUR", value_parser = parse_duration)]
    pub grace: Option<Duration>,
    /// From TERM to KILL, or `never` [default: 30s]
    #[arg(short, long, value_name = "DUR", value_parser = duration_or_never)]
    pub kill_after: Option<Duration>,
    /// Never this user's processes; repeatable
    #[arg(long, value_name = "NAME", value_parser = user::parse)]
    pub spare_user: Vec<Uid>,
    /// Never processes of this name; repeatable
    #[arg(long, value_name = "NAME")]
    pub spare_command: Vec<String>,
    /// Also end processes in containers
    #[arg(long)]
    pub containers: bool,
    /// End a process this long after its lease expired
    #[arg(long, value_name = "DUR", value_parser = long_duration)]
    pub overstay: Option<Duration>,
    /// Report claims unused for this long; --kill ends such leases
    #[arg(long, value_name = "DUR", value_parser = positive_long_duration)]
    pub unused: Option<Duration>,
    /// Watch for claims that hold memory at 0% utilisation this long
    #[arg(long, value_name = "DUR", value_parser = positive_long_duration)]
    pub idle: Option<Duration>,
    /// Grid Engine's complex for GPUs [default: gpu]
    #[arg(long, value_name = "NAME")]
    pub sge_resource: Option<String>,
    /// Mail each notice here; repeatable
    #[arg(long, value_name = "ADDRESS")]
    pub notify_email: Vec<MailAddress>,
    /// Give each notice to this shell command, as JSON on stdin
    #[arg(long, value_name = "CMD")]
    pub notify_command: Option<String>,
    #[command(flatten)]
    pub output: OutputArgs,
    #[command(flatten)]
    pub files: ConfigArgs,
}

/// Reads `never` as a span that is too long ever to pass.
pub fn duration_or_never(text: &str) -> Result<Duration> {
    if text.eq_ignore_ascii_case("never") { Ok(Duration::MAX) } else { parse_duration(text) }
}
