//! When each request will start and each device will be free, if every limit is used in full and
//! nobody new goes ahead. It runs the one schedule forward, from each expected end to the next.

use super::order::forget_needless_turns;
use super::placement::Grant;
use super::schedule::{Action, schedule};
use super::state::{State, status};
use super::{booking, memory, stay};
use crate::model::{
    Claim, ClaimId, Extent, Host, Size, Ticket, TicketBody, TicketId, Turn, Uuid, after,
};
use jiff::{SignedDuration, Timestamp};
use std::collections::BTreeMap;

/// Whatever lies more steps ahead than this is left unknown.
const MOST_STEPS: usize = 4000;
/// Each step schedules every ticket that is left, so the work grows with the square of the queue.
/// This many rows in all are enough for some 450 tickets. A longer queue gets its first starts only.
const MOST_ROWS: usize = 250_000;
/// So it would with the square of the claims, if each end were a step. With more than this many,
/// shares that leave others behind on their devices end in groups, and an estimate may be a little late.
const CLAIMS_PER_END: usize = 50;
/// The clock moves by this much at each step, since the rules tell older claims from younger.
const TICK: SignedDuration = SignedDuration::from_micros(1);

#[derive(Default)]
pub struct Forecast {
    starts: BTreeMap<TicketId, Timestamp>,
    free: BTreeMap<Uuid, Timestamp>,
    /// Every claim and booking, and the claim that each waiter with a known start will get.
    pub spans: Vec<Span>,
}

pub struct Span {
    pub claim: Claim,
    /// When it will have gone, if that is known.
    pub until: Option<Timestamp>,
    /// It is still a waiter.
    pub is_expected: bool,
}

impl Forecast {
    /// `None` if a claim in its way has no end, or if it waits for something other than claims.
    pub fn starts_by(&self, ticket: &Ticket) -> Option<Timestamp> {
        self.starts.get(&ticket.id()).copied()
    }

    /// When no claim is on the device, and no waiter is due it.
    pub fn free_by(&self, device: &Uuid) -> Option<Timestamp> {
        self.free.get(device).copied()
    }
}

struct Future {
    host: Host,
    /// The claims and the bookings that have yet to end.
    live: Vec<Span>,
    max_used: Size,
    forecast: Forecast,
}

/// A device counts as free if it has at most `max_used` in use.
pub fn forecast(host: &Host, max_used: Size) -> Forecast {
    let span = |claim: &Claim| Span {
        claim: claim.clone(),
        until: end_of(claim, host),
        is_expected: false,
    };
    let live = host.claims_and_bookings().map(span).collect();
    let mut future = Future { host: host.clone(), live, max_used, forecast: Forecast::default() };
    for ticket in &mut future.host.tickets {
        // These pass within seconds.
        ticket.body.report.declined.clear();
    }
    let mut rows = 0;
    for _ in 0..MOST_STEPS {
        rows += future.host.tickets.len();
        if rows > MOST_ROWS {
            break;
        }
        let has_changed = future.act();
        let next = if has_changed { Some(future.host.now) } else { future.next_event() };
        let Some(next) = next else { break };
        future.move_to(next);
    }
    future.forecast.spans.append(&mut future.live);
    future.forecast
}

fn end_of(claim: &Claim, host: &Host) -> Option<Timestamp> {
    host.jobs_around(claim).chain([claim]).filter_map(|claim| claim.expected_end(host.now)).min()
}

impl Future {
    /// Does what the rows say, and tells whether that may have changed them.
    fn act(&mut self) -> bool {
        let host = &self.host;
        let schedule = schedule(host);
        for device in &host.gpus.devices {
            if !self.forecast.free.contains_key(&device.uuid)
                && !host.is_claimed(device)
                && status(host, device, self.max_used).state == State::Idle
                && schedule.reserved_for(&device.uuid).is_none()
            {
                self.forecast.free.insert(device.uuid.clone(), host.now);
            }
        }
        let acting =
            schedule.rows().iter().filter(|it| !matches!(it.action, Action::Wait | Action::Out));
        let actions: Vec<_> = acting.map(|row| (row.ticket.id, row.action.clone())).collect();
        let now = host.now;
        let collect_for = host.planning.collect_for;
        let mut first_start = None;
        let mut has_let_go = false;
        for (id, action) in actions {
            let Some(position) = self.host.tickets.iter().position(|it| it.id == id) else {
                continue;
            };
            let report = &mut self.host.tickets[position].body.report;
            match action {
                // Waiters start one at a time, and each start is a younger claim to all who are left.
                Action::Start(grant) => _ = first_start.get_or_insert((position, grant)),
                Action::Yield(asked) => {
                    report.note_asked(&asked.claims, now);
                    for victim in &asked.claims {
                        let since = self.host.tickets[position].body.report.asked_at(victim);
                        self.make_yield(victim, since.unwrap_or(now));
                    }
                }
                Action::Keep(keep) => {
                    has_let_go |= report.lets_go_at(collect_for).is_some_and(|time| time <= now);
                    report.note_kept(keep.keeping, now, collect_for);
                }
                Action::Wait | Action::Out => {}
            }
        }
        let Some((position, grant)) = first_start else { return has_let_go };
        let ticket = self.host.tickets.remove(position);
        self.start(&ticket, grant);
        true
    }

