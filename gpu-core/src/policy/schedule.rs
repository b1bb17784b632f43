//! The one queue: what each ticket is to do, given the host as it is now.
//!
//! `schedule` is pure. Waiters, the leader, gpu-ls and gpu-idle all call it, and so agree. It goes
//! through the tickets in order of rank, on a copy of what is claimed:
//!
//! 1. A ticket that fits *starts*. Its devices count as taken from then on, its owner holds more
//!    and has had a turn, and the remaining tickets are ranked again.
//! 2. A ticket that would fit but for pre-emptible claims asks them to *yield*. It counts as having
//!    started.
//! 3. A ticket that would fit but for claims that have passed it *keeps* its devices. A later
//!    ticket may at most borrow them, so it starts once those claims have ended.
//! 4. Any other ticket *waits*, and lets later ones pass.
//!
//! Rank alone would starve a large request of a user who holds something, since smaller requests of
//! those who hold less would take each device as it came free. So before a ticket is dealt with,
//! any larger one that has an older turn, and has already been passed, may start or keep first.
//!
//! Say that alice holds GPU 0 of four, bob holds 1 and 2, and alice asks for three more. carol's
//! later job may take GPU 3, because bob's claim is older than alice's turn and she could not start
//! anyway. When bob's ends, only carol's claim is in the way. GPUs 1 to 3 are then kept for alice,
//! even against dave, who holds nothing.
//!
//! Requests that divide a claim queue only against each other, so each claim is scheduled apart.
//! Those in a booking also stand behind whoever was waiting for its devices before it was made.

use super::due::Lending;
use super::fit::fit;
use super::keep::{Keep, devices_to_keep};
use super::obstacle::{Obstacle, Occupant, Shortfall};
use super::order::{Rank, contends, millionths_of_a_gpu, ranked, turn};
use super::placement::{Grant, choose};
use super::preempt::{Yield, awaits_a_victim, claims_to_yield};
use super::scope::{Allocation, Kept, Scope, live_parent};
use crate::model::{
    Claim, Device, ExistingUse, Extent, Host, Index, Mib, Request, Slot, Ticket, TicketId, Turn,
    Uuid,
};
use jiff::Timestamp;
use std::collections::VecDeque;

#[derive(Clone, Debug)]
pub enum Action {
    Start(Grant),
    /// It starts once these pre-emptible claims have gone.
    Yield(Yield),
    /// These devices are kept for it.
    Keep(Keep),
    /// [`Schedule::shortfall`] says for what.
    Wait,
    /// Its waiter is stopped, or says that it is kept out. It stands in nobody's way.
    Out,
}

pub struct Row<'a> {
    pub ticket: &'a Ticket,
    pub action: Action,
    /// How many like requests of its owner wait before it.
    pub like_ahead: usize,
    /// Which scope it is in, and how far that had been filled when its turn came.
    scope: usize,
    allocated: usize,
    kept: usize,
}

pub struct Schedule<'a> {
    /// In the order in which they were dealt with, the outermost scope first.
    rows: Vec<Row<'a>>,
    scopes: Vec<Scope<'a>>,
}

pub fn schedule(host: &Host) -> Schedule<'_> {
    of_tickets(host, host.tickets.iter().collect())
}

/// The schedule with `own` among the tickets, in place of any that has its ID.
pub(crate) fn schedule_with<'a>(host: &'a Host, own: &'a Ticket) -> Schedule<'a> {
    // A scheduler has queued its own jobs, and they run whatever we say.
    let has_queued = own.request().terms.existing_use == ExistingUse::Ignore;
    let others = host.tickets.iter().filter(|other| !has_queued && other.id() != own.id());
    of_tickets(host, others.chain([own]).collect())
}

/// What a request that arrived now could have on each candidate, or why it could not have that one.
pub fn explain(host: &Host, request: &Request) -> Vec<(Index, Result<Slot, Obstacle>)> {
    let own = Ticket::trial(request.clone());
    let schedule = schedule_with(host, &own);
    schedule.row(own.id).map(|row| schedule.fits(row)).unwrap_or_default()
}

