//! Which of a job's processes keep its claim once the command has exited.
//!
//! Any process keeps it while it is on one of the claim's devices. One that is still in the
//! command's session may be on its way there, so it keeps the claim for the start-up time too.
//! That time runs from the command's exit, and again from when the job was last on a device, which
//! covers the gap in `(train a; train b) &`. A daemon that made a session of its own, such as an
//! ssh agent, keeps nothing unless it is on a device.

use gpu_core::sys::process::{self, Listed, ProcessId};
use gpu_core::sys::wait::Deadline;
use gpu_core::sys::{Pid, text};
use gpu_core::{Claim, Device, Inventory, Mib, Size, Vendor, show_duration};
use std::time::Duration;

/// A warning names no more processes than this.
const MOST_NAMED: usize = 8;

pub struct Leftovers {
    vendor: Vendor,
    /// The wrapper's session, and the one that the command leads if it made one.
    sessions: [Option<Pid>; 2],
    startup_time: Duration,
    startup_ends: Deadline,
    /// The processes that the driver last listed on the claim's devices.
    listed: Vec<ProcessId>,
    /// The files of the devices for which that list is not the whole story, where we know them.
    doubtful_files: Vec<Option<String>>,
    was_on_device: bool,
}

impl Leftovers {
    /// Call this in the wrapper, when the command has exited.
    pub fn new(command: Pid, startup_time: Duration, vendor: Vendor) -> Self {
        Self {
            vendor,
            sessions: [Listed::of(Pid::this()).map(|wrapper| wrapper.session), Some(command)],
            startup_time,
            startup_ends: Deadline::after(startup_time),
            listed: Vec::new(),
            doubtful_files: Vec::new(),
            was_on_device: false,
        }
    }

    /// Takes in a reading, which is empty if the driver could not be asked.
    pub fn update(&mut self, gpus: &Inventory, claim: &Claim, max_used: Size) {
        self.listed.clear();
        self.doubtful_files.clear();
        for slot in &claim.devices {
            let device = gpus.device(&slot.uuid);
            let listed = device.iter().flat_map(|device| &device.processes);
            self.listed.extend(listed.filter_map(|found| Some(found.identity.as_ref()?.id)));
            if gpus.hides_processes(&slot.uuid)
                || device.is_none_or(|device| has_unexplained_use(device, max_used))
            {
                self.doubtful_files.push(gpus.device_file(&slot.uuid).map(String::from));
            }
        }
    }

    pub fn is_in_session(&self, one: &Listed) -> bool {
        !one.has_ended && self.sessions.contains(&Some(one.session))
    }

    fn is_on_device(&self, one: &Listed) -> bool {
        if self.listed.contains(&one.id) {
            return !one.has_ended;
        }
        let is_doubtful = |name: &String| {
            let mut files = self.doubtful_files.iter();
            files.any(|file| self.vendor.is_device_file(name, file.as_deref()) == Some(true))
        };
        !self.doubtful_files.is_empty()
            && process::open_file_names(one.id.pid).iter().any(is_doubtful)
    }

    /// Returns those of the job's processes that keep the claim, as far as the last reading tells.
    pub fn keeping_the_claim(&mut self, job: Vec<Listed>) -> Vec<Listed> {
        let (mut keeping, others): (Vec<_>, Vec<_>) =
            job.into_iter().partition(|one| self.is_on_device(one));
        if self.was_on_device || !keeping.is_empty() {
            self.startup_ends = Deadline::after(self.startup_time);
        }
        self.was_on_device = !keeping.is_empty();
        if !self.startup_ends.passed() {
            keeping.extend(others.into_iter().filter(|one| self.is_in_session(one)));
        }
        keeping
    }

    /// Returns when the claim may end even though no process has ended.
    pub fn next_change(&self) -> Deadline {
        if self.was_on_device { Deadline::Never } else { self.startup_ends }
    }

    /// Words the warning that names the processes that keep the claim.
    pub fn warning(&self, keeping: &[Listed], claim: &Claim, will_be_ended: bool) -> String {
        let name = |one: &Listed| {
            let name = process::identify(one.id.pid).map(|who| who.name).unwrap_or_default();
            format!("{} (pid {})", text::printable(&name), one.id.pid)
        };
        let mut names = text::join(keeping.iter().take(MOST_NAMED).map(name), ", ");
        if keeping.len() > MOST_NAMED {
            names += &format!(" and {} more", keeping.len() - MOST_NAMED);
        }
        let gpus = claim.indices();
        let (place, stay) = if self.was_on_device {
            (format!("on GPU {gpus}"), "while they use it".to_owned())
        } else {
            let startup = show_duration(self.startup_time);
            ("running".to_owned(), format!("for up to {startup}, and while they use GPU {gpus}"))
        };
        if will_be_ended {
            return format!("the command left {names} {place}; ending them");
        }
        format!(
            "the command left {names} {place}; the claim stays {stay} \
             (--kill-leftovers would end them)"
        )
    }
}

/// Whether the driver shows use that it puts down to no process that we can see. A child that was
/// forked with the device open pins its parent's memory in this way after the parent has gone.
fn has_unexplained_use(device: &Device, max_used: Size) -> bool {
    let listed: Mib = device.processes.iter().filter_map(|found| found.memory).sum();
    let unlisted =
        device.memory.is_some_and(|memory| memory.used - listed > max_used.on(memory.total));
    unlisted || device.processes.iter().any(|found| found.identity.is_none())
}
