//! Which GPUs a job may have reached, as far as its open files tell.
//!
//! Reading a GPU takes the driver's time, and keeps that GPU from being reset. But a process can
//! be on a GPU only while it has that GPU's device file open, so no other GPU needs reading. An
//! open file proves nothing, since CUDA and NVML also open GPUs that they do not use. A process
//! that goes on to use one opens its file several times more. So a GPU is read a few times after
//! each change in who has it open and how often, and otherwise only now and then. Where a maker's
//! programs give no such sign, each GPU that the job has open is read at every look.

use gpu_core::sys::process::{self, ProcessId};
use gpu_core::sys::wait::Deadline;
use gpu_core::{Index, Inventory, Probe};
use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::time::Duration;

/// A process opens a GPU's file some time before the driver lists it there.
const READINGS_AFTER_A_CHANGE: u8 = 3;
const RETRY_AFTER: Duration = Duration::from_secs(5);
const RECHECK_AFTER: Duration = Duration::from_secs(600);
const RECHECK_WHEN_ENFORCING: Duration = Duration::from_secs(30);

pub struct Leads {
    recheck_after: Duration,
    /// The name of each GPU's device file. It is looked up when the job first opens one.
    files: BTreeMap<u32, Option<String>>,
    /// The GPUs that the job has open.
    open: BTreeMap<u32, Lead>,
}

struct Lead {
    /// Each process that has the file open, with its number of descriptors for it.
    openers: BTreeSet<(ProcessId, usize)>,
    readings_left: u8,
    due: Deadline,
}

impl Leads {
    pub fn new(enforces: bool) -> Self {
        let recheck_after = if enforces { RECHECK_WHEN_ENFORCING } else { RECHECK_AFTER };
        Self { recheck_after, files: BTreeMap::new(), open: BTreeMap::new() }
    }

    pub fn worth_reading(&mut self, job: &[ProcessId], probe: &mut Probe) -> Vec<Index> {
        let mut before = std::mem::take(&mut self.open);
        let mut wanted = Vec::new();
        for (gpu, openers) in self.openers(job, probe) {
            let mut lead = match before.remove(&gpu) {
                Some(lead) if openers.is_subset(&lead.openers) => Lead { openers, ..lead },
                _ => Lead { openers, readings_left: READINGS_AFTER_A_CHANGE, due: at_once() },
            };
            if lead.due.passed() || probe.vendor().opens_all_devices_at_once() {
                // This stands only if the GPU cannot be read.
                lead.due = Deadline::after(RETRY_AFTER);
                wanted.push(Index { gpu, mig: None });
            }
            self.open.insert(gpu, lead);
        }
        wanted
    }

    pub fn note_reading(&mut self, gpus: &Inventory) {
        for (gpu, lead) in &mut self.open {
            if gpus.devices.iter().any(|device| device.index.gpu == *gpu) {
                lead.readings_left = lead.readings_left.saturating_sub(1);
                let is_done = lead.readings_left == 0;
                lead.due = if is_done { Deadline::after(self.recheck_after) } else { at_once() };
            }
        }
    }

    pub fn read_again(&mut self, devices: impl IntoIterator<Item = Index>) {
        for device in devices {
            if let Some(lead) = self.open.get_mut(&device.gpu) {
                lead.due = at_once();
            }
        }
    }

    fn openers(
        &mut self,
        job: &[ProcessId],
        probe: &mut Probe,
    ) -> BTreeMap<u32, BTreeSet<(ProcessId, usize)>> {
        let mut openers = BTreeMap::<u32, BTreeSet<_>>::new();
        let vendor = probe.vendor().clone();
        // Where the maker's files are not known, any file could be one.
        let may_be =
            |name: &str, file: Option<&str>| vendor.is_device_file(name, file).unwrap_or(true);
        for id in job {
            let mut names = process::open_file_names(id.pid);
            // A process whose files we may not see, as under sudo, could have any GPU open.
            let is_hidden = names.is_empty() && hides_its_files(*id);
            names.retain(|name| may_be(name, None));
            if names.is_empty() && !is_hidden {
                continue;
            }
            if self.files.is_empty() {
                self.files = device_files(&probe.remembered());
            }
            for (gpu, file) in &self.files {
                let count = names.iter().filter(|name| may_be(name, file.as_deref())).count();
                if count > 0 || is_hidden {
                    openers.entry(*gpu).or_default().insert((*id, count));
                }
            }
        }
        openers
    }
}

fn at_once() -> Deadline {
    Deadline::after(Duration::ZERO)
}

fn hides_its_files(id: ProcessId) -> bool {
    let is_refused = process::has_open(id.pid, "")
        .is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
    is_refused && id.is_running()
}

/// Leaves out the GPUs that are broken, which somebody may be about to reset.
fn device_files(gpus: &Inventory) -> BTreeMap<u32, Option<String>> {
    let mut files = BTreeMap::new();
    for device in &gpus.devices {
        files.insert(device.index.gpu, gpus.device_file(&device.uuid).map(String::from));
    }
    files
}
