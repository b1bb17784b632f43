//! The command line.

use crate::when::{moment, moment_to_come};
use anyhow::{Context, Result};
use clap::ColorChoice;
use gpu_core::config::ConfigArgs;
use gpu_core::model::Tag;
use gpu_core::remote::{self, HostsArgs};
use gpu_core::sys::{Uid, user};
use gpu_core::table::OutputArgs;
use jiff::Timestamp;

const AFTER_HELP: &str = "\
Examples:
  gpu-ls                                   the devices
  gpu-ls jobs                              yours: waiting, running and recent
  gpu-ls check                             is this host set up well?
  gpu-ls --watch                           the devices, claims and queue, live
  gpu-ls plan --until 'friday 18:00'       who has each GPU when
  gpu-ls history --me --since yesterday
  gpu-ls procs --csv
  gpu-ls claims --user alice -o id,devices,expires
  gpu-ls usage --since 2026-11 --until 2026-12     who used what in November

Exit status: 0 listed, 1 check found something wrong or a host did not answer, 2 error.";

/// List the GPUs, and who uses, holds and waits for them
#[derive(clap::Parser)]
#[command(name = "gpu-ls", version, after_help = AFTER_HELP, args_override_self = true)]
pub struct LsArgs {
    /// What to list
    #[arg(value_enum, default_value = "devices")]
    pub table: Topic,
    /// For `jobs`: only these IDs, tags or batches
    #[arg(value_name = "NAME")]
    pub names: Vec<Tag>,
    /// Redraw every second, until q or Ctrl-C
    #[arg(long)]
    pub watch: bool,
    /// Only this user's rows
    #[arg(long, value_name = "NAME", value_parser = user::parse)]
    pub user: Option<Uid>,
    /// Only your own rows
    #[arg(long, conflicts_with = "user")]
    pub me: bool,
    /// Only rows with this tag; FILE also matches a batch's FILE:LINE
    #[arg(long)]
    pub tag: Option<Tag>,
    /// Jobs, history and usage from then: 2026-11-01T08:00, yesterday, or 7d ago
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    pub since: Option<Timestamp>,
    /// The same before then; the plan up to then, such as +8h
    #[arg(long, value_name = "WHEN")]
    until: Option<String>,
    /// The folder of the batch to list
    #[arg(long, value_name = "DIR")]
    pub log_dir: Option<std::path::PathBuf>,
    /// table, short (as on a terminal), csv, tsv, json, or prometheus
    #[arg(long, value_enum, hide_possible_values = true, conflicts_with_all = ["csv", "json"])]
    pub format: Option<LsFormat>,
    /// auto, always or never
    #[arg(long, value_enum, value_name = "WHEN", hide_possible_values = true, num_args = 0..=1, default_missing_value = "always")]
    pub color: Option<ColorChoice>,
    #[command(flatten)]
    pub hosts: HostsArgs,
    #[command(flatten)]
    pub output: OutputArgs,
    #[command(flatten)]
    pub files: ConfigArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Topic {
    Devices,
    Procs,
    Claims,
    Queue,
    Plan,
    Jobs,
    History,
    Usage,
    Batch,
    Check,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum LsFormat {
    Table,
    Short,
    Csv,
    Tsv,
    Json,
    Prometheus,
}

impl LsArgs {
    /// `--until`, which for the plan is a time to come.
    pub fn horizon(&self) -> Result<Option<Timestamp>> {
        let read = if self.table == Topic::Plan { moment_to_come } else { moment };
        let read = |text: &String| read(text).with_context(|| format!("--until '{text}'"));
        self.until.as_ref().map(read).transpose()
    }

    /// Whether the plan is drawn, and not listed. With a filter, others' GPUs would look idle.
    pub fn wants_picture(&self) -> bool {
        self.output.is_aligned()
            && self.output.columns.is_empty()
            && !self.is_filtered()
            && remote::caller().is_none()
    }

    pub fn includes(&self, user: Uid) -> bool {
        self.user.is_none_or(|wanted| wanted == user)
    }

    pub fn includes_tag(&self, tag: &Option<Tag>) -> bool {
        let Some(wanted) = &self.tag else { return true };
        let Some(tag) = tag else { return false };
        let is_line = |line: &str| line.parse::<usize>().is_ok();
        let of_line = tag.as_str().rsplit_once(':').filter(|(_, line)| is_line(line));
        tag == wanted || of_line.is_some_and(|(file, _)| file == wanted.as_str())
    }

    pub fn is_filtered(&self) -> bool {
        self.user.is_some() || self.tag.is_some()
    }
}
