//! A waiter's entry in the queue: its ticket and its wake pipe.

use crate::ledger::tickets::OwnTicket;
use crate::ledger::{Ledger, OwnPipe, waking};
use crate::model::{
    ClaimId, ClockSetting, Fingerprint, Label, Origin, Pid, ProcessId, Request, Terms, Ticket,
    TicketId, Turn,
};
use crate::remote::{self, CallerLink};
use crate::sys::folder::DiskFull;
use anyhow::Result;
use jiff::Timestamp;
use std::os::fd::BorrowedFd;
use std::time::Duration;

/// A reason may quote what a user typed, and must leave the ticket small enough to be read.
const LONGEST_REASON: usize = 512;
/// How late a waiter may be in finishing the work that its ticket announces.
const LEEWAY: Duration = Duration::from_secs(3);
/// What keeps a request out until it has been resolved.
pub(super) const READING: &str = "reading the GPUs";

pub(super) struct QueueEntry {
    /// What the ticket says, or would say if there were one.
    pub ticket: Ticket,
    /// The ID to claim under. It differs from the ticket's once somebody has taken that name.
    pub claim_id: ClaimId,
    file: Option<OwnTicket>,
    pub pipe: Option<OwnPipe>,
    /// Set when a write has failed for want of space, until the user has been told.
    pub full_disk: Option<anyhow::Error>,
}

impl QueueEntry {
    /// An entry that is never written, as for a single try or gpu-idle.
    pub(super) fn trial(terms: Terms) -> Self {
        let (candidates, ancestors) = Default::default();
        let (clock, now) = ClockSetting::with_time();
        // A file's name holds whole microseconds.
        let arrived = Timestamp::from_microsecond(now.as_microsecond()).unwrap_or(now);
        let request =
            Request { min: 1, max: 1, candidates, ordered: false, ancestors, terms, arrived };
        let mut ticket = Ticket::trial(request);
        ticket.body.clock = Some(clock);
        ticket.body.kept_out = Some(READING.into());
        let claim_id = ticket.body.id.clone();
        Self { ticket, claim_id, file: None, pipe: None, full_disk: None }
    }

    /// The entry has no file until it first announces something.
    pub(super) fn join_the_queue(&mut self, class: Fingerprint, label: Label, origin: Origin) {
        let arrival = self.ticket.body.request.arrived;
        self.ticket.id = TicketId { arrival, class, nonce: fastrand::u32(..), ..self.ticket.id };
        let body = &mut self.ticket.body;
        body.is_trial = false;
        body.id = self.claim_id.clone();
        body.label = label;
        body.origin = origin;
        body.pid = Pid::this();
    }

    /// This comes before any time is put into the ticket, or compared with one in it.
    pub(super) fn follow_the_clock(&mut self) {
        self.ticket.body.follow(ClockSetting::now());
    }

    pub(super) fn set_kept_out(&mut self, why: Option<&str>) {
        self.ticket.body.kept_out = why.map(|why| why.chars().take(LONGEST_REASON).collect());
    }

    /// Says that the waiter is at work, and so cannot be woken, for at most `span`.
    pub(super) fn announce_work(&mut self, ledger: &Ledger, span: Duration) -> Result<()> {
        self.follow_the_clock();
        let until = Timestamp::now() + span + LEEWAY;
        let promised = &mut self.ticket.body.report.busy_until;
        // A promise that was made a moment ago will do, and saves a write.
        if promised.is_none_or(|promised| promised + LEEWAY <= until) {
            *promised = Some(until);
        }
        self.write(ledger)
    }

    /// Says that the waiter can be woken.
    pub(super) fn announce_sleep(&mut self, ledger: &Ledger) -> Result<()> {
        if self.pipe.as_ref().is_none_or(OwnPipe::is_deleted) || self.is_deleted() {
            // The pipe comes before the change to the ticket, at which the leader may write to it.
            self.announce_work(ledger, Duration::ZERO)?;
            let home = self.file.as_ref().map(|file| &file.home);
            self.pipe = home.and_then(|home| waking::pipe_for_waiter(home, self.ticket.id));
        }
        self.ticket.body.report.busy_until = None;
        self.write(ledger)
    }

    /// On a full disk the request waits without a ticket, and takes one when it can.
    fn write(&mut self, ledger: &Ledger) -> Result<()> {
        if self.is_deleted() {
            self.pipe = None;
            self.file = None;
        }
        let written = match &mut self.file {
            Some(file) => file.update(&self.ticket.body),
            None if self.ticket.body.is_trial => Ok(()),
            None => self.publish(ledger),
        };
        match written {
            Err(error) if error.is::<DiskFull>() => self.full_disk = Some(error),
            written => written?,
        }
        Ok(())
    }

    fn publish(&mut self, ledger: &Ledger) -> Result<()> {
        self.ticket.body.report.process = ProcessId::of(Pid::this());
        self.file = Some(OwnTicket::publish(ledger.location.home()?, &self.ticket)?);
        Ok(())
    }

    /// Whether somebody has deleted the ticket since it was last written.
    pub(super) fn is_deleted(&self) -> bool {
        self.file.as_ref().is_some_and(OwnTicket::is_deleted)
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.file.as_ref().is_some_and(OwnTicket::is_cancelled)
            || remote::caller().is_some_and(CallerLink::has_gone)
    }

    /// What becomes readable when the waiter is woken, or its caller on another host has gone.
    pub(super) fn fds(&self) -> Vec<BorrowedFd<'_>> {
        self.pipe
            .iter()
            .map(OwnPipe::fd)
            .chain(remote::caller().and_then(CallerLink::hang_up))
            .collect()
    }

    /// Leaves the queue with a grant. The ticket stays as a turn if it could matter to another.
    pub(super) fn leave_served(&mut self, others_wait: bool) {
        let has_slept = self.pipe.take().is_some();
        if let Some(file) = self.file.take().filter(|_| has_slept || others_wait)
            && let Some(turn) = Turn::after_serving(&self.ticket, Timestamp::now())
        {
            file.leave_as_turn(turn);
        }
    }
}
