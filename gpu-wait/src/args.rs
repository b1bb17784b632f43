//! The command line.

use gpu_core::config::ConfigArgs;
use gpu_core::model::{Tag, parse_duration};
use gpu_core::remote::HostsArgs;
use std::time::Duration;

const AFTER_HELP: &str = "\
Examples:
  gpu-wait                          all of your jobs that have yet to end
  gpu-wait -f c4f1a9                one job, with its output
  gpu-wait sweep && python plot.py  the jobs with this tag

Exit status: that of the first job that failed, or 0; 122 -w ran out, 125 gpu-wait failed.";

/// Wait for jobs of gpu-exec, and exit with their status
#[derive(clap::Parser)]
#[command(name = "gpu-wait", version, after_help = AFTER_HELP, args_override_self = true)]
pub struct WaitArgs {
    /// An ID or its start, a tag, or a batch's file
    #[arg(value_name = "NAME")]
    pub names: Vec<Tag>,
    /// Print the jobs' output meanwhile, from the start
    #[arg(short, long)]
    pub follow: bool,
    /// Give up after this long; 0 only looks
    #[arg(short, long, value_name = "DUR", value_parser = parse_duration)]
    pub wait: Option<Duration>,
    /// Say nothing of failures or progress
    #[arg(short, long)]
    pub quiet: bool,
    #[command(flatten)]
    pub hosts: HostsArgs,
    #[command(flatten)]
    pub files: ConfigArgs,
}
