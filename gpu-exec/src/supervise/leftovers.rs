//! Which of a job's processes keep its claim once the command has exited.
//!
//! Any process keeps it while it is on one of the claim's devices. One that may be on its way there
//! keeps it for the start-up time. That time runs from the command's exit, again from when the job
//! was last on a device, which covers the gap in `(train a; train b) &`, and again whenever it runs
//! out with a leftover still at work (see `meter`).
//!
//! Who may be on its way is settled by session, since a script idles while its program works. The
//! command's session counts, and so does any with a process that has worked, has been on a device
//! or was started with nohup. So a daemon that only idles, such as an ssh agent, keeps nothing.

use super::meter::Meter;
use crate::entry;
use gpu_core::claim::keeper;
use gpu_core::cli;
use gpu_core::model::{Claim, Device, Inventory, Mib, Size, Uuid, show_duration};
use gpu_core::site::Site;
use gpu_core::sys::process::{self, Listed};
use gpu_core::sys::wait::Deadline;
use gpu_core::sys::{Pid, Signal, text};
use gpu_core::vendor::Vendor;
use std::collections::BTreeSet;
use std::time::Duration;

/// A warning names no more processes than this.
const MOST_NAMED: usize = 8;
/// Work cannot be measured over much less than this.
const SHORTEST_EXTENSION: Duration = Duration::from_secs(1);

pub struct Leftovers {
    claim: Claim,
    vendor: Vendor,
    max_used: Size,
    /// The sessions whose processes may be on their way to a device.
    sessions: BTreeSet<Pid>,
    startup_time: Duration,
    startup_ends: Deadline,
    meter: Meter,
    is_first_look: bool,
    was_on_device: bool,
}

impl Leftovers {
    /// Call this when the command has exited.
    pub fn new(
        claim: &Claim,
        command: Pid,
        job: &[Listed],
        startup_time: Duration,
        site: &Site,
    ) -> Self {
        // The command may have made a session of its own.
        let mut sessions = BTreeSet::from([command]);
        sessions.extend(Listed::of(Pid::this()).map(|wrapper| wrapper.session));
        Self {
            claim: claim.clone(),
            vendor: site.probe.vendor().clone(),
            max_used: site.config.max_used,
            sessions,
            startup_time,
            startup_ends: Deadline::after(startup_time),
            meter: Meter::start(job),
            is_first_look: true,
            was_on_device: false,
        }
    }

    pub fn is_in_session(&self, one: &Listed) -> bool {
        !one.has_ended && self.sessions.contains(&one.session)
    }

    /// Where the driver's list is not the whole story, having the device's file open counts too.
    fn is_on_device(&self, one: &Listed, gpus: &Inventory, uuid: &Uuid) -> bool {
        let device = gpus.device(uuid);
        let listed = device.iter().flat_map(|device| &device.processes);
        if listed.filter_map(|found| found.identity.as_ref()).any(|who| who.id == one.id) {
            return !one.has_ended;
        }
        let is_doubtful =
            device.is_none_or(|it| it.hides_processes || has_unexplained_use(it, self.max_used));
        let file = gpus.device_file(uuid);
        is_doubtful
            && process::open_file_names(one.id.pid)
                .iter()
                .any(|name| self.vendor.is_device_file(name, file) == Some(true))
    }

    /// Returns those of the job's processes that keep the claim, as far as this reading tells.
    pub fn keeping_the_claim(&mut self, job: Vec<Listed>, gpus: &Inventory) -> Vec<Listed> {
        let (mut keeping, others): (Vec<Listed>, Vec<Listed>) = job.iter().partition(|one| {
            self.claim.devices.iter().any(|slot| self.is_on_device(one, gpus, &slot.uuid))
        });
        self.sessions.extend(keeping.iter().map(|one| one.session));
        if self.was_on_device || !keeping.is_empty() {
            self.startup_ends = Deadline::after(self.startup_time);
            self.meter = Meter::start(&job);
        } else if self.is_first_look || self.startup_ends.passed() {
            self.look_for_work(&job);
        }
        self.is_first_look = false;
        self.was_on_device = !keeping.is_empty();
        if !self.startup_ends.passed() {
            keeping.extend(others.into_iter().filter(|one| self.is_in_session(one)));
        }
        keeping
    }

