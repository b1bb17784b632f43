//! What a waiter takes from the schedule: its own row, and whom to wake.

use crate::ledger::{Ledger, Wake};
use crate::model::{Extent, Host, Slot, Ticket, TicketId, Uuid};
use crate::policy::obstacle::{Obstacle, Shortfall};
use crate::policy::preempt::Yield;
use crate::policy::schedule::{Action, Row, Schedule, schedule_with};

/// A waiter is often absent because it has just been served. But they also tend to be stopped or
/// killed together, so after this many plans that named absent ones, all are checked at once.
const TRIES: usize = 3;

pub(super) struct Plan {
    pub own: Action,
    /// What keeps us from starting.
    pub shortfall: Shortfall,
    /// Every device that we could have, if we are to start.
    pub choice: Vec<Slot>,
    /// The other waiters whose rows say start, yield or keep.
    pub to_wake: Vec<DueWake>,
    /// The topology could change some ticket's devices.
    pub wants_links: bool,
}

pub(super) struct DueWake {
    pub to: TicketId,
    pub wake: Wake,
    /// It can wait for the leader's next round, and need not compete with a hand-over.
    pub can_wait: bool,
}

impl Plan {
    /// Schedules the host's tickets and `own`, passing over waiters that turn out not to be there.
    ///
    /// Finding that out costs several system calls, so it is done only for tickets that would start
    /// or keep devices. The schedule is the same as if it had been done for all.
    pub(super) fn make(ledger: &Ledger, host: &mut Host, own: &Ticket) -> Self {
        for _ in 0..TRIES {
            let plan = Self::of(&schedule_with(host, own), host, own.id);
            let mut absent: Vec<TicketId> = plan.to_wake.iter().map(|due| due.to).collect();
            absent.retain(|id| !ledger.would_answer(*id));
            if absent.is_empty() {
                return plan;
            }
            for ticket in &mut host.tickets {
                ticket.is_responsive &= !absent.contains(&ticket.id);
            }
        }
        for ticket in &mut host.tickets {
            ticket.is_responsive = ticket.is_responsive && ledger.would_answer(ticket.id);
        }
        Self::of(&schedule_with(host, own), host, own.id)
    }

    fn of(schedule: &Schedule, host: &Host, own: TicketId) -> Self {
        let mut plan = Self {
            own: Action::Out,
            shortfall: Shortfall::default(),
            choice: Vec::new(),
            to_wake: Vec::new(),
            wants_links: false,
        };
        let has_a_start = schedule.rows().iter().any(|row| matches!(row.action, Action::Start(_)));
        let is_sure = has_a_start && sees_all_that_is_wanted(host);
        for row in schedule.rows() {
            plan.wants_links |= matches!(&row.action, Action::Start(grant) if grant.had_choice);
            if row.ticket.id != own {
                plan.to_wake.extend(wake_for(row, is_sure));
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

    /// Those of the `offered` devices that are blocked by something that only we may see.
    pub(super) fn privately_blocked(&self, host: &Host, offered: &[Uuid]) -> Vec<Uuid> {
        use Obstacle::*;
        let mut blocked = Vec::new();
        for device in offered.iter().filter_map(|uuid| host.gpus.device(uuid)) {
            let found = self.shortfall.obstacles.iter().find(|(index, _)| *index == device.index);
            let is_private = match found.map(|(_, obstacle)| obstacle) {
                Some(Process(_) | Used(..) | Memory(_) | Utilization(_) | NothingToAdopt) => true,
                // Shares leave room or not depending on the memory in use, but all see a whole claim.
                Some(Claimed(_)) => host.claims_on(device).any(|it| it.extent != Extent::Whole),
                _ => false,
            };
            if is_private {
                blocked.push(device.uuid.clone());
            }
        }
        blocked
    }
}

/// False in a container, for example. A request for devices that we cannot see or read keeps none in
/// our schedule, though it may in that of others.
fn sees_all_that_is_wanted(host: &Host) -> bool {
    let mut wanted = host.tickets.iter().flat_map(|ticket| &ticket.body.request.candidates);
    wanted.all(|uuid| host.gpus.device(uuid).is_some())
}

fn wake_for(row: &Row, is_sure: bool) -> Option<DueWake> {
    let wake = match &row.action {
        Action::Start(grant) if is_sure && !grant.is_loan => Wake::Start(grant.uuids()),
        // Only the queue shows that a grant is a loan, or whom earlier tickets have asked to yield.
        Action::Start(grant) | Action::Yield(Yield { grant, .. }) => Wake::MayStart(grant.uuids()),
        Action::Keep(keep) => Wake::Keep(keep.keeping),
        Action::Wait | Action::Out => return None,
    };
    let can_wait = matches!(&row.action, Action::Keep(keep) if keep.devices.len() < 2);
    Some(DueWake { to: row.ticket.id, wake, can_wait })
}
