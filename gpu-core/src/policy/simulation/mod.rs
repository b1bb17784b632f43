//! Whole workloads run through `schedule` on a pretend clock.
//!
//! The simulation stands in for the waiters, the wrappers and the ledger, and decides nothing. At
//! each step it lets whatever is due happen, computes the schedule, and does what the rows say: it
//! notes kept devices in tickets, tells victims to go, and lets one waiter start. When no row says
//! start, the clock jumps to the next event. The tests watch each step for broken promises, and the
//! benchmark adds up the runs. It shares no code with the forecast, so that it can check that too.

mod job;
#[cfg(test)]
mod mixed;
#[cfg(test)]
mod promises;
#[cfg(test)]
mod properties;
#[cfg(test)]
mod tests;
pub mod week;

use super::booking;
use super::fixtures::{claim, host, request, ticket};
use super::placement::Grant;
use super::schedule::{Action, Schedule, schedule};
use super::verify::still_fits;
use crate::model::{Claim, ClaimId, Fraction, Host, Lifetime, Ticket, TicketId, Turn};
use jiff::{SignedDuration, Timestamp};
use job::{Job, Run, at, seconds};
use std::collections::{BTreeMap, BTreeSet};

/// The clock moves by this much at each step, since the rules tell older claims from younger.
const TICK: SignedDuration = SignedDuration::from_micros(1);

/// Jobs are known by their positions in `jobs`.
struct Simulation<'a> {
    jobs: &'a [Job],
    host: Host,
    #[cfg(test)]
    seed: u64,
    random: fastrand::Rng,
    /// Whether waiters that may start together do so in any order, as real ones can.
    races: bool,
    events: BTreeSet<(Timestamp, Event, usize)>,
    waiting: BTreeMap<TicketId, usize>,
    /// The live claims and bookings.
    claims: BTreeMap<usize, Claim>,
    /// When each user last had a job start.
    last_served: BTreeMap<u32, Timestamp>,
    /// Each job's runs so far. The last may end in the future.
    runs: Vec<Vec<Run>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Ends,
    GateOpens,
    GivesUp,
    Arrives,
}

impl<'a> Simulation<'a> {
    fn new(gpus: u32, jobs: &'a [Job], seed: u64) -> Self {
        let is_timed = |(_, job): &(usize, &Job)| job.parent.or(job.follows).is_none();
        let timed = jobs.iter().enumerate().filter(is_timed);
        Self {
            jobs,
            host: host(gpus),
            #[cfg(test)]
            seed,
            random: fastrand::Rng::with_seed(seed),
            races: true,
            events: timed.map(|(number, job)| (at(job.arrives), Event::Arrives, number)).collect(),
            waiting: BTreeMap::new(),
            claims: BTreeMap::new(),
            last_served: BTreeMap::new(),
            runs: vec![Vec::new(); jobs.len()],
        }
    }

    /// Runs until nothing more can happen, and shows `watch` each schedule before acting on it.
    fn run(mut self, mut watch: impl FnMut(&Self, &Schedule)) -> Vec<Vec<Run>> {
        loop {
            self.catch_up();
            let schedule = schedule(&self.host);
            watch(&self, &schedule);
            let rows = schedule.rows().iter();
            let rows = rows.filter(|row| !matches!(row.action, Action::Wait | Action::Out));
            let rows = rows.map(|row| (row.ticket.clone(), row.action.clone())).collect();
            if !self.act(rows) {
                let Some(next) = self.next_event() else { break };
                self.host.now = self.host.now.max(next);
            }
        }
        assert!(self.waiting.is_empty(), "a job was never served");
        self.runs
    }

    fn next_event(&self) -> Option<Timestamp> {
        let Host { now, planning, tickets, bookings, .. } = &self.host;
        let reports = tickets.iter().map(|ticket| &ticket.body().report);
        let letting_go = reports.filter_map(|report| report.lets_go_at(planning.collect_for));
        let timers = bookings.iter().map(|booking| booking.started).chain(letting_go);
        timers.filter(|time| time > now).chain(self.events.first().map(|(time, ..)| *time)).min()
    }

    /// Lets everything happen that is due.
    fn catch_up(&mut self) {
        while self.events.first().is_some_and(|(time, ..)| *time <= self.host.now) {
            let (_, event, number) = self.events.pop_first().unwrap();
            self.host.now += TICK;
            match event {
                Event::Ends => self.end(number),
                Event::GateOpens => {
                    let is_its = |ticket: &&mut Ticket| self.waiting[&ticket.id()] == number;
                    if let Some(ticket) = self.host.tickets.iter_mut().find(is_its) {
                        ticket.body.kept_out = None;
                    }
                }
                Event::GivesUp => {
                    self.host.tickets.retain(|ticket| self.waiting[&ticket.id()] != number);
                    self.waiting.retain(|_, waiter| *waiter != number);
                }
                Event::Arrives => match self.jobs[number].books_ahead {
                    Some(ahead) => self.book(number, self.host.now + seconds(ahead)),
                    None => self.queue(number),
                },
            }
        }
        self.host.now += TICK;
        self.read_claims();
        let is_displaced = |claim: &&Claim| {
            claim.timing.preemptible && booking::displacing(&self.host, claim).is_some()
        };
        let displaced = self.host.claims.iter().filter(is_displaced);
        for victim in displaced.map(|claim| claim.id.clone()).collect::<Vec<_>>() {
            self.preempt(&victim);
        }
    }

