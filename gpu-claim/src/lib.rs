//! gpu-claim: take, renew and release claims.

mod amend;
mod args;
mod job;
mod show;
mod take;

use anyhow::{Result, ensure};
use args::Args;
use gpu_core::config::Config;
use gpu_core::sys::Uid;
use gpu_core::{Site, cli, show_duration};
use std::cell::Cell;
use std::process::ExitCode;
use std::time::Duration;

pub fn run() -> ExitCode {
    let obtained = Cell::new(false);
    let status = cli::main("gpu-claim", 2, |args: Args| {
        let done = act(&args)?;
        obtained.set(done);
        Ok(if done { 0 } else { args.conflict_exit_code })
    });
    // `eval` of nothing succeeds, and the script would go on with every GPU in sight.
    if !obtained.get() && wants_env() {
        let _ = cli::print("export CUDA_VISIBLE_DEVICES=; false\n");
    }
    status
}

pub fn command() -> clap::Command {
    <Args as clap::CommandFactory>::command()
}

/// Read from the raw arguments, since it matters most when the others do not parse.
fn wants_env() -> bool {
    let words: Vec<_> = std::env::args_os().collect();
    let given = |word: &str| words.iter().any(|other| other == word);
    let asked = given("--format=env")
        || words.windows(2).any(|pair| pair[0] == "--format" && pair[1] == "env");
    asked && !given("--help") && !given("-h")
}

/// False if the claim was not obtained.
fn act(args: &Args) -> Result<bool> {
    if let Some(scheduler) = args.job {
        return job::act(scheduler, args);
    }
    let mut site = Site::new(Config::load(&args.files)?);
    let us = Uid::effective();
    let owner = args.user.unwrap_or(us);
    ensure!(owner == us || us.is_root(), "only root may act for another user; leave out --user");
    match (&args.release, &args.renew) {
        (Some(id), _) => amend::release(&mut site, args, id.as_ref(), owner).map(|()| true),
        (_, Some(id)) => amend::renew(&mut site, args, id.as_ref(), owner),
        _ => take::take(&mut site, args, owner),
    }
}

/// How long a lease is to last from now.
fn lease_span(args: &Args, config: &Config) -> Result<Duration> {
    let most = config.max_lease.filter(|_| !Uid::effective().is_root()).unwrap_or(Duration::MAX);
    let span = args.lease.or(args.startup_time).unwrap_or(config.startup_time.min(most));
    ensure!(
        span <= most,
        "asked for {}, but this host's max_lease is {}; ask for less, or use gpu-exec",
        show_duration(span),
        show_duration(most)
    );
    Ok(span)
}
