//! One request, from its arrival to its grant or refusal.

use super::gates::{self, Gates};
use super::look::{Cue, Verdict};
use super::lookout::{Lookout, device_set};
use super::observations::Observations;
use super::place::Place;
use super::plan::{Call, Plan};
use super::rest::Timers;
use super::{Available, ClaimSpec, Event, Granted, Listener, Outcome, WaitSpec, claim};
use crate::claim::{MOST_RACES, pause_after_race};
use crate::ledger::Wake;
use crate::ledger::recovery::SeenClaims;
use crate::ledger::waking::LeaderPipe;
use crate::model::{
    BootTime, ClaimId, Extent, Fingerprint, Host, Keeping, Slot, TicketId, Uuid, between,
};
use crate::policy::obstacle::Obstacle;
use crate::policy::placement::Grant;
use crate::policy::schedule::Action;
use crate::probe::readings::Readings;
use crate::reason::{self, following, wanted};
use crate::site::Site;
use crate::sys::folder::DiskFull;
use crate::sys::wait::Deadline;
use anyhow::Result;
use jiff::Timestamp;
use std::time::Duration;

pub(super) enum Got {
    Available(Available),
    Granted(Box<Granted>),
}

pub(super) enum State {
    Looking(Cue),
    /// Asking the gates, and then looking again for this cue.
    Gating(Cue),
    Publishing(Box<Start>),
    /// Asleep until it is rung, or the lookout goes.
    Following,
    /// Asleep until the host changes.
    Leading,
    Done(Outcome<Got>),
}

pub(super) struct Start {
    host: Host,
    grant: Grant,
    choice: Vec<Slot>,
    /// The look to repeat if another claim gets there first.
    cue: Cue,
}

pub(super) struct Waiter<'a> {
    pub site: &'a mut Site,
    id: ClaimId,
    pub ask: &'a WaitSpec,
    /// `None` for gpu-idle, which only looks.
    pub purpose: Option<&'a ClaimSpec>,
    pub listener: &'a mut dyn Listener,
    pub give_up: Deadline,
    pub place: Place,
    pub gates: Gates,

    // What it knows of the host.
    pub readings: Readings,
    pub last_reading: BootTime,
    /// The GPUs that the last look had to have current readings of.
    pub watched: Vec<u32>,
    pub devices: Fingerprint,
    pub seen: SeenClaims,
    pub observations: Observations,

    // Its part in the queue: it is the lookout, follows the one at a post, or has yet to find out.
    pub lookout: Option<Lookout>,
    pub post: Option<LeaderPipe>,
    /// The waiters that the present look has found to be due a ring.
    pub calls: Vec<Call>,
    pub timers: Timers,

    /// Why it waits, as of the last look that could tell.
    pub reason: String,
    /// It has not had to wait yet. Until then, trouble is an error rather than a reason to wait.
    pub is_first_look: bool,
    /// It arrived under a hold, so nothing has yet checked that the GPUs can meet it.
    pub is_unchecked: bool,
    /// The present look ends the request if the host can never meet it.
    pub may_refuse: bool,
    pub has_warned_of_parent: bool,
    pub has_warned_of_disk: bool,
    pub has_advised: bool,
    arrival: Timestamp,
    lost_races: u32,
}

impl<'a> Waiter<'a> {
    pub fn new(
        site: &'a mut Site,
        id: ClaimId,
        ask: &'a WaitSpec,
        purpose: Option<&'a ClaimSpec>,
        listener: &'a mut dyn Listener,
    ) -> Result<Self> {
        let give_up = Deadline::after(ask.wait).min(ask.deadline);
        let name = purpose.filter(|_| !give_up.passed()).map(|it| (id.clone(), it.label.clone()));
        Ok(Self {
            site,
            id,
            ask,
            purpose,
            listener,
            give_up,
            place: Place::new(&ask.selection.terms, ask.class(), name)?,
            gates: Gates::new(),
            readings: Readings::default(),
            last_reading: BootTime::default(),
            watched: Vec::new(),
            devices: Fingerprint::of(&[]),
            seen: SeenClaims::default(),
            observations: Observations::new(ask.settle),
            lookout: None,
            post: None,
            calls: Vec::new(),
            timers: Timers::default(),
            reason: String::new(),
            is_first_look: true,
            is_unchecked: false,
            may_refuse: true,
            has_warned_of_parent: false,
            has_warned_of_disk: false,
            has_advised: false,
            arrival: Timestamp::now(),
            lost_races: 0,
        })
    }

