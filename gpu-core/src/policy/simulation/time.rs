//! The promises about bookings and yielding, checked at every step by what the jobs really do.
//!
//! Each has a test that undoes its rule, by hiding from the policy what that goes by, and finds that
//! the check then fails.

use super::Simulation;
use super::job::{DAY, HOUR, Job, MINUTE, Undone};
use super::promises::{Asked, Cases, PastAsking, Step};
use crate::model::{ClaimId, Host, after};
use crate::policy::fixtures::trial;
use crate::policy::schedule::Action;
use crate::policy::{SHORTEST_CUT, booking};
use jiff::SignedDuration;

impl Step<'_> {
    /// Only what was there first, or is on its way out, may be on a booking's device in its time.
    pub(super) fn assert_bookings_get_their_devices(&self) -> usize {
        let Simulation { jobs, claims, pasts, runs, host, .. } = self.simulation;
        let begun = claims.iter().filter(|(_, it)| it.is_booking() && it.started <= host.now);
        let mut cases = 0;
        for (&booker, booking) in begun {
            cases += 1;
            for (&number, claim) in claims.iter().filter(|(_, claim)| !claim.is_booking()) {
                let (job, past) = (jobs[number], pasts[number]);
                let is_excused = claim.devices.iter().all(|slot| !booking.has_device(&slot.uuid))
                    // The claim around it answers for it.
                    || job.parent.is_some_and(|parent| claims.contains_key(&parent))
                    || host.now <= past.covered_until
                    || runs[number].last().is_some_and(|run| run.was_preempted)
                    || (!job.preemptible && past.arrived < pasts[booker].arrived)
                    || (!job.preemptible && claim.started < self.simulation.clock_was_set);
                assert!(is_excused, "job {number} keeps booking {booker} out");
            }
        }
        cases
    }

    /// A waiter that is left beside devices that are kept for nobody could not use them either if
    /// there were no booking that was made after it arrived. Nor, if it has no limit, if there were
    /// none that is far off. Returns how often each was tried.
    pub(super) fn assert_no_booking_delays_whom_it_should_not(&self) -> (usize, usize) {
        let Simulation { claims, pasts, host, .. } = self.simulation;
        let Some(unkept) = self.unkept().filter(|_| !host.bookings.is_empty()) else {
            return (0, 0);
        };
        let mut cases = (0, 0);
        for row in self.outer_rows().filter(|row| matches!(row.action, Action::Wait)) {
            let (number, job) = (self.number(row), self.job(row));
            let could_start_without = |is_gone: &dyn Fn(usize) -> bool| {
                let left =
                    claims.iter().filter(|(it, claim)| !claim.is_booking() || !is_gone(**it));
                let left: Vec<_> = left.map(|(_, claim)| claim.clone()).collect();
                if left.len() == claims.len() || job.preemptible {
                    return None;
                }
                let (claims, bookings) = booking::sort_out(left, &host.gpus, host.now);
                let host = Host { claims, bookings, ..unkept.clone() };
                Some(trial(&host, row.ticket.request()).is_some())
            };
            if let Some(could) =
                could_start_without(&|it| pasts[it].arrived > pasts[number].arrived)
            {
                assert!(!could, "job {number} is delayed by a later booking");
                cases.0 += 1;
            }
            let is_far = |it| claims[&it].started >= after(host.now, SHORTEST_CUT);
            if let Some(could) = could_start_without(&is_far).filter(|_| job.is_open_ended()) {
                assert!(!could, "job {number} waits for a far booking");
                cases.1 += 1;
            }
        }
        cases
    }

    /// Counts the waiters whose victims have gone, and that still cannot start.
    pub(super) fn assert_nobody_yields_twice(&self, asked: &mut Asked) -> usize {
        let Simulation { host, changes, .. } = self.simulation;
        let is_recent = |time| host.now.duration_since(time) < SignedDuration::from_mins(10);
        asked.retain(|_, past| {
            // A job that yields to somebody else frees memory too.
            let is_as_before = |id| host.claim(id).is_some() || past.victims.contains_key(id);
            past.changes == *changes && is_recent(past.since) && past.seen.iter().all(is_as_before)
        });
        let mut cases = 0;
        for row in self.schedule.rows().iter().filter(|it| !matches!(it.action, Action::Start(_))) {
            let id = row.ticket.id();
            let has_asked_in_vain = asked
                .get(&id)
                .is_some_and(|past| past.victims.keys().all(|it| host.claim(it).is_none()));
            cases += usize::from(has_asked_in_vain);
            let Action::Yield(now_asked) = &row.action else { continue };
            let first = PastAsking { since: host.now, changes: *changes, ..PastAsking::default() };
            let PastAsking { victims, since, .. } = asked.entry(id).or_insert(first);
            let devices = now_asked.grant.uuids();
            let is_where_it_asked = |victim: &ClaimId| {
                let before = victims.values().flatten();
                let mut again = before.filter(|uuid| devices.contains(uuid));
                host.claim(victim).is_some_and(|claim| again.any(|uuid| claim.has_device(uuid)))
            };
            // While a victim from before the last change is still going, the waiter may choose anew,
            // but only among the jobs that were there already.
            let mut earlier = row.ticket.body().report.asked.iter();
            let still_awaits = earlier.any(|(victim, _)| host.claim(victim).is_some());
            let is_new = |victim| host.claim(victim).is_some_and(|claim| claim.started > *since);
            let mut barred = now_asked.claims.iter().filter(|it| !still_awaits || is_new(*it));
            let is_again = has_asked_in_vain && barred.any(is_where_it_asked);
            assert!(!is_again, "job {} asks again", self.number(row));
            for victim in &now_asked.claims {
                victims.entry(victim.clone()).or_insert_with(|| devices.clone());
            }
        }
        for past in asked.values_mut() {
            past.seen = host.claims.iter().map(|claim| claim.id.clone()).collect();
        }
        cases
    }
}

