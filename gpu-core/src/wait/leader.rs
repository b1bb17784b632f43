//! The leader: the one waiter that stays awake for all.
//!
//! If every waiter watched the host, each release would wake them all, and each would start the
//! driver to see what had changed. Instead, a waiter that finds no leader makes the leader's pipe:
//!
//! 1. It watches the state folder, and polls the GPUs that no claim accounts for.
//! 2. At each change it works out the schedule, and wakes the waiters whose rows say start.
//! 3. When it is served itself, or killed, its pipe closes. That wakes the followers, who each pause
//!    for a random moment, and the first of them takes over.
//!
//! A message is only a hint. The waiter reads its devices, asks its gates, publishes and verifies
//! for itself, so no message can cause an overlap. And the followers audit the leader, so one that
//! is stopped, lies or sees wrongly costs seconds. Two leaders at once do no harm either, and the
//! one that arrived first steps down. Waiters that see other devices, as in a container, have a
//! leader of their own.

use super::plan::DueWake;
use super::waiter::{Alarms, LookReason, Waiter};
use crate::ledger::waking::{self, LeaderPipe};
use crate::ledger::watch::{LedgerWatch, News};
use crate::ledger::{OwnPipe, Wake};
use crate::model::{Fingerprint, Host, Ticket, TicketId, between};
use crate::probe::readings::POLL;
use crate::site::Site;
use crate::sys::wait::{Deadline, readable};
use jiff::Timestamp;
use std::collections::BTreeMap;
use std::time::Duration;

/// While all of the GPUs in the cache are claimed, nothing else would find that one has been added.
/// So the leader reads them all soon after it begins, when the system lists another number of them,
/// and now and again in case it does not.
const FIRST_FULL_READING: Duration = Duration::from_secs(5);
const FULL_READINGS: Duration = Duration::from_secs(300);
/// A look costs more the more tickets there are. So after each one, the leader lets changes that free
/// no device gather for this long a ticket, and stays ready for those that do.
const GATHERING: Duration = Duration::from_micros(20);

pub(super) struct Leader {
    pub watch: LedgerWatch,
    /// `None` for a waiter that only watches for itself, since it cannot be woken.
    pub pipe: Option<OwnPipe>,
    /// The set of devices for which the pipe was made.
    devices: Fingerprint,
    /// When one of the GPUs that it polls is to be read again.
    pub next_reading: Deadline,
    next_full_reading: Deadline,
    gpus_in_system: usize,
    /// Once a second it looks without being prompted, and repeats its messages.
    next_round: Deadline,
    is_round: bool,
    /// The last message to each waiter that is due one.
    sent: BTreeMap<TicketId, Wake>,
    /// What was last seen of the things by which each waiter writes its own ticket.
    surroundings: Option<Fingerprint>,
}

impl Leader {
    /// A look must follow, since whatever changed before the watch began would go unseen.
    pub(super) fn new(waiter: &Waiter, pipe: Option<OwnPipe>) -> Self {
        Self {
            watch: LedgerWatch::new(&waiter.site.ledger),
            pipe,
            devices: waiter.devices,
            next_reading: Deadline::Never,
            next_full_reading: Deadline::after(FIRST_FULL_READING),
            gpus_in_system: waiter.site.probe.gpus_in_system(),
            next_round: Deadline::after(Duration::ZERO),
            is_round: false,
            sent: BTreeMap::new(),
            surroundings: None,
        }
    }

    pub(super) fn make_pipe(waiter: &mut Waiter) -> Option<OwnPipe> {
        waiter.entry.pipe.as_ref()?;
        let pipe =
            waking::pipe_for_leader(&waiter.site.ledger.location, waiter.id(), waiter.devices);
        if pipe.is_none() {
            // Nobody knows that we watch, so nobody need wake us either.
            waiter.entry.pipe = None;
        }
        pipe
    }

    pub(super) fn needs_new_pipe(&self, waiter: &Waiter, ticket_was_deleted: bool) -> bool {
        match &self.pipe {
            Some(pipe) => ticket_was_deleted || pipe.is_deleted() || self.devices != waiter.devices,
            None => waiter.entry.pipe.is_some(),
        }
    }

    /// The leader to step down for. The later arrival will wait the longer, and so leads the longer.
    pub(super) fn later_rival(&mut self, waiter: &Waiter) -> Option<LeaderPipe> {
        if !std::mem::take(&mut self.watch.leaders_changed) || self.pipe.is_none() {
            return None;
        }
        let rival = LeaderPipe::find(&waiter.site.ledger.location, waiter.id(), self.devices);
        rival.filter(|rival| rival.leader > waiter.id())
    }

