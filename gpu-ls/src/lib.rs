//! gpu-ls: list the state of the host.

mod args;
mod batch;
mod claims;
mod estimates;
mod metrics;
mod now;
mod past;
mod queue;
mod state;

use anyhow::{Result, ensure};
use args::{Args, Format, Listing};
use gpu_core::config::Config;
use gpu_core::{Site, cli};
use std::process::ExitCode;

pub fn run() -> ExitCode {
    cli::main("gpu-ls", 2, list)
}

pub fn command() -> clap::Command {
    <Args as clap::CommandFactory>::command()
}

fn list(mut args: Args) -> Result<u8> {
    let is_past = matches!(args.table, Listing::History | Listing::Usage);
    ensure!(
        is_past || args.since.or(args.until).is_none(),
        "--since and --until are for the past; add `history` or `usage`"
    );
    args.output.csv |= args.format == Some(Format::Csv);
    args.output.json |= args.format == Some(Format::Json);
    let mut site = Site::new(Config::load(&args.files)?);
    match args.table {
        _ if args.format == Some(Format::Prometheus) => {
            let whole = !is_past && args.user.is_none() && args.output.columns.is_empty();
            ensure!(
                whole,
                "the metrics describe the whole host as it is now; give --format prometheus alone"
            );
            metrics::print(&mut site)
        }
        Listing::History => past::history(&site, &args),
        Listing::Usage => past::usage(&site, &args),
        Listing::Devices => now::devices(&mut site, &args),
        Listing::Procs => now::procs(&mut site, &args),
        Listing::Claims => claims::list(&mut site, &args),
        Listing::Batch => batch::list(&mut site, &args),
        Listing::Queue => queue::list(&mut site, &args),
    }?;
    Ok(0)
}
