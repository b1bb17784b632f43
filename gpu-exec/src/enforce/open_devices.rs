//! Which GPUs a job may have reached, as far as its open files tell.
//!
//! Reading a GPU takes the driver's time, and keeps that GPU from being reset. But a process can
//! be on a GPU only while it has that GPU's device file open, so no other GPU needs reading. An
//! open file proves nothing, since CUDA and NVML also open GPUs that they do not use. A process
//! that goes on to use one opens its file several times more. So a GPU is read after each change in
//! who has it open and how often, and from then on less and less often.
//!
//! Some jobs give no such sign: the maker's programs open all devices at once, its files are not
//! known, or a process hides its files, as under sudo. Their GPUs are read at a steady pace.

use gpu_core::model::{Index, Inventory};
use gpu_core::probe::Probe;
use gpu_core::sys::Pid;
use gpu_core::sys::process::{self, Listed, ProcessId};
use gpu_core::sys::wait::Deadline;
use gpu_core::vendor::Vendor;
use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::time::Duration;

/// A process opens a GPU's file some time before the driver lists it there.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const RETRY_AFTER: Duration = Duration::from_secs(5);

pub struct OpenDevices {
    longest_pause: Duration,
    steady_pause: Duration,
    /// The name of each GPU's device file. It is looked up when the job first opens one.
    files: BTreeMap<u32, Option<String>>,
    /// The GPUs that the job has open.
    open: BTreeMap<u32, OpenGpu>,
}

struct OpenGpu {
    openers: BTreeSet<Opener>,
    pause: Duration,
    due: Deadline,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Opener {
    /// A process, with its number of descriptors for the file.
    Counted(ProcessId, usize),
    /// Any process that could begin to use the GPU with no sign.
    Silent,
}

impl OpenDevices {
    pub fn new(longest_pause: Duration, steady_pause: Duration) -> Self {
        Self { longest_pause, steady_pause, files: BTreeMap::new(), open: BTreeMap::new() }
    }

    pub fn worth_reading(&mut self, job: &[ProcessId], probe: &mut Probe) -> Vec<Index> {
        let mut before = std::mem::take(&mut self.open);
        let mut wanted = Vec::new();
        for (gpu, openers) in self.openers(job, probe) {
            let mut open = match before.remove(&gpu) {
                Some(open) if openers.is_subset(&open.openers) => OpenGpu { openers, ..open },
                _ => OpenGpu { openers, pause: FIRST_PAUSE, due: at_once() },
            };
            if open.due.passed() {
                // This stands only if the GPU cannot be read.
                open.due = Deadline::after(RETRY_AFTER);
                wanted.push(Index { gpu, mig: None });
            }
            self.open.insert(gpu, open);
        }
        wanted
    }

    /// Whether the job had no GPU open at the last call of [`Self::worth_reading`].
    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub fn note_reading(&mut self, gpus: &Inventory) {
        for (gpu, open) in &mut self.open {
            if gpus.devices.iter().any(|device| device.index.gpu == *gpu) {
                let is_silent = open.openers.contains(&Opener::Silent);
                let longest = if is_silent { self.steady_pause } else { self.longest_pause };
                open.due = Deadline::after(open.pause.min(longest));
                open.pause = (open.pause * 2).min(longest);
            }
        }
    }

    pub fn read_again(&mut self, devices: impl IntoIterator<Item = Index>) {
        for device in devices {
            if let Some(open) = self.open.get_mut(&device.gpu) {
                open.due = at_once();
            }
        }
    }

    fn openers(&mut self, job: &[ProcessId], probe: &mut Probe) -> BTreeMap<u32, BTreeSet<Opener>> {
        let vendor = probe.vendor().clone();
        let open_by: BTreeMap<_, _> =
            job.iter().map(|id| (id.pid, open_devices(id.pid, &vendor))).collect();
        let mut openers = BTreeMap::<u32, BTreeSet<_>>::new();
        for id in job {
            let names = &open_by[&id.pid];
            let could_be_anywhere = !knows_files(&vendor) || hides_its_files(*id);
            if !could_be_anywhere && (names.is_empty() || has_only_inherited(id.pid, &open_by)) {
                continue;
            }
            if self.files.is_empty() {
                self.files = device_files(&probe.remembered());
            }
            for (gpu, file) in &self.files {
                let count = names.iter().filter(|it| is_file(it, file.as_deref(), &vendor)).count();
                if could_be_anywhere || (count > 0 && vendor.opens_all_devices_at_once()) {
                    openers.entry(*gpu).or_default().insert(Opener::Silent);
                } else if count > 0 {
                    openers.entry(*gpu).or_default().insert(Opener::Counted(*id, count));
                }
            }
        }
        openers
    }
}

fn knows_files(vendor: &Vendor) -> bool {
    vendor.is_device_file("", None).is_some()
}

fn is_file(name: &str, file: Option<&str>, vendor: &Vendor) -> bool {
    vendor.is_device_file(name, file) == Some(true)
}

fn open_devices(pid: Pid, vendor: &Vendor) -> Vec<String> {
    let mut names = process::open_file_names(pid);
    names.retain(|name| is_file(name, None, vendor));
    names
}

/// Data loaders are forked anew for each epoch, and are no reason to read the GPUs again.
fn has_only_inherited(pid: Pid, open_by: &BTreeMap<Pid, Vec<String>>) -> bool {
    Listed::of(pid).is_some_and(|it| open_by.get(&it.parent) == open_by.get(&pid))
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
        files.insert(device.index.gpu, device.aliases.file.clone());
    }
    files
}