fn of_tickets<'a>(host: &'a Host, tickets: Vec<&'a Ticket>) -> Schedule<'a> {
    let mut groups: Vec<(Option<&Claim>, Vec<&Ticket>)> = vec![(None, Vec::new())];
    for ticket in tickets {
        let parent = live_parent(host, ticket.id().owner, &ticket.request().ancestors);
        let id = |claim: Option<&'a Claim>| claim.map(|claim| &claim.id);
        match groups.iter_mut().find(|(known, _)| id(*known) == id(parent)) {
            Some((_, group)) => group.push(ticket),
            None => groups.push((parent, vec![ticket])),
        }
    }
    let mut schedule = Schedule { rows: Vec::new(), scopes: Vec::new() };
    for (number, (parent, mut tickets)) in groups.into_iter().enumerate() {
        let mut scope = Scope::under(host, parent);
        if parent.is_some_and(Claim::is_booking) {
            scope.kept = schedule.reservations().collect();
        }
        let summaries = summarise(&scope);
        let mut pass =
            Pass { scope, number, summaries, turns: host.turns.clone(), rows: Vec::new() };
        while !tickets.is_empty() {
            tickets = pass.deal_until_a_start(ranked(&pass.scope, &pass.turns, tickets));
        }
        schedule.rows.append(&mut pass.rows);
        schedule.scopes.push(pass.scope);
    }
    schedule
}

/// Enough about one device to count those that a ticket could hope for. Counting first spares
/// most tickets of a long queue a closer look.
struct Summary {
    is_kept: bool,
    /// Some claim has the whole of it.
    is_taken: bool,
    /// When the oldest such claim began that is not pre-emptible.
    taken_since: Option<Timestamp>,
}

fn summarise(scope: &Scope) -> Vec<Summary> {
    let summary = |device: &Device| {
        let mut whole = scope.on(device);
        // A booking may not bind the ticket.
        whole.retain(|it| it.extent == Extent::Whole && it.booked_at.is_none());
        let firm = whole.iter().filter(|allocation| !allocation.timing.preemptible);
        Summary {
            is_kept: scope.kept(device).is_some(),
            is_taken: !whole.is_empty(),
            taken_since: firm.map(|allocation| allocation.started).min(),
        }
    };
    scope.host.gpus.devices.iter().filter(|device| scope.includes(device)).map(summary).collect()
}

/// One scope's tickets being dealt with.
struct Pass<'a> {
    scope: Scope<'a>,
    number: usize,
    summaries: Vec<Summary>,
    turns: Vec<Turn>,
    rows: Vec<Row<'a>>,
}

