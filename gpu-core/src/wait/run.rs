//! The loop: look, and then claim, ask the gates, give up or sleep.

use super::admit::{self, Unresolved};
use super::draft::{deviceless, draft};
use super::follower::Follower;
use super::look::{Look, Sight};
use super::plan::Plan;
use super::role::QueueRole;
use super::waiter::{Admission, LookReason, Waiter};
use super::{Available, ClaimSpec, Granted, Listener, Outcome, WaitEvent, WaitSpec};
use crate::claim::{self, OwnClaim};
use crate::ledger::Wake;
use crate::model::{ClaimId, Count, Host, Origin, Slot};
use crate::policy::placement::Grant;
use crate::policy::schedule::Action;
use crate::reason::{following, of_new_cut, of_shortfall, wanted};
use crate::remote::{self, Offer};
use crate::site::Site;
use crate::sys::folder::DiskFull;
use anyhow::Result;
use jiff::Timestamp;
use std::time::Duration;

/// What a request does next.
#[allow(clippy::large_enum_variant, reason = "there is one at a time")]
enum Next {
    Look(LookReason),
    Start(Opening),
    Done(Outcome<Granted>),
}

/// A row that says start, with the gates open.
struct Opening {
    host: Box<Host>,
    grant: Grant,
    choice: Vec<Slot>,
    /// The look to repeat if another claim gets there first.
    reason: LookReason,
}

/// Waits until the request could be granted, without queueing or claiming.
pub fn look(
    site: &mut Site,
    spec: &WaitSpec,
    listener: &mut dyn Listener,
) -> Result<Outcome<Available>> {
    let mut waiter = Waiter::new(site, spec, listener);
    let mut role = QueueRole::Follower(Follower::new(None));
    let mut reason = LookReason::Own;
    loop {
        match look_and_act(&mut waiter, &mut role, reason)? {
            Next::Look(next) => reason = next,
            Next::Start(Opening { host, grant, choice, .. }) => {
                return Ok(Outcome::Obtained(Available { chosen: grant.slots, all: choice }, host));
            }
            Next::Done(Outcome::Refused(why)) => return Ok(Outcome::Refused(why)),
            Next::Done(_) => unreachable!("a request with no ticket and no claim is only refused"),
        }
    }
}

/// Waits in the queue under the given ID, and claims.
pub fn acquire(
    site: &mut Site,
    id: ClaimId,
    spec: &WaitSpec,
    wanted: &ClaimSpec,
    listener: &mut dyn Listener,
) -> Result<Outcome<Granted>> {
    if spec.selection.count == Some(Count::NONE) && wanted.origin == Origin::Exec {
        if remote::caller().is_some_and(|caller| !caller.accepts(Offer::Now)) {
            return Ok(Outcome::Cancelled);
        }
        let own = claim::take_deviceless(site, deviceless(id, &spec.selection.terms, wanted))?;
        return Ok(Outcome::Obtained(Granted::New(own), Box::default()));
    }
    site.probe.share();
    let mut waiter = Waiter { claim: Some(wanted), ..Waiter::new(site, spec, listener) };
    waiter.entry.claim_id = id;
    if !waiter.give_up.passed() {
        waiter.entry.join_the_queue(spec.class(), wanted.label.clone(), wanted.origin);
    }
    let mut role = QueueRole::Follower(Follower::new(None));
    let mut next = Next::Look(LookReason::Own);
    loop {
        next = match next {
            Next::Done(outcome) => return Ok(outcome),
            _ if waiter.entry.is_cancelled() => return Ok(Outcome::Cancelled),
            Next::Look(reason) => look_and_act(&mut waiter, &mut role, reason)?,
            Next::Start(opening) => publish(&mut waiter, &mut role, wanted, opening)?,
        };
    }
}

fn publish(
    waiter: &mut Waiter,
    role: &mut QueueRole,
    wanted: &ClaimSpec,
    opening: Opening,
) -> Result<Next> {
    let Opening { host, grant, reason, .. } = opening;
    let (devices, cut) = (grant.uuids(), grant.cut);
    let claim = draft(waiter, wanted, grant, &host.gpus);
    let id = claim.id.clone();
    waiter.reason = match claim::take(waiter.site, claim, waiter.request(), &host) {
        Ok(Some(mut own)) => {
            if let Some(due) = cut {
                own.note_cut(due, waiter.request(), host.gpus.clone());
            }
            return Ok(Next::Done(leave_with(waiter, own, host)));
        }
        Ok(None) if waiter.entry.is_cancelled() => return Ok(Next::Done(Outcome::Cancelled)),
        Ok(None) if waiter.pause_after_race() => return Ok(Next::Look(reason)),
        Ok(None) => "a claim that another process has begun to take".into(),
        // A single try fails as for any other trouble with the folder.
        Err(error) if error.is::<DiskFull>() && !waiter.is_on_its_only_try() => {
            format!("space: {}", waiter.entry.full_disk.insert(error))
        }
        // The ticket shows the ID to all, so another user may have made a file of that name.
        Err(_) if waiter.site.ledger.is_name_taken(&id) => {
            waiter.entry.claim_id = id.part(fastrand::u32(..) as usize);
            return Ok(Next::Look(reason));
        }
        Err(error) => return Err(error),
    };
    waiter.decline(devices);
    give_up_or_rest(waiter, role, &host, Hindrance::Devices)
}

