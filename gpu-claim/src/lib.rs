//! gpu-claim: take, book, renew and release claims, and cancel jobs.

mod args;
mod batches;
mod book;
mod cancel;
mod hosts;
mod invocation;
mod job;
mod lease;
mod mode;
mod named;
mod release;
mod renew;
mod renew_waiting;
mod show;
mod take;

use anyhow::{Context, Result, ensure};
use args::{ClaimArgs, ClaimFormat, Scheduler};
use gpu_core::cli;
use gpu_core::config::Config;
use gpu_core::model::Label;
use gpu_core::site::Site;
use gpu_core::sys::{LastWords, Uid};
use gpu_core::vendor::{self, Vendor};
use invocation::Invocation;
use mode::Mode;
use std::io::IsTerminal;

pub fn run() -> u8 {
    let (mut obtained, mut vendor) = (false, None);
    let status = cli::main("gpu-claim", 2, |args: ClaimArgs| {
        let not_obtained = args.conflict_exit_code;
        obtained = act(args, &mut vendor)?;
        Ok(if obtained { 0 } else { not_obtained })
    });
    if !obtained && wants_env() {
        // Flags that do not parse have named no config, so the usual one must do.
        let usual = || vendor::detect(&Config::load(&Default::default()).unwrap_or_default());
        let _ = cli::print(&show::failure_for_eval(&vendor.unwrap_or_else(usual)));
    }
    status
}

pub fn command() -> clap::Command {
    <ClaimArgs as clap::CommandFactory>::command()
}

/// Looks for `--format env` in the raw arguments, since it matters most when they do not parse.
fn wants_env() -> bool {
    let words: Vec<_> = std::env::args_os().collect();
    let given = |word: &str| words.iter().any(|other| other == word);
    let asked = given("--format=env")
        || words.windows(2).any(|pair| pair[0] == "--format" && pair[1] == "env");
    asked && !given("--help") && !given("-h")
}

/// Returns false if the claim was not obtained. `vendor` is filled in once it is known.
fn act(args: ClaimArgs, vendor: &mut Option<Vendor>) -> Result<bool> {
    let mode = Mode::of(&args, &args::given_flags())?;
    if let Mode::Cancel(targets) = &mode
        && args.hosts.are_to_be_asked()
    {
        return hosts::cancel(targets, &args.hosts, args.quiet);
    }
    let config = match mode {
        // A job's submitter may control a hook's environment, so no setting may come from it.
        Mode::Prolog(_) => Config::without_environment(&args.files)?.without_mistakes()?,
        Mode::Epilog(_) => Config::without_environment(&args.files)?,
        Mode::Release(_) | Mode::Cancel(_) => {
            Config::load(&args.files).inspect(cli::warn_of_mistakes)?
        }
        _ => cli::load_config(&args.files)?,
    };
    let site = Site::new(config);
    *vendor = Some(site.probe.vendor().clone());
    let mut _if_killed = None;
    if args.format == ClaimFormat::Env && !std::io::stdout().is_terminal() {
        let failure = show::failure_for_eval(site.probe.vendor());
        _if_killed = Some(LastWords::leave(&failure).context("cannot start a process")?);
    }
    let us = Uid::effective();
    let owner = args.user.unwrap_or(us);
    ensure!(owner == us || us.is_root(), "only root may act for another user; leave out --user");
    let ClaimArgs { select, tag, note, format, json, quiet, .. } = args;
    let format = if json { ClaimFormat::Json } else { format };
    let label = Label { tag, note, command: None };
    let run = &mut Invocation { site, owner, select, label, format, quiet };
    match mode {
        Mode::Take(mode) => take::take(run, &mode),
        Mode::Book(mode) => book::book(run, &mode),
        Mode::Release(targets) => {
            named::for_each(&targets, |it| release::release(run, it).map(|()| true))
        }
        Mode::Cancel(targets) => cancel::cancel(run, &targets),
        Mode::Renew(mode) => named::for_each(&mode.targets, |it| renew::renew(run, &mode, it)),
        Mode::Prolog(Scheduler::Sge) => job::sge::prolog(run),
        Mode::Prolog(Scheduler::Slurm) => job::slurm::prolog(run),
        Mode::Epilog(Scheduler::Sge) => job::sge::epilog(run).map(|()| true),
        Mode::Epilog(Scheduler::Slurm) => job::slurm::epilog(run).map(|()| true),
    }
}
