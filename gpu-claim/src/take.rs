//! Takes a new claim and prints it.

use crate::args::Args;
use crate::mode::Lifetime;
use crate::{lease, show};
use anyhow::{Context, Result};
use gpu_core::sys::Uid;
use gpu_core::sys::process::ProcessId;
use gpu_core::{
    Count, ExistingUse, Label, Origin, Outcome, OwnClaim, Purpose, Site, Taken, acquire, cli,
    keeper,
};
use std::time::Duration;

/// Returns false if the devices were not obtained.
pub fn take(site: &mut Site, args: &Args, lifetime: Lifetime, owner: Uid) -> Result<bool> {
    let (lease, process) = match lifetime {
        Lifetime::Lease(span) => (Some(lease::span(Some(span), &site.config)?), None),
        Lifetime::StartUp(asked) => (Some(lease::span(asked, &site.config)?), None),
        Lifetime::UntilExit(pid) => {
            let process = ProcessId::of(pid)
                .with_context(|| format!("no process {pid} is running; check --pid"))?;
            (None, Some(process))
        }
    };
    let purpose = Purpose {
        origin: Origin::Claim,
        lease,
        label: Label { tag: args.tag.clone(), note: args.note.clone(), command: None },
        process,
        startup_time: args.startup_time.unwrap_or(site.config.startup_time),
    };
    let mut ask = args.select.ask(&site.config, owner)?;
    ask.quiet = args.quiet;
    ask.selection.terms.passes_holds &= args.user.is_none();
    if let Lifetime::Lease(span) = lifetime {
        let timing = &mut ask.selection.terms.timing;
        timing.limit = Some(span);
        timing.grace = Some(Duration::ZERO);
    }
    if args.adopt {
        ask.selection.terms.existing_use = ExistingUse::Adopt;
        ask.selection.count.get_or_insert(Count::AS_MANY_AS_FREE);
        ask.wait.get_or_insert(Duration::ZERO);
    }
    let start_keeper = |site: &mut Site, own| match process {
        Some(process) => keeper::detach_until_exit(site, own, vec![process]),
        None => Ok(()),
    };
    deliver(acquire(site, &ask, &purpose)?, site, args, start_keeper)
}

/// Gives a new claim to `start_keeper`, and prints it. Returns false if none was obtained.
pub fn deliver(
    outcome: Outcome<Taken>,
    site: &mut Site,
    args: &Args,
    start_keeper: impl FnOnce(&mut Site, OwnClaim) -> Result<()>,
) -> Result<bool> {
    match outcome {
        Outcome::Refused(reason) => {
            if !args.quiet {
                cli::warn(format_args!("not obtained: {reason}"));
            }
            return Ok(false);
        }
        Outcome::Obtained(Taken::Existing(claim), host) => {
            show::print(site, &claim, &host, args.format)?
        }
        Outcome::Obtained(Taken::New(own), host) => {
            let claim = own.claim.clone();
            // The keeper starts first, because a caller may use the devices as soon as it reads them.
            start_keeper(site, own)?;
            if let Err(error) = show::print(site, &claim, &host, args.format) {
                site.release(&claim)?;
                return Err(error);
            }
        }
    }
    Ok(true)
}
