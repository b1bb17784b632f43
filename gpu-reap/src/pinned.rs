//! Memory that no living process accounts for, and who may be keeping it there.
//!
//! The driver frees a process's memory only when the last copy of its device files is closed. If
//! a forked child outlives it, the memory stays: under the dead PID, or under no PID at all. Such
//! memory is only reported, since having a device open does not prove that a process is the cause.

use crate::judge::{Finding, Verdict};
use crate::streaks::Streaks;
use gpu_core::model::{Claim, Device, Host, Index, Mib, Size, Uuid};
use gpu_core::sys::process::{self, Identity, Listed, ProcessId};
use gpu_core::sys::text::join;
use gpu_core::sys::wait::Deadline;
use gpu_core::sys::{Pid, Uid, user};
use gpu_core::vendor::Vendor;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

/// The driver may take this long to free the memory of a job that has ended normally.
const LINGERS_FOR: Duration = Duration::from_secs(5);
/// The driver itself may use this much that it puts down to no process.
const DRIVER_OVERHEAD: Mib = Mib(1024);
const MOST_NAMED: usize = 8;

#[derive(Clone)]
pub struct PinnedMemory {
    pub index: Index,
    pub uuid: Uuid,
    pub size: Mib,
    /// The PIDs that the driver still lists on the device, though they have gone.
    gone: Vec<Pid>,
    device_file: Option<String>,
}

/// Finds the devices on which more than `max_used` is pinned, and not covered by a reservation.
pub fn find(host: &Host, uses: &[Finding], max_used: Size) -> Vec<PinnedMemory> {
    let on_device = |device: &Device| {
        let device = &*host.gpus.pooled(device);
        let (gone, living): (Vec<_>, Vec<_>) = device
            .processes
            .iter()
            .partition(|process| process.identity.is_none() && has_gone(process.pid));
        let accounted: Option<Mib> = living.iter().map(|process| process.memory).sum();
        let size = match (device.memory, accounted) {
            (Some(memory), Some(accounted)) => memory.used - accounted,
            // Any of the memory in use could be a living process's, except the dead PIDs' own.
            _ => gone.iter().filter_map(|process| process.memory).sum(),
        };
        let tolerated = max_used.on(device.capacity().unwrap_or_default()).max(DRIVER_OVERHEAD);
        if size <= tolerated || size - reserved_room(host, device, uses) <= tolerated {
            return None;
        }
        Some(PinnedMemory {
            index: device.index,
            uuid: device.uuid.clone(),
            size,
            gone: gone.iter().map(|process| process.pid).collect(),
            device_file: device.aliases.file.clone(),
        })
    };
    host.gpus.devices.iter().filter_map(on_device).collect()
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
    let is_covered = |finding: &&Finding| {
        is_here(&finding.used.uuid) && matches!(finding.verdict, Verdict::Covered(_))
    };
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

/// Waits out memory that only lingers, and explains the rest once.
#[derive(Default)]
pub struct PinnedWatch {
    streaks: Streaks<Uuid>,
    reasons: BTreeMap<Uuid, String>,
}

impl PinnedWatch {
    pub fn observe(&mut self, pinned: &[PinnedMemory], now: Instant) {
        self.streaks.observe(pinned.iter().map(|memory| memory.uuid.clone()), now);
        self.reasons.retain(|uuid, _| self.streaks.length(uuid, now).is_some());
    }

    /// Returns the memory that has stayed, each with its reason, and when to look again at the rest.
    pub fn lasting(
        &mut self,
        pinned: Vec<PinnedMemory>,
        listed: &BTreeSet<ProcessId>,
        vendor: &Vendor,
        now: Instant,
    ) -> (Vec<(PinnedMemory, String)>, Deadline) {
        let (mut lasting, mut due) = (Vec::new(), Deadline::Never);
        for memory in pinned {
            let seen_for = self.streaks.length(&memory.uuid, now).unwrap_or_default();
            if seen_for < LINGERS_FOR {
                due = due.min(Deadline::At(now + (LINGERS_FOR - seen_for)));
                continue;
            }
            let known = self.reasons.entry(memory.uuid.clone());
            let reason = known.or_insert_with(|| explain(&memory, listed, vendor)).clone();
            lasting.push((memory, reason));
        }
        (lasting, due)
    }
}

fn explain(memory: &PinnedMemory, listed: &BTreeSet<ProcessId>, vendor: &Vendor) -> String {
    let whose = match &memory.gone[..] {
        [] => "no process that the driver lists".into(),
        [pid] => format!("pid {pid}, which has gone"),
        pids => format!("pids {}, which have gone", join(pids, ", ")),
    };
    let openers = openers(memory, listed, vendor);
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
    let is_its_file =
        |name: &String| vendor.is_device_file(name, memory.device_file.as_deref()) == Some(true);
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
