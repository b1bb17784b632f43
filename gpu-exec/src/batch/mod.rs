//! `--batch`: a shell command a line, as many at once as fit.
//!
//! One process, the runner, reads the lines and forks a child for each job. The child goes through
//! the same steps as a single gpu-exec, so every line queues and claims for itself, and it reports
//! to the runner in events. Of the lines that ask for the same thing, only one waits in the queue
//! at a time. When that one starts, the runner forks the next, which joins the queue behind other
//! users.

mod avoid;
mod backlog;
mod child;
mod events;
mod flags;
mod input;
mod journal;
pub mod lines;
mod outlet;
mod output;
mod room;
mod runner;
mod script;
mod set_up;
mod steering;
mod suspects;
mod tally;
pub mod task;
mod variables;
pub mod words;
mod wrapper;

use crate::allowance;
use crate::args::Args;
use crate::limit::limit;
use anyhow::{Context, Result, ensure};
use gpu_core::cli::select::ListArg;
use gpu_core::config::Config;
use gpu_core::{Cap, Fingerprint, Site, cli};
use input::Input;
use journal::Journal;
use runner::Runner;
use std::path::Path;
use task::Parser;
use wrapper::Common;

pub fn run(path: &Path, mut args: Args, config: Config) -> Result<u8> {
    ensure!(
        path != "-" || args.select.lists_on_stdin() == 0,
        "the batch and a list cannot both come from stdin; give the list in its flag"
    );
    for list in [&mut args.select.devices, &mut args.select.among, &mut args.select.exclude]
        .into_iter()
        .flatten()
    {
        *list = ListArg::Given(list.read()?);
    }
    allowance::check(&args, &config)?;
    let public_deadline = allowance::deadline_from_now(&args);
    let deadline = limit(args.deadline.take());
    let mut input = Input::open(path)?;
    for advice in check(&mut input, &args, &config).with_context(|| path.display().to_string())? {
        cli::warn(format_args!("{}: {advice}", path.display()));
    }
    let journal = args.log_dir.as_deref().map(Journal::open).transpose()?;

    // The host is checked once here, since trouble with it would otherwise fail each line in turn.
    let mut site = Site::new(config.clone());
    // The lines join this probe, so the batch starts the driver once.
    site.probe.share();
    let gpus = site.probe.list(deadline)?;
    site.ledger.snapshot(jiff::Timestamp::now())?;

    // Jobs that an earlier run left in the same log folder count against the cap too.
    let folder = journal.as_ref().and_then(|journal| journal.folder.canonicalize().ok());
    let group = folder.map_or_else(
        || fastrand::u64(..).to_ne_bytes().into(),
        |folder| folder.into_os_string().into_encoded_bytes(),
    );
    let cap = args
        .max_gpus
        .map(|devices| Cap { devices: devices.get().into(), group: Some(Fingerprint::of(&group)) });
    let common = Common { config, cap, deadline, public_deadline };
    Runner::new(&args, common, site, gpus, input, journal)?.run()
}

/// Reads a file's lines before any of them starts, and returns the advice on them.
fn check(input: &mut Input, args: &Args, config: &Config) -> Result<Vec<String>> {
    let (mut parser, mut advice) = (Parser::new(args.clone()), Vec::new());
    input.check(|line| {
        let parsed = parser.parse(line)?;
        advice.extend(parsed.advice);
        if config.max_timeout.is_some()
            && let Some(task) = &parsed.task
        {
            allowance::check(&task.args()?, config)
                .with_context(|| format!("line {}", task.line))?;
        }
        Ok(parsed.task.is_some())
    })?;
    advice.extend(parser.finish());
    Ok(advice)
}