impl<'a> Pass<'a> {
    /// Returns the tickets that are left, whose ranks the start has changed.
    fn deal_until_a_start(&mut self, ranked: Vec<(Rank, &'a Ticket)>) -> Vec<&'a Ticket> {
        let mut passed: Vec<_> = ranked.iter().filter(|it| self.was_passed(it)).copied().collect();
        passed.sort_by_key(|(rank, _)| rank.turn);
        let mut queue = VecDeque::from(ranked);
        while let Some(&(next_rank, next)) = queue.front() {
            let goes_first = |(rank, large): &(Rank, &Ticket)| {
                rank.turn < next_rank.turn
                    && rank.is_preemptible <= next_rank.is_preemptible
                    && contends(next)
                    && millionths_of_a_gpu(self.scope.host, large.request())
                        > millionths_of_a_gpu(self.scope.host, next.request())
            };
            let (rank, ticket) = match passed.iter().position(goes_first) {
                Some(position) => passed.remove(position),
                None => (next_rank, next),
            };
            let action = self.action_of(rank, ticket);
            // A large request that can do nothing yet stays in its own place in the list.
            if ticket.id() != next.id() && matches!(action, Action::Wait) {
                continue;
            }
            passed.retain(|(_, other)| other.id() != ticket.id());
            queue.remove(queue.iter().position(|(other, _)| *other == rank).unwrap_or_default());
            let starts = matches!(action, Action::Start(_) | Action::Yield(_));
            self.record(rank, ticket, action);
            if starts {
                break;
            }
        }
        queue.into_iter().map(|(_, ticket)| ticket).collect()
    }

    /// Whether the ticket could keep devices, and a claim has been granted since its turn.
    /// Once those claims have ended, only its own note shows that there were any.
    fn was_passed(&self, (rank, ticket): &(Rank, &Ticket)) -> bool {
        let noted = ticket.body().report.kept_since.is_some_and(|since| since >= rank.turn);
        // A job that would yield to it has not passed it, or a sweep would reorder the queue.
        let is_younger = |allocation: &Allocation| {
            let yields = allocation.timing.preemptible && ticket.body().can_ask_to_yield();
            allocation.started > rank.turn && !yields
        };
        contends(ticket)
            && self.might_keep(*rank, ticket)
            && (noted || self.scope.allocations.iter().any(is_younger))
    }

    /// Whether it is the first of its like, and enough devices are neither kept, nor taken whole by
    /// a claim as old as its turn.
    fn might_keep(&self, rank: Rank, ticket: &Ticket) -> bool {
        let open = self
            .summaries
            .iter()
            .filter(|it| !it.is_kept && it.taken_since.is_none_or(|since| since > rank.turn));
        rank.like_ahead == 0 && open.count() >= ticket.request().min
    }

    fn action_of(&self, rank: Rank, ticket: &Ticket) -> Action {
        if !contends(ticket) {
            return Action::Out;
        }
        let (wanted, timing) = (ticket.request().min, ticket.request().terms.timing);
        let may_borrow = timing.preemptible || timing.end(self.scope.host.now).is_some();
        let open = self.summaries.iter().filter(|it| may_borrow || !it.is_kept);
        if open.clone().filter(|it| !it.is_taken).count() >= wanted
            && let Ok(grant) = choose(&self.scope, ticket.body())
        {
            return Action::Start(grant);
        }
        if ticket.body().can_ask_to_yield()
            && self.scope.allocations.iter().any(|allocation| allocation.timing.preemptible)
            && open.filter(|it| it.taken_since.is_none()).count() >= wanted.max(1)
            && let Some(asked) = claims_to_yield(&self.scope, ticket.body())
        {
            return Action::Yield(asked);
        }
        if self.might_keep(rank, ticket)
            && let Some(mut keep) = devices_to_keep(&self.scope, ticket.body(), rank.turn)
        {
            // A grant that is only planned gives a turn of "now", which is later at each look. The
            // waiter would note it anew each time, for as long as that grant's victims take to go.
            if rank.turn == self.scope.host.now {
                keep.keeping.turn = turn(&self.scope.host.turns, ticket);
            }
            return Action::Keep(keep);
        }
        Action::Wait
    }

    fn record(&mut self, rank: Rank, ticket: &'a Ticket, action: Action) {
        let (allocated, kept) = (self.scope.allocations.len(), self.scope.kept.len());
        match &action {
            Action::Start(grant) => self.allocate(ticket, grant),
            Action::Yield(Yield { grant, claims }) => {
                self.allocate(ticket, grant);
                self.scope.yielding.extend_from_slice(claims);
            }
            Action::Keep(Keep { devices, lending, .. }) => {
                for device in devices.iter().cloned() {
                    self.scope.kept.push(Kept { device, ticket: ticket.id, lending: *lending });
                }
            }
            Action::Wait | Action::Out => {}
        }
        if (allocated, kept) != (self.scope.allocations.len(), self.scope.kept.len()) {
            self.summaries = summarise(&self.scope);
        }
        self.contest(ticket, &action);
        let like_ahead = rank.like_ahead;
        self.rows.push(Row { ticket, action, like_ahead, scope: self.number, allocated, kept });
    }

    /// A pre-emptible job must not start where it would be asked to go at once, again and again
    /// while a slow victim takes its grace. Nor may it borrow a kept device on which the keeper
    /// would spare it, or the keeper would lose the device to whoever asks next.
    fn contest(&mut self, ticket: &Ticket, action: &Action) {
        let body = ticket.body();
        let has_asked = !body.report.asked.is_empty() || !body.report.spared.is_empty();
        let devices = match action {
            Action::Start(grant) if has_asked => grant.uuids(),
            Action::Start(_) | Action::Out => return,
            Action::Yield(_) => body.request.candidates.clone(),
            _ if awaits_a_victim(&self.scope, body) => body.request.candidates.clone(),
            Action::Keep(keep) => {
                keep.devices.iter().filter(|it| body.report.spared.contains(it)).cloned().collect()
            }
            Action::Wait => return,
        };
        for device in devices {
            self.scope.contested.entry(device).or_insert(ticket.id);
        }
    }

    fn allocate(&mut self, ticket: &Ticket, grant: &Grant) {
        let (id, terms, now) = (ticket.id(), &ticket.request().terms, self.scope.host.now);
        let timing = grant.timing(ticket.request());
        self.turns.extend(Turn::after_serving(ticket, now));
        self.scope.allocations.extend(grant.slots.iter().map(|slot| Allocation {
            occupant: Occupant::Ticket(id),
            owner: id.owner,
            extent: grant.extent,
            filling: grant.extent == Extent::Stack && slot.mem_mib.is_none(),
            prior: None,
            slot: slot.clone(),
            inside: Mib(0),
            started: now,
            end: timing.gone_by(now),
            timing: timing.granted(grant.is_loan),
            group: terms.group(),
            booked_at: None,
        }));
    }
}

impl<'a> Schedule<'a> {
    pub fn rows(&self) -> &[Row<'a>] {
        &self.rows
    }

    pub(crate) fn row(&self, id: TicketId) -> Option<&Row<'a>> {
        self.rows.iter().find(|row| row.ticket.id() == id)
    }

    /// The ticket that a device is kept for, or that is about to start on it.
    pub fn reserved_for(&self, device: &Uuid) -> Option<&'a Ticket> {
        let kept = self.reservations().find(|kept| kept.device == *device)?;
        self.row(kept.ticket).map(|row| row.ticket)
    }

