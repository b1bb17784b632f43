//! Which GPUs a look has to read. Each reading costs the driver time, so the answer is as few as
//! could change what the waiter does.

use super::look::{Cue, Round};
use super::plan::Plan;
use super::waiter::Waiter;
use crate::model::{BootTime, Device, ExistingUse, Host, Request, Slot};
use crate::policy::resolve::is_on_hold;
use crate::policy::schedule::Action;
use crate::probe::readings::POLL;

pub(super) enum Need {
    All,
    /// Each GPU with the earliest time at which its reading may have begun.
    Gpus(Vec<(u32, BootTime)>),
    Links,
}

impl Waiter<'_> {
    /// The GPUs whose use no claim accounts for, and which could therefore change the answer.
    pub(super) fn gpus_to_watch(&self, host: &Host, cue: &Cue) -> Vec<u32> {
        let (request, selection) = (self.place.ticket.request(), &self.ask.selection);
        let for_all = matches!(cue, Cue::Lead | Cue::Audit) && self.place.bell.is_some();
        let is_gated = !for_all && self.gates.shut.is_some();
        // The driver stays closed while the host is drained, or it could not be unloaded.
        if matches!(cue, Cue::Rung { .. }) || is_gated || is_on_hold(selection, host) {
            return Vec::new();
        }
        let is_watched = |device: &&Device| {
            let is_taken = host.is_claimed_whole(device);
            let wants_it = |request: &Request| request.candidates.contains(&device.uuid);
            let is_wanted = match &self.lookout {
                _ if wants_it(request) => true,
                Some(lookout) if for_all => {
                    lookout.watch.tickets.iter().any(|it| wants_it(it.request()))
                }
                _ => for_all,
            };
            (is_wanted && !is_taken) || self.observations.lingering().any(|it| *it == device.uuid)
        };
        let devices = host.gpus.devices.iter().filter(is_watched).map(|device| device.index.gpu);
        let mut gpus: Vec<u32> = devices.chain(faulty_gpus(host)).collect();
        gpus.sort_unstable();
        gpus.dedup();
        gpus
    }

    pub(super) fn stale(&self, gpus: &[u32], cue: &Cue, round: &Round) -> Vec<(u32, BootTime)> {
        let is_watching = self.observations.next_reading().is_some();
        let must_be_new = is_watching || !matches!(cue, Cue::Lead | Cue::Audit);
        let will_do = |gpu: u32| {
            if must_be_new {
                self.readings.was_read_since(gpu, round.began)
            } else {
                self.readings.is_current(gpu, round.began)
            }
        };
        gpus.iter().filter(|gpu| !will_do(**gpu)).map(|gpu| (*gpu, round.began)).collect()
    }

    /// Whether to choose devices first and read only those. That cannot go wrong for a request for
    /// so many whole devices, which cares only that they are idle. Others compare the readings.
    pub(super) fn tries_its_luck(&self, cue: &Cue, round: &Round) -> bool {
        let request = self.place.ticket.request();
        let terms = &request.terms;
        let is_plain = request.min == request.max
            && (terms.mem, terms.stack, self.ask.settle) == (None, None, None)
            && terms.existing_use != ExistingUse::Adopt
            && self.observations.lingering().next().is_none();
        is_plain && *cue == Cue::Own && self.purpose.is_some() && round.number < 2
    }

    /// What must still be read before the plan can be acted on.
    pub(super) fn need_of(
        &self,
        plan: &Plan,
        stale: Vec<(u32, BootTime)>,
        host: &Host,
        cue: &Cue,
        round: &Round,
    ) -> Option<Need> {
        let wanted = match &plan.own {
            Action::Start(_) | Action::Yield(_) if *cue == Cue::Observe => Vec::new(),
            // Nobody is to yield for the sake of a guess about the other devices.
            Action::Yield(asked) => {
                let devices = asked.grant.slots.iter().filter_map(|it| host.gpus.device(&it.uuid));
                let unclaimed = devices.filter(|device| !host.is_claimed_whole(device));
                let gpus = unclaimed.map(|device| (device.index.gpu, round.began));
                gpus.filter(|(gpu, since)| !self.readings.was_read_since(*gpu, *since)).collect()
            }
            Action::Start(grant) => self.unread_for(&grant.slots, host, round),
            Action::Keep(_) | Action::Wait | Action::Out => stale,
        };
        if !wanted.is_empty() {
            return Some(Need::Gpus(wanted));
        }
        let may_read = *cue != Cue::Observe && !is_on_hold(&self.ask.selection, host);
        (plan.wants_links && host.links.is_none() && may_read).then_some(Need::Links)
    }

    /// A grant rests on readings that began during this look. CUDA skips a broken GPU and numbers
    /// the later ones anew, so those before the granted ones must have been read lately too.
    fn unread_for(&self, granted: &[Slot], host: &Host, round: &Round) -> Vec<(u32, BootTime)> {
        let is_granted = |gpu: u32| granted.iter().any(|slot| slot.index.gpu == gpu);
        let last = granted.iter().map(|slot| slot.index.gpu).max().unwrap_or_default();
        let gpus = (0..=last).chain(faulty_gpus(host).filter(|gpu| *gpu > last));
        gpus.map(|gpu| (gpu, round.began - if is_granted(gpu) { round.leeway } else { POLL }))
            .filter(|(gpu, since)| !self.readings.was_read_since(*gpu, *since))
            .collect()
    }
}

fn faulty_gpus(host: &Host) -> impl Iterator<Item = u32> {
    host.gpus.faults.iter().map(|fault| fault.index.gpu)
}
