//! Whole workloads run through `schedule` on a pretend clock.
//!
//! The simulation stands in for the waiters, the wrappers and the ledger, and decides nothing. At
//! each step it lets whatever is due happen, computes the schedule, and does what the rows say: it
//! notes kept devices in tickets, tells victims to go, and lets one waiter start. When no row says
//! start, the clock jumps to the next event. The tests watch each step for broken promises, and the
//! benchmark adds up the runs. It shares no code with the forecast, so that it can check that too.

mod job;
mod load;
#[cfg(test)]
mod mixed;
#[cfg(test)]
mod promises;
#[cfg(test)]
mod properties;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod time;
pub mod week;

use super::asking::Asking;
use super::fixtures::{claim, host, request, ticket};
use super::placement::Grant;
use super::schedule::{Action, Schedule, schedule};
use super::verify::still_fits;
use super::{booking, stay};
use crate::model::{Claim, ClaimId, Fraction, Host, Lifetime, Origin, Ticket, TicketId, Turn};
use jiff::{SignedDuration, Timestamp};
use job::{Job, Past, Run, Undone, at, seconds};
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
    pasts: Vec<Past>,
    asking: BTreeMap<TicketId, Asking>,
    squatters: BTreeSet<usize>,
    /// How often anything has come or gone but a pre-emptible job that yields.
    changes: usize,
    clock_was_set: Timestamp,
    undone: Option<Undone>,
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
            pasts: vec![Past::default(); jobs.len()],
            asking: BTreeMap::new(),
            squatters: BTreeSet::new(),
            changes: 0,
            clock_was_set: Timestamp::MIN,
            undone: None,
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
                Event::GivesUp => self.call_off(number),
                Event::Arrives => self.arrive(number),
            }
        }
        self.host.now += TICK;
        self.read_claims();
        self.lift_limits();
        self.read_devices();
        let mut tickets = std::mem::take(&mut self.host.tickets);
        for ticket in &mut tickets {
            if let Some(asking) = self.asking.get_mut(&ticket.id()) {
                asking.take_in(&self.host, &mut ticket.body, |_| true);
            }
        }
        self.host.tickets = tickets;
        let is_displaced = |claim: &&Claim| {
            claim.timing.preemptible && stay::displacing(&self.host, claim).is_some()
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

    fn arrive(&mut self, number: usize) {
        let (job, now) = (self.jobs[number], self.host.now);
        self.pasts[number].arrived = now;
        if let Some(patience) = job.gives_up_after {
            self.events.insert((now + seconds(patience), Event::GivesUp, number));
        }
        if let Some(ahead) = job.books_ahead {
            self.book(number, now + seconds(ahead));
        } else if let Some(step) = job.steps_the_clock {
            self.step_the_clock(SignedDuration::from_secs(step));
        } else if job.squats.is_some() {
            self.squatters.insert(number);
            self.begin_run(number, now);
        } else if !self.has_lost_its_job(number) {
            self.queue(number);
        }
    }

    /// Whether it is a process of a job that has ended.
    fn has_lost_its_job(&self, number: usize) -> bool {
        let job = self.jobs[number];
        let is_a_job = |job: Job| !job.is_lease && job.books_ahead.is_none() && job.grace > 0;
        let has_gone = |parent| is_a_job(self.jobs[parent]) && !self.claims.contains_key(&parent);
        is_a_job(job) && !job.is_detached && job.parent.is_some_and(has_gone)
    }

    /// Takes a waiter out of the queue, or releases a booking.
    fn call_off(&mut self, number: usize) {
        self.host.tickets.retain(|ticket| self.waiting[&ticket.id()] != number);
        self.waiting.retain(|_, waiter| *waiter != number);
        if self.claims.get(&number).is_some_and(Claim::is_booking) {
            self.move_end(number, self.host.now);
        }
    }

    /// Our clock is the boot clock, against which only the bookings move. One that is in use stays
    /// begun.
    fn step_the_clock(&mut self, step: SignedDuration) {
        let now = self.host.now;
        self.clock_was_set = now;
        for number in self.claims.keys().copied().collect::<Vec<_>>() {
            let mut inside = self.jobs.iter().zip(&self.runs);
            let is_used = inside.any(|(job, runs)| job.parent == Some(number) && !runs.is_empty());
            let Some(booking) = self.claims.get_mut(&number).filter(|it| it.is_booking()) else {
                continue;
            };
            let end = (booking.live_until() - step).max(now);
            booking.started = (booking.started - step).min(if is_used { now } else { end });
            booking.set_end(end);
            self.move_end(number, end);
        }
    }

    /// Does what the wrappers of the jobs that were cut do.
    fn lift_limits(&mut self) {
        for number in self.claims.keys().copied().collect::<Vec<_>>() {
            let (claim, Past { cut: Some(cut), done, .. }) =
                (&self.claims[&number], self.pasts[number])
            else {
                continue;
            };
            let due = stay::due_anew(&self.host, claim, None, cut);
            let grace = claim.timing.grace;
            if due.is_some_and(|due| due.at <= cut.at) || cut.limit(grace) <= self.host.now {
                continue;
            }
            let finishes = claim.started + seconds(self.jobs[number].runs - done);
            let limit = due.map(|due| due.limit(grace));
            self.claims.get_mut(&number).unwrap().lifetime =
                Lifetime::Lock { limit, seen: self.host.now };
            self.pasts[number].cut = due;
            self.move_end(number, due.map_or(finishes, |due| due.at.min(finishes)));
            self.read_claims();
        }
    }

    fn queue(&mut self, number: usize) {
        let job = self.jobs[number];
        self.pasts[number].arrived = self.host.now;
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
        let request = &mut ticket.body.request;
        match self.undone {
            Some(Undone::Outliving) => request.terms.timing.is_detached = false,
            Some(Undone::Seniority) => request.arrived = Timestamp::MAX,
            Some(Undone::Cutting) => request.terms.timing.is_open_ended = false,
            Some(Undone::Sparing) | None => {}
        }
        if job.gated_for > 0 {
            ticket.body.kept_out = Some("its gate".into());
            self.events.insert((self.host.now + seconds(job.gated_for), Event::GateOpens, number));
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
        if let Ok(slots) = booking::choose(&self.host, &request, from..until, &[]) {
            let bare = Claim::bare(id, request.terms.owner, slots, from);
            self.hold(
                number,
                Claim {
                    lifetime: Lifetime::Booking { expires: until, made: self.host.now },
                    ..bare
                },
            );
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
                    let mut forgetful = Asking::default();
                    let asking = match self.undone {
                        Some(Undone::Sparing) => &mut forgetful,
                        _ => self.asking.entry(ticket.id()).or_default(),
                    };
                    asking.note(&asked, report, now);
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
        request.terms.timing.limit = job.timing().limit;
        let around = request.ancestors.iter().filter_map(|id| self.host.claim(id));
        let covered_until = around.filter_map(|claim| claim.expected_end(now)).max();
        self.pasts[number].covered_until = covered_until.unwrap_or_default();
        self.pasts[number].cut = grant.cut;
        let mut claim = claim(&self.host, &request, grant);
        claim.origin = if job.is_lease || job.grace == 0 { Origin::Claim } else { Origin::Exec };
        if job.is_lease {
            claim.lifetime = Lifetime::Lease { expires: now + seconds(job.runs) };
        }
        assert!(still_fits(&self.host, &request, &claim, now));
        self.hold(number, claim);
        self.last_served.insert(job.owner, now);
        self.host.tickets.retain(|other| other.id() != ticket.id());
        self.host.turns.extend(Turn::after_serving(ticket, now));
        super::order::forget_needless_turns(&mut self.host);
    }

    fn hold(&mut self, number: usize, claim: Claim) {
        for (later, job) in self.jobs.iter().enumerate().filter(|_| self.runs[number].is_empty()) {
            if job.parent.or(job.follows) == Some(number) {
                self.events.insert((claim.started + seconds(job.arrives), Event::Arrives, later));
            }
        }
        self.changes += usize::from(!claim.timing.preemptible);
        self.begin_run(number, claim.started);
        self.claims.insert(number, claim);
    }

    /// A job that is cut takes all of its grace.
    fn begin_run(&mut self, number: usize, start: Timestamp) {
        let Past { cut, done, .. } = self.pasts[number];
        let finishes = start + seconds(self.jobs[number].runs - done);
        let span = start..cut.map_or(finishes, |cut| cut.at.min(finishes));
        self.events.insert((span.end, Event::Ends, number));
        self.runs[number].push(Run { span, was_preempted: false });
    }

    fn move_end(&mut self, number: usize, end: Timestamp) {
        let run = self.runs[number].last_mut().unwrap();
        self.events.remove(&(run.span.end, Event::Ends, number));
        self.events.insert((end, Event::Ends, number));
        run.span.end = end;
    }

    fn job_with(&self, id: &ClaimId) -> usize {
        *self.claims.iter().find(|(_, claim)| claim.id == *id).expect("a live claim").0
    }

    /// Telling a job a second time changes nothing, since it is gone sooner anyway.
    fn preempt(&mut self, victim: &ClaimId) {
        let number = self.job_with(victim);
        let run = self.runs[number].last_mut().unwrap();
        let gone = run.span.end.min(self.host.now + seconds(self.jobs[number].grace));
        run.was_preempted = true;
        self.move_end(number, gone);
    }

    fn end(&mut self, number: usize) {
        self.squatters.remove(&number);
        self.claims.remove(&number);
        for inside in (0..self.jobs.len()).filter(|it| self.jobs[*it].parent == Some(number)) {
            if self.has_lost_its_job(inside) {
                self.call_off(inside);
                if self.claims.contains_key(&inside) {
                    self.move_end(inside, self.host.now);
                    self.pasts[inside].cut = None;
                }
            }
        }
        let (job, Run { span, was_preempted }) =
            (self.jobs[number], self.runs[number].last().unwrap().clone());
        self.changes += usize::from(!was_preempted);
        let past = &mut self.pasts[number];
        if past.cut.take().is_some_and(|cut| cut.at == span.end) && job.resumes {
            past.done += span.end.duration_since(span.start).as_secs();
            self.queue(number);
        } else if was_preempted && job.requeues {
            self.queue(number);
        }
    }
}
