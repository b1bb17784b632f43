//! A waiter's place in the queue: its ticket and its bell.

use crate::ledger::Ledger;
use crate::ledger::tickets::OwnTicket;
use crate::ledger::{OwnPipe, waking};
use crate::model::{
    ClaimId, Fingerprint, Label, Pid, ProcessId, Request, Terms, Ticket, TicketBody, TicketId,
    Turn, WaiterReport,
};
use crate::sys::folder::DiskFull;
use anyhow::Result;
use jiff::Timestamp;
use std::time::Duration;

/// A reason may quote what a user typed, and must leave the ticket small enough to be read.
const LONGEST_REASON: usize = 512;
/// How late a waiter may be for the next look that its ticket promises.
const LEEWAY: Duration = Duration::from_secs(3);

pub(super) struct Place {
    /// What the ticket says, or would say if there were one.
    pub ticket: Ticket,
    /// A single try and gpu-idle take no ticket.
    queues: bool,
    file: Option<OwnTicket>,
    pub bell: Option<OwnPipe>,
    /// Set when a write has failed for want of space, until the user has been told.
    pub full_disk: Option<anyhow::Error>,
}

impl Place {
    /// With an ID and a label, the request is to queue. It has no ticket until it first writes one.
    pub fn new(terms: &Terms, class: Fingerprint, name: Option<(ClaimId, Label)>) -> Result<Self> {
        let request = Request {
            min: 1,
            max: 1,
            candidates: Vec::new(),
            ordered: false,
            ancestors: Vec::new(),
            terms: terms.clone(),
        };
        let (mut ticket, queues) = (Ticket::trial(request), name.is_some());
        ticket.body.kept_out = Some("reading the GPUs".into());
        if let Some((id, label)) = name {
            // A file's name holds whole microseconds.
            let arrival = Timestamp::from_microsecond(Timestamp::now().as_microsecond())?;
            let nonce = fastrand::u32(..);
            ticket.id = TicketId { arrival, owner: terms.owner, class, nonce };
            ticket.body.report.process = ProcessId::of(Pid::this());
            ticket.body =
                TicketBody { pid: Pid::this(), label, id, is_trial: false, ..ticket.body };
        }
        Ok(Self { ticket, queues, file: None, bell: None, full_disk: None })
    }

    pub fn id(&self) -> TicketId {
        self.ticket.id()
    }

    pub fn set_request(&mut self, request: Request, report: WaiterReport) {
        let WaiterReport { process, busy_until, .. } = self.ticket.body.report;
        self.ticket.body.request = request;
        self.ticket.body.report = WaiterReport { process, busy_until, ..report };
    }

    pub fn set_kept_out(&mut self, why: Option<String>) {
        self.ticket.body.kept_out = why.map(|why| why.chars().take(LONGEST_REASON).collect());
    }

    /// Says that the waiter is at work, and so cannot answer its bell, for at most `span`.
    pub fn announce_work(&mut self, ledger: &Ledger, span: Duration) -> Result<()> {
        let until = Timestamp::now() + span + LEEWAY;
        let promised = self.ticket.body().report.busy_until;
        // A promise that was made a moment ago will do, and saves a write.
        self.set_busy_until(Some(promised.filter(|it| *it + LEEWAY > until).unwrap_or(until)));
        self.write(ledger)
    }

    /// Says that the waiter can be rung.
    pub fn announce_sleep(&mut self, ledger: &Ledger) -> Result<()> {
        self.bell.take_if(|bell| bell.is_deleted());
        if self.bell.is_none() {
            // The bell comes before the change to the ticket, at which the lookout may ring it.
            self.announce_work(ledger, Duration::ZERO)?;
            self.bell =
                self.file.as_ref().and_then(|file| waking::pipe_for_waiter(&file.home, self.id()));
        }
        self.set_busy_until(None);
        self.write(ledger)
    }

    fn set_busy_until(&mut self, until: Option<Timestamp>) {
        self.ticket.body.report.busy_until = until;
    }

    /// On a full disk the request waits without a ticket, and takes one when it can.
    fn write(&mut self, ledger: &Ledger) -> Result<()> {
        if self.is_deleted() {
            (self.bell, self.file) = (None, None);
        }
        let written = match &mut self.file {
            Some(file) => file.update(self.ticket.body()),
            None if !self.queues => Ok(()),
            None => ledger
                .location
                .home()
                .and_then(|home| OwnTicket::publish(home, &self.ticket))
                .map(|file| self.file = Some(file)),
        };
        match written {
            Err(error) if error.is::<DiskFull>() => self.full_disk = Some(error),
            written => written?,
        }
        Ok(())
    }

    /// Whether somebody has deleted the ticket since it was last written.
    pub fn is_deleted(&self) -> bool {
        self.file.as_ref().is_some_and(OwnTicket::is_deleted)
    }

    pub fn is_cancelled(&self) -> bool {
        self.file.as_ref().is_some_and(OwnTicket::is_cancelled)
    }

    /// Leaves the queue with a grant. The ticket stays as a turn if it could matter to another.
    pub fn leave_served(&mut self, others_wait: bool) {
        let has_slept = self.bell.take().is_some();
        if let Some(file) = self.file.take().filter(|_| has_slept || others_wait)
            && let Some(turn) = Turn::after_serving(&self.ticket, Timestamp::now())
        {
            file.leave_as_turn(&turn);
        }
    }
}
