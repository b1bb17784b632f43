//! The promises that hold for any workload, checked at every step of a simulation.
//!
//! What a job really does is taken from the simulation, and not from what the policy says of it.
//! The checks count the cases that they meet, so that a test cannot pass for want of any.

use super::Simulation;
use super::job::{Job, Run, seconds};
use super::load::pid_of;
use crate::model::{Claim, ClaimId, Host, Ticket, TicketId, Uuid};
use crate::policy::fixtures::{claim, trial};
use crate::policy::memory::vacated;
use crate::policy::placement::Grant;
use crate::policy::schedule::{Action, Row, Schedule, schedule};
use crate::policy::scope::live_parent;
use crate::policy::tests::assert_nothing_overlaps;
use jiff::Timestamp;
use std::collections::{BTreeMap, HashMap};

/// A job takes three or four, and a few more each time that it is pre-empted.
const MOST_STEPS_A_JOB: usize = 50;

/// What a waiter has done since the host last changed for another reason.
#[derive(Default)]
pub(super) struct PastAsking {
    /// Whom it has made yield, and for which devices.
    pub victims: BTreeMap<ClaimId, Vec<Uuid>>,
    pub since: Timestamp,
    pub changes: usize,
    /// The claims of the step before.
    pub seen: Vec<ClaimId>,
}

pub(super) type Asked = BTreeMap<TicketId, PastAsking>;

/// How often each promise had something to say.
#[derive(Debug, Default)]
pub(super) struct Cases {
    pub jobs: usize,
    pub steps: usize,
    pub loans: usize,
    pub victims: usize,
    pub starts_before_a_booking: usize,
    pub passed_requests: usize,
    pub begun_bookings: usize,
    pub later_bookings: usize,
    pub far_bookings: usize,
    pub yields_in_vain: usize,
}

impl Cases {
    /// Runs the simulation, and checks every promise at each step before `watch` sees it.
    pub(crate) fn watch(
        &mut self,
        simulation: Simulation,
        mut watch: impl FnMut(&Simulation, &Schedule),
    ) -> Vec<Vec<Run>> {
        let last_step = self.steps + MOST_STEPS_A_JOB * simulation.jobs.len();
        let mut asked = Asked::new();
        let runs = simulation.run(|simulation, schedule| {
            let step = Step { simulation, schedule, host: &simulation.host };
            assert_nothing_overlaps(step.host);
            step.assert_nothing_idles();
            self.begun_bookings += step.assert_bookings_get_their_devices();
            let (later, far) = step.assert_no_booking_delays_whom_it_should_not();
            self.later_bookings += later;
            self.far_bookings += far;
            self.yields_in_vain += step.assert_nobody_yields_twice(&mut asked);
            self.steps += 1;
            assert!(self.steps < last_step, "the queue goes round in circles");
            self.loans += step.assert_no_loan_delays_a_known_start();
            self.victims += step.assert_nobody_yields_needlessly();
            self.starts_before_a_booking += step.assert_no_job_runs_into_a_booking();
            self.passed_requests += step.assert_no_large_request_is_passed_for_ever();
            watch(simulation, schedule);
        });
        self.jobs += runs.iter().filter(|runs| !runs.is_empty()).count();
        runs
    }
}

/// Runs the jobs on four GPUs.
pub(super) fn watched(
    jobs: &[Job],
    seed: u64,
    watch: impl FnMut(&Simulation, &Schedule),
) -> Vec<Vec<Run>> {
    Cases::default().watch(Simulation::new(4, jobs, seed), watch)
}

pub(super) struct Step<'a> {
    pub simulation: &'a Simulation<'a>,
    pub schedule: &'a Schedule<'a>,
    host: &'a Host,
}

