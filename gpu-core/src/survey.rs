//! Putting the devices, the claims, the tickets and the holds together as a `Host`.

use crate::config::holds;
use crate::ledger::{Snapshot, getgpu};
use crate::model::{
    Claim, ClockSetting, Device, DeviceSpec, GpuProcess, Hold, Host, Inventory, Slot,
};
use crate::policy::booking;
use crate::policy::coverage::covering;
use crate::policy::resolve::is_on_hold;
use crate::probe::declared::is_declared;
use crate::site::Site;
use crate::sys::process;
use crate::sys::wait::Deadline;
use anyhow::Result;
use jiff::Timestamp;
use std::time::Instant;

impl Site {
    /// Probes the devices, then reads the claims and tickets.
    pub fn survey(&mut self, deadline: Deadline) -> Result<Host> {
        let began = Instant::now();
        let gpus = self.probe.read(deadline)?;
        self.survey_since(gpus, began)
    }

    /// Reads the claims and tickets, for a probe that began some time ago.
    ///
    /// The wall clock may have been stepped since. A process that was dated before a step back
    /// would seem to have started after its lease had ended, and would lose its excuse. So the
    /// probe's beginning and every process are dated anew, by the clock that the claims are read by.
    pub fn survey_since(&mut self, mut gpus: Inventory, began: Instant) -> Result<Host> {
        let (clock, now, snapshot) = loop {
            let (clock, present) = ClockSetting::with_time();
            let now = present.saturating_sub(began.elapsed())?;
            let snapshot = self.ledger.snapshot(now)?;
            if clock.step_to(ClockSetting::now()).is_none() {
                break (clock, now, snapshot);
            }
        };
        let processes = gpus.devices.iter_mut().flat_map(|device| &mut device.processes);
        for who in processes.filter_map(|process| process.identity.as_mut()) {
            who.started = who.id.started(clock);
        }
        Ok(Host { clock: Some(clock), ..self.host_of(snapshot, gpus, now) })
    }

    /// The claims and tickets alone, which need no NVML.
    pub fn survey_claims(&mut self) -> Result<Host> {
        self.survey_with(Inventory::default(), Timestamp::now())
    }

    /// The reason for a hold on the whole host, if there is one. This needs no NVML.
    pub fn host_wide_hold(&self) -> Option<String> {
        let holds = self.holds(&Inventory::default());
        holds.into_iter().find(|hold| hold.device.is_none()).map(|hold| hold.reason)
    }

    /// Whether a hold on the whole host keeps this request out. The driver is then left alone, since
    /// starting it could load the module that the administrator has just unloaded.
    pub fn is_on_hold_for(&mut self, selection: &DeviceSpec) -> Result<bool> {
        Ok(self.probe.is_real()
            && self.host_wide_hold().is_some()
            && is_on_hold(selection, &self.survey_claims()?))
    }

    /// Like [`Site::survey`], but a request that is on hold gets the devices as they are remembered.
    pub fn survey_for(&mut self, selection: &DeviceSpec, deadline: Deadline) -> Result<Host> {
        if self.is_on_hold_for(selection)? {
            let gpus = self.probe.remembered();
            return self.survey_with(gpus, Timestamp::now());
        }
        self.survey(deadline)
    }

    fn holds(&self, gpus: &Inventory) -> Vec<Hold> {
        let (config, vendor) = (&self.config, self.probe.vendor());
        holds::read(config, gpus, |device| vendor.number_on_host(config, gpus, device))
    }

    /// For a probe that began at `now`.
    pub fn survey_with(&mut self, gpus: Inventory, now: Timestamp) -> Result<Host> {
        let snapshot = self.ledger.snapshot(now)?;
        Ok(self.host_of(snapshot, gpus, now))
    }

    pub(crate) fn host_of(&mut self, snapshot: Snapshot, gpus: Inventory, now: Timestamp) -> Host {
        let Snapshot { claims, ended, tickets, turns, listing } = snapshot;
        self.listing = listing;
        let holds = self.holds(&gpus);
        Host { ended, tickets, turns, holds, ..self.host_of_claims(claims, gpus, now) }
    }

    /// A host with these claims and getgpu's, and with no queue and no holds.
    pub(crate) fn host_of_claims(
        &self,
        mut claims: Vec<Claim>,
        gpus: Inventory,
        now: Timestamp,
    ) -> Host {
        for claim in &mut claims {
            if claim.devices.is_empty() {
                claim.devices = gpus.devices.iter().map(|device| Slot::on(device, None)).collect();
            }
            claim.devices.iter_mut().for_each(|slot| name_as_we_see_it(slot, &gpus));
            for prior in &mut claim.prior_use {
                // Another namespace's PIDs would pass for processes that have gone.
                if !prior.processes.is_empty() && prior.pid_namespace != process::pid_namespace() {
                    prior.processes.clear();
                }
            }
        }
        claims.extend(getgpu::claims(&self.config.getgpu_dir, &gpus, now));
        claims.sort_by(|a, b| (a.started, &a.id).cmp(&(b.started, &b.id)));
        let (claims, bookings) = booking::sort_out(claims, &gpus, now);
        Host { now, gpus, claims, bookings, planning: self.config.planning(), ..Host::default() }
    }
}

impl Host {
    /// The claim that a process runs under, if the process can be identified and has one.
    pub fn claim_of(&self, device: &Device, found: &GpuProcess) -> Option<&Claim> {
        covering(self, device, found.owner()?, &process::lineage(found.pid).collect::<Vec<_>>())
    }
}

fn name_as_we_see_it(slot: &mut Slot, gpus: &Inventory) {
    if let Some(device) = gpus.device(&slot.uuid) {
        slot.index = device.index;
        return;
    }
    // Where only some users declare devices, the index is all that they have in common.
    let twin = gpus.devices.iter().find(|device| {
        device.index.gpu == slot.index.gpu && is_declared(&device.uuid) != is_declared(&slot.uuid)
    });
    if let Some(device) = twin {
        slot.uuid = device.mig_parent.as_ref().unwrap_or(&device.uuid).clone();
    }
}
