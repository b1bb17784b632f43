//! One look at the host: survey it, resolve the request, schedule, and read whichever GPUs the
//! answer depends on. Each reading may change the answer, so this repeats until none is needed.

use super::lookout::Lookout;
use super::needs::Need;
use super::plan::{self, Plan};
use super::waiter::Waiter;
use super::{Event, claim};
use crate::model::{BootTime, Claim, Count, Device, Extent, Host, Request, Uuid};
use crate::policy::resolve::{check_named_parent, is_on_hold, names_nothing, resolve};
use crate::policy::schedule::Action;
use crate::site::Site;
use crate::sys::clock;
use anyhow::{Result, anyhow};
use jiff::Timestamp;
use std::time::Duration;

/// A look that has read this often takes no more notice of claims that end meanwhile.
const PATIENT_ROUNDS: usize = 4;
/// Only GPUs that keep changing under us could make a look read this often.
const MOST_ROUNDS: usize = 16;

/// The lookout reads a GPU just before it rings for it. A reading of this age will do for the waiter.
const LOOKOUTS_READING: Duration = Duration::from_millis(50);

/// Why a waiter looks, which decides how much the look may cost.
#[derive(Clone, PartialEq)]
pub(super) enum Cue {
    /// It finds its own row, and reads the other tickets only if they could matter.
    Own,
    /// The lookout has told it to start on these devices. If the lookout is sure, it takes that for
    /// its row.
    Rung { devices: Vec<Uuid>, is_sure: bool },
    /// It works out the whole schedule, as the lookout.
    Lead,
    /// It does the lookout's work once, in case the lookout does not.
    Audit,
    /// It reads its GPUs to bring its ticket up to date, and leaves the rest to the lookout.
    Observe,
    /// It does the same by the claims and holds alone.
    Glance,
}

pub(super) enum Verdict {
    /// The request has been resolved, and this is its row. Only after a `Glance` or an `Observe`
    /// does a start rest on anything but readings of this look.
    Scheduled(Plan),
    /// An earlier run of the same tagged request has this claim.
    Existing(Box<Claim>),
    /// The request names no device, for this reason.
    Nothing(String),
    /// The whole host is on hold for this reason, and only a reading could resolve the request.
    OnHold(String),
    /// The host cannot meet the request, or its GPUs cannot be read.
    Failed(anyhow::Error),
}

/// What a look knows of its own progress.
pub(super) struct Round {
    /// Leases are judged as of this moment, before any GPU was read.
    now: Timestamp,
    pub began: BootTime,
    /// How much earlier than that a reading may have begun, and still serve for a grant.
    pub leeway: Duration,
    pub number: usize,
    has_read_all: bool,
    /// Why the GPUs cannot be read. The look then goes on with what it has.
    failure: Option<anyhow::Error>,
}

enum Step {
    Read(Need),
    Done(Verdict),
}

