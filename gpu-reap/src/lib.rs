//! gpu-reap: find, and on request end, GPU use that has no reservation.

mod args;
mod changes;
mod confirm;
mod deleted;
mod enforce;
mod idle;
mod idle_watch;
mod inquiry;
mod judge;
mod kill;
mod notify;
mod outbox;
mod outlets;
mod pinned;
mod reaper;
mod report;
mod settings;
mod source;
mod spare;
mod streaks;
mod usage;
mod watch;

#[cfg(fuzzing)]
pub use notify::Address;
#[cfg(fuzzing)]
pub use source::exec::parse_rows;

use anyhow::Result;
use args::Args;
use gpu_core::cli;
use gpu_core::site::Site;
use outlets::Outlets;
use reaper::Reaper;
use settings::Settings;
use std::process::ExitCode;

pub fn run() -> ExitCode {
    cli::main("gpu-reap", watch::FAILURE, reap)
}

pub fn command() -> clap::Command {
    <Args as clap::CommandFactory>::command()
}

fn reap(args: Args) -> Result<u8> {
    let mut config = cli::load_config(&args.files)?;
    config.sge_resource = args.sge_resource.clone().unwrap_or(config.sge_resource);
    let settings = Settings::new(&args, &config)?;
    report::check(&args.output)?;
    let outlets = Outlets::start(&settings.notifier, args.watch)?;
    let reaper = Reaper::new(Site::new(config), &settings, &outlets, args.watch);
    if args.watch {
        watch::forever(reaper, &args, &settings, &outlets)
    } else {
        watch::once(reaper, &args, &settings, &outlets)
    }
}
