//! A line's own flags, and how they are laid over the batch's.

use crate::args::Args;
use anyhow::{Context, Result, bail, ensure};
use clap::parser::ValueSource;
use clap::{CommandFactory, FromArgMatches};
use gpu_core::cli;
use gpu_exec::JobFlags;
use std::cell::RefCell;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

const FOR_THE_WHOLE_BATCH: [&str; 13] = [
    "batch",
    "max-gpus",
    "log-dir",
    "resume",
    "follow",
    "halt",
    "detach",
    "after",
    "hosts",
    "notify-command",
    "conflict-exit-code",
    "config",
    "state-dir",
];

/// The batch's flags, which are each line's defaults.
pub struct Defaults {
    pub args: Args,
    /// This is kept from line to line, since clap takes longer to build a parser than to use it.
    parser: RefCell<clap::Command>,
}

pub struct LineFlags {
    pub own: Args,
    pub merged: Args,
}

impl Defaults {
    pub fn new(args: Args) -> Self {
        let parser =
            Args::command().no_binary_name(true).disable_help_flag(true).disable_version_flag(true);
        Self { args, parser: parser.into() }
    }

    pub fn flags_of_job(&self, own: &[OsString]) -> Result<JobFlags> {
        Ok(if own.is_empty() { self.args.job.clone() } else { self.with(own)?.merged.job })
    }

    pub fn with(&self, flags: &[OsString]) -> Result<LineFlags> {
        let mut parser = self.parser.borrow_mut();
        let mut given =
            parser.try_get_matches_from_mut(flags).map_err(|error| cli::usage_error(&error))?;
        let own = Args::from_arg_matches(&given)?;
        ensure!(
            own.job.select.lists_on_stdin() == 0,
            "a line cannot read a list from stdin; write the devices out"
        );
        for flag in parser.get_arguments() {
            let id = flag.get_id().as_str();
            if given.value_source(id) != Some(ValueSource::CommandLine) {
                // A flag's default value must not replace what the batch was given.
                given.try_clear_id(id)?;
            } else if let Some(name) = flag.get_long()
                && FOR_THE_WHOLE_BATCH.contains(&name)
            {
                bail!("--{name} is for the whole batch; give it on the command line");
            }
        }
        if let Some(word) = own.job.command.first() {
            bail!("`{}` is no flag; end the flags with ` -- `", word.display());
        }
        let mut merged = self.args.clone();
        merged.update_from_arg_matches(&given)?;
        merged.job.merge_time_flags();
        merged.job.select.gate = [&self.args.job.select.gate[..], &own.job.select.gate].concat();
        merged.job.uuid &= !own.job.indices;
        // The line's way of choosing replaces the batch's.
        if own.job.select.devices.is_some() {
            (merged.job.select.count, merged.job.select.among) = (None, None);
        } else if own.job.select.count.is_some() || own.job.select.among.is_some() {
            let named = merged.job.select.devices.take();
            merged.job.select.among = merged.job.select.among.or(named);
        }
        Ok(LineFlags { own, merged })
    }
}

/// Splits a line into flags and command, at the first ` -- ` that is outside quotes.
pub fn split(line: &[u8]) -> Result<(Vec<OsString>, &[u8])> {
    let blank = |byte: Option<&u8>| byte.is_none_or(u8::is_ascii_whitespace);
    let mut marks = (0..line.len())
        .filter(|at| {
            line[*at..].starts_with(b"--") && blank(line[..*at].last()) && blank(line.get(at + 2))
        })
        .take(16);
    let found =
        marks.find_map(|at| Some((shlex::bytes::split(&line[..at])?, line[at + 2..].trim_ascii())));
    let (flags, command) =
        found.context("it starts with a flag, but has no ` -- `; put that before the command, or a backslash on the line above")?;
    ensure!(!command.is_empty(), "no command after ` -- `; add one");
    Ok((flags.into_iter().map(OsString::from_vec).collect(), command))
}
