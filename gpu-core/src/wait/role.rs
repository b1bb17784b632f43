//! A waiter between looks: whether it leads or follows, and what it lets go of while it sleeps.

use super::follower::Follower;
use super::leader::Leader;
use super::line::tell_of_the_wait;
use super::waiter::{Admission, Alarms, LookReason, Waiter};
use crate::model::Host;
use crate::policy::resolve::is_on_hold;
use crate::probe::readings::POLL;
use crate::sys;
use crate::sys::wait::Deadline;
use anyhow::Result;
use std::time::Duration;

/// A waiter that has read nothing for this long lets go of the driver, so that a GPU can be reset.
const IDLE_PROBE: Duration = Duration::from_secs(3);

pub(super) enum QueueRole {
    Leader(Box<Leader>),
    /// A request begins as one that has yet to look for a leader.
    Follower(Follower),
}

impl QueueRole {
    pub(super) fn leader(&mut self) -> Option<&mut Leader> {
        match self {
            Self::Leader(leader) => Some(leader),
            Self::Follower(_) => None,
        }
    }

    /// Brings the ticket up to date after a look at `host`, and sleeps until there is reason to look
    /// again. A request that `has_no_row` tries again by itself.
    pub(super) fn rest(
        &mut self,
        waiter: &mut Waiter,
        host: &Host,
        has_no_row: bool,
    ) -> Result<LookReason> {
        let is_drained = is_on_hold(&waiter.spec.selection, host);
        if waiter.admission == Admission::Arriving {
            waiter.admission = if is_drained { Admission::Unchecked } else { Admission::Admitted };
        }
        waiter.site.probe.grow_impatient();
        waiter.gates.forget_if_open();
        let alarms = set_alarms(waiter, host, has_no_row);
        let was_deleted = waiter.entry.is_deleted();
        waiter.entry.announce_sleep(&waiter.site.ledger)?;
        if let Some(error) = waiter.entry.full_disk.take_if(|_| waiter.listener.needs_ticket()) {
            return Err(error);
        }
        if self.takes_the_lead(waiter, was_deleted) {
            return Ok(LookReason::ForAll);
        }
        tell_of_the_wait(waiter, host);
        let will_read = self.leader().is_some() || waiter.memory.next_reading().is_some();
        if is_drained || !(will_read && waiter.readings.has_any_within(IDLE_PROBE)) {
            waiter.site.probe.stop();
        }
        // Whoever cancelled it before it had a pipe could not wake it.
        if waiter.entry.is_cancelled() {
            return Ok(LookReason::Glance);
        }
        let follower = match self {
            Self::Leader(leader) => return Ok(leader.sleep(waiter, host, alarms)),
            Self::Follower(follower) => follower,
        };
        sys::return_free_memory();
        if let Some(reason) = follower.sleep(waiter, alarms) {
            return Ok(reason);
        }
        let pipe = Leader::make_pipe(waiter);
        *self = Self::Leader(Box::new(Leader::new(waiter, pipe)));
        Ok(LookReason::ForAll)
    }

    /// Changes the role if need be. True if the waiter has begun to lead, or begun anew.
    fn takes_the_lead(&mut self, waiter: &mut Waiter, ticket_was_deleted: bool) -> bool {
        let must_begin = match self {
            Self::Follower(follower) => follower.must_lead(waiter, ticket_was_deleted),
            // We remember the claims that were deleted, so we stay the leader. The old pipe closes
            // only after the new one is there, and wakes the others to put their own tickets back.
            Self::Leader(leader) => leader.needs_new_pipe(waiter, ticket_was_deleted),
        };
        if must_begin {
            let pipe = Leader::make_pipe(waiter);
            // If there is still no pipe to be had, another look would only bring us back here.
            if pipe.is_some() || self.leader().is_none_or(|leader| leader.pipe.is_some()) {
                *self = Self::Leader(Box::new(Leader::new(waiter, pipe)));
                return true;
            }
        }
        if let Some(rival) = self.leader().and_then(|leader| leader.later_rival(waiter)) {
            *self = Self::Follower(Follower::new(Some(rival)));
        }
        false
    }
}

fn set_alarms(waiter: &Waiter, host: &Host, has_no_row: bool) -> Alarms {
    // Nothing tells us when our own trouble or hold ends. The more of us poll, the less often.
    let poll = Deadline::after(POLL * (1 + waiter.crowd() / 16).min(30));
    // A single try that is still watching its devices settle goes on past its time.
    let end = if waiter.give_up.passed() { waiter.spec.deadline } else { waiter.give_up };
    // News takes a look at the whole folder, so in a great crowd it comes less often too.
    let news =
        Deadline::after(waiter.listener.wants_news_in().map(|span| span * waiter.slowdown()));
    let glance = end.min(news).min(waiter.declined_until());
    if has_no_row {
        return Alarms { observe: poll, glance };
    }
    let slowdown = 1 + waiter.like_ahead().count() as u32 / 16;
    let hold = if host.holds.is_empty() { Deadline::Never } else { poll };
    Alarms {
        observe: Deadline::after(waiter.memory.next_reading().map(|span| span * slowdown)),
        glance: glance.min(hold).min(waiter.gates.due()),
    }
}