    pub fn run(mut self) -> Result<Outcome<Got>> {
        let mut state = State::Looking(Cue::Own);
        loop {
            state = match state {
                State::Done(outcome) => return Ok(outcome),
                _ if self.place.is_cancelled() => return Ok(Outcome::Cancelled),
                State::Looking(cue) => self.look_and_decide(cue)?,
                State::Gating(cue) => self.ask_gates(cue)?,
                State::Publishing(start) => self.publish(*start)?,
                State::Following => self.follow()?,
                State::Leading => self.lead()?,
            };
        }
    }

    fn look_and_decide(&mut self, cue: Cue) -> Result<State> {
        let (host, verdict) =
            match self.look(if self.lookout.is_some() { &Cue::Lead } else { &cue }) {
                Err(error) if self.is_first_look => return Err(error),
                // Once it waits, trouble only prolongs the wait: a driver may be in mid-upgrade.
                Err(error) => {
                    self.may_refuse = false;
                    (Host::default(), Verdict::Failed(error))
                }
                Ok(looked) => looked,
            };
        if !host.gpus.devices.is_empty() {
            self.devices = device_set(&host.gpus);
        }
        let trouble = match verdict {
            Verdict::Scheduled(plan) => return self.act_on(plan, host, cue),
            Verdict::Existing(claim) => {
                let taken = Got::Granted(Box::new(Granted::Existing(*claim)));
                return Ok(State::Done(Outcome::Obtained(taken, Box::new(host))));
            }
            Verdict::OnHold(reason) => {
                self.is_unchecked |= self.is_first_look;
                format!("the host, which is on hold: {reason}")
            }
            Verdict::Nothing(reason) if self.may_refuse => {
                return Ok(State::Done(Outcome::Refused(reason)));
            }
            Verdict::Nothing(reason) => reason,
            // Cancelling a lease marks the requests in it, and then takes their claim away.
            Verdict::Failed(_) if self.place.is_cancelled() => {
                return Ok(State::Done(Outcome::Cancelled));
            }
            Verdict::Failed(_) if self.ask.deadline.passed() => "the deadline has passed".into(),
            Verdict::Failed(error) if self.may_refuse => return Err(error),
            Verdict::Failed(error) => format!("the GPUs: {error:#}"),
        };
        self.place.set_kept_out(Some(trouble.clone()));
        self.reason = trouble;
        self.timers.is_in_trouble = true;
        self.give_up_or_rest(&host, false)
    }

    fn act_on(&mut self, plan: Plan, host: Host, cue: Cue) -> Result<State> {
        self.timers.is_in_trouble = false;
        let request = self.place.ticket.request().clone();
        let has_gates = !gates::commands(self.ask, &request, &self.site.config).is_empty();
        match plan.own {
            // Such a look has not seen the queue. The lookout rings if it is indeed our turn.
            Action::Start(_) | Action::Yield(_)
                if self.lookout.is_none() && matches!(cue, Cue::Glance | Cue::Observe) => {}
            Action::Start(_) if has_gates && !self.gates.are_just_open => {
                return Ok(State::Gating(cue));
            }
            // Nobody yields to a request that its gates would stop, or that is about to give up.
            Action::Yield(ref asked) if !self.give_up.passed() => {
                let is_new = |id| self.observations.standing.asked_at(id).is_none();
                if has_gates && !self.gates.are_just_open && asked.claims.iter().any(is_new) {
                    return Ok(State::Gating(cue));
                }
                self.ask_to_yield(&asked.claims, &host)?;
                self.reason = format!("{}; a pre-emptible job is yielding", wanted(&request));
            }
            Action::Start(grant) => {
                return Ok(State::Publishing(Box::new(Start {
                    host,
                    grant,
                    choice: plan.choice,
                    cue,
                })));
            }
            ref own => {
                if let Action::Keep(keep) = own {
                    self.note_kept(keep.keeping);
                }
                if let Cue::Rung { devices, .. } = &cue {
                    self.decline(privately_blocked(&plan, &host, devices));
                }
                self.describe(&plan, &host, &cue);
            }
        }
        if !has_gates {
            (self.gates.shut, self.gates.due) = (None, Deadline::Never);
        } else if self.gates.due.passed() || self.gates.due == Deadline::Never {
            // Without a lookout to rely on, only a whole look can say what to do next.
            let is_on_its_own = self.place.bell.is_none();
            return Ok(State::Gating(if is_on_its_own { cue } else { Cue::Glance }));
        }
        self.give_up_or_rest(&host, plan.shortfall.only_needs_to_settle(&request))
    }

