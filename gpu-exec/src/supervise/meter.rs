//! Telling a process that is at work, such as loading a model, from one that only idles or polls.

use gpu_core::sys::process::{Effort, Listed, ProcessId};
use std::collections::BTreeMap;
use std::time::Instant;

/// An idle server or a loop that sleeps stays below both of these.
const LEAST_PART_OF_A_CORE: f64 = 0.02;
const LEAST_BYTES_A_SECOND: f64 = 100_000.0;

pub struct Meter {
    began: Instant,
    at_first: BTreeMap<ProcessId, Effort>,
}

impl Meter {
    pub fn start(job: &[Listed]) -> Self {
        let efforts = job.iter().filter_map(|one| Some((one.id, Effort::of(one.id.pid)?)));
        Self { began: Instant::now(), at_first: efforts.collect() }
    }

    /// Whether the process is at work now, or has been on average since the meter was started.
    pub fn shows_work(&self, id: ProcessId) -> bool {
        let Some(now) = Effort::of(id.pid) else { return false };
        let before = self.at_first.get(&id).copied().unwrap_or_default();
        let span = self.began.elapsed();
        now.is_active
            || now.cpu > before.cpu + span.mul_f64(LEAST_PART_OF_A_CORE)
            || now.bytes > before.bytes + (span.as_secs_f64() * LEAST_BYTES_A_SECOND) as u64
    }
}
