//! Who goes first among the tickets of one scope.

use super::scope::Scope;
use crate::model::{Fraction, Host, Request, Ticket, TicketId, Turn, Uid, between};
use jiff::Timestamp;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

/// A turn this old goes first, however much its owner holds.
const OVERDUE: Duration = Duration::from_secs(24 * 3600);

/// A ticket's standing. The lesser goes first, and the fields are compared in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub is_preemptible: bool,
    /// How many like requests of its owner wait before it. Each of those goes first, and sends it
    /// to the back when it starts, so it stands behind everybody's first.
    pub like_ahead: usize,
    /// Whole GPUs, rounded down, so that a small share costs no place. `None` if it is overdue.
    gpus_of_owner: Option<u64>,
    pub turn: Timestamp,
    arrival: Timestamp,
    id: TicketId,
}

/// The later of a ticket's arrival and the last grant to an earlier ticket of the same user.
/// So a sweep goes to the back after each of its jobs, and a large request keeps its turn while
/// its owner's later, smaller ones pass it.
/// A ticket that has let go of its kept devices counts as having arrived then.
pub(super) fn turn(turns: &[Turn], ticket: &Ticket) -> Timestamp {
    let served = last_turn(turns, ticket.id.owner, ticket.arrival()).map(|turn| turn.at);
    let let_go = ticket.body().report.let_go.map(|(time, _)| time);
    [served, let_go].into_iter().flatten().fold(ticket.arrival(), Timestamp::max)
}

/// Drops the turns that no ticket goes by, whether it waits already or is yet to arrive.
pub(crate) fn forget_needless_turns(host: &mut Host) {
    let waiting = host.tickets.iter().map(|ticket| (ticket.id().owner, ticket.arrival()));
    let coming = host.turns.iter().map(|turn| (turn.owner, Timestamp::MAX));
    let last =
        waiting.chain(coming).filter_map(|(owner, time)| last_turn(&host.turns, owner, time));
    let needed: BTreeSet<_> = last.map(|turn| turn.name).collect();
    host.turns.retain(|turn| needed.contains(&turn.name));
}

pub(crate) fn last_turn(turns: &[Turn], owner: Uid, arrival: Timestamp) -> Option<&Turn> {
    let earlier = turns.iter().filter(|turn| turn.owner == owner && turn.arrival < arrival);
    earlier.max_by_key(|turn| turn.at)
}

/// Whether a ticket has a say. One that has none still has a place in the list.
pub(super) fn contends(ticket: &Ticket) -> bool {
    ticket.is_responsive && ticket.body().kept_out.is_none()
}

/// The tickets with their ranks, the first to go first.
pub(super) fn ranked<'a>(
    scope: &Scope,
    turns: &[Turn],
    mut tickets: Vec<&'a Ticket>,
) -> Vec<(Rank, &'a Ticket)> {
    let holdings = holdings(scope);
    let mut like_requests = HashMap::<_, usize>::new();
    let mut ranked = Vec::with_capacity(tickets.len());
    tickets.sort_by_key(|ticket| (ticket.arrival(), ticket.id));
    for ticket in tickets {
        let id = ticket.id;
        let turn = turn(turns, ticket);
        let is_preemptible = ticket.request().terms.timing.preemptible;
        let held = holdings.get(&(id.owner, is_preemptible)).copied().unwrap_or(0);
        let is_overdue = between(turn, scope.host.now) > OVERDUE;
        let gpus_of_owner = (!is_overdue).then_some(held / u64::from(Fraction::WHOLE.0));
        let like = like_requests.entry((id.owner, id.class)).or_default();
        let (like_ahead, arrival) = (*like, ticket.arrival());
        ranked
            .push((Rank { is_preemptible, like_ahead, gpus_of_owner, turn, arrival, id }, ticket));
        *like += usize::from(contends(ticket));
    }
    ranked.sort_by_key(|(rank, _)| *rank);
    put_first(&mut ranked);
    ranked
}

/// The millionths of a GPU that each user has in claims that are pre-emptible, and in the others.
fn holdings(scope: &Scope) -> BTreeMap<(Uid, bool), u64> {
    let mut parts = BTreeMap::<_, u64>::new();
    for it in &scope.allocations {
        let holder = (it.owner, it.timing.preemptible);
        *parts.entry((holder, &it.slot.uuid)).or_default() += u64::from(it.slot.fraction().0);
    }
    let mut sums = BTreeMap::new();
    for ((holder, _), part) in parts {
        *sums.entry(holder).or_default() += part.min(Fraction::WHOLE.0.into());
    }
    sums
}

/// Gives a ticket that is to go `--first` its owner's best rank, and moves their others back by
/// one. The ranks themselves stay where they are, so nobody else loses a place.
fn put_first(ranked: &mut [(Rank, &Ticket)]) {
    let is_first = |ticket: &Ticket| {
        ticket.request().terms.timing.first && ticket.body().report.let_go.is_none()
    };
    let group = |(rank, ticket): &(Rank, &Ticket)| (ticket.id().owner, rank.is_preemptible);
    let groups: BTreeSet<_> = ranked.iter().filter(|(_, it)| is_first(it)).map(group).collect();
    for wanted in groups {
        let mut places: Vec<_> =
            ranked.iter_mut().filter(|it| group(it) == wanted && contends(it.1)).collect();
        let mut tickets: Vec<&Ticket> = places.iter().map(|(_, ticket)| *ticket).collect();
        tickets.sort_by_key(|ticket| !is_first(ticket));
        for (place, ticket) in places.iter_mut().zip(tickets) {
            place.1 = ticket;
        }
    }
}

/// How much a request takes. A share is measured against the host's first device, so that all
/// are measured alike.
pub(super) fn millionths_of_a_gpu(host: &Host, request: &Request) -> u64 {
    let capacity = host.gpus.devices.first().and_then(|device| device.capacity());
    let each = match (request.terms.mem, capacity) {
        (Some(size), Some(capacity)) => Fraction::ratio(size.on(capacity), capacity),
        _ => Fraction::WHOLE,
    };
    u64::from(each.0).saturating_mul(request.min as u64)
}