/// Leaves the queue with a claim that has been verified, unless the request was cancelled meanwhile.
fn leave_with(waiter: &mut Waiter, own: OwnClaim, host: Box<Host>) -> Outcome<Granted> {
    if waiter.entry.is_cancelled() {
        claim::finish(waiter.site, &own);
        return Outcome::Cancelled;
    }
    let others_wait = waiter.site.listing.tickets.iter().any(|id| *id != waiter.id());
    waiter.entry.leave_served(others_wait);
    if others_wait {
        waiter.site.probe.leave_for_others();
    }
    if let Some(notice) = own.cut.as_ref().and_then(|cut| of_new_cut(&own.claim, cut.due)) {
        waiter.listener.hear(WaitEvent::Warning(notice));
    }
    for slot in &own.claim.devices {
        if let Some(why) = host.gpus.device(&slot.uuid).and_then(|it| it.caution.as_ref()) {
            waiter.listener.hear(WaitEvent::Warning(format!("GPU {} may fail: {why}", slot.index)));
        }
    }
    Outcome::Obtained(Granted::New(own), host)
}

fn look_and_act(waiter: &mut Waiter, role: &mut QueueRole, woken_for: LookReason) -> Result<Next> {
    let reason = if role.leader().is_some() { LookReason::ForAll } else { woken_for.clone() };
    let Sight { host, row, may_refuse } = match Look::take(waiter, role, &reason) {
        Err(error) if waiter.admission != Admission::Arriving => {
            Sight { host: Host::default(), row: Err(Unresolved::Failed(error)), may_refuse: false }
        }
        sight => sight?,
    };
    waiter.reason = match row {
        Ok(plan) => {
            admit::accept(waiter, &host, may_refuse);
            if let LookReason::Offered { devices, .. } = &woken_for {
                waiter.decline(plan.privately_blocked(&host, devices));
            }
            return act_on(waiter, role, plan, host, reason);
        }
        Err(Unresolved::Existing(claim)) => {
            return Ok(Next::Done(Outcome::Obtained(Granted::Existing(*claim), Box::new(host))));
        }
        Err(Unresolved::OnHold(why)) => format!("the host, which is on hold: {why}"),
        Err(Unresolved::Nothing(why)) if may_refuse => {
            return Ok(Next::Done(Outcome::Refused(why)));
        }
        Err(Unresolved::Nothing(why)) => why,
        // Cancelling a lease marks the requests in it, and then takes their claim away.
        Err(Unresolved::Failed(_)) if waiter.entry.is_cancelled() => {
            return Ok(Next::Done(Outcome::Cancelled));
        }
        Err(Unresolved::Failed(_)) if waiter.spec.deadline.passed() => {
            "the deadline has passed".into()
        }
        Err(Unresolved::Failed(error)) if may_refuse => return Err(error),
        Err(Unresolved::Failed(error)) => format!("the GPUs: {error:#}"),
    };
    waiter.entry.set_kept_out(Some(&waiter.reason));
    give_up_or_rest(waiter, role, &host, Hindrance::NoRow)
}

