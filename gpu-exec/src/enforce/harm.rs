//! Whether a violation takes what another user has claimed, which is what ends a job by default.
//!
//! The processes of a nested job are left to its own supervisor. It ends that job alone, and the two
//! would otherwise each send the signal.

use gpu_core::claim::keeper;
use gpu_core::model::{Claim, ClaimId, Device, GpuProcess, Host, Index, Mib};
use gpu_core::sys::Uid;
use gpu_core::sys::process::{Identity, ProcessId};
use std::collections::BTreeSet;

/// The frameworks' caps leave out a process's context and libraries, which take less than this.
pub const CONTEXT: Mib = Mib(1024);

/// One of the job's processes on one device.
pub struct Presence<'a> {
    pub listed: &'a GpuProcess,
    pub process: &'a Identity,
    /// The claim that it was started under.
    pub claim: Option<ClaimId>,
}

impl Presence<'_> {
    /// Returns the claim of the job inside `outer` that the process belongs to, if there is one.
    fn nested_job<'a>(&self, outer: &Claim, host: &'a Host) -> Option<&'a Claim> {
        let inner = host.claim(self.claim.as_ref()?)?;
        let is_job = inner.ancestors.contains(&outer.id) && !inner.origin.is_gpu_claim();
        (is_job && keeper::supervisor_of(inner).is_some()).then_some(inner)
    }
}

/// Where the job's processes have been while no other user had a claim there.
pub type Arrivals = BTreeSet<(Index, ProcessId)>;

/// Whether another user had claimed the device before the job got there.
///
/// A share can be granted between the job's arrival and our first sight of it, but then it lists
/// the job's process as use that was there before.
pub fn came_second(
    device: &Device,
    present: &[Presence],
    claim: &Claim,
    host: &Host,
    came_first: &mut Arrivals,
) -> bool {
    came_first.retain(|(_, id)| id.is_running());
    let arrivals: Arrivals = present.iter().map(|it| (device.index, it.process.id)).collect();
    let is_claimed = others_on(device, claim, host).any(|other| !found_there(other, present));
    if !is_claimed || !came_first.is_disjoint(&arrivals) {
        came_first.extend(arrivals);
        return false;
    }
    present.iter().any(|one| one.nested_job(claim, host).is_none())
}

fn found_there(share: &Claim, present: &[Presence]) -> bool {
    share.prior_use.iter().any(|prior| present.iter().any(|one| prior.includes(one.listed)))
}

/// Returns the other users whose shares of the device do not fit beside what the job's owner uses.
///
/// On a device of 80G where bob has a share of 60G, alice's job may grow to 20G, whatever its own
/// share. What third parties use is not held against it.
pub fn deprived_by(device: &Device, present: &[Presence], claim: &Claim, host: &Host) -> Vec<Uid> {
    let Some(capacity) = device.capacity() else { return Vec::new() };
    if has_outgrown_nested_job(device, present, claim, host) {
        return Vec::new();
    }
    let mut used = Mib(0);
    for listed in &device.processes {
        if listed.owner() == Some(claim.owner) || present.iter().any(|it| it.listed == listed) {
            used = used + listed.memory.unwrap_or_default();
        }
    }
    let others: Vec<&Claim> = others_on(device, claim, host).collect();
    let mut promised = Mib(0);
    let mut holders = Vec::new();
    for other in &others {
        let is_nested = others.iter().any(|outer| other.ancestors.contains(&outer.id));
        if !is_nested && let Some(share) = share_of(other, device) {
            promised = promised + share;
            holders.push(other.owner);
        }
    }
    if used + promised > capacity { holders } else { Vec::new() }
}

/// Whether a nested job is so far above its own share that its own supervisor will end it.
fn has_outgrown_nested_job(
    device: &Device,
    present: &[Presence],
    claim: &Claim,
    host: &Host,
) -> bool {
    for inner in present.iter().filter_map(|one| one.nested_job(claim, host)) {
        let its_own = present.iter().filter(|one| one.claim.as_ref() == Some(&inner.id));
        let used: Mib = its_own.filter_map(|one| one.listed.memory).sum();
        if share_of(inner, device).is_some_and(|share| used >= share + CONTEXT) {
            return true;
        }
    }
    false
}

/// Whether another user has a claim on one of this claim's devices.
pub fn has_neighbour(claim: &Claim, host: &Host) -> bool {
    let others = host.claims.iter().filter(|other| other.owner != claim.owner);
    let mut slots = others.flat_map(|other| &other.devices);
    slots.any(|slot| claim.devices.iter().any(|own| own.uuid == slot.uuid))
}

/// Lists other users' claims on the device, apart from those that may yet be withdrawn.
fn others_on<'a>(
    device: &Device,
    claim: &Claim,
    host: &'a Host,
) -> impl Iterator<Item = &'a Claim> {
    host.claims_on(device).filter(|other| other.owner != claim.owner && !other.tentative)
}

fn share_of(claim: &Claim, device: &Device) -> Option<Mib> {
    claim.slot(device)?.mem_mib
}
