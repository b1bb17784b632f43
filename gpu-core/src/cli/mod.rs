//! What the tools share at the command line: messages, exit codes and broken pipes.

mod foreign_flags;
mod gather;
mod notice;
pub mod progress;
pub mod select;
mod stderr;
mod usage;
mod when;

pub use gather::{WholeLines, gather, warn_from};
pub use notice::Notice;
pub use stderr::{unprefixed, warn};
pub use usage::usage_error;
pub use when::When;

use crate::config::{Config, ConfigArgs};
use crate::remote;
use anyhow::{Context, Result};
use clap::error::ErrorKind;
use std::io::{self, Write};

/// Parses the arguments and runs the tool. Any error becomes one line and the status `failure`.
pub fn main<A: clap::Parser>(
    tool: &'static str,
    failure: u8,
    run: impl FnOnce(A) -> Result<u8>,
) -> u8 {
    let _ = stderr::TOOL.set(tool);
    crate::sys::seed_random_names();
    crate::sys::fork::keep_child_statuses();
    let served = if remote::is_called() { remote::serve() } else { Ok(()) };
    let status = served.and_then(|()| match A::try_parse_from(remote::words()) {
        Ok(args) => run(args),
        Err(shown)
            if matches!(shown.kind(), ErrorKind::DisplayHelp | ErrorKind::DisplayVersion) =>
        {
            shown.print().map(|()| 0).map_err(Into::into)
        }
        Err(error) => Err(usage_error(&error)),
    });
    status.unwrap_or_else(|error| {
        if is_broken_pipe(&error) {
            return 0;
        }
        warn(format_args!("{error:#}"));
        failure
    })
}

/// Loads the config, and fails if it has a mistake.
pub fn load_config(files: &ConfigArgs) -> Result<Config> {
    Config::load(files)?.without_mistakes().inspect(warn_of_mistakes)
}

/// For a tool that only lists or ends claims, which people need most when something is wrong.
pub fn warn_of_mistakes(config: &Config) {
    for mistake in config.review.mistakes.iter().chain(&config.doubt()) {
        warn(format_args!("{}: {mistake}", config.path.display()));
    }
}

pub fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

pub fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout();
    stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush())
        .context("cannot write the output")
}
