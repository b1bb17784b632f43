//! Whether the end of a claim may be moved, given what has been planned around it.

use super::schedule::{Action, schedule};
use super::stay::Stay;
use crate::model::{Claim, Host, Timing, Uid, after, between};
use jiff::Timestamp;

/// What a later end would run into.
pub enum Conflict<'a> {
    Booking(&'a Claim),
    /// Its devices were only lent, and are kept for a waiter of this user.
    Loan(Uid),
}

/// Why the claim may not end at `until` instead, if it may not. It may always end sooner.
pub fn renewal_conflict<'a>(
    host: &'a Host,
    claim: &'a Claim,
    until: Timestamp,
) -> Option<Conflict<'a>> {
    let end = claim.end().filter(|end| until > *end)?;
    // A pre-emptible job gives way by itself, and a job inside a job ends with that one.
    if claim.timing.preemptible || host.jobs_around(claim).next().is_some() {
        return None;
    }
    let grace = claim.timing.grace.unwrap_or_default();
    if let Some(booking) =
        Stay::of_claim(host, claim, end).booking_before(after(until, grace), claim)
    {
        return Some(Conflict::Booking(booking));
    }
    let mut loans = host.with_ancestors(claim).filter(|it| it.timing.is_loan);
    loans.find_map(|loan| waiter_it_would_delay(host, loan, until)).map(Conflict::Loan)
}

/// A loan may be prolonged as far as its devices would be lent anew.
fn waiter_it_would_delay(host: &Host, loan: &Claim, until: Timestamp) -> Option<Uid> {
    let limit = Some(between(host.now, until));
    let timing = Timing { limit, grace: loan.timing.grace.into(), ..Timing::default() };
    let schedule = schedule(host);
    let waiter = schedule.rows().iter().find(|row| match &row.action {
        Action::Keep(keep) => {
            keep.devices.iter().any(|uuid| loan.has_device(uuid))
                && !keep.lending.admits(&timing, host, host.now)
        }
        _ => false,
    });
    waiter.map(|row| row.ticket.id().owner)
}
