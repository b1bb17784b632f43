//! gpu-exec: run a command under a claim.

mod allowance;
mod args;
mod batch;
mod chores;
mod countdown;
mod descendants;
mod entry;
mod environment;
mod job;
mod leftovers;
mod limit;
mod name;
mod orphans;
mod peak;
mod relay;
mod requeue;
mod shell;
mod spawn;
mod standby;
mod status;
mod supervise;

#[cfg(fuzzing)]
pub use {args::Args, batch::lines::Splitter, batch::task::Parser};

use anyhow::{Result, ensure};
#[cfg(not(fuzzing))]
use args::Args;
use gpu_core::cli;
use gpu_core::config::Config;
use std::process::ExitCode;

pub fn run() -> ExitCode {
    cli::main("gpu-exec", status::OUR_FAILURE, execute)
}

pub fn command() -> clap::Command {
    <Args as clap::CommandFactory>::command()
}

fn execute(args: Args) -> Result<u8> {
    let config = Config::load(&args.files)?;
    if let Some(path) = args.batch.clone() {
        return batch::run(&path, args, config);
    }
    let for_batches = args.max_gpus.is_some() || args.log_dir.is_some() || args.retries > 0;
    ensure!(!for_batches, "--max-gpus, --log-dir and --retries are for batches; add --batch FILE");
    ensure!(!args.command.is_empty(), "no command; give one, as in `gpu-exec -- python train.py`");
    ensure!(
        args.preemptible || !args.requeue,
        "--requeue reruns a job that has yielded; add --preemptible"
    );
    let not_obtained = args.conflict_exit_code;
    Ok(requeue::run(args, config)?.exit_like(not_obtained))
}
