//! Share arithmetic for one device.

use super::scope::Allocation;
use super::untraced::Untraced;
use crate::model::{Device, Extent, GpuProcess, Memory, Mib, Role, Uid};
use std::collections::BTreeMap;

fn memory_of<'a>(processes: impl Iterator<Item = &'a GpuProcess>) -> Mib {
    processes.filter_map(|process| process.memory).sum()
}

/// The memory that a new share could have.
///
/// Each user takes up their shares or what they really use, whichever is more. Memory in use that
/// has no known owner is taken too. Say that a device has 40G. alice has a share of 16G and uses
/// 4G of it, bob has a share of 8G but uses 12G, and the driver reports 18G in use, so 2G are
/// nobody's. That leaves 40 - 16 - 12 - 2 = 10G. Use of unknown owner that is really a share's own
/// job counts only once, as `untraced` explains.
///
/// Nothing is available while a stack that named no size is starting, since it may yet fill the
/// device.
pub(super) fn available(device: &Device, allocations: &[&Allocation]) -> Option<Mib> {
    let mut users = BTreeMap::<Uid, (Mib, Mib)>::new();
    for allocation in allocations {
        let (shares, _) = users.entry(allocation.owner).or_default();
        *shares = *shares + allocation.slot.mem_mib.unwrap_or(allocation.inside);
    }
    for process in &device.processes {
        if let Some(owner) = process.owner() {
            let (_, used) = users.entry(owner).or_default();
            *used = *used + process.memory.unwrap_or_default();
        }
    }
    let unknown = device.memory?.used - users.values().map(|(_, used)| *used).sum();
    let taken: Mib = users.values().map(|(shares, used)| *shares.max(used)).sum();
    let taken = taken + unknown - Untraced::on(device, allocations).within_shares();
    let filled = allocations.iter().any(|allocation| allocation.filling);
    Some(if filled { Mib(0) } else { device.capacity()? - taken })
}

/// The memory in use, apart from the host's, the desktop's, a sharing server's and that of the user in `except`.
pub(super) fn in_use(device: &Device, except: Option<Uid>) -> Mib {
    let (excused, others): (Vec<_>, Vec<_>) = device.processes.iter().partition(|process| {
        process.role == Role::MpsServer || (except.is_some() && process.owner() == except)
    });
    let desktop = memory_of(others.into_iter().filter(|process| process.is_of_the_desktop()));
    let excused = memory_of(excused.into_iter()) + desktop.min(Memory::DESKTOP);
    device.memory.map_or(Mib(0), |memory| memory.used_by_programs() - excused)
}

/// Whether a process may be the job of a claim on its device. Use of unknown owner may be anybody's,
/// and a job that has the device whole may run under another uid, as in a container.
pub(super) fn may_be_of(process: &GpuProcess, owner: Uid, extent: Extent) -> bool {
    extent == Extent::Whole || process.owner().is_none_or(|its| its == owner)
}

/// The device as it will be once the processes that `leaves` accepts have gone, and with them any
/// use that no process accounts for.
pub(super) fn vacated(device: &Device, leaves: impl Fn(&GpuProcess) -> bool) -> Device {
    let mut device = device.clone();
    device.processes.retain(|process| !leaves(process));
    device.utilization = None;
    if let Some(memory) = &mut device.memory {
        memory.used = memory.of_host + memory_of(device.processes.iter());
    }
    device
}
