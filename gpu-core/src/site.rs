//! This host's config, probe, ledger and history, and the survey that makes a `Host` of them.

use crate::config::{Config, holds};
use crate::history::History;
use crate::ledger::{Ledger, Listing, Snapshot, getgpu};
use crate::model::{
    Claim, ClaimId, ClockSetting, Device, DeviceSpec, GpuProcess, Hold, Host, Inventory, Pid, Slot,
};
use crate::policy::resolve::{is_on_hold, parent};
use crate::policy::{booking, covering};
use crate::probe::Probe;
use crate::sys::process;
use crate::sys::wait::Deadline;
use crate::vendor::declared::is_declared;
use anyhow::Result;
use jiff::Timestamp;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Instant;

pub struct Site {
    pub config: Config,
    pub probe: Probe,
    pub ledger: Ledger,
    pub history: History,
    /// What the last survey saw in the state folder, for the next sweep.
    pub(crate) listing: Listing,
}

/// Where a survey gets its devices from.
pub enum Gpus {
    /// It has none, and leaves the driver alone.
    Skip,
    /// It reads them now.
    Read(Deadline),
    /// The caller has read them, beginning at this instant.
    AsOf(Inventory, Instant),
}

impl Site {
    pub fn new(config: Config) -> Self {
        Self {
            probe: Probe::new(&config),
            history: History::new(&config),
            ledger: Ledger::new(config.state.clone(), config.history.clone()),
            config,
            listing: Listing::default(),
        }
    }

    /// Puts the devices together with the claims, tickets and holds, which are read after them.
    ///
    /// The wall clock may have been stepped in between. A process that was dated before a step back
    /// would seem to have started after its lease had ended, and would lose its excuse. So the
    /// probe's beginning and every process are dated anew, by the clock that the claims are read by.
    pub fn survey(&mut self, gpus: Gpus) -> Result<Host> {
        let called = Instant::now();
        let (mut gpus, began) = match gpus {
            Gpus::Skip => (Inventory::default(), called),
            Gpus::Read(deadline) => (self.probe.read(deadline)?, called),
            Gpus::AsOf(gpus, began) => (gpus, began),
        };
        loop {
            let (clock, present) = ClockSetting::with_time();
            let now = present.saturating_sub(began.elapsed())?;
            let snapshot = self.ledger.snapshot(now)?;
            if clock.step_to(ClockSetting::now()).is_some() {
                continue;
            }
            let processes = gpus.devices.iter_mut().flat_map(|device| &mut device.processes);
            for who in processes.filter_map(|process| process.identity.as_mut()) {
                who.started = who.id.started(clock);
            }
            return Ok(Host { clock: Some(clock), ..self.host_of(snapshot, gpus, now) });
        }
    }

    /// The reason for a hold on the whole host, if there is one. This needs no driver.
    pub fn host_wide_hold(&self) -> Option<String> {
        let holds = self.holds(&Inventory::default());
        holds.into_iter().find(|hold| hold.device.is_none()).map(|hold| hold.reason)
    }

    /// For a request that is about to be made. Where nothing is claimed, it is sure to need a reading.
    pub fn start_driver_early(&mut self) {
        if self.probe.is_real() && self.ledger.is_unused() && self.host_wide_hold().is_none() {
            self.probe.start_early();
        }
    }

    /// Whether a hold on the whole host keeps this request out. The driver is then left alone, since
    /// starting it could load the module that the administrator has just unloaded.
    pub fn is_on_hold_for(&mut self, selection: &DeviceSpec) -> Result<bool> {
        Ok(self.probe.is_real()
            && self.host_wide_hold().is_some()
            && is_on_hold(selection, &self.survey(Gpus::Skip)?))
    }

    /// Whether the request divides a live claim. GPU_CLAIM can outlive its claim in a shell's
    /// environment, and then means nothing.
    pub(crate) fn is_nested(&mut self, selection: &DeviceSpec) -> Result<bool> {
        if selection.parent.is_none() && selection.parent_tag.is_none() {
            return Ok(false);
        }
        Ok(parent(selection, &self.survey(Gpus::Skip)?).is_some())
    }

    /// The devices to judge a request by: as they are remembered, if it is on hold.
    pub fn gpus_for(&mut self, selection: &DeviceSpec, deadline: Deadline) -> Result<Gpus> {
        if self.is_on_hold_for(selection)? {
            return Ok(Gpus::AsOf(self.probe.remembered(), Instant::now()));
        }
        Ok(Gpus::Read(deadline))
    }

    /// The hold files that name no device. None can be told where some of the GPUs are hidden from us.
    pub fn holds_in_vain(&self, gpus: &Inventory) -> Vec<PathBuf> {
        let vendor = self.probe.vendor();
        if gpus.devices.iter().any(|device| vendor.number_on_host(gpus, device).is_some()) {
            return Vec::new();
        }
        holds::in_vain(&self.config, gpus)
    }

    pub fn holds(&self, gpus: &Inventory) -> Vec<Hold> {
        let vendor = self.probe.vendor();
        holds::read(&self.config, gpus, |device| {
            vendor.number_on_host(gpus, device).unwrap_or(device.index.gpu)
        })
    }

    pub(crate) fn host_of(&mut self, snapshot: Snapshot, gpus: Inventory, now: Timestamp) -> Host {
        let Snapshot { claims, ended, tickets, turns, listing } = snapshot;
        self.listing = listing;
        let holds = self.holds(&gpus);
        let host = self.host_of_claims(claims, gpus, now);
        Host { ended, tickets, turns, holds, bystanders: bystanders(&host), ..host }
    }

    /// A host with these claims and getgpu's, and with no queue and no holds.
    pub(crate) fn host_of_claims(
        &self,
        mut claims: Vec<Claim>,
        gpus: Inventory,
        now: Timestamp,
    ) -> Host {
        let deviceless = claims.extract_if(.., |claim| claim.is_deviceless()).collect();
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
        let planning = self.config.planning();
        Host { now, gpus, claims, bookings, deviceless, planning, ..Host::default() }
    }
}

/// The claim that a process runs under, if the process can be identified and has one.
pub fn claim_of<'a>(host: &'a Host, device: &Device, found: &GpuProcess) -> Option<&'a Claim> {
    covering(host, device, found.owner()?, &process::lineage(found.pid).collect::<Vec<_>>())
}

/// For each pre-emptible job whose wrapper we can see, the processes on its devices that are not
/// below that wrapper. One in a container, or root's, may have been started for it by a daemon.
fn bystanders(host: &Host) -> BTreeMap<ClaimId, Vec<Pid>> {
    let mut found = BTreeMap::<ClaimId, Vec<Pid>>::new();
    for device in &host.gpus.devices {
        let mut jobs: Vec<&Claim> = host.claims_on(device).collect();
        jobs.retain(|job| job.timing.preemptible && job.process.is_some_and(|it| it.is_running()));
        let known = device.processes.iter().filter_map(|process| process.identity.as_ref());
        for who in known.filter(|_| !jobs.is_empty()) {
            let pid = who.id.pid;
            if process::namespace_depth(pid) != process::namespace_depth(Pid::this()) {
                continue;
            }
            let lineage: Vec<_> = process::lineage(pid).map(Some).collect();
            for job in jobs.iter().filter(|job| !lineage.contains(&job.process)) {
                if job.owner.is_root() || !who.owner.is_root() {
                    found.entry(job.id.clone()).or_default().push(pid);
                }
            }
        }
    }
    found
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
