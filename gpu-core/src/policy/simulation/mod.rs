//! Whole workloads run through `schedule` on a pretend clock, with the promises checked at each step.

mod tests;

use super::fixtures::{claim, host, request, ticket};
use super::schedule::{Action, schedule};
use super::tests::assert_nothing_overlaps;
use super::trial::{Decision, decide};
use super::verify::still_fits;
use crate::model::Host;
use crate::model::claim::{Claim, Kind};
use crate::model::ids::ClaimId;
use crate::model::ticket::{TicketId, Turn};
use jiff::{SignedDuration, Timestamp};
use std::collections::{BTreeMap, BTreeSet};

/// Times are in seconds.
#[derive(Clone, Copy, Default)]
struct Job {
    /// For a nested job, this counts from its parent's start.
    arrives: i64,
    owner: u32,
    count: usize,
    gib: Option<u64>,
    runs: i64,
    /// Its claim ends by expiring rather than by being released.
    is_lease: bool,
    /// The earlier job whose claim it divides.
    parent: Option<usize>,
    /// For this long after its arrival, its gate is shut.
    gated_for: i64,
}

struct Simulation<'a> {
    jobs: &'a [Job],
    host: Host,
    random: fastrand::Rng,
    /// Each job that something is due to happen to, by the second.
    events: BTreeSet<(i64, Event, usize)>,
    waiting: BTreeMap<TicketId, usize>,
    claims: BTreeMap<usize, ClaimId>,
    starts: Vec<Option<i64>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Ends,
    GateOpens,
    Arrives,
}

/// When each job starts, on four GPUs.
fn simulate(jobs: &[Job], seed: u64) -> Vec<i64> {
    let outermost = jobs.iter().enumerate().filter(|(_, job)| job.parent.is_none());
    let mut simulation = Simulation {
        jobs,
        host: host(4),
        random: fastrand::Rng::with_seed(seed),
        events: outermost.map(|(number, job)| (job.arrives, Event::Arrives, number)).collect(),
        waiting: BTreeMap::new(),
        claims: BTreeMap::new(),
        starts: vec![None; jobs.len()],
    };
    while let Some(&(second, ..)) = simulation.events.first() {
        simulation.advance_to(second);
        while simulation.act(second) {}
        simulation.assert_nothing_idles();
    }
    simulation.starts.into_iter().map(|start| start.expect("a job was never served")).collect()
}

