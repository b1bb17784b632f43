//! The command line.

use anyhow::{Context, Result};
use gpu_core::cli::table::OutputArgs;
use gpu_core::config::ConfigArgs;
use gpu_core::parse_duration;
use gpu_core::sys::{Uid, user};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

const AFTER_HELP: &str = "\
Examples:
  gpu-ls                                   the devices
  gpu-ls procs --csv
  gpu-ls claims --user alice -o id,devices,expires
  gpu-ls usage --since 2026-11 --until 2026-12     who used what in November

Exit status: 0 listed, 2 error.";

/// List the GPUs, and who uses, holds and waits for them
#[derive(clap::Parser)]
#[command(name = "gpu-ls", version, after_help = AFTER_HELP, args_override_self = true)]
pub struct Args {
    /// What to list
    #[arg(value_enum, default_value = "devices")]
    pub table: Listing,
    /// Only this user's rows
    #[arg(long, value_name = "NAME", value_parser = user::parse)]
    pub user: Option<Uid>,
    /// History and usage from then: 2026-11-01, 2026-11-01T08:00, or 7d ago
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    pub since: Option<Timestamp>,
    /// History and usage before then
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    pub until: Option<Timestamp>,
    /// The folder of the batch to list
    #[arg(long, value_name = "DIR")]
    pub log_dir: Option<std::path::PathBuf>,
    /// table, csv, json, or prometheus for the whole host
    #[arg(long, value_enum, hide_possible_values = true, conflicts_with_all = ["csv", "json"])]
    pub format: Option<Format>,
    #[command(flatten)]
    pub output: OutputArgs,
    #[command(flatten)]
    pub files: ConfigArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Listing {
    Devices,
    Procs,
    Claims,
    Queue,
    History,
    Usage,
    Batch,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Json,
    Prometheus,
}

/// A date or time is local unless it has an offset, and a duration counts back from now.
fn moment(text: &str) -> Result<Timestamp> {
    let local = |text: &str| TimeZone::system().to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let ago = || {
        // A bare number such as 2026 is likelier a year than a count of seconds.
        if !text.ends_with(char::is_alphabetic) {
            return None;
        }
        Timestamp::now().checked_sub(parse_duration(text).ok()?).ok()
    };
    let read = text
        .parse()
        .ok()
        .or_else(|| local(text))
        .or_else(|| local(&format!("{text}-01")))
        .or_else(ago);
    read.context("not a time; give one such as 2026-11, 2026-11-01, 2026-11-01T08:00 or 7d")
}

impl Args {
    pub fn includes(&self, user: Uid) -> bool {
        self.user.is_none_or(|wanted| wanted == user)
    }
}