impl Waiter<'_> {
    pub(super) fn look(&mut self, cue: &Cue) -> Result<(Host, Verdict)> {
        let (now, began) = (Timestamp::now(), clock::since_boot());
        let is_rung = matches!(cue, Cue::Rung { .. });
        let leeway = if is_rung { LOOKOUTS_READING } else { Duration::ZERO };
        let mut round = Round { now, began, leeway, number: 0, has_read_all: false, failure: None };
        if let Some(lookout) = &mut self.lookout {
            lookout.begin_look(&self.site.ledger);
        }
        loop {
            let mut host = self.survey(cue, &round)?;
            match self.judge(&mut host, cue, &mut round)? {
                Step::Done(verdict) => {
                    self.finish_look(&mut host, cue, &round, &verdict);
                    return Ok((host, round.failure.map_or(verdict, Verdict::Failed)));
                }
                Step::Read(need) => {
                    if let Some(lookout) =
                        self.lookout.as_mut().filter(|_| !host.tickets.is_empty())
                    {
                        lookout.watch.tickets = std::mem::take(&mut host.tickets);
                    }
                    self.read(need, &host, &mut round)?;
                }
            }
            round.number += 1;
        }
    }

    /// The host without its tickets, and with a guess for each GPU that has no current reading.
    fn survey(&mut self, cue: &Cue, round: &Round) -> Result<Host> {
        let site = &mut *self.site;
        let mut snapshot = match &mut self.lookout {
            Some(lookout) => lookout.watch.snapshot(&site.ledger, self.place.id(), round.now)?,
            None => site.ledger.snapshot_of_claims(round.now)?,
        };
        let deleted = self.seen.missing_from(&snapshot.claims, &site.ledger, round.now)?;
        snapshot.claims.extend(deleted);
        // A glance only puts the wait into words, for which an old reading is better than a guess.
        let takes_old = *cue == Cue::Glance;
        let gpus = self.readings.inventory(&mut site.probe, round.began, takes_old);
        let mut host = site.host_of(snapshot, gpus, round.now);
        let seen = clock::since_boot() - round.leeway;
        if round.number < PATIENT_ROUNDS && self.readings.forget_released(&host, seen) {
            host.gpus = self.readings.inventory(&mut site.probe, round.began, takes_old);
        }
        host.links = site.probe.known_links();
        Ok(host)
    }

    fn read(&mut self, need: Need, host: &Host, round: &mut Round) -> Result<()> {
        // A slow driver must cost nobody their place, so the ticket says that we are at work. A
        // prompt answer saves that write, unless we have yet to join others in the queue.
        let is_joining = self.is_first_look && !self.site.listing.tickets.is_empty();
        let Site { probe, ledger, config, .. } = &mut *self.site;
        let (deadline, mut announced) = (self.ask.deadline, Ok(()));
        let mut announce = || announced = self.place.announce_work(ledger, config.probe_timeout);
        if is_joining || !matches!(need, Need::Gpus(_)) {
            announce();
        }
        let read = match need {
            _ if round.number >= MOST_ROUNDS => Err(anyhow!("the GPUs keep changing; try again")),
            Need::All => {
                round.has_read_all = true;
                self.readings.refresh(probe, None, deadline, &mut announce)
            }
            Need::Gpus(wanted) => {
                self.readings.refresh(probe, Some(&wanted), deadline, &mut announce)
            }
            Need::Links => probe.read_links(&host.gpus, deadline),
        };
        self.last_reading = clock::since_boot();
        round.failure = read.err();
        announced
    }

    fn judge(&mut self, host: &mut Host, cue: &Cue, round: &mut Round) -> Result<Step> {
        let selection = &self.ask.selection;
        if let Err(error) = check_named_parent(selection, host) {
            // No reading and no wait would bring the claim back.
            self.may_refuse = true;
            return Ok(Step::Done(Verdict::Failed(error)));
        }
        // Starting the driver could load the very module that the host is drained to replace.
        let is_drained = is_on_hold(selection, host);
        let is_real = self.site.probe.is_real();
        let can_read = round.failure.is_none() && is_real && *cue != Cue::Glance && !is_drained;
        self.may_refuse = self.is_first_look || (self.is_unchecked && can_read);
        let can_read_all = can_read && !round.has_read_all;
        let is_unknown = host.gpus.names().next().is_none();
        // Notes that may be out of date must not decide what `all` is, nor what gpu-idle finds.
        let wants_all = self.purpose.is_none() || selection.count == Some(Count::All);
        let checks_notes =
            !is_drained && self.lookout.as_mut().is_some_and(Lookout::is_due_to_read_all);
        if can_read_all && (is_unknown || checks_notes || (wants_all && self.may_refuse)) {
            return Ok(Step::Read(Need::All));
        }
        let repeated = self.purpose.map(|purpose| claim::repeated(self.ask, purpose, host));
        let resolved = if let Some(claim) = repeated.transpose()?.flatten() {
            Err(Verdict::Existing(Box::new(claim)))
        } else if let Some(reason) = names_nothing(selection, &host.gpus) {
            Err(Verdict::Nothing(reason))
        } else {
            resolve(selection, host).map_err(Verdict::Failed)
        };
        let hold = host.holds.iter().find(|hold| hold.device.is_none());
        let resolved = match (resolved, hold) {
            (Err(Verdict::Nothing(_) | Verdict::Failed(_)), Some(hold))
                if is_drained && is_real =>
            {
                Err(Verdict::OnHold(hold.reason.clone()))
            }
            (resolved, _) => resolved,
        };
        // A request is refused only on a reading of every GPU. One that waits reads the broken ones.
        let is_final = self.may_refuse || matches!(resolved, Err(Verdict::Existing(_)));
        if resolved.is_err() && can_read_all && is_final {
            return Ok(Step::Read(Need::All));
        }
        let unresolved = resolved.map(|request| self.adopt(request, host, round)).err();
        let gate = self.gates.shut.clone();
        let is_out = unresolved.is_some() || round.failure.is_some();
        self.place.set_kept_out(if is_out { Some("reading the GPUs".into()) } else { gate });

        let watched = if can_read { self.gpus_to_watch(host, cue) } else { Vec::new() };
        let stale = self.stale(&watched, cue, round);
        if !stale.is_empty() && !self.tries_its_luck(cue, round) {
            return Ok(Step::Read(Need::Gpus(stale)));
        }
        let mut plan = self.plan(host, cue)?;
        let is_refused =
            self.is_first_look && self.give_up.passed() && !matches!(plan.own, Action::Start(_));
        if can_read_all && is_refused && self.gates.shut.is_none() {
            return Ok(Step::Read(Need::All));
        }
        if can_read && let Some(need) = self.need_of(&plan, stale, host, cue, round) {
            return Ok(Step::Read(need));
        }
        self.watched = watched;
        self.calls = std::mem::take(&mut plan.calls);
        Ok(Step::Done(unresolved.unwrap_or(Verdict::Scheduled(plan))))
    }

    /// Makes this the request in our ticket.
    fn adopt(&mut self, request: Request, host: &Host, round: &Round) {
        let is_read =
            |device: &Device| self.readings.is_read(&self.site.probe, device, round.began);
        let report = self.observations.take_in(host, &request, is_read);
        if let Some(parent) = &self.ask.selection.parent
            && request.ancestors.is_empty()
            && !std::mem::replace(&mut self.has_warned_of_parent, true)
        {
            let warning =
                format!("claim {parent} is not a live claim of yours; this is an ordinary request");
            self.listener.hear(Event::Warning(warning));
        }
        self.place.set_request(request, report);
        self.site.probe.store_notes();
    }

    fn plan(&mut self, host: &mut Host, cue: &Cue) -> Result<Plan> {
        let site = &mut *self.site;
        let mut own = self.place.ticket.clone();
        if let Cue::Rung { devices, .. } = cue {
            own.body.request.candidates.retain(|uuid| devices.contains(uuid));
        }
        if let Some(lookout) = &mut self.lookout {
            lookout.watch.catch_up(&site.ledger, &mut site.listing)?;
            host.tickets = lookout.lend_tickets();
            return Ok(plan::make(&site.ledger, host, &own));
        }
        let alone = plan::make(&site.ledger, host, &own);
        let would_act = matches!(alone.own, Action::Start(_) | Action::Yield(_));
        let needs_the_queue = match cue {
            Cue::Own | Cue::Rung { is_sure: false, .. } => would_act,
            Cue::Audit => would_act || has_room(host),
            Cue::Rung { .. } | Cue::Lead | Cue::Observe | Cue::Glance => false,
        };
        if !needs_the_queue || site.listing.tickets.iter().all(|id| *id == own.id()) {
            return Ok(alone);
        }
        host.tickets = site.ledger.read_tickets(&mut site.listing)?;
        Ok(plan::make(&site.ledger, host, &own))
    }

    fn finish_look(&mut self, host: &mut Host, cue: &Cue, round: &Round, verdict: &Verdict) {
        let (ledger, calls) = (&self.site.ledger, std::mem::take(&mut self.calls));
        match &mut self.lookout {
            Some(lookout) => lookout.end_look(ledger, host, calls, self.place.id()),
            None if *cue == Cue::Audit => {
                calls.iter().for_each(|call| _ = ledger.wake(call.to, &call.ring, true));
                self.timers.note_audit(calls.iter().any(|call| call.ring.is_to_start()));
            }
            None => {}
        }
        if self.may_refuse && matches!(verdict, Verdict::Scheduled(_)) {
            self.is_unchecked = self.is_first_look && is_on_hold(&self.ask.selection, host);
            self.warn_of_inherited_variables(host);
        }
        if self.purpose.is_some() {
            // A dead claim is kept while its job may run on, which a guess cannot rule out.
            let mut read = host.gpus.clone();
            read.devices
                .retain(|device| self.readings.is_read(&self.site.probe, device, round.began));
            let guessed = std::mem::replace(&mut host.gpus, read);
            crate::claim::sweep(self.site, host);
            host.gpus = guessed;
        }
    }

    /// A claim's own variables are never in doubt, so a nested request needs no warning.
    fn warn_of_inherited_variables(&mut self, host: &Host) {
        if self.place.ticket.request().ancestors.is_empty()
            && let Some(doubt) =
                self.site.probe.vendor().doubt_about(&self.ask.selection, &host.gpus)
        {
            self.listener.hear(Event::Warning(doubt));
        }
    }
}

/// False if each device is taken whole, by a claim that would not yield.
fn has_room(host: &Host) -> bool {
    let is_whole = |claim: &Claim| claim.extent == Extent::Whole && !claim.timing.preemptible;
    host.gpus.devices.iter().any(|device| !host.claims_on(device).any(is_whole))
}