    fn start(&mut self, ticket: &Ticket, grant: Grant) {
        let now = self.host.now;
        let TicketBody { id, request, label, origin, .. } = ticket.body();
        let claim = grant.into_claim(id.clone(), request, now);
        let claim = Claim { label: label.clone(), origin: *origin, ..claim };
        self.live.push(Span { until: end_of(&claim, &self.host), claim, is_expected: true });
        self.forecast.starts.insert(ticket.id, now);
        self.host.turns.extend(Turn::after_serving(ticket, now));
    }

    fn make_yield(&mut self, victim: &ClaimId, asked: Timestamp) {
        let Some(Span { claim, .. }) = self.live.iter().find(|it| it.claim.id == *victim) else {
            return;
        };
        let gone = after(asked, self.host.planning.grace_to_yield(&claim.timing));
        let gone = gone.max(self.host.now + TICK);
        for Span { claim, until, .. } in &mut self.live {
            if claim.id == *victim
                || (claim.ancestors.contains(victim) && !claim.timing.is_detached)
            {
                *until = Some(until.map_or(gone, |end| end.min(gone)));
            }
        }
    }

    fn next_event(&self) -> Option<Timestamp> {
        let host = &self.host;
        let filling = self.live.iter().filter_map(|span| span.claim.filling_until);
        let claims = self.next_end().into_iter().chain(filling);
        let bookings = host.bookings.iter().map(|booking| booking.started);
        let reports = host.tickets.iter().map(|ticket| &ticket.body().report);
        let letting_go = reports.filter_map(|report| report.lets_go_at(host.planning.collect_for));
        let is_due = self.live.iter().any(|span| span.until.is_some_and(|end| end <= host.now));
        let later = claims.chain(bookings).chain(letting_go).filter(|time| *time > host.now);
        if is_due { Some(host.now) } else { later.min() }
    }

    fn next_end(&self) -> Option<Timestamp> {
        let mut ends: Vec<Timestamp> = self.live.iter().filter_map(|span| span.until).collect();
        let group = (self.live.len() / CLAIMS_PER_END).min(ends.len().checked_sub(1)?);
        let mut last_on = BTreeMap::new();
        for span in self.live.iter().filter(|span| span.claim.started <= self.host.now) {
            for slot in &span.claim.devices {
                let last = last_on.entry(&slot.uuid).or_insert(Timestamp::MIN);
                *last = span.until.unwrap_or(Timestamp::MAX).max(*last);
            }
        }
        last_on.into_values().chain([*ends.select_nth_unstable(group).1]).min()
    }

    fn move_to(&mut self, time: Timestamp) {
        self.host.now = time.checked_add(TICK).unwrap_or(time);
        let has_ended = |span: &mut Span| span.until.is_some_and(|end| end <= time);
        for span in self.live.extract_if(.., has_ended) {
            let Claim { id, owner, extent, .. } = &span.claim;
            // A booking was granted without a look at what is running, so that is not its own.
            let extent = if span.claim.is_booking() { Extent::Share } else { *extent };
            for position in 0..self.host.gpus.devices.len() {
                let (host, device) = (&self.host, &self.host.gpus.devices[position]);
                if span.claim.slot(device).is_some() {
                    self.host.gpus.devices[position] = memory::vacated(device, |process| {
                        memory::may_be_of(process, *owner, extent)
                            && !host.is_bystander(process, id)
                    });
                }
            }
            self.forecast.spans.push(span);
        }
        let claims = self.live.iter().map(|span| span.claim.clone()).collect();
        (self.host.claims, self.host.bookings) =
            booking::sort_out(claims, &self.host.gpus, self.host.now);
        let mut displaced = Vec::new();
        for claim in self.host.claims.iter().filter(|claim| claim.timing.preemptible) {
            let booking = stay::displacing(&self.host, claim);
            displaced.extend(booking.map(|booking| (claim.id.clone(), booking.started)));
        }
        for (victim, since) in displaced {
            self.make_yield(&victim, since);
        }
        forget_needless_turns(&mut self.host);
    }
}