    /// The ticket comes first, since each wrapper reads there that it is indeed asked.
    fn ask_to_yield(&mut self, claims: &[ClaimId], host: &Host) -> Result<()> {
        let (ledger, standing) = (&self.site.ledger, &mut self.observations.standing);
        standing.note_asked(claims, Timestamp::now());
        if self.place.ticket.body.report.asked != standing.asked {
            self.place.ticket.body.report.asked = standing.asked.clone();
            self.place.announce_work(ledger, Duration::ZERO)?;
        }
        for claim in claims.iter().filter_map(|id| host.claim(id)) {
            ledger.ask_to_yield(claim, self.place.id());
        }
        Ok(())
    }

    pub fn note_kept(&mut self, keeping: Keeping) {
        let collect_for = self.site.config.planning().collect_for;
        self.observations.standing.note_kept(keeping, Timestamp::now(), collect_for);
    }

    /// Puts into words why the request waits.
    fn describe(&mut self, plan: &Plan, host: &Host, cue: &Cue) {
        let request = self.place.ticket.request();
        if let Some(why) = &self.gates.shut {
            self.reason = format!("{}; {why}", wanted(request));
            self.place.set_kept_out(Some(self.reason.clone()));
        } else if !self.give_up.passed() && host.holds.is_empty() && self.follows_a_like_one() {
            self.reason = following(host, request);
        } else if !matches!(cue, Cue::Rung { .. }) && !plan.shortfall.is_declined() {
            self.reason = reason::of_shortfall(&plan.shortfall, host, request);
        }
    }

    fn decline(&mut self, devices: Vec<Uuid>) {
        self.place.ticket.body.report.declined = self.observations.decline(devices).into();
    }

    fn give_up_or_rest(&mut self, host: &Host, is_settling: bool) -> Result<State> {
        let watches_on =
            is_settling && self.observations.may_still_settle() && !self.ask.deadline.passed();
        if self.give_up.passed() && !watches_on {
            // A claim that is not yet verified may be withdrawn, which must not use up our one try.
            if host.claims.iter().any(|claim| claim.tentative) && self.pause_after_race() {
                return Ok(State::Looking(Cue::Own));
            }
            return Ok(State::Done(Outcome::Refused(std::mem::take(&mut self.reason))));
        }
        self.lost_races = 0;
        self.rest(host)
    }

    fn ask_gates(&mut self, cue: Cue) -> Result<State> {
        let (site, was_shut) = (&*self.site, self.gates.shut.is_some());
        let commands = gates::commands(self.ask, self.place.ticket.request(), &site.config);
        self.place.announce_work(&site.ledger, Gates::time_limit(&commands, &site.config))?;
        let was_leading = self.lookout.is_some();
        self.lookout.take_if(|lookout| self.gates.were_slow && lookout.post.is_some());
        self.gates.ask(&commands, &site.config, self.ask.deadline, self.like_ahead());
        if self.gates.shut.is_some() {
            let is_on_its_own = self.place.bell.is_none();
            return Ok(State::Looking(if is_on_its_own { Cue::Own } else { Cue::Glance }));
        }
        if was_shut
            && let Some(next) = self.like_requests().filter(|id| *id > self.place.id()).min()
        {
            // It asks its gates less often than we do, and they are probably open too.
            site.ledger.wake(next, &Wake::Look, false);
        }
        // Our turn may have come meanwhile, and the gates need not be asked twice for it.
        let may_be_due = was_shut || was_leading || self.gates.were_slow;
        Ok(State::Looking(if may_be_due { Cue::Own } else { cue }))
    }

