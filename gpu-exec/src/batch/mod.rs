//! `--batch`: a shell command a line, as many at once as fit.

mod backlog;
mod child;
mod failed;
mod input;
mod journal;
pub mod lines;
mod notes;
mod output;
mod runner;
mod tally;
pub mod task;

use crate::args::Args;
use crate::job::limit;
use anyhow::{Context, Result, ensure};
use child::Common;
use gpu_core::cli::select::ListArg;
use gpu_core::config::Config;
use gpu_core::{Cap, Fingerprint, Site};
use input::Input;
use journal::Journal;
use runner::Runner;
use std::path::Path;
use task::Parser;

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
    let deadline = limit(args.deadline.take());
    let mut input = Input::open(path)?;
    let mut checker = Parser::new(args.clone());
    input
        .check(move |line| checker.task(line).map(drop))
        .with_context(|| path.display().to_string())?;
    let parser = Parser::new(args.clone());
    let journal = args.log_dir.as_deref().map(Journal::open).transpose()?;

    // Trouble with the host would otherwise fail each line in turn.
    let mut site = Site::new(config.clone());
    site.survey(deadline)?;
    site.probe.stop();

    // Jobs that an earlier run left in the same log folder count against the cap too.
    let folder = journal.as_ref().and_then(|journal| journal.folder.canonicalize().ok());
    let group = folder.map_or_else(
        || fastrand::u64(..).to_ne_bytes().into(),
        |folder| folder.into_os_string().into_encoded_bytes(),
    );
    let cap = args
        .max_gpus
        .map(|devices| Cap { devices: devices.get().into(), group: Some(Fingerprint::of(&group)) });
    Runner::new(&args, Common { config, cap, deadline }, site, input, parser, journal)?.run()
}
