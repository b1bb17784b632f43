//! How long a claim may stay on its devices. Grants, renewals, nested claims and estimates all ask
//! this module.
//!
//! A job inside a job ends with that one, so nothing else binds it. Any other claim may outlive
//! those around it, and for that part of its time it is judged as a request of its own. It must
//! have gone when a booking begins, when a loan around it runs out, and once it has had the host's
//! `default_timeout`.
//!
//! A request that names an end either fits before then or waits. One that names none is *cut*: it
//! gets a limit, which lifts again if the cause goes.

use super::booking::{occupies, peak_holding};
use super::due::{Cause, Due, gives_way_by};
use super::obstacle::Obstacle;
use super::scope::Scope;
use crate::model::{
    Claim, ClaimId, ExistingUse, Grace, Host, Origin, Request, Slot, Timing, Uid, Uuid, after,
    between, show_duration,
};
use anyhow::{Result, bail};
use jiff::Timestamp;
use std::time::Duration;

/// A job that named no limit is not started only to be ended for a booking sooner than this.
pub const SHORTEST_CUT: Duration = Duration::from_secs(3600);
/// A job that waits for its booking starts about this long after that begins.
const TIME_TO_START: Duration = Duration::from_secs(1);
pub(crate) const TO_FIT: &str =
    "ask for less time, or name no limit to get what there is; a job's grace (-k) counts too";

/// A request or a claim, as far as its time goes.
pub(super) struct Stay<'a> {
    host: &'a Host,
    owner: Uid,
    /// The live claims around it, and a claim itself.
    lineage: Vec<&'a ClaimId>,
    around: Vec<&'a Claim>,
    /// It ends with any job that it runs in.
    is_attached: bool,
    started: Timestamp,
    /// The time that is asked about begins then.
    from: Timestamp,
    /// The bookings that were made after this do not bind it.
    arrived: Timestamp,
    /// The most devices that the owner may have, and how long it may run unasked, with its grace.
    /// Only what can be cut has these.
    cap: Option<usize>,
    default_run: Option<Duration>,
}

impl<'a> Stay<'a> {
    pub(super) fn of_request(host: &'a Host, request: &'a Request) -> Self {
        let Request { terms, ancestors, .. } = request;
        let timing = &terms.timing;
        let is_attached = !timing.is_detached && timing.grace != Grace::Lease;
        let stay = Self {
            arrived: request.booked_before(),
            ..Self::new(host, terms.owner, ancestors, is_attached)
        };
        if timing.is_open_ended { stay.open_ended(terms.users_cap(), timing.grace) } else { stay }
    }

    /// For the time after `from`. Every booking binds that, whenever it was made.
    pub(super) fn of_claim(host: &'a Host, claim: &'a Claim, from: Timestamp) -> Self {
        let is_attached = claim.origin == Origin::Exec && !claim.timing.is_detached;
        let mut stay = Self::new(host, claim.owner, &claim.ancestors, is_attached);
        stay.lineage.push(&claim.id);
        Self { started: claim.started, from, ..stay }
    }

    fn new(host: &'a Host, owner: Uid, ancestors: &'a [ClaimId], is_attached: bool) -> Self {
        let around = ancestors.iter().filter_map(|id| host.claim(id).or_else(|| host.booking(id)));
        Self {
            host,
            owner,
            lineage: ancestors.iter().collect(),
            around: around.collect(),
            is_attached,
            started: host.now,
            from: host.now,
            arrived: Timestamp::MAX,
            cap: None,
            default_run: None,
        }
    }

    fn open_ended(self, cap: Option<usize>, grace: Grace) -> Self {
        let default_run = match grace {
            Grace::Of(grace) => self.host.planning.default_timeout.map(|it| it + grace),
            Grace::Lease | Grace::Endless => None,
        };
        Self { cap: cap.filter(|_| self.around.is_empty()), default_run, ..self }
    }

