//! One look at the host: survey it, resolve the request, schedule, and read whichever GPUs the
//! answer depends on. Each reading may change the answer, so this repeats until none is needed.

use super::admit::{self, Unresolved};
use super::entry::READING;
use super::needs;
use super::plan::Plan;
use super::role::QueueRole;
use super::waiter::{Admission, LookReason, Waiter};
use crate::claim;
use crate::ledger::Snapshot;
use crate::model::{BootTime, Count, Extent, Fingerprint, Host};
use crate::policy::resolve::{check_named_parent, is_on_hold};
use crate::policy::schedule::Action;
use crate::site::Site;
use crate::sys::clock;
use crate::sys::wait::Deadline;
use anyhow::{Result, anyhow};
use jiff::Timestamp;
use std::collections::BTreeSet;
use std::time::Duration;

/// The claims are read again after a reading of the GPUs that leaves them older than this. Any
/// claim that is missed meanwhile is found when ours is verified.
const CLAIMS_KEEP: Duration = Duration::from_millis(10);
/// A look that has read this often takes no more notice of claims that end meanwhile.
const PATIENT_READINGS: usize = 4;
/// Only GPUs that keep changing under us could make a look read this often.
const MOST_READINGS: usize = 16;
/// The leader reads a GPU just before it offers it. A reading of this age will do for the waiter.
const LEADERS_READING: Duration = Duration::from_millis(50);

/// What a look has found.
pub(super) struct Sight {
    pub host: Host,
    /// Only after a `Glance` or an `Observe` does a start rest on anything but fresh readings.
    pub row: Result<Plan, Unresolved>,
    /// A request that is unresolved ends here, rather than waiting for the trouble to pass.
    pub may_refuse: bool,
}

impl Sight {
    /// For trouble that no reading and no wait would mend.
    fn of_refusal(error: anyhow::Error) -> Self {
        Self { host: Host::default(), row: Err(Unresolved::Failed(error)), may_refuse: true }
    }
}

/// What must be read before a look can go on.
enum Need {
    AllGpus,
    /// Each GPU with the earliest time at which its reading may have begun.
    Gpus(Vec<(u32, BootTime)>),
    Links,
}

pub(super) struct Look<'a, 'w> {
    waiter: &'a mut Waiter<'w>,
    role: &'a mut QueueRole,
    reason: &'a LookReason,
    /// Leases are judged as of this moment, before any GPU was read.
    now: Timestamp,
    began: BootTime,
    readings: usize,
    has_read_all: bool,
    /// Why the GPUs cannot be read. The look then goes on with what it has, for the sake of others.
    failure: Option<anyhow::Error>,
}

impl<'a, 'w> Look<'a, 'w> {
    pub(super) fn take(
        waiter: &'a mut Waiter<'w>,
        role: &'a mut QueueRole,
        reason: &'a LookReason,
    ) -> Result<Sight> {
        waiter.entry.follow_the_clock();
        if waiter.declined_until().passed() {
            waiter.entry.ticket.body.report.declined.clear();
        }
        if let Err(error) = admit::bind_to_limits(waiter) {
            return Ok(Sight::of_refusal(error));
        }
        if let Some(leader) = role.leader() {
            leader.begin_look(waiter.site);
        }
        let now = Timestamp::now();
        let began = clock::since_boot();
        Self { waiter, role, reason, now, began, readings: 0, has_read_all: false, failure: None }
            .run()
    }

    fn run(mut self) -> Result<Sight> {
        let mut claims = self.read_claims()?;
        let mut claims_keep = Deadline::after(CLAIMS_KEEP);
        loop {
            if claims_keep.passed() && self.readings < PATIENT_READINGS {
                claims = self.read_claims()?;
                claims_keep = Deadline::after(CLAIMS_KEEP);
            }
            let mut host = self.host_of(claims.clone());
            if let Err(error) = check_named_parent(&self.waiter.spec.selection, &host) {
                return Ok(Sight::of_refusal(error));
            }
            let unresolved = admit::resolve_into_ticket(self.waiter, &host)?;
            if self.doubts_the_cache(&host, unresolved.as_ref()) {
                self.read(Need::AllGpus, &host)?;
                continue;
            }
            self.write_report(&host, unresolved.is_none());

            let watched = self.gpus_to_watch(&host);
            let stale = self.stale_among(&watched);
            if !stale.is_empty() && !self.chooses_first() {
                self.read(Need::Gpus(stale), &host)?;
                continue;
            }
            let plan = self.plan(&mut host)?;
            match self.need_of(&plan, stale, &host) {
                Some(need) => self.read(need, &host)?,
                None => return Ok(self.finish(host, plan, unresolved, &watched)),
            }
        }
    }

