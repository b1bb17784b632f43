//! How a pre-emptible job's supervisor learns that it must yield.
//!
//! The claim has a wake pipe, as a waiter has. Anybody can write to it, so a message only names a
//! ticket. The job yields if that ticket is live and names this claim, and the ticket's owner is
//! who asked. It also yields, unasked, when a booking of one of its devices begins.

use super::OwnClaim;
use crate::ledger::{OwnPipe, Wake, waking};
use crate::model::{Inventory, Ticket, Uid};
use crate::policy::stay;
use crate::site::Site;
use jiff::Timestamp;

/// The user to whom the claim must yield, if any. To be called when its wake pipe is readable, and
/// at each upkeep.
pub fn who_needs_the_devices(site: &Site, own: &mut OwnClaim) -> Option<Uid> {
    if !own.claim.timing.preemptible {
        return None;
    }
    let id = &own.claim.id;
    let asks = |ticket: &Ticket| {
        ticket.body().can_ask_to_yield() && ticket.body().report.asked_at(id).is_some()
    };
    let mut tickets = Vec::new();
    for wake in waking::receive(own.wake_pipe.as_ref()) {
        match wake {
            Wake::Yield(ticket) => tickets.extend(site.ledger.ticket(ticket)),
            // We were stopped for so long that the message is stale, and no other may come.
            Wake::Look if tickets.is_empty() => {
                tickets = site.ledger.snapshot(Timestamp::now()).unwrap_or_default().tickets;
            }
            _ => {}
        }
    }
    if let Some(asker) = tickets.into_iter().find(asks) {
        return Some(asker.id().owner);
    }
    if own.wake_pipe.as_ref().is_none_or(OwnPipe::is_deleted) {
        own.wake_pipe = waking::pipe_for_claim(&own.folder, &own.claim);
    }
    let now = Timestamp::now();
    let claims = site.ledger.snapshot_of_claims(now).unwrap_or_default().claims;
    let host = site.host_of_claims(claims, Inventory::default(), now);
    stay::displacing(&host, &own.claim).map(|booking| booking.owner)
}
