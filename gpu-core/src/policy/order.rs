//! Who goes first among the tickets of one scope.

use super::nesting::Scope;
use crate::model::process::Uid;
use crate::model::ticket::{Ticket, TicketId, Turn};
use crate::model::units::between;
use jiff::Timestamp;
use std::collections::HashMap;
use std::time::Duration;

/// A turn this old goes first, however much its owner holds.
const OVERDUE: Duration = Duration::from_secs(24 * 3600);

/// A ticket's standing. The lesser goes first, and the fields are compared in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    /// How many like requests of its owner wait before it. Each of those goes first, and sends it
    /// to the back when it starts, so it stands behind everybody's first.
    pub like_ahead: usize,
    /// Whole GPUs, rounded down, so that a small share costs no place. `None` if it is overdue.
    gpus_of_owner: Option<u64>,
    pub turn: Timestamp,
    id: TicketId,
}

/// The later of a ticket's arrival and the last grant to an earlier ticket of the same user.
/// So a sweep goes to the back after each of its jobs, and a large request keeps its turn while
/// its owner's later, smaller ones pass it.
fn turn(turns: &[Turn], id: TicketId) -> Timestamp {
    last_turn(turns, id.owner, id.arrival).map_or(id.arrival, |turn| turn.at.max(id.arrival))
}

pub(crate) fn last_turn(turns: &[Turn], owner: Uid, arrival: Timestamp) -> Option<&Turn> {
    let earlier =
        turns.iter().filter(|turn| turn.served.owner == owner && turn.served.arrival < arrival);
    earlier.max_by_key(|turn| turn.at)
}

/// Whether a ticket has a say. One that has none still has a place in the list.
pub(super) fn contends(ticket: &Ticket) -> bool {
    ticket.fresh && ticket.body().kept_out.is_none()
}

/// The tickets with their ranks, the first to go first.
pub(super) fn ranked<'a>(
    scope: &Scope,
    turns: &[Turn],
    mut tickets: Vec<&'a Ticket>,
) -> Vec<(Rank, &'a Ticket)> {
    let gpus_by_user = scope.whole_gpus_by_user();
    let mut like_requests = HashMap::new();
    tickets.sort_by_key(|ticket| ticket.id());
    let rank = |ticket: &'a Ticket| {
        let id = ticket.id();
        let like: &mut usize = like_requests.entry((id.owner, id.chain)).or_default();
        let (like_ahead, turn) = (*like, turn(turns, id));
        *like += usize::from(contends(ticket));
        let is_overdue = between(turn, scope.host.now) > OVERDUE;
        let gpus = gpus_by_user.get(&id.owner).copied().unwrap_or_default();
        (Rank { like_ahead, gpus_of_owner: (!is_overdue).then_some(gpus), turn, id }, ticket)
    };
    let mut ranked: Vec<_> = tickets.into_iter().map(rank).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked
}
