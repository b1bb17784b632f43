//! What one request knows, from its arrival to its grant or refusal.

use super::entry::QueueEntry;
use super::gates::Gates;
use super::memory::WaiterMemory;
use super::{ClaimSpec, Listener, WaitEvent, WaitSpec};
use crate::claim::{MOST_RACES, pause_after_race};
use crate::ledger::recovery::SeenClaims;
use crate::model::{Fingerprint, Keeping, Request, TicketId, Uuid};
use crate::probe::readings::Readings;
use crate::site::Site;
use crate::sys::wait::Deadline;
use jiff::Timestamp;

/// Why a waiter looks, which decides how much the look may cost.
#[derive(Clone, PartialEq)]
pub(super) enum LookReason {
    /// It finds its own row, and reads the other tickets only if they could matter.
    Own,
    /// It has been told to start on these devices. If the sender is sure, it takes that for its row.
    Offered { devices: Vec<Uuid>, is_sure: bool },
    /// It works out the whole schedule: as the leader, or once in case the leader does not.
    ForAll,
    /// It reads its GPUs to bring its ticket up to date, and leaves the rest to the leader.
    Observe,
    /// It does the same by the claims and holds alone.
    Glance,
}

/// How far a request has come in being accepted.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Admission {
    /// It has not had to wait yet, so trouble is an error.
    Arriving,
    /// It arrived under a hold, so nothing has yet checked that the GPUs can meet it.
    Unchecked,
    /// Trouble only prolongs its wait: a driver may be in mid-upgrade.
    Admitted,
}

/// What a waiter warns of only once.
#[derive(PartialEq)]
pub(super) enum WarningTopic {
    DeadParent,
    InheritedVariables,
    FullDisk,
    Advice,
}

/// When a sleeping waiter has to look for its own sake, whether or not anything wakes it.
#[derive(Clone, Copy)]
pub(super) struct Alarms {
    pub observe: Deadline,
    pub glance: Deadline,
}

pub(super) struct Waiter<'a> {
    pub site: &'a mut Site,
    /// What was asked for, within the host's limits as they now are.
    pub spec: WaitSpec,
    /// `None` for gpu-idle, which only looks.
    pub claim: Option<&'a ClaimSpec>,
    pub listener: &'a mut dyn Listener,
    pub end_of_wait: Deadline,
    /// That, or its deadline if that is sooner.
    pub give_up: Deadline,
    pub admission: Admission,
    pub entry: QueueEntry,
    pub gates: Gates,
    pub readings: Readings,
    pub seen: SeenClaims,
    pub memory: WaiterMemory,
    /// Stands for the set of devices that it sees. Each such set has its own leader.
    pub devices: Fingerprint,
    /// Why it waits, as of the last look that could tell.
    pub reason: String,
    pub warned_of: Vec<WarningTopic>,
    pub lost_races: u32,
}

impl<'a> Waiter<'a> {
    pub(super) fn new(site: &'a mut Site, spec: &WaitSpec, listener: &'a mut dyn Listener) -> Self {
        let end_of_wait = Deadline::after(spec.wait);
        Self {
            site,
            spec: spec.clone(),
            claim: None,
            listener,
            end_of_wait,
            give_up: end_of_wait.min(spec.deadline),
            admission: Admission::Arriving,
            entry: QueueEntry::trial(spec.selection.terms.clone()),
            gates: Gates::new(),
            readings: Readings::default(),
            seen: SeenClaims::default(),
            memory: WaiterMemory::new(spec.settle),
            devices: Fingerprint::of(&[]),
            reason: String::new(),
            warned_of: Vec::new(),
            lost_races: 0,
        }
    }

    pub(super) fn id(&self) -> TicketId {
        self.entry.ticket.id
    }

    pub(super) fn request(&self) -> &Request {
        &self.entry.ticket.body.request
    }

    pub(super) fn is_on_its_only_try(&self) -> bool {
        self.admission == Admission::Arriving && self.give_up.passed()
    }

    /// How many tickets there were at the last look.
    pub(super) fn crowd(&self) -> u32 {
        self.site.listing.tickets.len().max(1) as u32
    }

    /// How many times as seldom each waiter does its chores, lest a great crowd keep a core busy.
    pub(super) fn slowdown(&self) -> u32 {
        1 + self.crowd() / 400
    }

    /// The tickets like ours, as of the last look.
    pub(super) fn like_requests(&self) -> impl Iterator<Item = TicketId> {
        self.site.listing.tickets.iter().copied().filter(|id| id.is_like(&self.id()))
    }

    pub(super) fn like_ahead(&self) -> impl Iterator<Item = TicketId> {
        self.like_requests().filter(|id| *id < self.id())
    }

    pub(super) fn note_kept(&mut self, keeping: Keeping) {
        self.entry.follow_the_clock();
        let collect_for = self.site.config.planning().collect_for;
        self.entry.ticket.body.report.note_kept(keeping, Timestamp::now(), collect_for);
    }

    pub(super) fn decline(&mut self, devices: Vec<Uuid>) {
        self.memory.decline(devices, &mut self.entry.ticket.body.report);
    }

    pub(super) fn declined_until(&self) -> Deadline {
        self.memory.declined_until(&self.entry.ticket.body.report)
    }

    pub(super) fn warn_once(&mut self, topic: WarningTopic, warning: String) {
        if !self.warned_of.contains(&topic) {
            self.warned_of.push(topic);
            self.listener.hear(WaitEvent::Warning(warning));
        }
    }

    /// False, and at once, if it has lost too many races to try again.
    pub(super) fn pause_after_race(&mut self) -> bool {
        if self.lost_races >= MOST_RACES || self.spec.deadline.passed() {
            return false;
        }
        self.lost_races += 1;
        pause_after_race(self.lost_races);
        true
    }
}