    /// From when no claim around it answers for its devices. `None` if that is never to be expected.
    fn alone_from(&self) -> Option<Timestamp> {
        let is_job = |claim: &&Claim| matches!(claim.origin, Origin::Exec | Origin::Job);
        if self.is_attached && self.around.iter().any(is_job) {
            return None;
        }
        let end = self.around.iter().filter_map(|claim| claim.expected_end(self.host.now)).max();
        // A claim with no known end may end at any moment.
        Some(end.unwrap_or(self.started))
    }

    fn due(&self, slots: &[Slot]) -> Option<Due> {
        let alone_from = self.alone_from()?;
        let booking = self.first_booking(slots).map(|booking| Due {
            at: booking.started.max(alone_from),
            cause: Cause::Booking { owner: booking.owner, from: booking.started },
        });
        let cap = self.over_the_cap_at(slots).map(|at| Due { at, cause: Cause::Cap });
        let loan = self.loan().map(|(_, at)| Due { at, cause: Cause::Loan });
        let default = self
            .default_run
            .map(|span| Due { at: after(alone_from, span), cause: Cause::DefaultTimeout });
        [default, booking, cap, loan].into_iter().flatten().min_by_key(|due| due.at)
    }

    /// The first booking of these devices that binds it.
    fn first_booking(&self, slots: &[Slot]) -> Option<&'a Claim> {
        let from = self.alone_from()?.max(self.from);
        let is_on = |booking: &Claim, uuid: &Uuid| occupies(booking, uuid, &self.host.gpus);
        let binding = self.host.bookings.iter().filter(|booking| {
            // The guard of a booking's renewal is nested in that booking.
            let mut its_lineage = booking.ancestors.iter().chain([&booking.id]);
            booking.live_until() > from
                && booking.booked_at().is_some_and(|made| made <= self.arrived)
                && !its_lineage.any(|id| self.lineage.contains(&id))
                && slots.iter().any(|slot| is_on(booking, &slot.uuid))
        });
        binding.min_by_key(|booking| booking.started)
    }

    /// The booking that the claim would keep out if it stayed until `time`.
    pub(super) fn booking_before(&self, time: Timestamp, claim: &Claim) -> Option<&'a Claim> {
        let booking = self.first_booking(&claim.devices)?;
        (booking.started.max(self.alone_from()?) < time).then_some(booking)
    }

    fn over_the_cap_at(&self, slots: &[Slot]) -> Option<Timestamp> {
        let (cap, host) = (self.cap?, self.host);
        let own = host.bookings.iter().filter(|it| it.owner == self.owner && it.started > host.now);
        let is_over = |time: &Timestamp| peak_holding(host, self.owner, slots, *time..*time) > cap;
        own.map(|booking| booking.started).filter(is_over).min()
    }

    /// The loan around it that runs out first, and when.
    pub(super) fn loan(&self) -> Option<(&'a Claim, Timestamp)> {
        self.alone_from()?;
        let loans = self.around.iter().filter(|it| it.timing.is_loan && !it.timing.preemptible);
        let ends = loans.filter_map(|loan| Some((*loan, loan.expected_end(self.host.now)?)));
        ends.min_by_key(|(_, end)| *end)
    }
}

/// Whether the request may have these devices, and if so whether it is cut.
pub(super) fn admit(
    scope: &Scope,
    request: &Request,
    slots: &[Slot],
) -> Result<Option<Due>, Obstacle> {
    let timing = &request.terms.timing;
    // A scheduler has given the devices to the job, which will run whatever we decide.
    if request.terms.existing_use == ExistingUse::Ignore {
        return Ok(None);
    }
    let Some(due) = Stay::of_request(scope.host, request).due(slots) else { return Ok(None) };
    if timing.preemptible {
        let has_begun = matches!(due.cause, Cause::Booking { .. }) && due.at <= scope.host.now;
        return if has_begun { Err(Obstacle::Due(due)) } else { Ok(None) };
    }
    if timing.gone_by(scope.start).is_some_and(|gone| gone <= due.at) {
        return Ok(None);
    }
    // Inside one's own claim there is no other device to wait for, so any time is worth having.
    let is_far = scope.parent.is_some()
        || due.cause == Cause::DefaultTimeout
        || due.at >= after(scope.start, SHORTEST_CUT);
    if is_far && can_be_cut(timing, due, scope.start) {
        Ok(Some(due))
    } else {
        Err(Obstacle::Due(due))
    }
}

