//! What a waiter could change about its request in order to start at once.

use super::due::Lending;
use super::keep::Keep;
use super::schedule::{Action, schedule_with};
use crate::model::{Claim, Host, Origin, Ticket, Timing, between};
use std::time::Duration;

#[derive(Default)]
pub(crate) struct Advice {
    /// The longest limit, in whole minutes, with which it would.
    pub limit: Option<Duration>,
    pub preemptible: bool,
}

pub(crate) fn to_start_now(host: &Host, own: &Ticket) -> Advice {
    let timing = own.request().terms.timing;
    let starts_with = |timing: Timing| {
        let mut changed = own.clone();
        changed.body.request.terms.timing = timing;
        starts(host, &changed)
    };
    if timing.preemptible || starts_with(timing) {
        return Advice::default();
    }
    let grace = timing.grace.span().unwrap_or_default();
    let until = |time| between(host.now, time).saturating_sub(grace);
    let mut limits: Vec<Duration> = host.bookings.iter().map(|it| until(it.started)).collect();
    for row in schedule_with(host, own).rows() {
        match &row.action {
            Action::Keep(Keep { lending: Lending::Until(start), .. }) => limits.push(until(*start)),
            Action::Keep(_) => limits.push(host.planning.backfill),
            _ => {}
        }
    }
    let mut minutes: Vec<u64> = limits.iter().map(|limit| limit.as_secs() / 60).collect();
    minutes.sort_unstable();
    minutes.dedup();
    let longest_first = minutes.into_iter().rev().filter(|minutes| *minutes > 0);
    let mut limits = longest_first.map(|minutes| Duration::from_secs(60 * minutes));
    Advice {
        limit: limits.find(|limit| starts_with(Timing { limit: Some(*limit), ..timing })),
        preemptible: starts_with(Timing { preemptible: true, ..timing }),
    }
}

/// A claim that the waiter's owner took with gpu-claim, and in which the request would start now.
/// People take a lease and then forget that a plain request waits for it like anybody else's.
pub(crate) fn own_claim_with_room<'a>(host: &'a Host, own: &Ticket) -> Option<&'a Claim> {
    let is_beside_it = |claim: &&Claim| {
        claim.owner == own.id().owner
            && claim.origin == Origin::Claim
            && !claim.tentative
            && claim.ancestors == own.request().ancestors
    };
    let found = host.claims.iter().filter(is_beside_it).find(|claim| {
        let mut nested = own.clone();
        nested.body.request.ancestors = claim.lineage();
        nested.body.request.candidates.retain(|uuid| claim.has_device(uuid));
        starts(host, &nested)
    });
    found.filter(|_| !starts(host, own))
}

fn starts(host: &Host, ticket: &Ticket) -> bool {
    let schedule = schedule_with(host, ticket);
    schedule.row(ticket.id()).is_some_and(|row| matches!(row.action, Action::Start(_)))
}
