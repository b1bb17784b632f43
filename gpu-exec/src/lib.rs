//! gpu-exec: run a command under a claim.

mod allowance;
mod args;
mod batch;
mod command;
mod detach;
mod enforce;
mod entry;
mod environment;
mod job;
mod limit;
mod log;
mod name;
mod notify;
mod relay;
mod shell;
mod single;
mod spawn;
mod status;
mod supervise;
mod words;

#[cfg(fuzzing)]
pub use args::Args;
#[cfg(fuzzing)]
pub use batch::lines::Splitter;
#[cfg(fuzzing)]
pub use batch::parser::Parser;

use anyhow::{Result, bail, ensure};
#[cfg(not(fuzzing))]
use args::Args;
use gpu_core::cli;
use std::process::ExitCode;

pub fn run() -> ExitCode {
    cli::main("gpu-exec", status::OUR_FAILURE, execute)
}

pub fn command() -> clap::Command {
    <Args as clap::CommandFactory>::command()
}

fn execute(mut args: Args) -> Result<u8> {
    args.merge_time_flags();
    let config = cli::load_config(&args.files)?;
    if let Some(path) = args.batch.clone() {
        return batch::run(&path, args, config);
    }
    let for_batches = [
        ("--max-gpus", args.max_gpus.is_some()),
        ("--retries", args.retries > 0),
        ("--resume", args.resume),
        ("--follow", args.follow),
        ("--halt", args.halt.is_some()),
    ];
    if let Some((flag, _)) = for_batches.iter().find(|(_, is_given)| *is_given) {
        bail!("{flag} is for batches; add --batch FILE");
    }
    ensure!(!args.command.is_empty(), "no command; give one, as in `gpu-exec -- python train.py`");
    ensure!(
        args.preemptible || !args.requeue,
        "--requeue reruns a job that has yielded; add --preemptible"
    );
    command::check_words(&args, &gpu_core::probe::Vendor::of(&config))?;
    // Nobody would be there to see a warning, or the failure at the end of the wait.
    if args.detach
        && let Some(fault) = command::check(&args)
    {
        cli::warn(&fault);
        if let Some(status) = fault.status() {
            return Ok(status);
        }
    }
    single::run(args, config)
}
