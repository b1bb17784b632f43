//! Takes a new claim and prints it.

use crate::invocation::Invocation;
use crate::mode::{HeldFor, Take};
use crate::{lease, show};
use anyhow::{Context, Result};
use gpu_core::claim::{OwnClaim, keeper};
use gpu_core::cli;
use gpu_core::cli::progress::WaitingLine;
use gpu_core::model::{Count, ExistingUse, Grace, Origin, ProcessId, show_duration};
use gpu_core::site::Site;
use gpu_core::sys::clock::show_time;
use gpu_core::sys::new_id;
use gpu_core::wait::{ClaimSpec, Granted, Outcome, WaitSpec, acquire};
use std::time::Duration;

/// Returns false if the devices were not obtained.
pub fn take(run: &mut Invocation, mode: &Take) -> Result<bool> {
    let mut purpose = run.claim_spec(Origin::Claim);
    purpose.startup_time = mode.startup_time.unwrap_or(purpose.startup_time);
    let asked = match mode.held_for {
        HeldFor::Lease(span) => Some(span),
        HeldFor::StartUp => mode.startup_time,
        HeldFor::Process(_) => None,
    };
    if let HeldFor::Process(pid) = mode.held_for {
        let missing = || format!("no process {pid} is running; check --pid");
        purpose.process = Some(ProcessId::of(pid).with_context(missing)?);
    } else {
        purpose.lease = Some(lease::span(asked, &run.site.config)?);
    }
    let mut ask = run.select.ask(&run.site, run.owner)?;
    ask.quiet = run.quiet;
    let terms = &mut ask.selection.terms;
    terms.passes_holds &= !mode.names_user;
    if let HeldFor::Lease(span) = mode.held_for {
        terms.timing.limit = Some(span);
        terms.timing.grace = Grace::Lease;
    } else {
        terms.timing.is_open_ended = true;
    }
    if mode.adopts {
        terms.existing_use = ExistingUse::Adopt;
        ask.selection.count.get_or_insert(Count::AS_MANY_AS_FREE);
        ask.wait.get_or_insert(Duration::ZERO);
    }
    obtain(run, &ask, &purpose, asked, keep_for_its_process)
}

/// Starts a keeper, if the claim is to last as long as a process does.
pub fn keep_for_its_process(site: &mut Site, own: OwnClaim) -> Result<()> {
    match own.claim.process {
        Some(process) => keeper::detach_until_exit(site, own, vec![process]),
        None => Ok(()),
    }
}

/// Waits for a claim, gives a new one to `start_keeper`, and prints it. `asked` is the length of a
/// lease, if the caller has stated one. Returns false if no claim was obtained.
pub fn obtain(
    run: &mut Invocation,
    ask: &WaitSpec,
    purpose: &ClaimSpec,
    asked: Option<Duration>,
    start_keeper: impl FnOnce(&mut Site, OwnClaim) -> Result<()>,
) -> Result<bool> {
    let reason = match acquire(
        &mut run.site,
        new_id(),
        ask,
        purpose,
        &mut WaitingLine::new(ask.quiet),
    )? {
        Outcome::Obtained(Granted::Existing(claim), host) => {
            if let Some(asked) = asked {
                lease::check_repeat(&claim, asked)?;
                let left = show_duration(lease::left(&claim));
                run.say(format_args!("you have claim {} already, with {left} left", claim.id));
            }
            return show::print(run, &claim, &host).map(|()| true);
        }
        Outcome::Obtained(Granted::New(own), host) => {
            let claim = own.claim.clone();
            let is_for_a_process = claim.origin == Origin::Claim && claim.process.is_some();
            if let Some(end) = claim.end().filter(|_| is_for_a_process && own.cut.is_none()) {
                cli::warn(format_args!(
                    "the claim lapses at {}, by this host's max_lease; for longer work, use gpu-exec",
                    show_time(end)
                ));
            }
            // The keeper starts first, because a caller may use the devices as soon as it reads them.
            start_keeper(&mut run.site, own)?;
            return show::print_new(run, &claim, &host).map(|()| true);
        }
        Outcome::Refused(reason) => reason,
        Outcome::Cancelled => "the request was cancelled".into(),
    };
    run.say(format_args!("not obtained: {reason}"));
    Ok(false)
}
