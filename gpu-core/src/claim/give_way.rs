//! How a pre-emptible job's supervisor learns that it must yield.
//!
//! The claim has a wake pipe, as a waiter has. Anybody can write to it, so a message only names a
//! ticket. The job yields if that ticket is live and names this claim, and the ticket's owner is
//! who asked. It also yields, unasked, when a booking of one of its devices begins.

use super::OwnClaim;
use crate::ledger::{OwnPipe, Wake, waking};
use crate::model::{Inventory, Ticket, Uid};
use crate::policy::booking;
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
    let wakes = waking::receive(own.wake_pipe.as_ref());
    let named = wakes.into_iter().filter_map(|wake| match wake {
        Wake::Yield(ticket) => site.ledger.ticket(ticket),
        _ => None,
    });
    if let Some(asker) = named.into_iter().find(asks) {
        return Some(asker.id().owner);
    }
    if own.wake_pipe.as_ref().is_none_or(OwnPipe::is_deleted) {
        own.wake_pipe = waking::pipe_for_claim(&own.folder, &own.claim);
    }
    let now = Timestamp::now();
    let host = site.host_of_claims(site.ledger.bookings(now), Inventory::default(), now);
    booking::displacing(&host, &own.claim).map(|booking| booking.owner)
}