    fn read_claims(&mut self) {
        let claims = self.claims.values().cloned().collect();
        (self.host.claims, self.host.bookings) =
            booking::sort_out(claims, &self.host.gpus, self.host.now);
    }

    fn queue(&mut self, number: usize) {
        let job = self.jobs[number];
        let mut request = request(&self.host, job.owner, job.count, job.gib);
        request.terms.timing = job.timing();
        request.terms.stack = job.stacks.then_some(Fraction::percent(80));
        request.max += job.or_more;
        request.candidates.drain(..job.leaves_out);
        if job.never_borrows {
            request.terms.timing.limit = None;
        }
        if let Some(parent) = job.parent.and_then(|parent| self.claims.get(&parent)) {
            request.ancestors = parent.lineage();
        }
        let mut ticket = ticket(&self.host, request);
        ticket.body.is_trial = false;
        if job.gated_for > 0 {
            ticket.body.kept_out = Some("its gate".into());
            self.events.insert((self.host.now + seconds(job.gated_for), Event::GateOpens, number));
        }
        if let Some(patience) = job.gives_up_after {
            self.events.insert((self.host.now + seconds(patience), Event::GivesUp, number));
        }
        self.waiting.insert(ticket.id(), number);
        self.host.tickets.push(ticket);
    }

    /// A booking that is refused has no run.
    fn book(&mut self, number: usize, from: Timestamp) {
        self.read_claims();
        let (job, id) = (self.jobs[number], ClaimId::from_random(fastrand::u64(..)));
        let request = request(&self.host, job.owner, job.count, None);
        let until = from + seconds(job.runs);
        if let Ok(slots) = booking::choose(&self.host, &request, from..until) {
            let bare = Claim::bare(id, request.terms.owner, slots, from);
            self.hold(number, Claim { lifetime: Lifetime::Booking { expires: until }, ..bare });
        }
    }

    /// Does what the rows say. Of those that say start, only one does so. False if that
    /// has changed no ticket, so that the schedule would be the same again.
    fn act(&mut self, rows: Vec<(Ticket, Action)>) -> bool {
        let (now, collect_for) = (self.host.now, self.host.planning.collect_for);
        let mut racers: Vec<(Ticket, Grant)> = Vec::new();
        let mut has_changed = false;
        for (ticket, action) in rows {
            let stored = self.host.tickets.iter_mut().find(|other| other.id() == ticket.id());
            let report = &mut stored.unwrap().body.report;
            match action {
                // Like requests of one user are woken in order, and are in no race with each other.
                Action::Start(_) if racers.iter().any(|(it, _)| it.id().is_like(&ticket.id())) => {}
                Action::Start(grant) => racers.push((ticket, grant)),
                Action::Keep(keep) => {
                    report.note_kept(keep.keeping, now, collect_for);
                    has_changed |= *report != ticket.body().report;
                }
                Action::Yield(asked) => {
                    report.note_asked(&asked.claims, now);
                    asked.claims.iter().for_each(|victim| self.preempt(victim));
                }
                Action::Wait | Action::Out => {}
            }
        }
        if !self.races {
            racers.truncate(1);
        }
        let Some((ticket, grant)) = self.random.choice(racers) else { return has_changed };
        self.start(&ticket, grant);
        true
    }

    fn start(&mut self, ticket: &Ticket, grant: Grant) {
        let (now, number) = (self.host.now, self.waiting.remove(&ticket.id()).unwrap());
        let job = self.jobs[number];
        let mut request = ticket.request().clone();
        request.terms.timing = job.timing();
        let mut claim = claim(&self.host, &request, grant);
        if job.is_lease {
            claim.lifetime = Lifetime::Lease { expires: now + seconds(job.runs) };
        }
        assert!(still_fits(&self.host, &request, &claim, now));
        if self.runs[number].is_empty() {
            for (later, job) in self.jobs.iter().enumerate() {
                if job.parent.or(job.follows) == Some(number) {
                    self.events.insert((now + seconds(job.arrives), Event::Arrives, later));
                }
            }
        }
        self.hold(number, claim);
        self.last_served.insert(job.owner, now);
        self.host.tickets.retain(|other| other.id() != ticket.id());
        self.host.turns.extend(Turn::after_serving(ticket, now));
        super::order::forget_needless_turns(&mut self.host);
    }

    fn hold(&mut self, number: usize, claim: Claim) {
        let span = claim.started..claim.started + seconds(self.jobs[number].runs);
        self.events.insert((span.end, Event::Ends, number));
        self.runs[number].push(Run { span, was_preempted: false });
        self.claims.insert(number, claim);
    }

    fn job_with(&self, id: &ClaimId) -> usize {
        *self.claims.iter().find(|(_, claim)| claim.id == *id).expect("a live claim").0
    }

    /// Telling a job a second time changes nothing, since it is gone sooner anyway.
    fn preempt(&mut self, victim: &ClaimId) {
        let number = self.job_with(victim);
        let run = self.runs[number].last_mut().unwrap();
        let gone = run.span.end.min(self.host.now + seconds(self.jobs[number].grace));
        self.events.remove(&(run.span.end, Event::Ends, number));
        self.events.insert((gone, Event::Ends, number));
        (run.span.end, run.was_preempted) = (gone, true);
    }

    fn end(&mut self, number: usize) {
        self.claims.remove(&number);
        let was_preempted = self.runs[number].last().is_some_and(|run| run.was_preempted);
        if was_preempted && self.jobs[number].requeues {
            self.queue(number);
        }
    }
}