/// A failed check is of little use without the state in which it failed.
impl Drop for Step<'_> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        let Simulation { seed, jobs, .. } = self.simulation;
        eprintln!("seed {seed}, at {}", self.host.now);
        for (number, claim) in &self.simulation.claims {
            let (id, devices, since, job) =
                (&claim.id, claim.indices(), claim.started, jobs[*number]);
            eprintln!("job {number} has {devices} as {id} from {since}: {job:?}");
        }
        for row in self.schedule.rows() {
            eprintln!("job {} is to {:?}: {:?}", self.number(row), row.action, self.job(row));
        }
    }
}

impl Step<'_> {
    pub(super) fn number(&self, row: &Row) -> usize {
        self.simulation.waiting[&row.ticket.id()]
    }

    pub(super) fn job(&self, row: &Row) -> Job {
        self.simulation.jobs[self.number(row)]
    }

    fn job_of(&self, claim: &Claim) -> Job {
        self.simulation.jobs[self.simulation.job_with(&claim.id)]
    }

    /// The rows of the requests that divide no live claim.
    pub(super) fn outer_rows(&self) -> impl Iterator<Item = &Row<'_>> {
        self.schedule.rows().iter().filter(|row| {
            live_parent(self.host, row.ticket.id().owner, &row.ticket.request().ancestors).is_none()
        })
    }

    /// When the row's job would really have gone.
    fn gone(&self, row: &Row, grant: &Grant, start: Timestamp) -> Timestamp {
        let finishes = start + seconds(self.job(row).runs);
        grant.cut.map_or(finishes, |cut| cut.at.min(finishes))
    }

    /// Takes these claims and their processes away.
    fn remove(&self, host: &mut Host, victims: &[&ClaimId]) {
        host.claims.retain(|claim| !victims.contains(&&claim.id));
        let pids: Vec<_> = victims.iter().map(|id| pid_of(self.simulation.job_with(id))).collect();
        for device in &mut host.gpus.devices {
            *device = vacated(device, |process| pids.contains(&process.pid));
        }
    }

    /// Whether something runs that a waiter could take for a part of its victims.
    fn has_hidden_use(&self) -> bool {
        let Simulation { jobs, claims, squatters, .. } = self.simulation;
        claims.keys().chain(squatters).any(|number| jobs[*number].is_in_a_container)
    }

    /// When these claims will have gone, if they are asked to yield now or have been already.
    fn gone_by<'id>(&self, victims: impl IntoIterator<Item = &'id ClaimId>) -> Timestamp {
        let Simulation { jobs, runs, host, .. } = self.simulation;
        let gone = |victim: usize| {
            runs[victim].last().unwrap().span.end.min(host.now + seconds(jobs[victim].grace))
        };
        let victims = victims.into_iter().map(|id| self.simulation.job_with(id));
        victims.map(gone).fold(host.now, Timestamp::max)
    }

    /// The host with no queue, and without the devices that are kept. `None` if a row says start.
    pub(super) fn unkept(&self) -> Option<Host> {
        let mut kept = Vec::new();
        for row in self.schedule.rows() {
            match &row.action {
                Action::Start(_) => return None,
                Action::Keep(keep) => kept.extend(&keep.devices),
                Action::Yield(asked) => kept.extend(asked.grant.slots.iter().map(|it| &it.uuid)),
                Action::Wait | Action::Out => {}
            }
        }
        let mut unkept = Host { tickets: Vec::new(), ..self.host.clone() };
        unkept.gpus.devices.retain(|device| !kept.contains(&&device.uuid));
        Some(unkept)
    }

    pub(super) fn waits_for_others_to_yield(&self, row: &Row) -> bool {
        let asks = |it: &Row| {
            matches!(it.action, Action::Yield(_)) || !it.ticket.body().report.asked.is_empty()
        };
        self.job(row).preemptible && self.schedule.rows().iter().any(asks)
    }

    /// A waiter may be left beside devices that it could use only if they are kept for another, or
    /// if it is pre-emptible and others are yielding.
    fn assert_nothing_idles(&self) {
        let waiting = self.schedule.rows().iter().filter(|it| matches!(it.action, Action::Wait));
        let waiting: HashMap<_, _> =
            waiting.map(|row| ((self.job(row).owner, row.ticket.id().class), row)).collect();
        let Some(unkept) = self.unkept() else { return };
        for row in waiting.into_values().filter(|row| !self.waits_for_others_to_yield(row)) {
            let grant = trial(&unkept, row.ticket.request());
            assert!(grant.is_none(), "job {} could run", self.number(row));
        }
    }

    fn assert_no_loan_delays_a_known_start(&self) -> usize {
        let mut promised: BTreeMap<&Uuid, Timestamp> = BTreeMap::new();
        for row in self.outer_rows() {
            let (number, job) = (self.number(row), self.job(row));
            let (grant, start) = match &row.action {
                Action::Keep(keep) => {
                    let start = known_start(self.simulation, number, &keep.devices);
                    promised.extend(keep.devices.iter().filter_map(|it| Some((it, start?))));
                    continue;
                }
                Action::Start(grant) if !job.preemptible => (grant, self.host.now),
                Action::Yield(asked) => (&asked.grant, self.gone_by(&asked.claims)),
                _ => continue,
            };
            let gone = self.gone(row, grant, start);
            let due = grant.slots.iter().filter_map(|slot| promised.get(&slot.uuid)).min();
            assert!(due.is_none_or(|due| gone <= *due), "job {number} stays until {gone}");
            // Later rows wait for this job too, which has no claim yet.
            return usize::from(due.is_some());
        }
        0
    }

    fn assert_no_job_runs_into_a_booking(&self) -> usize {
        let mut cases = 0;
        for row in self.outer_rows() {
            let (Action::Start(grant), job) = (&row.action, self.job(row)) else { continue };
            let now = self.host.now;
            let gone = if job.preemptible { now } else { self.gone(row, grant, now) };
            let arrived = self.simulation.pasts[self.number(row)].arrived;
            for booking in self.host.bookings.iter().filter(|it| it.booked_at() < Some(arrived)) {
                if grant.slots.iter().any(|slot| booking.has_device(&slot.uuid)) {
                    let number = self.number(row);
                    assert!(gone <= booking.started, "job {number} runs into {}", booking.id);
                    cases += 1;
                }
            }
        }
        cases
    }

    /// This is what ends starvation. Once only younger claims keep a request from its devices, no
    /// smaller and later one goes ahead of it, whoever holds less.
    fn assert_no_large_request_is_passed_for_ever(&self) -> usize {
        let acts = |row: &&Row| !matches!(row.action, Action::Wait | Action::Out);
        let Some(first) = self.outer_rows().find(acts) else { return 0 };
        let mut cases = 0;
        for row in self.outer_rows() {
            let Some(turn) = self.turn_if_passed(row) else { continue };
            let (large, small) = (self.job(row), self.job(first));
            let is_later = first.ticket.id().arrival > turn && !self.has_put_first(small.owner);
            let is_passed_again = is_later && small.count < large.count;
            let (large, small) = (self.number(row), self.number(first));
            assert!(!is_passed_again, "job {small} passes job {large}");
            cases += 1;
        }
        cases
    }

    /// The latest that a request's turn can be, if it is for whole devices and nothing is in its
    /// way but claims that were granted after that, of which there is at least one.
    fn turn_if_passed(&self, row: &Row) -> Option<Timestamp> {
        let (job, host) = (self.job(row), self.host);
        let is_plain = job.gib.is_none() && !job.stacks && !job.preemptible;
        let is_like = |other: &&Ticket| {
            other.id().is_like(&row.ticket.id()) && other.body().kept_out.is_none()
        };
        let is_next =
            host.tickets.iter().filter(is_like).map(Ticket::id).min() == Some(row.ticket.id());
        if !is_plain || !is_next || self.has_put_first(job.owner) {
            return None;
        }
        let let_go = row.ticket.body().report.let_go.map(|(time, _)| time);
        let served = self.simulation.last_served.get(&job.owner).copied();
        let turn = let_go.into_iter().chain(served).fold(row.ticket.id().arrival, Timestamp::max);
        let is_open = |uuid: &&Uuid| {
            let mut here = host.claims.iter().filter(|claim| claim.has_device(uuid));
            here.all(|claim| claim.started > turn)
                && host.bookings.iter().all(|booking| !booking.has_device(uuid))
                && host.gpus.device(uuid).is_some_and(|device| device.processes.is_empty())
        };
        let has_passed = |claim: &Claim| {
            claim.started > turn && claim.ancestors.is_empty() && !self.job_of(claim).preemptible
        };
        let open = row.ticket.request().candidates.iter().filter(is_open).count();
        (open >= job.count && host.claims.iter().any(has_passed)).then_some(turn)
    }

    /// A request with `--first` swaps places with its owner's others, and so their turns too.
    fn has_put_first(&self, owner: u32) -> bool {
        self.outer_rows().map(|row| self.job(row)).any(|job| job.owner == owner && job.first)
    }

    fn assert_nobody_yields_needlessly(&self) -> usize {
        let (simulation, rows) = (self.simulation, self.schedule.rows());
        if !rows.iter().any(|row| matches!(row.action, Action::Yield(_))) || self.has_hidden_use() {
            return 0;
        }
        // Earlier rows get what they were told. The queue may be in another order by the time that
        // the victims have gone, so only the claims and bookings count here.
        let mut later = Host { tickets: Vec::new(), ..self.host.clone() };
        let (mut is_first, mut victims) = (true, 0);
        for row in rows {
            let (grant, claims) = match &row.action {
                Action::Start(grant) => (grant, &[][..]),
                Action::Yield(asked) => (&asked.grant, &asked.claims[..]),
                _ => continue,
            };
            let asker = self.number(row);
            for id in claims {
                let victim = simulation.job_with(id);
                assert!(!simulation.jobs[asker].preemptible, "job {asker} asks");
                assert!(simulation.jobs[victim].preemptible, "job {victim} is asked");
                // What a later row could do without depends on how the earlier ones choose again.
                if is_first && !simulation.runs[victim].last().unwrap().was_preempted {
                    assert!(!self.can_spare(row, claims, id), "job {asker} could spare {victim}");
                    victims += 1;
                }
            }
            if !claims.is_empty() {
                self.remove(&mut later, &claims.iter().collect::<Vec<_>>());
                later.now = self.gone_by(claims);
                let grant = trial(&later, row.ticket.request());
                assert!(grant.is_some(), "job {asker} asks in vain");
            }
            later.claims.push(claim(self.host, row.ticket.request(), grant.clone()));
            is_first = false;
        }
        victims
    }

    /// Whether the row would say start without its other victims, however soon they went.
    fn can_spare(&self, row: &Row, victims: &[ClaimId], spared: &ClaimId) -> bool {
        let others: Vec<_> = victims.iter().filter(|other| *other != spared).collect();
        let mut host = self.host.clone();
        self.remove(&mut host, &others);
        [host.now, self.gone_by(others)].into_iter().all(|now| {
            host.now = now;
            matches!(schedule(&host).row(row.ticket.id()).unwrap().action, Action::Start(_))
        })
    }
}

/// When the claims that keep a job off these devices will have gone, if they all have an end.
/// It is `None` for a share too, which may fit beside some of them.
pub(super) fn known_start(
    simulation: &Simulation,
    keeper: usize,
    devices: &[Uuid],
) -> Option<Timestamp> {
    let mut start = simulation.host.now;
    for claim in &simulation.host.claims {
        let job = simulation.jobs[simulation.job_with(&claim.id)];
        if !job.preemptible && devices.iter().any(|uuid| claim.has_device(uuid)) {
            let end = match claim.expires() {
                Some(expires) => expires,
                None => claim.started + seconds(job.limit? + job.grace),
            };
            start = start.max(end);
        }
    }
    let keeper = simulation.jobs[keeper];
    (keeper.gib.is_none() && !keeper.stacks).then_some(start)
}
