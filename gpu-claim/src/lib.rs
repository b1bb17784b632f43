//! gpu-claim: take, book, renew and release claims, and cancel jobs.

mod args;
mod batches;
mod book;
mod cancel;
mod job;
mod lease;
mod mode;
mod named;
mod release;
mod renew;
mod show;
mod take;
mod when;

use anyhow::{Result, ensure};
use args::{Args, Scheduler};
use gpu_core::config::Config;
use gpu_core::sys::Uid;
use gpu_core::{Site, Vendor, cli};
use mode::Mode;
use std::process::ExitCode;

pub fn run() -> ExitCode {
    let (mut obtained, mut vendor) = (false, None);
    let status = cli::main("gpu-claim", 2, |args: Args| {
        let done = act(&args, &mut vendor)?;
        obtained = done;
        Ok(if done { 0 } else { args.conflict_exit_code })
    });
    // `eval` of nothing succeeds, and the script would go on with every GPU in sight.
    if !obtained && wants_env() {
        // Flags that do not parse have named no config, so the usual one must do.
        let usual = || Vendor::of(&Config::load(&Default::default()).unwrap_or_default());
        let hiding = show::hiding(&vendor.unwrap_or_else(usual));
        let _ = cli::print(&format!("export {}; false\n", hiding.join(" ")));
    }
    status
}

pub fn command() -> clap::Command {
    <Args as clap::CommandFactory>::command()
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
fn act(args: &Args, vendor: &mut Option<Vendor>) -> Result<bool> {
    let mode = Mode::of(args)?;
    let config = match mode {
        // A job's submitter may control a hook's environment, so no setting may come from it.
        Mode::Job(..) => Config::without_environment(&args.files)?,
        _ => cli::load_config(&args.files)?,
    };
    let site = &mut Site::new(config);
    *vendor = Some(site.probe.vendor().clone());
    let us = Uid::effective();
    let owner = args.user.unwrap_or(us);
    ensure!(owner == us || us.is_root(), "only root may act for another user; leave out --user");
    match mode {
        Mode::Take(lifetime) => take::take(site, args, lifetime, owner),
        Mode::Book(from, length) => book::book(site, args, from, length, owner),
        Mode::Release(target) => release::release(site, &target, owner, args.quiet).map(|()| true),
        Mode::Cancel(target) => cancel::cancel(site, &target, owner, args.quiet),
        Mode::Renew(target, length) => renew::renew(site, args, &target, length, owner),
        Mode::Job(Scheduler::Sge, hook) => job::sge::act(site, args, hook),
        Mode::Job(Scheduler::Slurm, hook) => job::slurm::act(site, args, hook),
    }
}
