//! What a waiter takes from the schedule: its own row, and whom to ring.

use crate::ledger::Ledger;
use crate::ledger::Wake;
use crate::model::{Host, Slot, Ticket, TicketId};
use crate::policy::obstacle::Shortfall;
use crate::policy::preempt::Yield;
use crate::policy::schedule::{Action, Row, Schedule, schedule_with};
use std::collections::BTreeSet;

pub(super) struct Plan {
    pub own: Action,
    /// What keeps us from starting.
    pub shortfall: Shortfall,
    /// Every device that we could have, if we are to start.
    pub choice: Vec<Slot>,
    /// The other waiters whose rows say start, yield or keep.
    pub calls: Vec<Call>,
    /// The topology could change some ticket's devices.
    pub wants_links: bool,
}

pub(super) struct Call {
    pub to: TicketId,
    pub ring: Wake,
    /// It can wait for the lookout's next round, and need not compete with a hand-over.
    pub can_wait: bool,
}

/// Schedules the host's tickets and `own`, passing over waiters that turn out not to be there.
///
/// Finding that out costs several system calls, so it is done only for tickets that would start or
/// keep devices. The schedule is the same as if it had been done for all.
pub(super) fn make(ledger: &Ledger, host: &mut Host, own: &Ticket) -> Plan {
    let mut checked = BTreeSet::from([own.id()]);
    loop {
        let schedule = schedule_with(host, own);
        let acts = |row: &&Row| !matches!(row.action, Action::Wait | Action::Out);
        let mut acting = schedule.rows().iter().filter(acts).map(|row| row.ticket);
        let is_absent =
            |ticket: &Ticket| !checked.contains(&ticket.id()) && !ledger.would_answer(ticket.id);
        if !acting.any(is_absent) {
            let has_a_start =
                schedule.rows().iter().any(|row| matches!(row.action, Action::Start(_)));
            let is_sure = has_a_start && sees_all_that_is_wanted(host);
            return Plan::of(&schedule, own.id(), is_sure);
        }
        // Waiters tend to be stopped or killed together, so one that is absent casts doubt on all.
        for ticket in host.tickets.iter_mut().filter(|ticket| checked.insert(ticket.id())) {
            ticket.is_responsive = ticket.is_responsive && ledger.would_answer(ticket.id);
        }
    }
}

/// False in a container, for example. A request for devices that we cannot see or read keeps none in
/// our schedule, though it may in that of others.
fn sees_all_that_is_wanted(host: &Host) -> bool {
    let mut wanted = host.tickets.iter().flat_map(|ticket| &ticket.request().candidates);
    wanted.all(|uuid| host.gpus.device(uuid).is_some())
}

impl Plan {
    fn of(schedule: &Schedule, own: TicketId, is_sure: bool) -> Self {
        let mut plan = Self {
            own: Action::Out,
            shortfall: Shortfall::default(),
            choice: Vec::new(),
            calls: Vec::new(),
            wants_links: false,
        };
        for row in schedule.rows() {
            plan.wants_links |= matches!(&row.action, Action::Start(grant) if grant.had_choice);
            if row.ticket.id() != own {
                plan.calls.extend(call_for(row, is_sure));
                continue;
            }
            plan.own = row.action.clone();
            if let Action::Start(_) = row.action {
                plan.choice = schedule.fits(row).into_iter().flat_map(|(_, fit)| fit).collect();
            } else {
                plan.shortfall = schedule.shortfall(row).unwrap_or_default();
            }
        }
        plan
    }
}

fn call_for(row: &Row, is_sure: bool) -> Option<Call> {
    let (ring, can_wait) = match &row.action {
        Action::Start(grant) if is_sure && !grant.is_loan => (Wake::Start(grant.uuids()), false),
        // Only the queue shows that a grant is a loan, or whom earlier tickets have asked to yield.
        Action::Start(grant) | Action::Yield(Yield { grant, .. }) => {
            (Wake::MayStart(grant.uuids()), false)
        }
        Action::Keep(keep) => (Wake::Keep(keep.keeping), keep.devices.len() < 2),
        Action::Wait | Action::Out => return None,
    };
    Some(Call { to: row.ticket.id(), ring, can_wait })
}
