//! A waiter between looks: which part it takes, and what wakes it.

use super::Event;
use super::look::Cue;
use super::lookout::Lookout;
use super::waiter::{State, Waiter};
use crate::ledger::waking::LeaderPipe;
use crate::ledger::watch::News;
use crate::ledger::{OwnPipe, Wake, waking};
use crate::model::{Host, between};
use crate::policy::resolve::is_on_hold;
use crate::probe::readings::POLL;
use crate::sys::wait::{Deadline, readable};
use crate::sys::{self, clock};
use anyhow::Result;
use jiff::Timestamp;
use std::time::Duration;

/// How often one or another of the waiters audits the lookout.
const AUDIT: Duration = Duration::from_secs(2);
const FOLLOW_UP: Duration = Duration::from_millis(50);
const MOST_FOLLOW_UPS: u32 = 8;
/// How often a follower checks that the lookout has not been stopped, which costs one system call.
/// The audits cannot be relied on for that, since most of those who make them may be stopped too.
const POST_CHECK: Duration = Duration::from_secs(3);
/// No waiter goes longer without a look, however many there were when it fell asleep.
const LONGEST_SLEEP: Duration = Duration::from_secs(1800);
/// When the lookout goes, the waiters spread their tries for its post by this much each.
const SUCCESSION: Duration = Duration::from_millis(1);
/// A look costs more the more tickets there are. So after each one, the lookout lets changes that free
/// no device gather for this long a ticket, and stays ready for those that do.
const GATHERING: Duration = Duration::from_micros(20);
/// A lookout that has read nothing for this long lets go of the driver, so that a GPU can be reset.
const IDLE_PROBE: Duration = Duration::from_secs(3);

/// When a sleeping waiter has to do what, whether or not anything wakes it.
#[derive(Default)]
pub(super) struct Timers {
    /// Its last look failed, so it tries again by itself.
    pub is_in_trouble: bool,
    audit: Option<Deadline>,
    /// How many audits in a row have followed up on the one before.
    follow_ups: u32,
    observe: Option<Deadline>,
    glance: Option<Deadline>,
    /// When to try for the post of a lookout that has gone.
    succeed: Option<Deadline>,
    /// When a lease ends, a booking begins or a stack stops counting as full, of which no file tells.
    host_changes: Option<Deadline>,
}

impl Timers {
    /// After an audit that found somebody due to start, the next follows soon, in case that waiter
    /// cannot and it becomes our turn.
    pub fn note_audit(&mut self, found_a_start: bool) {
        let follows_up = found_a_start && self.follow_ups < MOST_FOLLOW_UPS;
        self.follow_ups = if follows_up { self.follow_ups + 1 } else { 0 };
        self.audit = follows_up.then(|| Deadline::after(FOLLOW_UP));
    }
}

fn has_passed(timer: Option<Deadline>) -> bool {
    timer.is_some_and(Deadline::passed)
}