    pub(super) fn begin_look(&mut self, site: &mut Site) {
        self.next_reading = Deadline::Never;
        self.is_round = self.next_round.passed();
        if !self.is_round {
            return;
        }
        self.next_round = Deadline::after(POLL);
        self.watch.forget_listing();
        self.pipe.iter().for_each(OwnPipe::stamp);
        // Nothing tells us when a stopped waiter is continued.
        for ticket in self.watch.tickets.iter_mut().filter(|ticket| !ticket.is_responsive) {
            ticket.is_responsive = site.ledger.would_answer(ticket.id);
        }
        let count = site.probe.gpus_in_system();
        if std::mem::replace(&mut self.gpus_in_system, count) != count {
            // A driver's library counts the GPUs as it starts.
            site.probe.stop();
            self.next_full_reading = Deadline::after(Duration::ZERO);
        }
    }

    /// True once each time that this is due.
    pub(super) fn is_due_to_read_all(&mut self) -> bool {
        let is_due = self.next_full_reading.passed();
        if is_due {
            self.next_full_reading = Deadline::after(FULL_READINGS);
        }
        is_due
    }

    pub(super) fn wake_others(&mut self, waiter: &Waiter, host: &Host, mut due: Vec<DueWake>) {
        if self.pipe.is_none() {
            return;
        }
        let ledger = &waiter.site.ledger;
        let before = std::mem::take(&mut self.sent);
        due.sort_by_key(|due| !due.wake.is_to_start());
        for DueWake { to, wake, can_wait } in due {
            let is_repeat = before.get(&to) == Some(&wake);
            let is_put_off = !self.is_round && (is_repeat || can_wait);
            // A waiter that has no pipe yet is at work, and changes its ticket when it is done.
            let is_told = if is_put_off { is_repeat } else { ledger.wake(to, &wake, is_repeat) };
            if is_told {
                self.sent.insert(to, wake);
            }
        }
        let has_changed = self.surroundings_have_changed(host);
        for ticket in self.watch.tickets.iter().filter(|ticket| ticket.id != waiter.id()) {
            if has_changed || (self.is_round && has_its_claim(host, ticket)) {
                ledger.wake(ticket.id, &Wake::Look, true);
            }
        }
    }

    /// A device that breaks or recovers, or a hold, changes what each waiter can ask for.
    fn surroundings_have_changed(&mut self, host: &Host) -> bool {
        let working: Vec<_> = host.gpus.devices.iter().map(|device| &device.uuid).collect();
        let now = Fingerprint::of(&serde_json::to_vec(&(working, &host.holds)).unwrap_or_default());
        self.surroundings.replace(now).is_some_and(|before| before != now)
    }

    /// Sleeps until `host` may have changed.
    pub(super) fn sleep(&mut self, waiter: &Waiter, host: &Host, alarms: Alarms) -> LookReason {
        let gathered = Deadline::after(GATHERING * self.watch.tickets.len() as u32);
        let own = alarms.observe.min(alarms.glance).min(next_silent_change(host));
        let mut until = own.min(self.next_reading).min(self.next_round).min(self.watch.due());
        let pipe = waiter.entry.pipe.as_ref();
        loop {
            let fds: Vec<_> = self.watch.fd().into_iter().chain(waiter.entry.fds()).collect();
            readable(&fds, until);
            let last_wake = waking::receive(pipe).pop();
            // We work out our own row. But if an auditor thinks that we could start and we do not,
            // we must say so, or it would wait for us for ever.
            if let Some(Wake::Start(devices) | Wake::MayStart(devices)) = last_wake {
                return LookReason::Offered { devices, is_sure: true };
            }
            let news = self.watch.news(waiter.id());
            if news == News::FolderChange {
                until = until.min(gathered);
            }
            if news == News::Release
                || last_wake.is_some()
                || until.passed()
                || waiter.entry.is_cancelled()
            {
                return LookReason::ForAll;
            }
        }
    }
}

/// When a lease ends, a booking begins or a stack stops counting as full, of which no file tells.
fn next_silent_change(host: &Host) -> Deadline {
    let ends = host.claims.iter().flat_map(|claim| [claim.expires(), claim.filling_until]);
    let starts = host.bookings.iter().map(|booking| booking.started);
    let next = ends.flatten().chain(starts).filter(|time| *time > host.now).min();
    Deadline::after(next.map(|time| between(Timestamp::now(), time)))
}

/// Whether another run of the same tagged request has been granted, which ends this one's wait.
fn has_its_claim(host: &Host, ticket: &Ticket) -> bool {
    let name = ticket.body.label.name(ticket.body.origin);
    let mut own = host.claims.iter().filter(|claim| claim.owner == ticket.id.owner);
    name.is_some() && own.any(|claim| claim.name() == name)
}
