//! Whose turn it is, and what the tickets ahead take or collect.

use super::fit::{Fit, fit_beside};
use super::scope::{Booking, Scope, Source};
use super::{Decision, choose, memory, place};
use crate::model::Host;
use crate::model::claim::Extent;
use crate::model::device::Device;
use crate::model::request::{ExistingUse, Request};
use crate::model::ticket::{Place, Ticket, Turn};
use crate::model::units::between;
use crate::sys::Uid;
use jiff::Timestamp;
use std::collections::BTreeMap;
use std::time::Duration;

/// A turn this old goes first, however much its owner holds.
const OVERDUE: Duration = Duration::from_secs(24 * 3600);

/// Lower goes first: the overdue, then who holds least, then the older turn, then arrival.
type Priority = (Option<u64>, Timestamp, Timestamp);

/// The later of a ticket's arrival and the last grant to an earlier ticket of the same user.
/// So a sweep goes to the back after each of its jobs, and a large request keeps its turn while
/// its owner's later, smaller ones pass it.
fn turn(host: &Host, owner: Uid, arrival: Timestamp) -> Timestamp {
    last_turn(&host.turns, owner, arrival).map_or(arrival, |turn| turn.at.max(arrival))
}

pub(crate) fn last_turn(turns: &[Turn], owner: Uid, arrival: Timestamp) -> Option<&Turn> {
    let earlier =
        turns.iter().filter(|turn| turn.served.owner == owner && turn.served.arrival < arrival);
    earlier.max_by_key(|turn| turn.at)
}

fn priority(
    host: &Host,
    holdings: &BTreeMap<Uid, u64>,
    owner: Uid,
    arrival: Timestamp,
) -> Priority {
    let turn = turn(host, owner, arrival);
    let held = holdings.get(&owner).copied().unwrap_or_default();
    ((between(turn, host.now) <= OVERDUE).then_some(held), turn, arrival)
}

/// The request's scope, once every ticket ahead of it has had its pick.
pub(super) fn after_earlier_tickets<'a>(
    host: &'a Host,
    request: &Request,
    place: Option<Place>,
) -> Scope<'a> {
    let mut scope = Scope::of(host, request);
    if request.terms.existing_use == ExistingUse::Ignore {
        return scope;
    }
    let arrival = place.map_or(Timestamp::MAX, |place| place.arrival);
    let contends = |ticket: &&Ticket| {
        let awake = ticket.fresh && ticket.plea.kept_out.is_none() && Some(ticket.place) != place;
        awake && scope.includes(ticket.place.owner, &ticket.plea.request.ancestors)
    };
    let mut others: Vec<&Ticket> = host.tickets.iter().filter(contends).collect();
    while !others.is_empty() {
        let holdings = scope.holdings();
        let ours = priority(host, &holdings, request.terms.owner, arrival);
        let rank = |ticket: &Ticket| {
            (priority(host, &holdings, ticket.place.owner, ticket.place.arrival), ticket.place)
        };
        others.sort_by_cached_key(|ticket| std::cmp::Reverse(rank(ticket)));
        // A grant changes what its owner holds, and with that the order of the rest.
        loop {
            let ahead =
                others.pop().filter(|ticket| rank(ticket) < (ours, place.unwrap_or(ticket.place)));
            let Some(ticket) = ahead else { return scope };
            if serve(&mut scope, ticket) {
                break;
            }
            collect(&mut scope, ticket);
        }
    }
    scope
}

fn serve(scope: &mut Scope, ticket: &Ticket) -> bool {
    let request = &ticket.plea.request;
    let Decision::Grant(grant) = choose(scope, request) else { return false };
    let started = scope.host.now;
    scope.bookings.extend(grant.slots.into_iter().map(|slot| Booking {
        source: Source::Ticket(ticket.place),
        owner: ticket.place.owner,
        extent: grant.extent,
        filling: grant.extent == Extent::Stack && slot.mem_mib.is_none(),
        slot,
        started,
        group: request.terms.group(),
    }));
    true
}

/// Sets devices aside for a ticket, once enough of them are blocked only by claims that passed it.
fn collect(scope: &mut Scope, ticket: &Ticket) {
    let request = &ticket.plea.request;
    let turn = turn(scope.host, ticket.place.owner, ticket.place.arrival);
    let open = scope
        .candidates(request)
        .filter(|device| scope.collected.iter().all(|(uuid, _)| *uuid != device.uuid));
    let fits = open.filter_map(|device| once_drained(scope, device, request, turn)).collect();
    let mut fits = place::within_caps(scope, request, place::compatible(fits, request));
    if fits.len() < request.min {
        return;
    }
    // Free devices first, then those whose newest claim is oldest. A collected device gets no
    // new claims, so this choice does not wander.
    fits.sort_by_cached_key(|fit| {
        let here = scope.bookings.iter().filter(|booking| booking.slot.uuid == fit.slot.uuid);
        (here.map(|booking| booking.started).max(), fit.slot.index)
    });
    scope
        .collected
        .extend(fits.into_iter().take(request.min).map(|fit| (fit.slot.uuid, ticket.place)));
}

/// How the request would fit once the claims younger than `turn` have ended.
fn once_drained(scope: &Scope, device: &Device, request: &Request, turn: Timestamp) -> Option<Fit> {
    let (older, younger): (Vec<&Booking>, Vec<&Booking>) =
        scope.on(device).into_iter().partition(|booking| booking.started < turn);
    let owns = |bookings: &[&Booking], user| bookings.iter().any(|booking| booking.owner == user);
    let drained = match (older.is_empty(), younger.is_empty()) {
        (_, false) => &memory::vacated(device, |user| owns(&younger, user)),
        (true, true) if request.recently_claimed.contains(&device.uuid) => {
            &memory::vacated(device, |_| true)
        }
        (_, true) => device,
    };
    fit_beside(scope, drained, &older, request).ok()
}

/// Tickets in the order in which they stand now. The followers of all chains come after the heads,
/// level by level, since each grant sends the rest of its chain back.
pub fn in_order(host: &Host, mut tickets: Vec<Ticket>) -> Vec<Ticket> {
    let holdings = Scope::under(host, None).holdings();
    tickets.sort_by_key(|ticket| ticket.place);
    let mut depths = BTreeMap::<_, usize>::new();
    let mut ranked: Vec<_> = tickets
        .into_iter()
        .map(|ticket| {
            let Place { owner, chain, arrival, .. } = ticket.place;
            let depth = depths.entry((owner, chain)).or_default();
            *depth += 1;
            ((*depth, priority(host, &holdings, owner, arrival)), ticket)
        })
        .collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, ticket)| ticket).collect()
}