    /// Starts the start-up time again if a leftover has been at work.
    fn look_for_work(&mut self, job: &[Listed]) {
        for one in job {
            if self.is_another_jobs(one) {
                continue;
            }
            if self.meter.shows_work(one.id) {
                self.sessions.insert(one.session);
                self.startup_ends = Deadline::after(self.startup_time.max(SHORTEST_EXTENSION));
            } else if was_started_with_nohup(one) {
                self.sessions.insert(one.session);
            }
        }
        self.meter = Meter::start(job);
    }

    /// Whether the process runs under a claim of its own, or waits for one or looks after one.
    fn is_another_jobs(&self, one: &Listed) -> bool {
        let program = process::program_name(one.id.pid);
        matches!(program.as_deref(), Some("gpu-exec" | "gpu-claim"))
            || keeper::started_under(one.id.pid).is_some_and(|claim| claim != self.claim.id)
    }

    /// Returns when the claim may end even though no process has ended.
    pub fn next_change(&self) -> Deadline {
        if self.was_on_device { Deadline::Never } else { self.startup_ends }
    }

    /// Words the warning that names the processes that keep the claim.
    pub fn warning(&self, keeping: &[Listed], will_be_ended: bool) -> String {
        let names = names(keeping);
        let gpus = self.claim.indices();
        let (place, stay) = if self.was_on_device {
            (format!("on GPU {gpus}"), "while they use it".to_owned())
        } else {
            let startup = show_duration(self.startup_time);
            (
                "running".to_owned(),
                format!("for up to {startup}, and while they work or use GPU {gpus}"),
            )
        };
        if will_be_ended {
            return format!("the command left {names} {place}; ending them");
        }
        format!(
            "the command left {names} {place}; the claim stays {stay} \
             (--kill-leftovers would end them)"
        )
    }

    /// Names what still runs as the claim ends, if anything does.
    pub fn let_go(&self, mut job: Vec<Listed>) {
        job.retain(|one| !one.has_ended && !self.is_another_jobs(one));
        if job.is_empty() {
            return;
        }
        cli::warn(format_args!(
            "releasing GPU {}, since what the command left is idle: {}; \
             anything that needs a GPU later must run under gpu-exec",
            self.claim.indices(),
            names(&job)
        ));
    }
}

/// If we ourselves were started that way, the whole job has inherited it, and it says nothing.
fn was_started_with_nohup(one: &Listed) -> bool {
    process::ignores(one.id.pid, Signal::HUP) && !entry::state().ignores(Signal::HUP)
}

fn names(processes: &[Listed]) -> String {
    let mut names = text::join(processes.iter().take(MOST_NAMED).map(name), ", ");
    if processes.len() > MOST_NAMED {
        names += &format!(" and {} more", processes.len() - MOST_NAMED);
    }
    names
}

fn name(one: &Listed) -> String {
    let name = process::identify(one.id.pid).map(|who| who.name).unwrap_or_default();
    format!("{} (pid {})", text::printable(&name), one.id.pid)
}

/// Whether the driver shows use that it puts down to no process that we can see. A child that was
/// forked with the device open pins its parent's memory in this way after the parent has gone.
fn has_unexplained_use(device: &Device, max_used: Size) -> bool {
    let listed: Mib = device.processes.iter().filter_map(|found| found.memory).sum();
    let unlisted = device
        .memory
        .is_some_and(|memory| memory.used_by_programs() - listed > max_used.on(memory.total));
    unlisted || device.processes.iter().any(|found| found.identity.is_none())
}
