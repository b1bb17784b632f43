//! Starting a batch: all that is checked and opened before its first line runs.

use crate::args::Args;
use crate::bad_gpus::steering::Steering;
use crate::logs::journal::Journal;
use crate::names::Names;
use crate::read::intake::Intake;
use crate::read::parser::{self, Parser};
use crate::run::backlog::Backlog;
use crate::run::runner::{BatchEnd, Runner};
use crate::run::tally::Tally;
use crate::settings::BatchSettings;
use crate::{check, notice};
use anyhow::{Context, Result, bail, ensure};
use gpu_core::cli;
use gpu_core::cli::select::ListArg;
use gpu_core::config::Config;
use gpu_core::jobs::{End, OwnRecord, Renewals, Submission};
use gpu_core::ledger::batches;
use gpu_core::model::{Cap, Fingerprint};
use gpu_core::site::{Gpus, Site};
use gpu_core::sys::{Uid, file, new_id};
use gpu_exec::detach::{self, Caller, Side};
use gpu_exec::{After, OUR_FAILURE, limits, log};
use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;

/// In the log folder, this file takes what a detached runner says itself.
const MESSAGES: &str = "batch.log";
/// So many kinds of hopeless line are named. A generated batch may have thousands.
const MOST_REASONS: usize = 10;

pub fn run(path: &Path, mut args: Args, config: Config) -> Result<u8> {
    ensure!(
        args.job.command.is_empty(),
        "a batch takes no command or arguments; export a variable for its lines instead. {}",
        parser::ways_out(&args)
    );
    ensure!(
        path.as_os_str() != "-" || args.job.select.lists_on_stdin() == 0,
        "the batch and a list cannot both come from stdin; give the list in its flag"
    );
    for list in
        [&mut args.job.select.devices, &mut args.job.select.among, &mut args.job.select.exclude]
            .into_iter()
            .flatten()
    {
        *list = ListArg::Given(list.read()?);
    }
    let limits = limits::of(&args.job, &config)?;
    let id = new_id();
    if args.job.detach && args.job.log_dir.is_none() {
        args.job.log_dir = Some(log::default_folder()?.join(id.as_str()));
    }
    let site = Site::new(config.clone());
    let after = After::of(&site, &args.job)?;
    let names = Names::new(id.clone(), path, &args.job);
    let label = names.label(&args.job);
    let log = args.job.log_dir.as_ref().and_then(|folder| std::path::absolute(folder).ok());
    let about = Submission {
        tag: label.tag.clone(),
        command: path.display().to_string(),
        log: log.map(|folder| folder.display().to_string()),
        is_batch: true,
        ..gpu_exec::submission(&args.job, &limits, after.as_ref())
    };
    let group = Some(Fingerprint::of(id.as_str().as_bytes()));
    let mut settings = BatchSettings {
        config: config.clone(),
        file: path.into(),
        names,
        cap: args.max_gpus.map(|devices| Cap { devices: devices.get().into(), group }),
        halt: args.halt,
        public_deadline: limits::deadline_from_now(&args.job),
        deadline: limits::end_of(args.job.deadline.take()),
        renewals: Renewals::default(),
        checksums: file::in_memory("gpuutils")?,
    };
    let intake = Intake::open(path, &args, Parser::new(args.clone(), site.probe.vendor()))?;
    let mut caller = None;
    if args.job.detach
        && let Some(folder) = &args.job.log_dir
    {
        let note = format!("`gpu-ls batch --log-dir {}` lists its lines", folder.display());
        match detach::fork(&id, (!args.job.quiet).then_some(&note))? {
            Side::Caller(status) => return Ok(status),
            Side::Job(waiting) => caller = Some(waiting),
        }
    }
    let record = Rc::new(RefCell::new(OwnRecord::create(&config, &id, about)?));
    settings.renewals = record.borrow().renewals();
    let runner = prepare(site, intake, &args, settings, &record, caller);
    // A batch that is refused has not been submitted.
    let outcome = runner.inspect_err(|_| record.borrow_mut().remove())?.run(after);
    let end = match &outcome {
        Ok(BatchEnd { ending, totals, why }) => {
            let end = End::of(*ending, 1).because(why.clone().unwrap_or(totals.to_string()));
            End { peak_mem_mib: totals.peak, ..end }
        }
        Err(error) => End::new("failed", OUR_FAILURE).because(format_args!("{error:#}")),
    };
    record.borrow_mut().end(&config, end);
    notice::send(&id, &label, &args.job, &outcome);
    Ok(gpu_exec::exit_like(outcome?.ending, 1))
}