    /// The devices that the outermost tickets keep, or are about to start on.
    fn reservations(&self) -> impl Iterator<Item = Kept> {
        self.rows.iter().filter(|row| row.scope == 0).flat_map(|row| {
            let (devices, lending) = match &row.action {
                Action::Start(grant) | Action::Yield(Yield { grant, .. }) => {
                    (grant.uuids(), Lending::Never)
                }
                Action::Keep(keep) => (keep.devices.clone(), keep.lending),
                Action::Wait | Action::Out => (Vec::new(), Lending::Never),
            };
            devices.into_iter().map(move |device| Kept { device, ticket: row.ticket.id, lending })
        })
    }

    /// What keeps a row from starting, if anything on the devices does.
    pub fn shortfall(&self, row: &Row) -> Option<Shortfall> {
        choose(&self.scope_before(row), row.ticket.body()).err()
    }

    /// What the row could have on each of its candidates, or why it could not have that one.
    pub(crate) fn fits(&self, row: &Row) -> Vec<(Index, Result<Slot, Obstacle>)> {
        let (scope, body) = (self.scope_before(row), row.ticket.body());
        let candidates = scope.candidates(&body.request);
        candidates
            .map(|device| (device.index, fit(&scope, device, body).map(|fit| fit.slot)))
            .collect()
    }

    fn scope_before(&self, row: &Row) -> Scope<'a> {
        let mut scope = self.scopes[row.scope].clone();
        scope.allocations.truncate(row.allocated);
        scope.kept.truncate(row.kept);
        scope
    }
}
