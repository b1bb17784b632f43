//! Claim and print.

use crate::args::Args;
use crate::{lease_span, show};
use anyhow::{Context, Result};
use gpu_core::sys::Uid;
use gpu_core::sys::process::ProcessId;
use gpu_core::{
    Count, ExistingUse, Held, Label, Origin, Outcome, Purpose, Site, Taken, acquire, cli, holder,
};
use std::time::Duration;

pub fn take(site: &mut Site, args: &Args, owner: Uid) -> Result<bool> {
    let find = |pid| {
        ProcessId::of(pid).with_context(|| format!("no process {pid} is running; check --pid"))
    };
    let process = args.pid.map(find).transpose()?;
    let purpose = Purpose {
        origin: Origin::Claim,
        lease: process.is_none().then(|| lease_span(args, &site.config)).transpose()?,
        label: Label { tag: args.tag.clone(), note: args.note.clone(), command: None },
        process,
        startup_time: args.startup_time.unwrap_or(site.config.startup_time),
    };
    let mut ask = args.select.ask(&site.config, owner)?;
    ask.quiet = args.quiet;
    ask.selection.terms.passes_holds &= args.user.is_none();
    if args.adopt {
        ask.selection.terms.existing_use = ExistingUse::Adopt;
        ask.selection.count.get_or_insert(Count::AS_MANY_AS_FREE);
        ask.wait.get_or_insert(Duration::ZERO);
    }
    let hold = |site: &mut Site, held| {
        process.map_or(Ok(()), |process| holder::detach_until_exit(site, held, vec![process]))
    };
    deliver(acquire(site, &ask, &purpose)?, site, args, hold)
}

/// Gives a new claim to `hold`, and prints it. False if none was obtained.
pub fn deliver(
    outcome: Outcome<Taken>,
    site: &mut Site,
    args: &Args,
    hold: impl FnOnce(&mut Site, Held) -> Result<()>,
) -> Result<bool> {
    match outcome {
        Outcome::Refused(reason) => {
            if !args.quiet {
                cli::warn(format_args!("not obtained: {reason}"));
            }
            return Ok(false);
        }
        Outcome::Obtained(Taken::Existing(claim), host) => show::print(&claim, &host, args.format)?,
        Outcome::Obtained(Taken::New(held), host) => {
            let claim = held.claim.clone();
            // The holder first: a caller that has read the devices may count on them.
            hold(site, held)?;
            if let Err(error) = show::print(&claim, &host, args.format) {
                site.release(&claim)?;
                return Err(error);
            }
        }
    }
    Ok(true)
}