fn can_be_cut(timing: &Timing, due: Due, start: Timestamp) -> bool {
    timing.is_open_ended && due.limit(timing.grace.span()) > start
}

/// When the first booking begins that the request would run into, whether that binds it or not.
pub(super) fn runs_into(scope: &Scope, request: &Request, slot: &Slot) -> Option<Timestamp> {
    let stay = Stay { arrived: Timestamp::MAX, ..Stay::of_request(scope.host, request) };
    let begins = stay.first_booking(std::slice::from_ref(slot))?.started;
    (!gives_way_by(begins, &request.terms.timing, scope.start)).then_some(begins)
}

/// What a claim that was cut is due to now. `None` if nothing is left that would end it.
pub(crate) fn due_anew(host: &Host, claim: &Claim, cap: Option<usize>, cut: Due) -> Option<Due> {
    let grace = if claim.origin == Origin::Exec { claim.timing.grace.into() } else { Grace::Lease };
    let stay = Stay::of_claim(host, claim, cut.at).open_ended(cap, grace);
    // The waiter that lent the devices still counts on them when the loan itself has gone.
    if claim.timing.is_loan && stay.loan().is_none() {
        return Some(cut);
    }
    stay.due(&claim.devices)
}

/// The booking to which a pre-emptible claim must give way, now that it has begun.
pub(crate) fn displacing<'a>(host: &'a Host, claim: &'a Claim) -> Option<&'a Claim> {
    let (stay, soon) = (Stay::of_claim(host, claim, host.now), Duration::from_nanos(1));
    stay.booking_before(after(host.now, soon), claim).filter(|booking| !booking.tentative)
}

/// Fails for a request that no wait inside its parent would let start.
pub(super) fn check_nested(host: &Host, request: &Request) -> Result<()> {
    let (stay, timing) = (Stay::of_request(host, request), &request.terms.timing);
    if timing.preemptible {
        return Ok(());
    }
    if timing.is_detached
        && let Some(job) = stay.around.iter().find(|claim| claim.timing.preemptible)
    {
        bail!("this job would outlive job {}, which must yield; add --preemptible", job.id);
    }
    if let Some((loan, at)) = stay.loan()
        && !gives_way_by(at, timing, host.now)
        && !can_be_cut(timing, Due { at, cause: Cause::Loan }, host.now)
    {
        let left = show_duration(Duration::from_secs(between(host.now, at).as_secs()));
        bail!("the devices of claim {} are only lent, for {left} more; {TO_FIT}", loan.id);
    }
    Ok(())
}

/// What would keep a request from starting for as long as its parent lasts, if anything.
pub(crate) fn outlasts_parent(host: &Host, request: &Request) -> Option<Due> {
    let mut scope = Scope::of(host, request);
    let parent = scope.parent?;
    if parent.started > host.now {
        scope.start = after(parent.started, TIME_TO_START);
    }
    let slots = parent.devices.iter().filter(|slot| request.candidates.contains(&slot.uuid));
    let mut dues = Vec::new();
    for slot in slots {
        if let Err(Obstacle::Due(due)) = admit(&scope, request, std::slice::from_ref(slot)) {
            dues.push(due);
        }
    }
    let is_short = request.candidates.len() - dues.len() < request.min;
    dues.pop().filter(|_| is_short)
}
