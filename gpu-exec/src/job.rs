//! One job from start to end: wait, claim, run, release.

use crate::args::Args;
use crate::descendants::Descendants;
use crate::name::command_name;
use crate::signals::Signals;
use crate::status::Ending;
use crate::supervise::Supervisor;
use crate::{environment, shell, spawn};
use anyhow::{Result, bail};
use gpu_core::sys::Pid;
use gpu_core::sys::process::ProcessId;
use gpu_core::sys::wait::Deadline;
use gpu_core::{
    Ask, Claim, Held, Host, Label, Origin, Outcome, Purpose, Site, Taken, acquire, cli, holder,
};
use std::time::Duration;

/// As for timeout(1), zero is no limit.
pub fn limit(span: impl Into<Option<Duration>>) -> Deadline {
    Deadline::after(span.into().filter(|span| !span.is_zero()))
}

/// What became of a job.
pub struct Report {
    pub ending: Ending,
    /// Somebody asked the wrapper to end the job, so it must not be tried again.
    #[allow(dead_code)]
    pub was_told_to_end: bool,
}

/// `begin` is called once the claim is ours, and may call the job off with an error.
pub fn run(
    mut site: Site,
    mut ask: Ask,
    args: &Args,
    begin: impl FnOnce(&Claim) -> Result<()>,
) -> Result<Report> {
    ask.deadline = limit(args.deadline).min(ask.deadline);
    ask.quiet = args.quiet;
    let purpose = Purpose {
        origin: Origin::Exec,
        lease: None,
        label: Label {
            tag: args.tag.clone(),
            note: args.note.clone(),
            command: command_name(args),
        },
        process: ProcessId::of(Pid::this()),
        startup_time: args.startup_time.unwrap_or(site.config.startup_time),
    };
    let mut descendants = Descendants::before_the_job();
    let (mut held, host) = match acquire(&mut site, &ask, &purpose)? {
        Outcome::Obtained(Taken::New(held), host) => (held, host),
        Outcome::Obtained(Taken::Existing(claim), _) => {
            bail!("claim {} already exists; choose another tag", claim.id)
        }
        Outcome::Refused(reason) => {
            if !args.quiet {
                cli::warn(format_args!("not obtained: {reason}"));
            }
            return Ok(Report { ending: Ending::NotObtained, was_told_to_end: false });
        }
    };
    let until = limit(args.timeout).min(ask.deadline);
    let supervised = begin(&held.claim).and_then(|()| {
        start_and_supervise(&mut site, &mut held, &host, &mut descendants, until, args)
    });
    if let Ok((ending, _)) = supervised {
        (held.account.fate, held.account.status) =
            (Some(ending.fate()), Some(ending.code(args.conflict_exit_code)));
    }
    match supervised {
        Ok((ending, leftovers)) if !leftovers.is_empty() => {
            if let Err(error) = holder::detach_until_exit(&mut site, held, leftovers) {
                cli::warn(format_args!("{error:#}"));
            }
            Ok(Report { ending, was_told_to_end: false })
        }
        ended => {
            site.finish(held);
            ended.map(|(ending, _)| Report { ending, was_told_to_end: false })
        }
    }
}

/// Returns how the command ended, and what it left on its devices.
fn start_and_supervise(
    site: &mut Site,
    held: &mut Held,
    host: &Host,
    descendants: &mut Descendants,
    until: Deadline,
    args: &Args,
) -> Result<(Ending, Vec<ProcessId>)> {
    let words =
        if args.shell { shell::command(&site.config, &args.command) } else { args.command.clone() };
    let variables = environment::of_job(&held.claim, host, args.uuid, until);
    descendants.adopt_orphans()?;
    // Before the fork, so that no signal falls between it and the loop.
    let signals = Signals::take(until)?;
    let command = match spawn::spawn(&words, variables, held.lock())? {
        Ok(command) => command,
        Err(error) => return Ok((Ending::not_started(&words[0], &error), Vec::new())),
    };
    // Now it dies beside the job, rather than after it, and holds no memory meanwhile.
    site.probe.stop();
    Ok(Supervisor::new(site, held, descendants, signals, command, args).run(until))
}
