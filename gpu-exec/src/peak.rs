//! The job's peak GPU memory, from samples that never hold up its supervision.

use gpu_core::sys::wait::{Deadline, is_readable};
use gpu_core::sys::{Pid, process};
use gpu_core::{Device, Extent, GpuProcess, Held, Mib, Site};
use std::time::Duration;

const FIRST: Duration = Duration::from_millis(500);
/// Sampling slows to this. From then on each sample has a probe of its own, because one that
/// stayed would keep every GPU of the host open, and an administrator from resetting any.
const SLOWEST: Duration = Duration::from_secs(60);

pub struct Sampler {
    pause: Duration,
    pub due: Deadline,
}

impl Sampler {
    pub fn new(site: &Site) -> Self {
        Self { pause: FIRST, due: Deadline::after(site.probe.is_real().then_some(FIRST)) }
    }

    /// Takes in an answer that has come, and asks again when it is time.
    pub fn step(&mut self, site: &mut Site, held: &mut Held) {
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
        }
        if self.due.passed() {
            self.pause = self.pause.mul_f32(1.5).min(SLOWEST);
            self.due = Deadline::after(self.pause);
            // A probe that hangs is left to hang, or each sample would strand another.
            if site.probe.pending().is_none() {
                let _ = site.probe.ask();
            }
        }
    }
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
