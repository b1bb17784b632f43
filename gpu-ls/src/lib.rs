//! gpu-ls: list the state of the host.

mod args;
mod now;

use anyhow::Result;
use args::{Args, Subject};
use gpu_core::config::Config;
use gpu_core::{Site, cli};
use std::process::ExitCode;

pub fn run() -> ExitCode {
    cli::main("gpu-ls", 2, list)
}

pub fn command() -> clap::Command {
    <Args as clap::CommandFactory>::command()
}

fn list(args: Args) -> Result<u8> {
    let mut site = Site::new(Config::load(&args.files)?);
    match args.table {
        Subject::Devices => now::devices(&mut site, &args),
        Subject::Procs => now::procs(&mut site, &args),
        Subject::Claims => now::claims(&mut site, &args),
        Subject::Queue => now::queue(&mut site, &args),
    }?;
    Ok(0)
}