    fn read_claims(&mut self) -> Result<Snapshot> {
        let ledger = &self.waiter.site.ledger;
        let mut snapshot = match self.role.leader() {
            Some(leader) => leader.watch.snapshot(ledger, self.waiter.id(), self.now)?,
            None => ledger.snapshot_of_claims(self.now)?,
        };
        let deleted = self.waiter.seen.missing_from(&snapshot.claims, ledger, self.now)?;
        snapshot.claims.extend(deleted);
        Ok(snapshot)
    }

    /// The host without its tickets. A GPU that has no current reading is taken to be idle.
    fn host_of(&mut self, claims: Snapshot) -> Host {
        let leeway = self.leeway();
        let Waiter { site, readings, .. } = self.waiter;
        // A glance only puts the wait into words, for which an old reading is better than none.
        let takes_old = *self.reason == LookReason::Glance;
        let gpus = readings.inventory(&mut site.probe, self.began, takes_old);
        let mut host = site.host_of(claims, gpus, self.now);
        if readings.forget_released(&host, clock::since_boot() - leeway) {
            host.gpus = readings.inventory(&mut site.probe, self.began, takes_old);
        }
        host.links = site.probe.known_links();
        host
    }

    /// How long before this look a reading may have begun, and still serve for a grant.
    fn leeway(&self) -> Duration {
        if let LookReason::Offered { .. } = self.reason { LEADERS_READING } else { Duration::ZERO }
    }

    fn may_read(&self, host: &Host) -> bool {
        self.failure.is_none()
            && self.waiter.site.probe.is_real()
            && *self.reason != LookReason::Glance
            // Starting the driver could load the very module that the host is drained to replace.
            && !is_on_hold(&self.waiter.spec.selection, host)
    }

    fn may_refuse(&self, host: &Host) -> bool {
        match self.waiter.admission {
            Admission::Arriving => true,
            Admission::Unchecked => self.may_read(host),
            Admission::Admitted => false,
        }
    }

    /// The cache may be out of date, so it must not end a request, nor decide what `all` is or what
    /// gpu-idle finds.
    fn doubts_the_cache(&mut self, host: &Host, unresolved: Option<&Unresolved>) -> bool {
        if self.has_read_all || !self.may_read(host) {
            return false;
        }
        let wants_all =
            self.waiter.claim.is_none() || self.waiter.spec.selection.count == Some(Count::All);
        self.role.leader().is_some_and(|leader| leader.is_due_to_read_all())
            || host.gpus.names().next().is_none()
            || matches!(unresolved, Some(Unresolved::Existing(_)))
            || (self.may_refuse(host) && (wants_all || unresolved.is_some()))
    }

    /// Puts into the ticket what only this waiter can know.
    fn write_report(&mut self, host: &Host, is_resolved: bool) {
        let Waiter { site, entry, gates, readings, memory, .. } = self.waiter;
        if is_resolved {
            let body = &mut entry.ticket.body;
            memory.take_in(host, body, |device| readings.is_read(&site.probe, device, self.began));
            site.probe.store_cache();
        }
        let is_out = !is_resolved || self.failure.is_some();
        entry.set_kept_out(if is_out {
            Some(READING)
        } else {
            gates.why_shut().map(String::as_str)
        });
    }

    fn gpus_to_watch(&mut self, host: &Host) -> BTreeSet<u32> {
        if !self.may_read(host) {
            return BTreeSet::new();
        }
        needs::gpus_to_watch(self.waiter, self.role.leader().as_deref(), self.reason, host)
    }

    fn stale_among(&self, gpus: &BTreeSet<u32>) -> Vec<(u32, BootTime)> {
        let Waiter { readings, memory, .. } = &*self.waiter;
        let mut stale: Vec<_> = gpus.iter().map(|gpu| (*gpu, self.began)).collect();
        if *self.reason == LookReason::ForAll && memory.next_reading().is_none() {
            stale.retain(|(gpu, time)| !readings.is_current(*gpu, *time));
        } else {
            stale.retain(|(gpu, since)| !readings.was_read_since(*gpu, *since));
        }
        stale
    }

    /// After two choices that turned out to be in use, it is quicker to read them all.
    fn chooses_first(&self) -> bool {
        *self.reason == LookReason::Own
            && self.readings < 2
            && needs::may_choose_unread(self.waiter)
    }

    fn plan(&mut self, host: &mut Host) -> Result<Plan> {
        let Site { ledger, listing, .. } = self.waiter.site;
        let mut own = self.waiter.entry.ticket.clone();
        if let Some(leader) = self.role.leader() {
            leader.watch.catch_up(ledger, listing)?;
            host.tickets = std::mem::take(&mut leader.watch.tickets);
            let plan = Plan::make(ledger, host, &own);
            leader.watch.tickets = std::mem::take(&mut host.tickets);
            return Ok(plan);
        }
        if let LookReason::Offered { devices, .. } = self.reason {
            own.body.request.candidates.retain(|uuid| devices.contains(uuid));
        }
        let alone = Plan::make(ledger, host, &own);
        let would_act = matches!(alone.own, Action::Start(_) | Action::Yield(_));
        let needs_the_queue = match self.reason {
            LookReason::Own | LookReason::Offered { is_sure: false, .. } => would_act,
            LookReason::ForAll => would_act || has_room(host),
            LookReason::Offered { .. } | LookReason::Observe | LookReason::Glance => false,
        };
        if !needs_the_queue || listing.tickets.iter().all(|id| *id == own.id) {
            return Ok(alone);
        }
        host.tickets = ledger.read_tickets(listing)?;
        Ok(Plan::make(ledger, host, &own))
    }