impl Simulation<'_> {
    fn advance_to(&mut self, second: i64) {
        self.host.now = Timestamp::from_second(second).unwrap();
        // A lease ends by the clock alone, as it does in the ledger.
        self.host.claims.retain(|claim| claim.expires().is_none_or(|end| end > self.host.now));
        while self.events.first().is_some_and(|(at, ..)| *at == second) {
            let (_, event, number) = self.events.pop_first().unwrap();
            self.host.now += SignedDuration::from_micros(1);
            match event {
                Event::Ends if self.jobs[number].is_lease => {}
                Event::Ends => self.host.claims.retain(|claim| claim.id != self.claims[&number]),
                Event::GateOpens => {
                    let is_its = |ticket: &&mut crate::Ticket| self.waiting[&ticket.id()] == number;
                    self.host.tickets.iter_mut().find(is_its).unwrap().plea.kept_out = None;
                }
                Event::Arrives => self.arrive(number, second),
            }
        }
    }

    fn arrive(&mut self, number: usize, second: i64) {
        let job = self.jobs[number];
        let mut request = request(&self.host, job.owner, job.count, job.gib);
        if let Some(parent) = job.parent.and_then(|parent| self.host.claim(&self.claims[&parent])) {
            request.ancestors = parent.lineage();
        }
        let mut ticket = ticket(&self.host, request);
        if job.gated_for > 0 {
            ticket.plea.kept_out = Some("its gate".into());
            self.events.insert((second + job.gated_for, Event::GateOpens, number));
        }
        self.waiting.insert(ticket.id(), number);
        self.host.tickets.push(ticket);
    }

    /// Lets one waiter whose row says start do so, chosen at random since real ones race.
    /// False if there is none.
    fn act(&mut self, second: i64) -> bool {
        self.host.now += SignedDuration::from_micros(1);
        let (mut starts, mut keepers) = (Vec::new(), BTreeMap::new());
        for row in schedule(&self.host).rows() {
            match &row.action {
                Action::Start(grant) => starts.push((row.ticket.clone(), grant.clone())),
                Action::Keep(keep) => _ = keepers.insert(row.ticket.id(), keep.keeping.turn),
                Action::Yield(_) | Action::Wait | Action::Out => {}
            }
        }
        for ticket in &mut self.host.tickets {
            let (turn, noted) = (keepers.get(&ticket.place), &mut ticket.plea.outlook.kept_since);
            if turn.is_some_and(|turn| noted.is_none_or(|since| since < *turn)) {
                *noted = Some(self.host.now);
            }
        }
        // Like requests of one user are rung in order, and are in no race with each other.
        let first_of_its_kind = |position: &usize| {
            let id = starts[*position].0.id();
            starts[..*position].iter().all(|(earlier, _)| !earlier.id().is_like(&id))
        };
        let racers: Vec<usize> = (0..starts.len()).filter(first_of_its_kind).collect();
        let Some(winner) = self.random.choice(racers) else { return false };
        let (ticket, grant) = starts.swap_remove(winner);
        let claim = claim(&self.host, ticket.request(), grant);
        assert!(still_fits(&self.host, ticket.request(), &claim, self.host.now));
        self.start(ticket.id(), claim, second);
        assert_nothing_overlaps(&self.host);
        true
    }

    fn start(&mut self, id: TicketId, mut claim: Claim, second: i64) {
        let number = self.waiting.remove(&id).unwrap();
        let job = self.jobs[number];
        if job.is_lease {
            claim.kind = Kind::Lease;
            claim.stamp = Timestamp::from_second(second + job.runs).unwrap();
        }
        self.starts[number] = Some(second);
        self.claims.insert(number, claim.id.clone());
        self.events.insert((second + job.runs, Event::Ends, number));
        let nested = self.jobs.iter().enumerate().filter(|(_, job)| job.parent == Some(number));
        self.events.extend(nested.map(|(n, job)| (second + 1 + job.arrives, Event::Arrives, n)));
        let host = &mut self.host;
        host.claims.push(claim);
        host.tickets.retain(|ticket| ticket.id() != id);
        host.turns.retain(|turn| turn.served.owner != id.owner || turn.served.arrival < id.arrival);
        host.turns.push(Turn { served: id, at: host.now });
        // A turn matters only until a later one comes before every ticket that it affects.
        let oldest =
            host.tickets.iter().map(|ticket| ticket.id().arrival).min().unwrap_or(host.now);
        let turns = host.turns.clone();
        host.turns.retain(|turn| {
            !turns.iter().any(|later| {
                later.served.owner == turn.served.owner
                    && later.at > turn.at
                    && later.served.arrival < oldest
            })
        });
    }

    /// A waiter may be left beside devices that it could use only if they are kept for another.
    fn assert_nothing_idles(&self) {
        let schedule = schedule(&self.host);
        let mut unkept = Host { tickets: Vec::new(), ..self.host.clone() };
        for row in schedule.rows() {
            if let Action::Keep(super::keep::Keep { devices, .. }) = &row.action {
                unkept.gpus.devices.retain(|device| !devices.contains(&device.uuid));
            }
        }
        let waits = schedule.rows().iter().filter(|row| matches!(row.action, Action::Wait));
        for row in waits.filter(|row| row.like_ahead == 0) {
            assert!(matches!(decide(&unkept, row.ticket.request(), None), Decision::Wait(_)));
        }
    }
}
