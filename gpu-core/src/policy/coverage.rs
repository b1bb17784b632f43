//! Which claim a process runs under, and whether anything runs under a claim.

use super::memory;
use crate::model::{Claim, Device, GpuProcess, Host, Mib, ProcessId, Uid};

/// This is more than an old driver reserves, so use beyond it means a process that we cannot see.
const UNSEEN_USE: Mib = Mib(1024);

/// The claim that covers a process of `owner` on a device: that of the nearest job in its
/// `lineage`, or else its owner's. Among the owner's claims a lease is preferred, since a lock
/// belongs to another job.
pub fn covering<'a>(
    host: &'a Host,
    device: &Device,
    owner: Uid,
    lineage: &[ProcessId],
) -> Option<&'a Claim> {
    let here = || host.claims_on(device);
    let of_job =
        lineage.iter().find_map(|ancestor| here().find(|claim| claim.process == Some(*ancestor)));
    of_job.or_else(|| {
        here().filter(|claim| claim.owner == owner).min_by_key(|claim| claim.process.is_some())
    })
}

/// Whether memory is in use although no process shows, as from inside a container.
pub(crate) fn has_unseen_use(device: &Device) -> bool {
    device.workers().next().is_none() && memory::in_use(device, None) > UNSEEN_USE
}

/// Whether anything that could be the claim's job is on its devices. `None` if one cannot be read.
pub fn in_use(host: &Host, claim: &Claim) -> Option<bool> {
    let mut used = Some(false);
    for slot in &claim.devices {
        let Some(device) = host.gpus.device(&slot.uuid) else {
            used = None;
            continue;
        };
        // A job may run under another uid, as in a container. So the only processes that are surely
        // not this claim's are those of another user who has a claim on the device.
        let claims_here = |user| host.claims_on(device).any(|other| other.owner == user);
        let could_be_ours = |process: &GpuProcess| {
            process.owner().is_none_or(|user| user == claim.owner || !claims_here(user))
        };
        if has_unseen_use(device) || device.workers().any(could_be_ours) {
            return Some(true);
        }
        if device.hides_processes {
            used = None;
        }
    }
    used
}
