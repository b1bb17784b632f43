//! The job's peak GPU memory, from samples that never hold up its supervision.

use gpu_core::claim::OwnClaim;
use gpu_core::model::{Device, Extent, GpuProcess, Index, Inventory, Mib};
use gpu_core::site::Site;
use gpu_core::sys::wait::{Deadline, is_readable};
use gpu_core::sys::{Pid, process};
use std::time::Duration;

const FIRST: Duration = Duration::from_millis(500);
/// Sampling slows to this. From then on we let go of the probe after each sample, because it
/// keeps GPUs open, and an administrator from resetting them.
const SLOWEST: Duration = Duration::from_secs(60);

pub struct Sampler {
    pause: Duration,
    pub due: Deadline,
    /// Whether to let go of the probe once it has answered.
    lets_go: bool,
}

impl Sampler {
    pub fn new(site: &Site) -> Self {
        let due = Deadline::after(site.probe.is_real().then_some(FIRST));
        Self { pause: FIRST, due, lets_go: false }
    }

    /// Starts a reading in place of any that is under way, and samples often again.
    pub fn ask_now(&mut self, site: &mut Site, held: &OwnClaim) {
        *self = Self::new(site);
        if site.probe.is_real() {
            self.ask(site, held, Vec::new(), false);
        }
    }

    /// Whether a sample is due. If so, this also sets the time of the next.
    pub fn take_turn(&mut self) -> bool {
        if !self.due.passed() {
            return false;
        }
        self.pause = self.pause.mul_f32(1.5).min(SLOWEST);
        self.due = Deadline::after(self.pause);
        true
    }

    /// Only the job's own GPUs and `others` are read, since each one costs the driver time.
    /// `keeps_probe` says that the next reading is only a second away.
    pub fn ask(&mut self, site: &mut Site, held: &OwnClaim, others: Vec<Index>, keeps_probe: bool) {
        if site.host_wide_hold().is_some() {
            // An open driver would keep the administrator from resetting the other GPUs.
            site.probe.stop();
            return;
        }
        self.lets_go = self.pause == SLOWEST && !keeps_probe;
        let mut devices = others;
        devices.extend(held.claim.devices.iter().map(|slot| slot.index));
        devices.sort_unstable();
        devices.dedup_by_key(|index| index.gpu);
        let _ = site.probe.ask_about(devices);
    }

    /// Takes in an answer if one has come, and returns it. It is empty if the driver could not be
    /// read.
    pub fn take_answer(&mut self, site: &mut Site, held: &mut OwnClaim) -> Option<Inventory> {
        if !is_readable(site.probe.pending()?, Deadline::after(Duration::ZERO)) {
            return None;
        }
        let gpus = site.probe.answer(Deadline::after(FIRST));
        if let Ok(gpus) = &gpus {
            let own = gpus.devices.iter().filter(|device| held.claim.slot(device).is_some());
            let sample =
                own.filter_map(|device| used_by_job(gpus, device, held.claim.extent)).max();
            held.account.peak = held.account.peak.max(sample);
        }
        if self.lets_go || gpus.is_err() {
            site.probe.stop();
        }
        Some(gpus.unwrap_or_default())
    }
}

fn used_by_job(gpus: &Inventory, device: &Device, extent: Extent) -> Option<Mib> {
    let descends = |found: &&GpuProcess| {
        found.identity.is_some()
            && process::lineage(found.pid).any(|ancestor| ancestor.pid == Pid::this())
    };
    // On a whole device all work is the job's, even that of a container which it started.
    let of_job = device.workers().filter(|found| extent == Extent::Whole || descends(found));
    // A program that is named as a service is a job like any other when a job starts it.
    let is_excused = |found: &&GpuProcess| !found.is_worker() && gpus.is_service(device, found);
    let of_job = of_job.chain(device.processes.iter().filter(is_excused).filter(descends));
    of_job.filter_map(|found| found.memory).reduce(|sum, size| sum + size)
}