fn act_on(
    waiter: &mut Waiter,
    role: &mut QueueRole,
    plan: Plan,
    host: Host,
    reason: LookReason,
) -> Result<Next> {
    match plan.own {
        // Such a look has not seen the queue. The leader wakes us if it is indeed our turn.
        Action::Start(_) | Action::Yield(_)
            if matches!(reason, LookReason::Glance | LookReason::Observe) => {}
        Action::Start(_) if !waiter.gates.are_open() => return ask_gates(waiter, role, reason),
        Action::Start(grant) => {
            return Ok(Next::Start(Opening {
                host: Box::new(host),
                grant,
                choice: plan.choice,
                reason,
            }));
        }
        // Nobody yields to a request that its gates would stop, or that is about to give up.
        Action::Yield(ref victims) if !waiter.give_up.passed() => {
            let report = &mut waiter.entry.ticket.body.report;
            if victims.claims.iter().any(|id| report.asked_at(id).is_none()) {
                if !waiter.gates.are_open() {
                    return ask_gates(waiter, role, reason);
                }
                // Or jobs would yield to it on every host that it waits on.
                if remote::caller().is_some_and(|caller| !caller.accepts(Offer::Soon)) {
                    return Ok(Next::Done(Outcome::Cancelled));
                }
                // The ticket comes first, since each wrapper reads there that it is indeed asked.
                waiter.memory.asking.note(victims, report, Timestamp::now());
                waiter.entry.announce_work(&waiter.site.ledger, Duration::ZERO)?;
            }
            for claim in victims.claims.iter().filter_map(|id| host.claim(id)) {
                waiter.site.ledger.ask_to_yield(claim, waiter.id());
            }
            waiter.reason = format!("{}; a pre-emptible job is yielding", wanted(waiter.request()));
        }
        ref own => {
            if let Action::Keep(keep) = own {
                waiter.note_kept(keep.keeping);
            }
            describe(waiter, &plan, &host, &reason);
        }
    }
    if waiter.gates.due().passed() {
        return ask_gates(waiter, role, look_after_gates(waiter));
    }
    let is_settling = plan.shortfall.only_needs_to_settle(waiter.request());
    give_up_or_rest(
        waiter,
        role,
        &host,
        if is_settling { Hindrance::Settling } else { Hindrance::Devices },
    )
}

/// Puts into words why the request waits.
fn describe(waiter: &mut Waiter, plan: &Plan, host: &Host, reason: &LookReason) {
    let request = waiter.request();
    if let Some(why) = waiter.gates.why_shut() {
        waiter.reason = format!("{}; {why}", wanted(request));
        waiter.entry.set_kept_out(Some(&waiter.reason));
    } else if !waiter.give_up.passed()
        && host.holds.is_empty()
        // A waiter that was killed leaves its ticket behind, so a name in the listing is not enough.
        && waiter.like_ahead().any(|id| waiter.site.ledger.ticket(id).is_some())
    {
        waiter.reason = following(host, request);
    } else if !matches!(reason, LookReason::Offered { .. }) && !plan.shortfall.is_declined() {
        waiter.reason = of_shortfall(&plan.shortfall, host, request);
    }
}

/// Asks the gates. If they are open, the look for `reason` is repeated.
fn ask_gates(waiter: &mut Waiter, role: &mut QueueRole, reason: LookReason) -> Result<Next> {
    let Site { ledger, config, .. } = &*waiter.site;
    waiter.entry.announce_work(ledger, waiter.gates.time_limit(config))?;
    let was_shut = waiter.gates.why_shut().is_some();
    let was_leading = role.leader().is_some();
    if waiter.gates.were_slow && role.leader().is_some_and(|leader| leader.pipe.is_some()) {
        *role = QueueRole::Follower(Follower::new(None));
    }
    let like_ahead = waiter.like_ahead().count();
    waiter.gates.ask(config, waiter.spec.deadline, like_ahead);
    if !waiter.gates.are_open() {
        return Ok(Next::Look(look_after_gates(waiter)));
    }
    if was_shut && let Some(next) = waiter.like_requests().filter(|id| *id > waiter.id()).min() {
        // It asks its gates less often than we do, and they are probably open too.
        ledger.wake(next, &Wake::Look, false);
    }
    // Our turn may have come meanwhile, and the gates need not be asked twice for it.
    let may_be_due = was_shut || was_leading || waiter.gates.were_slow;
    Ok(Next::Look(if may_be_due { LookReason::Own } else { reason }))
}

/// Without a leader to rely on, only a whole look can say what to do next.
fn look_after_gates(waiter: &Waiter) -> LookReason {
    if waiter.entry.pipe.is_some() { LookReason::Glance } else { LookReason::Own }
}

/// What keeps a request from starting.
#[derive(PartialEq)]
enum Hindrance {
    NoRow,
    Devices,
    /// The devices are free, but have not been for long enough.
    Settling,
}

fn give_up_or_rest(
    waiter: &mut Waiter,
    role: &mut QueueRole,
    host: &Host,
    hindrance: Hindrance,
) -> Result<Next> {
    let watches_on = hindrance == Hindrance::Settling
        && waiter.memory.may_still_settle()
        && !waiter.spec.deadline.passed();
    if waiter.give_up.passed() && !watches_on {
        // A claim that is not yet verified may be withdrawn, which must not use up our one try.
        if host.claims.iter().any(|claim| claim.tentative) && waiter.pause_after_race() {
            return Ok(Next::Look(LookReason::Own));
        }
        return Ok(Next::Done(Outcome::Refused(waiter.reason.clone())));
    }
    waiter.lost_races = 0;
    Ok(Next::Look(role.rest(waiter, host, hindrance == Hindrance::NoRow)?))
}
