//! gpu-exec's command line: the flags of a job, and those of a batch.

use anyhow::{Result, bail};
use clap::Arg;
use gpu_exec::JobFlags;
use std::num::{NonZeroU16, NonZeroU32};
use std::path::PathBuf;

const USAGE: &str = "gpu-exec [OPTIONS] [--] COMMAND...
       gpu-exec [OPTIONS] --batch FILE";

const AFTER_HELP: &str = "\
Examples:
  gpu-exec -n 2 -t 8h -- torchrun train.py     wait your turn, run, release
  gpu-exec --detach --mem 10G ./eval model.pt  share a GPU, and log out
  gpu-exec --batch sweep.txt --log-dir logs    a file of commands

Exit status: the command's own, or 1 a line failed, 75 not obtained, 76 pre-empted, 77 went beyond
  its claim, 124 time limit, 125 gpu-exec failed, 126 cannot be run, 127 not found, 143 cancelled.";

/// Wait for GPUs, run a command on them, and release them
#[derive(Clone, clap::Parser)]
#[command(name = "gpu-exec", version, override_usage = USAGE, after_help = AFTER_HELP, args_override_self = true)]
#[command(mut_args = arrange)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    pub job: JobFlags,
    /// Run a shell command a line, as many at once as fit; `-` is stdin
    #[arg(long, value_name = "FILE", help_heading = "Batches")]
    pub batch: Option<PathBuf>,
    /// Hold at most this many devices at once
    #[arg(long, value_name = "N", help_heading = "Batches")]
    pub max_gpus: Option<NonZeroU16>,
    /// Skip the lines that succeeded in --log-dir
    #[arg(long, requires_all = ["batch", "log_dir"], help_heading = "Batches")]
    pub resume: bool,
    /// Keep reading the file as lines are appended
    #[arg(long, help_heading = "Batches")]
    pub follow: bool,
    /// Start no more lines once N have failed
    #[arg(long, value_name = "N", help_heading = "Batches")]
    pub halt: Option<NonZeroU32>,
    /// Rerun a line that fails, up to N times
    #[arg(
        long,
        value_name = "N",
        default_value_t = 0,
        hide_default_value = true,
        help_heading = "Batches"
    )]
    pub retries: u32,
}

/// The flags that most people use lead the help, in this order.
const COMMON: [&str; 13] = [
    "count",
    "devices",
    "mem",
    "timeout",
    "wait",
    "tag",
    "detach",
    "after",
    "log_dir",
    "batch",
    "preemptible",
    "claim",
    "hosts",
];

fn arrange(mut arg: Arg) -> Arg {
    if arg.get_id() == "count" {
        arg = arg.help("How many GPUs: N, MIN-MAX, `all`, or 0 for none [default: 1]");
    }
    match COMMON.iter().position(|id| arg.get_id() == id) {
        Some(position) => arg.help_heading(None).display_order(position),
        None if matches!(arg.get_help_heading(), None | Some("Files")) => {
            arg.help_heading("More options")
        }
        None => arg,
    }
}

impl Args {
    pub fn refuse_batch_flags(&self) -> Result<()> {
        let for_batches = [
            ("--max-gpus", self.max_gpus.is_some()),
            ("--retries", self.retries > 0),
            ("--follow", self.follow),
            ("--halt", self.halt.is_some()),
        ];
        if let Some((flag, _)) = for_batches.iter().find(|(_, is_given)| *is_given) {
            bail!("{flag} is for batches; add --batch FILE");
        }
        Ok(())
    }
}