/// Checks the lines, the host and the log folder. Only then is a detached batch's caller let go.
fn prepare(
    mut site: Site,
    mut intake: Intake,
    args: &Args,
    mut settings: BatchSettings,
    own_record: &Rc<RefCell<OwnRecord>>,
    caller: Option<Caller>,
) -> Result<Runner> {
    let path = &settings.file.clone();
    let warn = |warning: &str| cli::warn(format_args!("{}: {warning}", path.display()));
    let mut checked = check::lines(&mut intake, args, &settings, &mut own_record.borrow_mut())
        .with_context(|| path.display().to_string())?;
    if !args.job.quiet {
        checked.notes.iter().for_each(|note| warn(note));
    }

    // The host is checked once here, since trouble with it would otherwise fail each line in turn.
    // The lines join this probe, so the batch starts the driver once.
    site.probe.share();
    let selection = args.job.select.ask(&site, Uid::effective())?.selection;
    if selection.parent_tag.is_some() {
        gpu_core::policy::check_named_parent(&selection, &site.survey(Gpus::Skip)?)?;
    }
    let (gpus, hopeless) = if site.is_on_hold_for(&selection)? {
        // The driver is left alone, and each line is checked when the hold is lifted.
        (site.probe.remembered(), check::Hopeless::default())
    } else {
        let gpus = site.probe.list(settings.deadline)?;
        let hopeless = checked.against_host(&mut site, &gpus, args, &settings)?;
        (gpus, hopeless)
    };
    hopeless.reasons.iter().take(MOST_REASONS).for_each(|reason| warn(reason));
    if hopeless.is_every_line && args.job.detach {
        bail!("no line of {} can run here, so the batch was not started", path.display());
    }

    let mut journal =
        args.job.log_dir.as_deref().map(|it| Journal::open(it, intake.is_private)).transpose()?;
    let (mut roster, mut folder) = (None, None);
    if let Some(journal) = &mut journal {
        checked.roster.begin(&journal.folder.clone(), journal.position(), args.resume);
        (roster, folder) = (Some(checked.roster), journal.folder.canonicalize().ok());
    }
    // Jobs that an earlier run left in the same log folder count against the cap too.
    if let (Some(cap), Some(folder)) = (&mut settings.cap, &folder) {
        cap.group = Some(Fingerprint::of(folder.as_os_str().as_encoded_bytes()));
    }
    let (id, label) = (settings.names.id.clone(), settings.names.label(&args.job));
    let mut record =
        batches::announce(&site.ledger, id.clone(), label, folder, path, args.job.tag.is_some());
    match &mut record {
        Ok(record) => record.set_pending(intake.checked),
        // There would be no Ctrl-C either to end it with.
        Err(error) if args.job.detach => bail!("{error:#}"),
        Err(error) => {
            cli::warn(format_args!("{error:#}; `gpu-claim --cancel` will not find this batch"))
        }
    }
    own_record.borrow_mut().flush();
    if let (Some(caller), Some(journal)) = (caller, &journal) {
        let messages = journal.open_messages(MESSAGES)?;
        caller.let_go(&messages)?;
        cli::warn(format_args!("{:.0}: batch {id} of {}", jiff::Timestamp::now(), path.display()));
    }
    let steering = Steering::new(gpus, args.job.startup_time(&settings.config));
    let tally = Tally::new(settings.names.clone(), roster, Rc::clone(own_record), args.job.quiet);
    let backlog = Backlog::new(journal, args.resume);
    Runner::new(settings, site, intake, backlog, steering, tally, record.ok())
}
