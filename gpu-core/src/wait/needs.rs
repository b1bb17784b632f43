//! Which GPUs a look has to read. Each reading costs the driver time, so the answer is as few as
//! could change what the waiter does.

use super::leader::Leader;
use super::waiter::{LookReason, Waiter};
use crate::model::{BootTime, ExistingUse, Host, Slot, Uuid};
use crate::probe::readings::POLL;
use std::collections::BTreeSet;

/// The GPUs whose use no claim accounts for, and which could therefore change the answer.
pub(super) fn gpus_to_watch(
    waiter: &Waiter,
    leader: Option<&Leader>,
    reason: &LookReason,
    host: &Host,
) -> BTreeSet<u32> {
    let is_for_all = *reason == LookReason::ForAll && waiter.entry.pipe.is_some();
    let is_gated = !is_for_all && waiter.gates.why_shut().is_some();
    if is_gated || matches!(reason, LookReason::Offered { .. }) {
        return BTreeSet::new();
    }
    let mut gpus: BTreeSet<u32> = faulty_gpus(host).collect();
    for device in &host.gpus.devices {
        let is_wanted = !host.is_claimed_whole(device)
            && (waiter.request().candidates.contains(&device.uuid)
                || (is_for_all && others_may_want(leader, &device.uuid)));
        if is_wanted || waiter.memory.lingering().any(|uuid| *uuid == device.uuid) {
            gpus.insert(device.index.gpu);
        }
    }
    gpus
}

/// An auditor has yet to read the tickets, and so cannot tell.
fn others_may_want(leader: Option<&Leader>, uuid: &Uuid) -> bool {
    let Some(leader) = leader else { return true };
    leader.watch.tickets.iter().any(|ticket| ticket.body.request.candidates.contains(uuid))
}

/// Whether to choose devices first and read only those. That cannot go wrong for a request for so
/// many whole devices, which cares only that they are idle. Others compare the readings.
pub(super) fn may_choose_unread(waiter: &Waiter) -> bool {
    let request = waiter.request();
    let terms = &request.terms;
    waiter.claim.is_some()
        && request.min == request.max
        && (terms.mem, terms.stack, waiter.spec.settle) == (None, None, None)
        && terms.existing_use != ExistingUse::Adopt
        && waiter.memory.lingering().next().is_none()
}

/// The GPUs on which a grant rests, each with the earliest time at which its reading may have begun.
/// CUDA skips a broken GPU and numbers the later ones anew, so those before the granted ones must
/// have been read lately too.
pub(super) fn gpus_for_grant(
    granted: &[Slot],
    host: &Host,
    since: BootTime,
) -> Vec<(u32, BootTime)> {
    let granted: BTreeSet<u32> = granted.iter().map(|slot| slot.index.gpu).collect();
    let last = granted.last().copied().unwrap_or_default();
    let gpus: BTreeSet<u32> = (0..=last).chain(faulty_gpus(host)).collect();
    gpus.into_iter()
        .map(|gpu| (gpu, if granted.contains(&gpu) { since } else { since - POLL }))
        .collect()
}

fn faulty_gpus(host: &Host) -> impl Iterator<Item = u32> {
    host.gpus.faults.iter().map(|fault| fault.index.gpu)
}
