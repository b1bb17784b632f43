//! gpu-exec: run a command under a claim.

mod args;
mod batch;
mod chores;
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
use gpu_core::config::Config;
use gpu_core::sys::Uid;
use gpu_core::{Site, cli};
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
    let ask = args.select.ask(&config, Uid::effective())?;
    let ending = job::run(Site::new(config), ask, &args, None, |_| Ok(()))?.ending;
    Ok(ending.exit_like(args.conflict_exit_code))
}