impl Waiter<'_> {
    /// Brings the ticket up to date after a look at `host`, and goes to sleep in one part or the other.
    pub(super) fn rest(&mut self, host: &Host) -> Result<State> {
        (self.is_first_look, self.gates.are_just_open) = (false, false);
        self.set_timers(host);
        let was_deleted = self.place.is_deleted();
        self.place.announce_sleep(&self.site.ledger)?;
        if let Some(error) = self.place.full_disk.take_if(|_| self.listener.needs_ticket()) {
            return Err(error);
        }

        let can_be_rung = self.place.bell.is_some();
        let is_out_of_date = |lookout: &mut Lookout| match &lookout.post {
            Some(post) => was_deleted || post.is_deleted() || lookout.devices != self.devices,
            None => can_be_rung,
        };
        if let Some(old) = self.lookout.take_if(is_out_of_date) {
            // We remember the claims that were deleted, so we stay the lookout. The old post closes
            // only now, and wakes the others to put their own tickets back.
            let next = self.take_the_post();
            if old.post.is_some() || self.place.bell.is_some() {
                return Ok(next);
            }
            // There is still no post to be had. Another look would only bring us back here at once.
            self.lookout = Some(old);
        }
        self.post.take_if(|post| was_deleted || !can_be_rung || !post.is_kept_up());
        if self.lookout.is_none()
            && self.post.is_none()
            && self.timers.succeed.is_none()
            && !self.find_the_lookout()
        {
            return Ok(self.take_the_post());
        }
        self.tell_of_the_wait(host);
        // The reason is shown only once a minute, and somebody has to act on this one.
        if let Some(error) = self.place.full_disk.take()
            && !std::mem::replace(&mut self.has_warned_of_disk, true)
        {
            self.listener.hear(Event::Warning(error.to_string()));
        }
        self.let_go_of_what_is_unneeded(host);
        Ok(if self.lookout.is_some() { State::Leading } else { State::Following })
    }

    fn set_timers(&mut self, host: &Host) {
        let crowd = self.site.listing.tickets.len().max(1) as u32;
        let ends = host.claims.iter().flat_map(|claim| [claim.expires(), claim.filling_until]);
        let bookings = host.bookings.iter().map(|booking| Some(booking.started));
        let next_end = ends.chain(bookings).flatten().filter(|end| *end > host.now).min();
        let soon = |span: Option<Duration>| Some(Deadline::after(span?));
        self.timers.host_changes = soon(next_end.map(|end| between(Timestamp::now(), end)));
        if self.timers.audit.is_none_or(Deadline::passed) {
            let mean = (AUDIT * crowd).min(LONGEST_SLEEP / 2);
            self.timers.audit = soon(Some(mean.mul_f64(0.5 + fastrand::f64())));
        }
        // Nothing tells us when our own trouble or hold ends. The more of us poll, the less often.
        let poll = POLL * (1 + crowd / 16).min(30);
        let watching =
            self.observations.next_reading().map(|span| span * (1 + self.like_ahead() as u32 / 16));
        self.timers.observe = soon(if self.timers.is_in_trouble { Some(poll) } else { watching });
        let hold = (!host.holds.is_empty()).then_some(poll);
        let glances = [soon(hold), soon(self.listener.wants_news_in())];
        let others = [self.observations.declined_until(), self.gates.due, self.give_up_time()];
        self.timers.glance = glances.into_iter().flatten().chain(others).min();
    }

    /// A single try that is still watching its devices settle goes on past its time.
    fn give_up_time(&self) -> Deadline {
        if self.give_up.passed() { self.ask.deadline } else { self.give_up }
    }

    fn let_go_of_what_is_unneeded(&mut self, host: &Host) {
        let has_read_lately = clock::since_boot().since(self.last_reading) < IDLE_PROBE;
        let will_read = self.lookout.is_some() || self.observations.next_reading().is_some();
        if !(will_read && has_read_lately) || is_on_hold(&self.ask.selection, host) {
            self.site.probe.stop();
        }
        if self.lookout.is_none() {
            sys::return_free_memory();
        }
    }

    /// False if there is none to follow, or if we could not be rung.
    fn find_the_lookout(&mut self) -> bool {
        if self.place.bell.is_some() {
            self.post = LeaderPipe::find(&self.site.ledger.location, self.place.id(), self.devices);
        }
        self.post.is_some()
    }

    fn take_the_post(&mut self) -> State {
        let ledger = &self.site.ledger;
        let can_be_rung = self.place.bell.is_some();
        let post = can_be_rung
            .then(|| waking::pipe_for_leader(&ledger.location, self.place.id(), self.devices))
            .flatten();
        if post.is_none() {
            // Nobody knows that we look out, so nobody need ring us either.
            self.place.bell = None;
        }
        self.lookout = Some(Lookout::new(ledger, post, self.devices));
        // Whatever changed before the watch began would otherwise go unseen.
        State::Looking(Cue::Lead)
    }

    pub(super) fn follow(&mut self) -> Result<State> {
        let Timers { audit, observe, glance, succeed, .. } = self.timers;
        let crowd = self.site.listing.tickets.len() as u32;
        let check = Deadline::after(POST_CHECK * (1 + crowd / 400).min(3));
        let until =
            [audit, observe, glance, succeed].into_iter().flatten().fold(check, Deadline::min);
        let fds: Vec<_> = self
            .place
            .bell
            .iter()
            .map(OwnPipe::fd)
            .chain(self.post.iter().map(LeaderPipe::fd))
            .collect();
        let ready = readable(&fds, until);
        if let Some(cue) = self.answer_the_bell() {
            return Ok(State::Looking(cue));
        }
        if self.place.bell.as_ref().is_some_and(OwnPipe::is_deleted) {
            return Ok(State::Looking(Cue::Own));
        }
        if self.post.as_ref().is_some_and(|post| ready.last() == Some(&true) || !post.is_kept_up())
        {
            let spread = SUCCESSION * crowd;
            self.timers.succeed = Some(Deadline::after(spread.mul_f64(fastrand::f64())));
            self.post = None;
        }
        if has_passed(self.timers.succeed) {
            self.timers.succeed = None;
            if self.place.is_deleted() {
                return Ok(State::Looking(Cue::Glance));
            } else if !self.find_the_lookout() {
                return Ok(self.take_the_post());
            }
        }
        Ok(if has_passed(audit) || self.give_up.passed() {
            State::Looking(Cue::Audit)
        } else if has_passed(observe) || (has_passed(glance) && observe.is_some()) {
            State::Looking(Cue::Observe)
        } else if has_passed(glance) {
            State::Looking(Cue::Glance)
        } else {
            State::Following
        })
    }

    /// The look that the rings since the last call ask for, if there were any.
    fn answer_the_bell(&mut self) -> Option<Cue> {
        let mut cue = None;
        for ring in waking::receive(self.place.bell.as_ref()) {
            match ring {
                Wake::Start(devices) => cue = Some(Cue::Rung { devices, is_sure: true }),
                Wake::MayStart(devices) => cue = Some(Cue::Rung { devices, is_sure: false }),
                Wake::Yield(_) => {}
                Wake::Keep(keeping) => {
                    self.note_kept(keeping);
                    cue = Some(if self.timers.observe.is_some() {
                        Cue::Observe
                    } else {
                        Cue::Glance
                    });
                }
                Wake::Look => {
                    if self.gates.shut.is_some() {
                        self.gates.due = Deadline::after(Duration::ZERO);
                    }
                    cue = cue.filter(|cue| matches!(cue, Cue::Rung { .. })).or(Some(Cue::Observe));
                }
            }
        }
        cue
    }

    pub(super) fn lead(&mut self) -> Result<State> {
        let Some(lookout) = &mut self.lookout else { return Ok(State::Following) };
        let own = self.place.id();
        if std::mem::take(&mut lookout.watch.leaders_changed) && lookout.post.is_some() {
            let other = LeaderPipe::find(&self.site.ledger.location, own, self.devices);
            // The later arrival will wait the longer, and so hand the post on less often.
            if let Some(other) = other.filter(|other| other.leader > own) {
                (self.lookout, self.post) = (None, Some(other));
                self.site.probe.stop();
                sys::return_free_memory();
                return Ok(State::Following);
            }
        }
        let Timers { observe, glance, host_changes, .. } = self.timers;
        let reading = self.readings.next_due(&self.watched).map(Deadline::after);
        let until = [observe, glance, host_changes, reading].into_iter().flatten();
        let gathered = Deadline::after(GATHERING * lookout.watch.tickets.len() as u32);
        let mut until = until.fold(lookout.next_round.min(lookout.watch.due()), Deadline::min);
        loop {
            let fds: Vec<_> = lookout
                .watch
                .fd()
                .into_iter()
                .chain(self.place.bell.iter().map(OwnPipe::fd))
                .collect();
            readable(&fds, until);
            let rings = waking::receive(self.place.bell.as_ref());
            // We work out our own row. But if an auditor thinks that we could start and we do not,
            // we must say so, or it would wait for us for ever.
            if let Some(Wake::Start(devices) | Wake::MayStart(devices)) = rings.last() {
                return Ok(State::Looking(Cue::Rung { devices: devices.clone(), is_sure: true }));
            }
            let news = lookout.watch.news(own);
            if news == News::Change {
                until = until.min(gathered);
            }
            if news == News::Release || !rings.is_empty() || until.passed() {
                return Ok(State::Looking(Cue::Lead));
            }
        }
    }
}