    fn publish(&mut self, Start { host, grant, choice, cue }: Start) -> Result<State> {
        let Some(purpose) = self.purpose else {
            let found = Got::Available(Available { chosen: grant.slots, all: choice });
            return Ok(State::Done(Outcome::Obtained(found, Box::new(host))));
        };
        let devices = grant.uuids();
        let (request, waited) =
            (self.place.ticket.request(), between(self.arrival, Timestamp::now()));
        let claim =
            claim::draft(self.id.clone(), self.ask, purpose, request, grant, &host.gpus, waited);
        match crate::claim::take(self.site, claim, request, &host) {
            Ok(Some(own)) if self.place.is_cancelled() => {
                crate::claim::finish(self.site, &own);
                return Ok(State::Done(Outcome::Cancelled));
            }
            Ok(Some(own)) => {
                let others_wait = self.site.listing.tickets.iter().any(|id| *id != self.place.id());
                self.place.leave_served(others_wait);
                if others_wait {
                    self.site.probe.leave_for_others();
                }
                self.warn_of_worn_devices(&own.claim.devices, &host);
                let taken = Got::Granted(Box::new(Granted::New(own)));
                return Ok(State::Done(Outcome::Obtained(taken, Box::new(host))));
            }
            Ok(None) if self.pause_after_race() => return Ok(State::Looking(cue)),
            Ok(None) => self.reason = "a claim that another process has begun to take".into(),
            // A single try fails as for any other trouble with the folder.
            Err(error)
                if error.is::<DiskFull>() && !(self.is_first_look && self.give_up.passed()) =>
            {
                self.reason = format!("space: {error}");
                self.place.full_disk = Some(error);
            }
            // The ticket shows the ID to all, so another user may have made a file of that name.
            Err(_) if self.site.ledger.is_name_taken(&self.id) => {
                self.id = self.id.part(fastrand::u32(..) as usize);
                return Ok(State::Looking(cue));
            }
            Err(error) => return Err(error),
        }
        self.decline(devices);
        self.give_up_or_rest(&host, false)
    }

    fn warn_of_worn_devices(&mut self, slots: &[Slot], host: &Host) {
        for slot in slots {
            if let Some(why) = host.gpus.caution(&slot.uuid) {
                self.listener.hear(Event::Warning(format!("GPU {} may fail: {why}", slot.index)));
            }
        }
    }

    /// False, and at once, if it has lost too many races to try again.
    fn pause_after_race(&mut self) -> bool {
        if self.lost_races >= MOST_RACES || self.ask.deadline.passed() {
            return false;
        }
        self.lost_races += 1;
        pause_after_race(self.lost_races);
        true
    }

    /// The tickets like ours, as of the last look.
    fn like_requests(&self) -> impl Iterator<Item = TicketId> {
        self.site.listing.tickets.iter().copied().filter(|id| id.is_like(&self.place.id()))
    }

    /// A waiter that was killed leaves its ticket behind, so a name in the listing is not enough.
    fn follows_a_like_one(&self) -> bool {
        self.like_requests().any(|id| id < self.place.id() && self.site.ledger.ticket(id).is_some())
    }

    pub fn like_ahead(&self) -> usize {
        self.like_requests().filter(|id| *id < self.place.id()).count()
    }
}

/// Those of the devices that we were rung for which are blocked by something that only we may see.
fn privately_blocked(plan: &Plan, host: &Host, rung_for: &[Uuid]) -> Vec<Uuid> {
    let is_private = |obstacle: &Obstacle| {
        use Obstacle::*;
        matches!(
            obstacle,
            Process(_) | Used(_) | Memory(_) | Utilization(_) | Claimed(_) | NothingToAdopt
        )
    };
    let blocked = plan.shortfall.obstacles.iter().filter(|(_, obstacle)| is_private(obstacle));
    let devices = blocked.filter_map(|(index, obstacle)| {
        let device = host.gpus.devices.iter().find(|device| device.index == *index)?;
        // Shares leave room or not depending on the memory in use, but all can see a whole claim.
        let is_taken = matches!(obstacle, Obstacle::Claimed(_))
            && host.claims_on(device).all(|claim| claim.extent == Extent::Whole);
        (!is_taken && rung_for.contains(&device.uuid)).then(|| device.uuid.clone())
    });
    devices.collect()
}