    /// What must still be read before the plan can be acted on.
    fn need_of(&self, plan: &Plan, stale: Vec<(u32, BootTime)>, host: &Host) -> Option<Need> {
        if !self.may_read(host) || *self.reason == LookReason::Observe {
            return None;
        }
        let waiter = &*self.waiter;
        let is_only_try = waiter.is_on_its_only_try();
        let mut wanted = match &plan.own {
            Action::Start(grant) => {
                needs::gpus_for_grant(&grant.slots, host, self.began - self.leeway())
            }
            // A request is refused only on a reading of every GPU.
            _ if is_only_try && !self.has_read_all && waiter.gates.why_shut().is_none() => {
                return Some(Need::AllGpus);
            }
            // Nobody is to yield unless their use is indeed all that is in the way.
            Action::Yield(asked) => {
                asked.grant.slots.iter().map(|slot| (slot.index.gpu, self.began)).collect()
            }
            Action::Keep(_) | Action::Wait | Action::Out => stale,
        };
        wanted.retain(|(gpu, since)| !waiter.readings.was_read_since(*gpu, *since));
        if !wanted.is_empty() {
            return Some(Need::Gpus(wanted));
        }
        (plan.wants_links && host.links.is_none()).then_some(Need::Links)
    }

    fn read(&mut self, need: Need, host: &Host) -> Result<()> {
        let Waiter { site, spec, entry, readings, admission, .. } = self.waiter;
        let Site { probe, ledger, config, listing, .. } = site;
        // A slow driver must cost nobody their place, so the ticket says that we are at work. A
        // prompt answer saves that write, unless we have yet to join others in the queue.
        let mut announced = Ok(());
        let mut announce = || announced = entry.announce_work(ledger, config.probe_timeout);
        let is_joining = *admission == Admission::Arriving && !listing.tickets.is_empty();
        if is_joining || !matches!(need, Need::Gpus(_)) {
            announce();
        }
        self.has_read_all |= matches!(need, Need::AllGpus);
        self.readings += 1;
        let read = match need {
            _ if self.readings > MOST_READINGS => Err(anyhow!("the GPUs keep changing; try again")),
            Need::AllGpus => readings.refresh(probe, None, spec.deadline, &mut announce),
            Need::Gpus(gpus) => readings.refresh(probe, Some(&gpus), spec.deadline, &mut announce),
            Need::Links => probe.read_links(&host.gpus, spec.deadline),
        };
        self.failure = read.err();
        announced
    }

    fn finish(
        self,
        mut host: Host,
        mut plan: Plan,
        unresolved: Option<Unresolved>,
        watched: &BTreeSet<u32>,
    ) -> Sight {
        let may_refuse = self.may_refuse(&host);
        let waiter = self.waiter;
        match self.role {
            QueueRole::Leader(leader) => {
                leader.wake_others(waiter, &host, std::mem::take(&mut plan.to_wake));
                leader.next_reading = waiter.readings.next_due(watched);
            }
            QueueRole::Follower(follower) if *self.reason == LookReason::ForAll => {
                follower.end_audit(&waiter.site.ledger, &plan.to_wake);
            }
            QueueRole::Follower(_) => {}
        }
        if !host.gpus.devices.is_empty() {
            let uuids: BTreeSet<_> = host.gpus.names().map(|(_, uuid)| uuid).collect();
            waiter.devices = Fingerprint::of(&serde_json::to_vec(&uuids).unwrap_or_default());
        }
        if waiter.claim.is_some() {
            // A dead claim is kept while its job may run on, which only a reading can rule out.
            let all = host.gpus.devices.clone();
            host.gpus
                .devices
                .retain(|it| waiter.readings.is_read(&waiter.site.probe, it, self.began));
            claim::sweep(waiter.site, &host);
            host.gpus.devices = all;
        }
        let row = self.failure.map(Unresolved::Failed).or(unresolved).map_or(Ok(plan), Err);
        Sight { host, row, may_refuse }
    }
}

/// False if each device is taken whole, by a claim that would not yield.
fn has_room(host: &Host) -> bool {
    host.gpus.devices.iter().any(|device| {
        host.claims_on(device)
            .all(|it| it.extent != Extent::Whole || it.timing.preemptible || it.is_booking())
    })
}