/// The start of each job's first run, in seconds.
fn starts(gpus: u32, jobs: &[Job], undone: Option<Undone>) -> Vec<i64> {
    let simulation = Simulation { undone, ..Simulation::new(gpus, jobs, 1) };
    let runs = Cases::default().watch(simulation, |_, _| {});
    runs.iter().map(|runs| runs[0].span.start.as_second()).collect()
}

fn booking(arrives: i64, ahead: i64, length: i64) -> Job {
    Job { books_ahead: Some(ahead), ..Job::new(arrives, 9, 1, length) }
}

fn plain(arrives: i64, owner: u32, runs: i64) -> Job {
    Job { grace: 30, ..Job::new(arrives, owner, 1, runs) }
}

fn detached_from_a_short_job() -> [Job; 3] {
    let shell = Job { limit: Some(HOUR), ..plain(1, 1, HOUR) };
    [
        booking(0, 2 * HOUR, HOUR),
        shell,
        Job { parent: Some(1), is_detached: true, ..plain(1, 1, DAY) },
    ]
}

#[test]
fn a_job_that_outlives_its_parent_leaves_a_booking_its_time() {
    assert_eq!(starts(1, &detached_from_a_short_job(), None)[2], 2);
}

#[test]
#[should_panic(expected = "job 2 keeps booking 0 out")]
fn taken_to_end_with_its_parent_it_would_not() {
    starts(1, &detached_from_a_short_job(), Some(Undone::Outliving));
}

#[test]
fn so_does_one_inside_a_claim_that_lasts_as_long_as_a_process() {
    // With no grace it is a claim of gpu-claim's, and it comes before the booking.
    let shell = Job::new(0, 1, 1, HOUR);
    let inside = Job { parent: Some(0), ..plain(2, 1, DAY) };
    assert_eq!(starts(1, &[shell, booking(1, 2 * HOUR, HOUR), inside], None)[2], 2);
}

fn booked_under_a_waiter() -> [Job; 3] {
    [plain(0, 1, HOUR), plain(1, 2, HOUR), booking(2, 1, 30 * DAY)]
}

#[test]
fn a_booking_does_not_delay_who_was_waiting() {
    assert_eq!(starts(1, &booked_under_a_waiter(), None)[1], HOUR);
}

#[test]
#[should_panic(expected = "job 1 is delayed by a later booking")]
fn binding_everybody_it_would() {
    starts(1, &booked_under_a_waiter(), Some(Undone::Seniority));
}

fn a_minute_next_week() -> [Job; 2] {
    [booking(0, 6 * DAY, MINUTE), plain(1, 1, 7 * DAY)]
}

#[test]
fn a_far_booking_idles_nothing() {
    assert_eq!(starts(1, &a_minute_next_week(), None)[1], 1);
}

#[test]
#[should_panic(expected = "job 1 waits for a far booking")]
fn with_no_job_to_be_cut_it_would() {
    starts(1, &a_minute_next_week(), Some(Undone::Cutting));
}

/// The notebook cannot be told from the share's own job.
fn a_share_beside_its_owners_notebook() -> [Job; 3] {
    let notebook = Job {
        squats: Some(0),
        uses_gib: Some(40),
        is_in_a_container: true,
        ..plain(0, 1, 9 * MINUTE)
    };
    let share = Job {
        gib: Some(10),
        uses_gib: Some(10),
        preemptible: true,
        requeues: true,
        ..plain(1, 1, DAY)
    };
    [notebook, share, Job { gib: Some(75), ..plain(2, 2, HOUR) }]
}

#[test]
fn a_share_yields_once_for_a_waiter_that_then_does_not_fit() {
    assert_eq!(starts(1, &a_share_beside_its_owners_notebook(), None)[2], 9 * MINUTE + 30);
}

#[test]
#[should_panic(expected = "job 2 asks again")]
fn with_a_waiter_that_forgets_it_would_yield_again() {
    starts(1, &a_share_beside_its_owners_notebook(), Some(Undone::Sparing));
}

#[test]
fn a_share_does_not_yield_where_a_notebook_is_seen_to_be_in_the_way_too() {
    let [notebook, share, waiter] = a_share_beside_its_owners_notebook();
    let jobs = [Job { is_in_a_container: false, ..notebook }, share, waiter];
    let runs = Cases::default().watch(Simulation::new(1, &jobs, 1), |_, _| {});
    assert_eq!(runs[1][0].span.end.as_second(), 9 * MINUTE + 30);
}

#[test]
fn a_limit_lifts_when_its_booking_is_released() {
    let jobs = [Job { gives_up_after: Some(HOUR), ..booking(0, 2 * HOUR, HOUR) }, plain(1, 1, DAY)];
    let runs = Cases::default().watch(Simulation::new(1, &jobs, 1), |_, _| {});
    assert_eq!(runs[1][0].span.end.as_second(), 1 + DAY);
}
