//! One device at a glance.

use super::fit::use_by_others;
use super::memory;
use super::obstacle::Obstacle;
use super::scope::Scope;
use super::untraced::Untraced;
use crate::model::{Claim, Device, Extent, GpuProcess, Host, Mib, Size, Uid};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Idle,
    Claimed,
    Shared,
    Busy,
    Maintenance,
    Error,
}

impl State {
    pub const ALL: [Self; 6] =
        [Self::Idle, Self::Claimed, Self::Shared, Self::Busy, Self::Maintenance, Self::Error];

    pub fn name(self) -> &'static str {
        match self {
            Self::Idle => "idle",
            Self::Claimed => "claimed",
            Self::Shared => "shared",
            Self::Busy => "busy",
            Self::Maintenance => "maintenance",
            Self::Error => "error",
        }
    }
}

pub struct Status {
    pub state: State,
    pub reason: Option<Obstacle>,
    /// The memory that a new share could have.
    pub available: Option<Mib>,
    /// Whoever has a claim on it or computes on it.
    pub users: Vec<Uid>,
}

pub fn status(host: &Host, device: &Device, max_used: Size) -> Status {
    let scope = Scope::under(host, None);
    let device = &*host.gpus.pooled(device);
    let allocations = scope.on(device);
    let whole = allocations.iter().any(|allocation| allocation.extent == Extent::Whole);
    let hold = host.hold_on(device).map(|hold| Obstacle::Hold(hold.reason.clone()));
    let claimed = Obstacle::Claimed(
        allocations.iter().map(|allocation| allocation.occupant.clone()).collect(),
    );
    let (state, reason) = if !allocations.is_empty() {
        (if whole { State::Claimed } else { State::Shared }, hold.or(Some(claimed)))
    } else if hold.is_some() {
        (State::Maintenance, hold)
    } else if let Some(usage) = use_by_others(device, None, max_used) {
        (State::Busy, Some(usage))
    } else if let Some(server) = device.sole_server() {
        (State::Busy, Some(Obstacle::Process(server.clone())))
    } else {
        (State::Idle, device.caution.clone().map(Obstacle::Caution))
    };
    let mut users: Vec<Uid> = allocations.iter().map(|allocation| allocation.owner).collect();
    users.extend(device.workers().filter_map(GpuProcess::owner));
    users.sort_unstable();
    users.dedup();
    let available =
        memory::available(device, &allocations).map(|room| if whole { Mib(0) } else { room });
    Status { state, reason, available, users }
}

/// Whether anything is on the device that its claims do not account for.
pub(crate) fn has_unclaimed_use(host: &Host, device: &Device, max_used: Size) -> bool {
    let owners: Vec<Uid> = host.claims_on(device).map(|claim| claim.owner).collect();
    if owners.is_empty() {
        return use_by_others(device, None, max_used).is_some();
    }
    let is_stranger = |it: &&GpuProcess| it.owner().is_some_and(|user| !owners.contains(&user));
    device.workers().filter(is_stranger).any(|process| {
        let scope = Scope::under(host, None);
        !Untraced::on(device, &scope.on(device)).is_of_a_share(process)
    })
}

/// Whether memory that no running process accounts for would crowd a job nested in `parent`.
/// That is how a job looks whose memory the driver is still freeing.
pub(crate) fn has_lingering_memory(
    device: &Device,
    parent: &Claim,
    wanted: Option<Size>,
    max_used: Size,
) -> bool {
    let (Some(memory), Some(capacity), Some(ownerless)) =
        (device.memory, device.capacity(), device.ownerless_memory())
    else {
        return false;
    };
    let budget = parent.slot(device).and_then(|slot| slot.mem_mib).unwrap_or(capacity);
    let needed = wanted.map_or(budget, |size| size.on(budget));
    ownerless > max_used.on(capacity) && capacity - memory.used < needed
}
