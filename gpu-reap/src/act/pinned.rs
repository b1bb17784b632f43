//! Memory that no living process accounts for, and who may be keeping it there.
//!
//! The driver frees a process's memory only when the last copy of its device files is closed. If
//! a forked child outlives it, the memory stays: under the dead PID, or under no PID at all. Such
//! memory is only reported, since having a device open does not prove that a process is the cause.

use super::pass::ReapPass;
use super::streaks::Streaks;
use crate::judge::{Finding, Treatment};
use crate::report::ReportRow;
use crate::scan::HostLook;
use gpu_core::model::{Claim, Device, Host, Mib, Size, Uuid};
use gpu_core::site::Site;
use gpu_core::sys::process::{self, Identity, Listed, ProcessId};
use gpu_core::sys::text::join;
use gpu_core::sys::{Pid, Uid, user};
use gpu_core::vendor::Vendor;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// The driver may take this long to free the memory of a job that has ended normally.
const LINGERS_FOR: Duration = Duration::from_secs(5);
/// The driver itself may use this much that it puts down to no process.
const DRIVER_OVERHEAD: Mib = Mib(1024);
const MOST_NAMED: usize = 8;

struct PinnedMemory {
    device: Device,
    size: Mib,
    /// The PIDs that the driver still lists on the device, though they have gone.
    gone: Vec<Pid>,
}

/// Waits out memory that only lingers, and explains the rest once.
#[derive(Default)]
pub struct PinnedWatch {
    pub streaks: Streaks<Uuid>,
    reasons: BTreeMap<Uuid, String>,
}

impl PinnedWatch {
    pub fn report(&mut self, site: &Site, look: &HostLook, pass: &mut ReapPass) {
        let devices = look.as_judged.gpus.devices.iter();
        let pinned = devices.filter_map(|it| if_pinned(look, it, site.config.max_used)).collect();
        let takes_new = pass.takes_new();
        let mut known = std::mem::take(&mut self.reasons);
        for (memory, length) in
            self.streaks.observe(pinned, |it: &PinnedMemory| &it.device.uuid, pass.now, takes_new)
        {
            if length < LINGERS_FOR {
                pass.look_again_in(LINGERS_FOR - length);
                continue;
            }
            let reason = known.remove(&memory.device.uuid);
            let reason =
                reason.unwrap_or_else(|| explain(&memory, &look.findings, site.probe.vendor()));
            self.reasons.insert(memory.device.uuid.clone(), reason.clone());
            pass.rows.push(ReportRow::of_memory(&memory.device, memory.size, reason));
        }
    }
}

/// Finds whether more than `max_used` is pinned on the device, and not covered by a reservation.
fn if_pinned(look: &HostLook, device: &Device, max_used: Size) -> Option<PinnedMemory> {
    let host = &look.as_judged;
    let device = &*host.gpus.pooled(device);
    let (gone, living): (Vec<_>, Vec<_>) =
        device.processes.iter().partition(|it| it.identity.is_none() && has_gone(it.pid));
    let accounted: Option<Mib> = living.iter().map(|process| process.memory).sum();
    let size = match (device.memory, accounted) {
        (Some(memory), Some(accounted)) => memory.used_by_programs() - accounted,
        // Any of the memory in use could be a living process's, except the dead PIDs' own.
        _ => gone.iter().filter_map(|process| process.memory).sum(),
    };
    let tolerated = max_used.on(device.capacity().unwrap_or_default()).max(DRIVER_OVERHEAD);
    if size <= tolerated || size - reserved_room(host, device, &look.findings) <= tolerated {
        return None;
    }
    let gone = gone.iter().map(|process| process.pid).collect();
    Some(PinnedMemory { device: device.clone(), size, gone })
}

/// Tells a PID that could not be identified because it has ended from one that is hidden from us.
fn has_gone(pid: Pid) -> bool {
    pid.is_unused() || Listed::of(pid).is_some_and(|process| process.has_ended)
}

/// How much memory on the device could belong to a reservation, beyond what is seen to.
fn reserved_room(host: &Host, device: &Device, uses: &[Finding]) -> Mib {
    const ALL: Mib = Mib(u64::MAX);
    let is_here = |uuid: &Uuid| device.is(uuid) || host.gpus.have_same_memory(&device.uuid, uuid);
    let slot_here = |claim: &Claim| claim.devices.iter().find(|slot| is_here(&slot.uuid)).cloned();
    let is_covered =
        |finding: &&Finding| is_here(&finding.used.uuid) && finding.treatment == Treatment::Covered;
    let mut covered = uses.iter().filter(is_covered);
    let mut claims = host.claims.iter().filter(|claim| slot_here(claim).is_some()).peekable();
    if claims.peek().is_none() {
        // A scheduler grants whole devices, and only a job's process on a device shows that this is
        // one of them.
        return if covered.next().is_some() { ALL } else { Mib(0) };
    }
    let outermost = claims.filter(|claim| host.parent_of(claim).is_none());
    let set_aside: Option<Mib> = outermost.map(|claim| slot_here(claim)?.mem_mib).sum();
    let seen = covered.filter_map(|finding| finding.used.process.memory).sum();
    set_aside.map_or(ALL, |size| size - seen)
}

fn explain(memory: &PinnedMemory, findings: &[Finding], vendor: &Vendor) -> String {
    let whose = match &memory.gone[..] {
        [] => "no process that the driver lists".into(),
        [pid] => format!("pid {pid}, which has gone"),
        pids => format!("pids {}, which have gone", join(pids, ", ")),
    };
    let listed = findings.iter().filter_map(|finding| finding.used.id()).collect();
    let openers = openers(memory, &listed, vendor);
    let name =
        |who: &Identity| format!("{} (pid {}) of {}", who.name, who.id.pid, user::name(who.owner));
    let mut open = if openers.is_empty() {
        "no other process is seen to have the device open".into()
    } else {
        format!("the device is open in {}", join(openers.iter().take(MOST_NAMED).map(name), ", "))
    };
    if openers.len() > MOST_NAMED {
        open += &format!(" and {} more", openers.len() - MOST_NAMED);
    }
    if !Uid::effective().is_root() {
        open += "; run as root to see other users' processes";
    }
    format!("{} is held by {whose}; {open}", memory.size)
}

/// Lists the processes that have the device open for no reason that we know, likeliest first. CUDA
/// opens every device, so the `listed` processes of other GPUs and their children have a reason.
fn openers(memory: &PinnedMemory, listed: &BTreeSet<ProcessId>, vendor: &Vendor) -> Vec<Identity> {
    let is_its_file = |name: &String| {
        vendor.is_device_file(name, memory.device.aliases.file.as_deref()) == Some(true)
    };
    let mut openers: Vec<Identity> = process::all()
        .into_iter()
        .map(|process| process.id.pid)
        .filter(|pid| process::open_file_names(*pid).iter().any(is_its_file))
        .filter(|pid| !process::lineage(*pid).any(|ancestor| listed.contains(&ancestor)))
        .filter_map(process::identify)
        .filter(|who| who.name != gpu_core::probe::PROCESS_NAME.to_string_lossy())
        .filter(|who| !vendor.monitors().iter().any(|start| who.name.starts_with(start)))
        .collect();
    // Daemons have low uids. Root's jobs do too, so they come last and are not left out.
    openers.sort_by_key(|who| (std::cmp::Reverse(who.owner), who.id));
    openers
}
