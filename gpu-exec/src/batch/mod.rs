//! `--batch`: a shell command a line, as many at once as fit.
//!
//! One process, the runner, reads the lines and forks a child for each job. The child goes through
//! the same steps as a single gpu-exec, so every line queues and claims for itself, and it reports
//! to the runner in events. Of the lines that ask for the same thing, only one waits in the queue
//! at a time. When that one starts, the runner forks the next, which joins the queue behind other
//! users.

mod avoid;
mod backlog;
mod check;
mod child;
mod chore;
mod events;
mod flags;
mod follow;
mod grammar;
mod input;
mod inputs;
mod journal;
pub mod lines;
mod names;
mod notice;
mod outlet;
mod output;
pub mod parser;
mod program;
mod room;
mod runner;
mod set_up;
mod steering;
mod suspects;
mod tally;
mod task;
mod wrapper;

use crate::args::Args;
use crate::detach::{self, Caller, Side};
use crate::limit::limit;
use crate::{allowance, log};
use anyhow::{Context, Result, bail, ensure};
use gpu_core::cli;
use gpu_core::cli::select::ListArg;
use gpu_core::config::Config;
use gpu_core::model::{Cap, Fingerprint};
use gpu_core::site::{Gpus, Site};
use gpu_core::sys::{Uid, new_id};
use input::Input;
use journal::Journal;
use names::Names;
use runner::{Books, Runner};
use std::path::Path;
use wrapper::Common;

/// In the log folder, this file takes what a detached runner says itself.
const MESSAGES: &str = "batch.log";
/// So many kinds of hopeless line are named. A generated batch may have thousands.
const MOST_REASONS: usize = 10;

pub fn run(path: &Path, mut args: Args, config: Config) -> Result<u8> {
    ensure!(
        args.command.is_empty(),
        "a batch takes no command or arguments; export a variable for its lines instead. {}",
        parser::ways_out(&args)
    );
    ensure!(
        path.as_os_str() != "-" || args.select.lists_on_stdin() == 0,
        "the batch and a list cannot both come from stdin; give the list in its flag"
    );
    for list in [&mut args.select.devices, &mut args.select.among, &mut args.select.exclude]
        .into_iter()
        .flatten()
    {
        *list = ListArg::Given(list.read()?);
    }
    allowance::limits(&args, &config, false)?;
    let id = new_id();
    if args.detach && args.log_dir.is_none() {
        args.log_dir = Some(log::default_folder()?.join(id.as_str()));
    }
    let group = Some(Fingerprint::of(id.as_str().as_bytes()));
    let common = Common {
        config,
        names: Names::new(id.clone(), path, &args),
        cap: args.max_gpus.map(|devices| Cap { devices: devices.get().into(), group }),
        halt: args.halt,
        public_deadline: allowance::deadline_from_now(&args),
        deadline: limit(args.deadline.take()),
    };
    let input = Input::open(path, &args)?;
    let mut caller = None;
    if args.detach
        && let Some(folder) = &args.log_dir
    {
        let note = format!("`gpu-ls batch --log-dir {}` lists its lines", folder.display());
        match detach::fork(&id, (!args.quiet).then_some(&note))? {
            Side::Caller(status) => return Ok(status),
            Side::Job(waiting) => caller = Some(waiting),
        }
    }
    let label = common.names.label(&args);
    let outcome = prepare(path, input, &args, common, caller)?.run();
    notice::send(&id, &label, &args, &outcome);
    Ok(crate::status::exit_like(outcome?.ending, 1))
}

/// Checks the lines, the host and the log folder. Only then is a detached batch's caller let go.
fn prepare(
    path: &Path,
    mut input: Input,
    args: &Args,
    mut common: Common,
    caller: Option<Caller>,
) -> Result<Runner> {
    let warn = |warning: &str| cli::warn(format_args!("{}: {warning}", path.display()));
    let mut checked =
        check::lines(&mut input, args, &common).with_context(|| path.display().to_string())?;
    if !args.quiet {
        checked.notes.iter().for_each(|note| warn(note));
    }

    // The host is checked once here, since trouble with it would otherwise fail each line in turn.
    let mut site = Site::new(common.config.clone());
    // The lines join this probe, so the batch starts the driver once.
    site.probe.share();
    let selection = args.select.ask(&common.config, Uid::effective())?.selection;
    if selection.parent_tag.is_some() {
        gpu_core::policy::check_named_parent(&selection, &site.survey(Gpus::Skip)?)?;
    }
    let (gpus, hopeless) = if site.is_on_hold_for(&selection)? {
        // The driver is left alone, and each line is checked when the hold is lifted.
        (site.probe.remembered(), check::Hopeless::default())
    } else {
        let gpus = site.probe.list(common.deadline)?;
        let hopeless = checked.against_host(&mut site, &gpus, args, &common)?;
        (gpus, hopeless)
    };
    hopeless.reasons.iter().take(MOST_REASONS).for_each(|reason| warn(reason));
    if hopeless.is_every_line && args.detach {
        bail!("no line of {} can run here, so the batch was not started", path.display());
    }

    let mut journal =
        args.log_dir.as_deref().map(|it| Journal::open(it, input.is_private)).transpose()?;
    let (mut roster, mut folder) = (None, None);
    if let Some(journal) = &mut journal {
        checked.roster.begin(&journal.folder.clone(), journal.position()?, args.resume);
        (roster, folder) = (Some(checked.roster), journal.folder.canonicalize().ok());
    }
    // Jobs that an earlier run left in the same log folder count against the cap too.
    if let (Some(cap), Some(folder)) = (&mut common.cap, &folder) {
        cap.group = Some(Fingerprint::of(folder.as_os_str().as_encoded_bytes()));
    }
    let (id, label) = (common.names.id.clone(), common.names.label(args));
    let mut record = gpu_core::ledger::batches::announce(
        &site.ledger,
        id.clone(),
        label,
        folder,
        path,
        args.tag.is_some(),
    );
    match &mut record {
        Ok(record) => record.set_pending(input.jobs_stored),
        // There would be no Ctrl-C either to end it with.
        Err(error) if args.detach => bail!("{error:#}"),
        Err(error) => {
            cli::warn(format_args!("{error:#}; `gpu-claim --cancel` will not find this batch"))
        }
    }
    if let (Some(caller), Some(journal)) = (caller, &journal) {
        let messages = journal.open_messages(MESSAGES)?;
        caller.let_go(&messages)?;
        cli::warn(format_args!("{:.0}: batch {id} of {}", jiff::Timestamp::now(), path.display()));
    }
    Runner::new(args, common, site, gpus, input, Books { journal, roster, record: record.ok() })
}
