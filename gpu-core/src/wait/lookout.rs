//! The lookout: the one waiter that stays awake for all.
//!
//! If every waiter watched the host, each release would wake them all, and each would start the
//! driver to see what had changed. Instead, a waiter that finds no lookout takes up the post:
//!
//! 1. It watches the state folder, and polls the GPUs that no claim accounts for.
//! 2. At each change it works out the schedule, and rings the waiters whose rows say start.
//! 3. When it is served itself, or killed, its post closes. That wakes the others, who each pause
//!    for a random moment, and the first of them takes over.
//!
//! A ring is only a hint. The waiter reads its devices, asks its gates, publishes and verifies for
//! itself, so no ring can cause an overlap. And about every two seconds one of the sleeping waiters
//! audits the lookout: it looks at the host, rings whoever could start, and takes the post if that
//! has not been kept up. So a lookout that is stopped, lies or sees wrongly costs seconds. Two
//! lookouts at once do no harm either, and the one that arrived first steps down. Waiters that see
//! other devices, as in a container, have a lookout of their own.

use super::plan::Call;
use crate::ledger::Ledger;
use crate::ledger::OwnPipe;
use crate::ledger::Wake;
use crate::ledger::watch::LedgerWatch;
use crate::model::{Fingerprint, Host, Inventory, Ticket, TicketId};
use crate::probe::readings::POLL;
use crate::sys::wait::Deadline;
use std::collections::BTreeMap;
use std::time::Duration;

/// While all of the GPUs in the notes are claimed, nothing else would find that one has been added.
/// So the lookout reads them all soon after taking its post, and then now and again.
const FIRST_FULL_READING: Duration = Duration::from_secs(5);
const FULL_READINGS: Duration = Duration::from_secs(300);

pub(super) struct Lookout {
    pub watch: LedgerWatch,
    /// `None` for a waiter that only looks out for itself, since it cannot be rung.
    pub post: Option<OwnPipe>,
    /// The set of devices for which the post was taken.
    pub devices: Fingerprint,
    /// Once a second it looks without being prompted, and repeats its rings.
    pub next_round: Deadline,
    is_round: bool,
    next_full_reading: Deadline,
    /// The last ring to each waiter that is due one.
    rung: BTreeMap<TicketId, Wake>,
    /// What was last seen of the things by which each waiter writes its own ticket.
    surroundings: Option<Fingerprint>,
}

/// Names a set of devices, whatever state they are in.
pub(super) fn device_set(gpus: &Inventory) -> Fingerprint {
    let mut uuids: Vec<_> = gpus.names().map(|(_, uuid)| uuid).collect();
    uuids.sort();
    Fingerprint::of(&serde_json::to_vec(&uuids).unwrap_or_default())
}

impl Lookout {
    pub fn new(ledger: &Ledger, post: Option<OwnPipe>, devices: Fingerprint) -> Self {
        Self {
            watch: LedgerWatch::new(ledger),
            post,
            devices,
            next_round: Deadline::after(Duration::ZERO),
            is_round: false,
            next_full_reading: Deadline::after(FIRST_FULL_READING),
            rung: BTreeMap::new(),
            surroundings: None,
        }
    }

    /// To be called before each look.
    pub fn begin_look(&mut self, ledger: &Ledger) {
        self.is_round = self.next_round.passed();
        if !self.is_round {
            return;
        }
        self.next_round = Deadline::after(POLL);
        self.watch.forget_listing();
        self.post.iter().for_each(OwnPipe::stamp);
        // Nothing tells us when a stopped waiter is continued.
        for ticket in self.watch.tickets.iter_mut().filter(|ticket| !ticket.is_responsive) {
            ticket.is_responsive = ledger.would_answer(ticket.id);
        }
    }

    /// True once each time that this is due.
    pub fn is_due_to_read_all(&mut self) -> bool {
        let is_due = self.next_full_reading.passed();
        if is_due {
            self.next_full_reading = Deadline::after(FULL_READINGS);
        }
        is_due
    }

    /// Lends out the tickets, which [`Lookout::end_look`] takes back.
    pub fn lend_tickets(&mut self) -> Vec<Ticket> {
        std::mem::take(&mut self.watch.tickets)
    }

    pub fn end_look(&mut self, ledger: &Ledger, host: &mut Host, calls: Vec<Call>, own: TicketId) {
        self.ring_calls(ledger, calls);
        if self.post.is_some() {
            let has_changed = self.surroundings_have_changed(host);
            for ticket in host.tickets.iter().filter(|ticket| ticket.id() != own) {
                if has_changed || (self.is_round && has_its_claim(host, ticket)) {
                    ledger.wake(ticket.id(), &Wake::Look, true);
                }
            }
        }
        self.watch.tickets = std::mem::take(&mut host.tickets);
    }

    fn ring_calls(&mut self, ledger: &Ledger, mut calls: Vec<Call>) {
        let mut before = std::mem::take(&mut self.rung);
        calls.sort_by_key(|call| !call.ring.is_to_start());
        for Call { to, ring, can_wait } in calls {
            let is_repeat = before.remove(&to).is_some_and(|earlier| earlier == ring);
            // A waiter that has no bell yet is at work, and changes its ticket when it is done.
            let is_told = if self.is_round || !(is_repeat || can_wait) {
                self.post.is_some() && ledger.wake(to, &ring, is_repeat)
            } else {
                is_repeat
            };
            if is_told {
                self.rung.insert(to, ring);
            }
        }
    }

    /// A device that breaks or recovers, or a hold, changes what each waiter can ask for.
    fn surroundings_have_changed(&mut self, host: &Host) -> bool {
        let working: Vec<_> = host.gpus.devices.iter().map(|device| &device.uuid).collect();
        let now = Fingerprint::of(&serde_json::to_vec(&(working, &host.holds)).unwrap_or_default());
        self.surroundings.replace(now).is_some_and(|before| before != now)
    }
}

/// Whether another run of the same tagged request has been granted, which ends this one's wait.
fn has_its_claim(host: &Host, ticket: &Ticket) -> bool {
    let label = &ticket.body().label;
    // gpu-exec's tickets name a command, and their tags are only labels.
    label.command.is_none()
        && label.tag.is_some()
        && host
            .claims
            .iter()
            .any(|claim| claim.owner == ticket.id().owner && claim.name() == label.tag.as_ref())
}
