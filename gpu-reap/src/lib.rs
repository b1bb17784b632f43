//! gpu-reap: find, and on request end, GPU use that has no reservation.
//!
//! A pass goes one way: `scan` gathers what the `sources` say, `judge` decides without any I/O,
//! `act` deals with what has gone on for long enough, and `notify` tells people.

mod act;
mod args;
mod changes;
mod judge;
mod notify;
mod reaper;
mod report;
mod scan;
mod settings;
mod sources;
mod watch;

pub use settings::mistakes_in;
#[cfg(fuzzing)]
pub use {notify::way::MailAddress, sources::exec::parse_rows};

use anyhow::Result;
use args::ReapArgs;
use gpu_core::cli;
use gpu_core::site::Site;
use gpu_core::table::OutputArgs;
use notify::Notifiers;
use reaper::Reaper;

pub fn run() -> u8 {
    cli::main("gpu-reap", watch::FAILURE, reap)
}

pub fn command() -> clap::Command {
    <ReapArgs as clap::CommandFactory>::command()
}

fn reap(args: ReapArgs) -> Result<u8> {
    let (config, settings) = settings::load(&args)?;
    // Bad output flags are refused before anything is signalled.
    report::table(&OutputArgs { no_header: true, ..args.output.clone() }, &[])?;
    let notifiers = Notifiers::start(&settings.ways, &settings.terminals, args.watch)?;
    let reaper = Reaper::new(Site::new(config), &settings, &notifiers);
    if args.watch { watch::forever(reaper, &args) } else { watch::once(reaper, &args) }
}
