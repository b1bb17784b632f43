//! `--renew`: moves the end of a lease or a booking, or the limit of a job or a batch.

use crate::invocation::Invocation;
use crate::lease::{self, Length};
use crate::mode::{Renew, Target};
use crate::named::{self, Matches};
use crate::renew_waiting::Waiting;
use crate::{batches, show};
use anyhow::{Context, Result, bail};
use gpu_core::claim;
use gpu_core::cli;
use gpu_core::config::Config;
use gpu_core::ledger;
use gpu_core::model::{Claim, Host, Kind, Origin, between};
use gpu_core::policy::limits::check_new_limit;
use gpu_core::policy::{Conflict, renewal_conflict};
use gpu_core::site::Gpus;
use gpu_core::sys::clock::show_time;
use gpu_core::sys::wait::Deadline;
use gpu_core::sys::{Uid, user};
use jiff::Timestamp;
use std::io::IsTerminal;

const ENDED: &str = "there is no such lease or job, or it has ended; make a new claim";
const OVERTAKEN: &str = "not renewed: a booking of that time came first; ask for less";

/// Returns false if there is nothing to renew, or if somebody else's plans are in the way.
pub fn renew(run: &mut Invocation, mode: &Renew, target: &Target) -> Result<bool> {
    let Renew { length, startup_time, .. } = mode;
    let Matches { mut host, claims, .. } = named::find(run, target)?;
    let live = ledger::batches::live(&run.site.ledger)?;
    batches::refuse_ambiguous(target, run.owner, &live, &host.claims)?;
    let claims = renewable(claims)?;
    // A name that a lease has means that lease alone.
    let means_jobs = claims.iter().all(|claim| claim.origin == Origin::Exec);
    let waiting = if means_jobs { Waiting::find(run, target, *length)? } else { None };
    if claims.is_empty() && waiting.is_none() {
        return refuse(ENDED);
    }
    // For whom a device is kept follows from the schedule, and that needs the driver.
    if claims.iter().any(|claim| claim.timing.is_loan) {
        host = run.site.survey(Gpus::Read(Deadline::Never))?;
    }
    // All are checked before any is changed, so that a refusal leaves them all as they were.
    let start_up = startup_time.map(Length::Exactly);
    let mut renewals = Vec::new();
    for claim in claims {
        let until = match claim.kind() {
            Kind::Lease => end_of_lease(&claim, length.or(start_up), &run.site.config)?,
            Kind::Lock => limit_of_job(&claim, *length, &run.site.config)?,
        };
        if let Some(why) = obstacle(&host, &claim, until) {
            return refuse(&why);
        }
        renewals.push((claim, until));
    }
    let cuts_a_job_short = renewals.iter().any(|(claim, until)| {
        claim.kind() == Kind::Lock && claim.end().is_none_or(|limit| *until < limit)
    });
    for (claim, until) in &mut renewals {
        if let Some(why) = apply(run, claim, *until)? {
            return refuse(&why);
        }
    }
    waiting.map(|waiting| waiting.renew(run, &host)).transpose()?;
    for (claim, until) in &renewals {
        show::print(run, claim, &host)?;
        // A script that renews in a loop knows the new end, unless it has added to the old one.
        // Whoever shortens a job may have left out the `+` by mistake.
        let has_added = matches!(length, Some(Length::More(_)));
        if has_added || cuts_a_job_short || std::io::stderr().is_terminal() {
            run.say(format_args!("claim {} now lasts until {}", claim.id, show_time(*until)));
        }
    }
    Ok(true)
}

/// Moves the claim's end, or returns why it has stayed.
///
/// A booking may be made between our check and the move. It then takes the claim to end in time, and
/// tells nobody otherwise. So we look again after the move, and take it back if there is one.
fn apply(run: &mut Invocation, claim: &mut Claim, until: Timestamp) -> Result<Option<String>> {
    let before = claim.clone();
    let is_moved = claim::move_end(&run.site, claim, until)?;
    let host = run.site.survey(Gpus::Skip)?;
    if !is_moved {
        let is_live = host.bookings.iter().any(|booking| booking.id == claim.id);
        return Ok(Some(if is_live { OVERTAKEN } else { ENDED }.into()));
    }
    // gpu-core has settled the race between two bookings.
    if let Some(end) = before.end()
        && !before.is_booking()
        && let Some(Conflict::Booking(_)) = renewal_conflict(&host, &before, until)
    {
        claim::move_end(&run.site, claim, end)?;
        return Ok(Some(OVERTAKEN.into()));
    }
    Ok(None)
}

fn refuse(why: &str) -> Result<bool> {
    cli::warn(why);
    Ok(false)
}

/// A tag or a device may name a lease together with the jobs that run in it, or a job together with
/// those nested in it. It then means gpu-claim's own claims, or else the outermost jobs.
fn renewable(mut named: Vec<Claim>) -> Result<Vec<Claim>> {
    if named.iter().any(|claim| claim.origin.is_gpu_claim()) {
        named.retain(|claim| claim.origin.is_gpu_claim());
        if let Some(Claim { id, .. }) = named.iter().find(|claim| claim.kind() == Kind::Lock) {
            bail!("claim {id} is no lease, and lasts as long as its process; leave it as it is");
        }
        return Ok(named);
    }
    let jobs = || named.iter().filter(|claim| claim.origin == Origin::Exec);
    let outermost = jobs().filter(|job| jobs().all(|other| !job.ancestors.contains(&other.id)));
    let outermost: Vec<Claim> = outermost.cloned().collect();
    match named.first() {
        Some(claim) if outermost.is_empty() => Err(named::foreign(claim)),
        _ => Ok(outermost),
    }
}

fn end_of_lease(lease: &Claim, length: Option<Length>, config: &Config) -> Result<Timestamp> {
    let from = lease::counts_from(lease);
    let asked = length.map(|length| match length {
        Length::Exactly(span) => span,
        Length::More(more) => between(from, lease.live_until()) + more,
    });
    let until = from.saturating_add(lease::span(asked, config)?)?;
    // Without a time, a renewal must not cut a long lease down to the start-up time.
    Ok(if asked.is_some() { until } else { until.max(lease.live_until()) })
}

fn limit_of_job(job: &Claim, length: Option<Length>, config: &Config) -> Result<Timestamp> {
    let id = &job.id;
    let until = match length {
        None => bail!("claim {id} belongs to a running gpu-exec; move its limit with --for DUR"),
        Some(Length::Exactly(span)) => Timestamp::now().saturating_add(span)?,
        Some(Length::More(more)) => {
            let advice =
                || format!("claim {id} has no limit to add to; leave out the + to set one");
            job.end().with_context(advice)?.saturating_add(more)?
        }
    };
    check_new_limit(job, until, Uid::effective(), config)?;
    Ok(until)
}

/// Why the claim may not last until then, if it may not.
fn obstacle(host: &Host, claim: &Claim, until: Timestamp) -> Option<String> {
    let id = &claim.id;
    if claim.kind() == Kind::Lock && claim.end().is_some_and(|limit| limit <= host.now) {
        return Some(format!(
            "not renewed: the job of claim {id} is past its limit, and is being ended"
        ));
    }
    let why = match renewal_conflict(host, claim, until)? {
        Conflict::Booking(booking) => format!(
            "would run into {}'s booking of GPU {} from {}",
            user::name(booking.owner),
            booking.indices(),
            show_time(booking.started)
        ),
        Conflict::Loan(waiter) => {
            format!("only borrows devices that are kept for {}, who is waiting", user::name(waiter))
        }
    };
    Some(format!("not renewed: claim {id} {why}; ask for less"))
}
