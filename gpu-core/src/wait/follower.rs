//! A follower: a waiter that sleeps until it is woken, or until the leader goes.
//!
//! About every two seconds, one or another of them audits the leader: it works out the schedule, and
//! wakes whoever could start.

use super::plan::DueWake;
use super::waiter::{Alarms, LookReason, Waiter};
use crate::ledger::waking::{self, LeaderPipe};
use crate::ledger::{Ledger, OwnPipe, Wake};
use crate::sys::wait::{Deadline, readable};
use std::time::Duration;

const AUDIT: Duration = Duration::from_secs(2);
const FOLLOW_UP: Duration = Duration::from_millis(50);
const MOST_FOLLOW_UPS: u32 = 8;
/// How often a follower checks that the leader has not been stopped, which costs one system call.
/// The audits cannot be relied on for that, since most of those who make them may be stopped too.
const LEADER_CHECK: Duration = Duration::from_secs(3);
/// No waiter goes longer without a look, however many there were when it fell asleep.
const LONGEST_SLEEP: Duration = Duration::from_secs(1800);
/// When the leader goes, the waiters spread their tries to succeed it by this much each.
const SUCCESSION: Duration = Duration::from_millis(1);

enum Following {
    Leader(LeaderPipe),
    /// It will look for a leader at this time, and take the lead if there is none.
    Nobody(Deadline),
}

pub(super) struct Follower {
    following: Following,
    next_audit: Deadline,
    /// How many audits in a row have followed up on the one before.
    follow_ups: u32,
}

impl Follower {
    pub(super) fn new(leader: Option<LeaderPipe>) -> Self {
        let now = Deadline::after(Duration::ZERO);
        let following = leader.map_or(Following::Nobody(now), Following::Leader);
        Self { following, next_audit: now, follow_ups: 0 }
    }

    /// After an audit that found somebody due to start, the next follows soon, in case that waiter
    /// cannot and it becomes our turn.
    pub(super) fn end_audit(&mut self, ledger: &Ledger, due: &[DueWake]) {
        for due in due {
            ledger.wake(due.to, &due.wake, true);
        }
        let follows_up =
            due.iter().any(|due| due.wake.is_to_start()) && self.follow_ups < MOST_FOLLOW_UPS;
        self.follow_ups = if follows_up { self.follow_ups + 1 } else { 0 };
        self.next_audit = Deadline::after(if follows_up { FOLLOW_UP } else { Duration::ZERO });
    }

    /// Looks for a leader if it is time to. True if there is none, or if none could wake us.
    pub(super) fn must_lead(&mut self, waiter: &Waiter, ticket_was_deleted: bool) -> bool {
        match &self.following {
            _ if waiter.entry.pipe.is_none() => return true,
            Following::Leader(pipe) if pipe.is_kept_up() && !ticket_was_deleted => return false,
            Following::Nobody(until) if !until.passed() => return false,
            _ => {}
        }
        let found = LeaderPipe::find(&waiter.site.ledger.location, waiter.id(), waiter.devices);
        let Some(pipe) = found else { return true };
        self.following = Following::Leader(pipe);
        false
    }

    /// Sleeps until there is a reason to look. `None` if it must take the lead.
    pub(super) fn sleep(&mut self, waiter: &mut Waiter, alarms: Alarms) -> Option<LookReason> {
        if self.next_audit.passed() {
            let mean = (AUDIT * waiter.crowd()).min(LONGEST_SLEEP / 2);
            self.next_audit = Deadline::after(mean.mul_f64(0.5 + fastrand::f64()));
        }
        // One that watches its devices settle has no use for a look that does not read them.
        let lightest = if alarms.observe == Deadline::Never {
            LookReason::Glance
        } else {
            LookReason::Observe
        };
        let alarm = alarms.observe.min(alarms.glance);
        loop {
            self.doze(waiter, alarm.min(self.next_audit));
            if let Some(reason) = answer_wakes(waiter, &lightest) {
                return Some(reason);
            }
            if waiter.entry.pipe.as_ref().is_some_and(OwnPipe::is_deleted) {
                return Some(LookReason::Own);
            }
            if matches!(self.following, Following::Nobody(until) if until.passed()) {
                if waiter.entry.is_deleted() {
                    return Some(LookReason::Glance);
                } else if self.must_lead(waiter, false) {
                    return None;
                }
            }
            if self.next_audit.passed() || waiter.give_up.passed() {
                return Some(LookReason::ForAll);
            } else if alarm.passed() || waiter.entry.is_cancelled() {
                return Some(lightest);
            }
        }
    }

    /// Sleeps for a few seconds at most, and notes whether the leader has gone or is stopped.
    fn doze(&mut self, waiter: &Waiter, until: Deadline) {
        let mut fds = waiter.entry.fds();
        match &self.following {
            Following::Nobody(time) => _ = readable(&fds, until.min(*time)),
            Following::Leader(pipe) => {
                fds.push(pipe.fd());
                let check = Deadline::after(LEADER_CHECK * waiter.slowdown().min(3));
                if readable(&fds, until.min(check)).last() == Some(&true) || !pipe.is_kept_up() {
                    let pause = (SUCCESSION * waiter.crowd()).mul_f64(fastrand::f64());
                    self.following = Following::Nobody(Deadline::after(pause));
                }
            }
        }
    }
}

/// The look that the messages since the last call ask for, if there were any.
fn answer_wakes(waiter: &mut Waiter, lightest: &LookReason) -> Option<LookReason> {
    let mut reason = None;
    for wake in waking::receive(waiter.entry.pipe.as_ref()) {
        match wake {
            Wake::Start(devices) => reason = Some(LookReason::Offered { devices, is_sure: true }),
            Wake::MayStart(devices) => {
                reason = Some(LookReason::Offered { devices, is_sure: false })
            }
            Wake::Yield(_) => {}
            Wake::Keep(keeping) => {
                waiter.note_kept(keeping);
                reason = Some(lightest.clone());
            }
            Wake::Look => {
                waiter.gates.ask_soon_if_shut();
                if !matches!(reason, Some(LookReason::Offered { .. })) {
                    reason = Some(LookReason::Observe);
                }
            }
        }
    }
    reason
}
