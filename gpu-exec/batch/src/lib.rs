//! `gpu-exec --batch`: a shell command a line, as many at once as fit.
//!
//! One process, the runner, reads the lines and forks a child for each job. The child goes through
//! the same steps as a single gpu-exec, so every line queues and claims for itself, and it reports
//! to the runner in events. Of the lines that ask for the same thing, only one waits in the queue
//! at a time. When that one starts, the runner forks the next, which joins the queue behind other
//! users.
//!
//! `read` turns bytes into tasks by the rules of `grammar`, `run` is the runner, and `line` is a child.

mod args;
mod bad_gpus;
mod check;
mod flags;
mod grammar;
mod line;
mod logs;
mod names;
mod notice;
mod read;
mod run;
mod settings;
mod start;

use anyhow::{Result, ensure};
#[cfg(not(fuzzing))]
use args::Args;
use gpu_core::cli;
#[cfg(fuzzing)]
pub use {args::Args, line::program::Notes, read::lines::Splitter, read::parser::Parser};

pub fn run() -> u8 {
    gpu_exec::entry::begin();
    cli::main("gpu-exec", gpu_exec::OUR_FAILURE, execute)
}

pub fn command() -> clap::Command {
    <Args as clap::CommandFactory>::command()
}

fn execute(mut args: Args) -> Result<u8> {
    args.job.merge_time_flags();
    if args.job.hosts.are_to_be_asked() {
        ensure!(
            args.batch.is_none(),
            "a batch runs on one host; for several, give each job to `gpu-exec --detach --hosts`, \
             or use Ray or Slurm as docs/clusters.md shows"
        );
        args.refuse_batch_flags()?;
        return gpu_exec::run_on_hosts(&args.job);
    }
    let config = cli::load_config(&args.job.files)?;
    match args.batch.clone() {
        Some(path) => start::run(&path, args, config),
        None => {
            args.refuse_batch_flags()?;
            gpu_exec::run_command(args.job, config)
        }
    }
}
