//! Takes a new claim and prints it.

use crate::mode::{Lifetime, Output, Take};
use crate::{lease, show};
use anyhow::{Context, Result};
use gpu_core::claim::{self, OwnClaim, keeper};
use gpu_core::cli;
use gpu_core::cli::progress::Progress;
use gpu_core::model::{Count, ExistingUse, Grace, Origin, show_duration};
use gpu_core::site::Site;
use gpu_core::sys::Uid;
use gpu_core::sys::new_id;
use gpu_core::sys::process::ProcessId;
use gpu_core::wait::{ClaimSpec, Granted, Outcome, acquire};
use std::time::Duration;

/// Returns false if the devices were not obtained.
pub fn take(site: &mut Site, mode: &Take, owner: Uid) -> Result<bool> {
    let (lease, process) = match mode.lifetime {
        Lifetime::Lease(span) => (Some(lease::span(Some(span), &site.config)?), None),
        Lifetime::StartUp(asked) => (Some(lease::span(asked, &site.config)?), None),
        Lifetime::UntilExit(pid) => {
            let process = ProcessId::of(pid)
                .with_context(|| format!("no process {pid} is running; check --pid"))?;
            (None, Some(process))
        }
    };
    let purpose = ClaimSpec {
        origin: Origin::Claim,
        lease,
        label: mode.label.clone(),
        process,
        startup_time: mode.startup_time.unwrap_or(site.config.startup_time),
    };
    let mut ask = mode.select.ask(&site.config, owner)?;
    ask.quiet = mode.output.quiet;
    ask.selection.terms.passes_holds &= !mode.names_user;
    if let Lifetime::Lease(span) = mode.lifetime {
        let timing = &mut ask.selection.terms.timing;
        timing.limit = Some(span);
        timing.grace = Grace::Lease;
    }
    if mode.adopts {
        ask.selection.terms.existing_use = ExistingUse::Adopt;
        ask.selection.count.get_or_insert(Count::AS_MANY_AS_FREE);
        ask.wait.get_or_insert(Duration::ZERO);
    }
    let start_keeper = |site: &mut Site, own| match process {
        Some(process) => keeper::detach_until_exit(site, own, vec![process]),
        None => Ok(()),
    };
    let outcome = acquire(site, new_id(), &ask, &purpose, &mut Progress::new(ask.quiet))?;
    if let Outcome::Obtained(Granted::Existing(claim), _) = &outcome
        && let Lifetime::Lease(asked) | Lifetime::StartUp(Some(asked)) = mode.lifetime
    {
        lease::check_repeat(claim, asked)?;
        if !mode.output.quiet {
            cli::warn(format_args!(
                "you have claim {} already, with {} left",
                claim.id,
                show_duration(lease::left(claim))
            ));
        }
    }
    deliver(outcome, site, mode.output, start_keeper)
}

/// Gives a new claim to `start_keeper`, and prints it. Returns false if none was obtained.
pub fn deliver(
    outcome: Outcome<Granted>,
    site: &mut Site,
    output: Output,
    start_keeper: impl FnOnce(&mut Site, OwnClaim) -> Result<()>,
) -> Result<bool> {
    match outcome {
        Outcome::Refused(_) | Outcome::Cancelled if output.quiet => return Ok(false),
        Outcome::Refused(reason) => {
            cli::warn(format_args!("not obtained: {reason}"));
            return Ok(false);
        }
        Outcome::Cancelled => {
            cli::warn("not obtained: the request was cancelled");
            return Ok(false);
        }
        Outcome::Obtained(Granted::Existing(claim), host) => {
            show::print(site, &claim, &host, output.format)?
        }
        Outcome::Obtained(Granted::New(own), host) => {
            let claim = own.claim.clone();
            // The keeper starts first, because a caller may use the devices as soon as it reads them.
            start_keeper(site, own)?;
            if let Err(error) = show::print(site, &claim, &host, output.format) {
                claim::release(site, &claim)?;
                return Err(error);
            }
        }
    }
    Ok(true)
}
