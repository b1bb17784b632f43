//! The job's peak GPU memory, from samples that never hold up its supervision.

use gpu_core::sys::wait::{Deadline, is_readable};
use gpu_core::sys::{Pid, process};
use gpu_core::{Device, Extent, GpuProcess, Inventory, Mib, OwnClaim, Site};
use std::time::Duration;

const FIRST: Duration = Duration::from_millis(500);
/// Sampling slows to this. From then on we let go of the probe after each sample, because it
/// keeps GPUs open, and an administrator from resetting them.
const SLOWEST: Duration = Duration::from_secs(60);

pub struct Sampler {
    pause: Duration,
    pub due: Deadline,
}

impl Sampler {
    pub fn new(site: &Site) -> Self {
        Self { pause: FIRST, due: Deadline::after(site.probe.is_real().then_some(FIRST)) }
    }

    /// Starts a reading in place of any that is under way, and samples often again.
    pub fn ask_now(&mut self, site: &mut Site, held: &OwnClaim) {
        *self = Self::new(site);
        if site.probe.is_real() {
            ask(site, held);
        }
    }

    /// Takes in an answer that has come, and asks again when it is time. Returns that answer,
    /// which is empty if the driver could not be read.
    pub fn step(&mut self, site: &mut Site, held: &mut OwnClaim) -> Option<Inventory> {
        let mut reading = None;
        if site
            .probe
            .pending()
            .is_some_and(|answer| is_readable(answer, Deadline::after(Duration::ZERO)))
        {
            let gpus = site.probe.answer(Deadline::after(FIRST));
            let devices = gpus
                .iter()
                .flat_map(|gpus| &gpus.devices)
                .filter(|device| held.claim.slot(device).is_some());
            let sample = devices.filter_map(|device| used_by_job(device, held.claim.extent)).max();
            held.account.peak = held.account.peak.max(sample);
            if self.pause == SLOWEST || gpus.is_err() {
                site.probe.stop();
            }
            reading = Some(gpus.unwrap_or_default());
        }
        if self.due.passed() && reading.is_none() {
            self.pause = self.pause.mul_f32(1.5).min(SLOWEST);
            self.due = Deadline::after(self.pause);
            // A probe that hangs is left to hang, or each sample would strand another.
            if site.probe.pending().is_none() {
                ask(site, held);
            }
        }
        reading
    }
}

/// Only the job's own GPUs are read, since each one costs the driver time.
fn ask(site: &mut Site, held: &OwnClaim) {
    let _ = site.probe.ask_about(held.claim.devices.iter().map(|slot| slot.index));
}

fn used_by_job(device: &Device, extent: Extent) -> Option<Mib> {
    let descends = |found: &&GpuProcess| {
        found.identity.is_some()
            && process::lineage(found.pid).any(|ancestor| ancestor.pid == Pid::this())
    };
    // On a whole device all work is the job's, even that of a container which it started.
    let of_job = device.workers().filter(|found| extent == Extent::Whole || descends(found));
    of_job.filter_map(|found| found.memory).reduce(|sum, size| sum + size)
}
