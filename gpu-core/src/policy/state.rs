//! One device at a glance.

use super::fit::use_by_others;
use super::memory;
use super::reason::Obstacle;
use super::scope::Scope;
use crate::model::Host;
use crate::model::claim::{Claim, Extent};
use crate::model::device::{Device, GpuProcess};
use crate::model::units::{Mib, Size};
use crate::sys::Uid;
use crate::sys::process::ProcessId;

/// More than an old driver reserves, so somebody whom we cannot see is using it.
const UNSEEN_USE: Mib = Mib(1024);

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
    /// What a new share could book.
    pub available: Option<Mib>,
    /// Whoever holds a claim on it or computes on it.
    pub users: Vec<Uid>,
}

pub fn status(host: &Host, device: &Device, max_used: Size) -> Status {
    let scope = Scope::under(host, None);
    let bookings = scope.on(device);
    let whole = bookings.iter().any(|booking| booking.extent == Extent::Whole);
    let hold = host.hold_on(device).map(|hold| Obstacle::Hold(hold.reason.clone()));
    let claimed =
        Obstacle::Claimed(bookings.iter().map(|booking| booking.source.clone()).collect());
    let (state, reason) = match (bookings.is_empty(), hold) {
        (false, hold) => {
            (if whole { State::Claimed } else { State::Shared }, hold.or(Some(claimed)))
        }
        (true, Some(hold)) => (State::Maintenance, Some(hold)),
        (true, None) => match use_by_others(device, &[], max_used) {
            Some(usage) => (State::Busy, Some(usage)),
            None => {
                let caution = host.gpus.caution(&device.uuid);
                (State::Idle, caution.map(|why| Obstacle::Caution(why.into())))
            }
        },
    };
    let mut users: Vec<Uid> = bookings.iter().map(|booking| booking.owner).collect();
    users.extend(device.workers().filter_map(GpuProcess::owner));
    users.sort_unstable();
    users.dedup();
    let available =
        memory::available(device, &bookings).map(|room| if whole { Mib(0) } else { room });
    Status { state, reason, available, users }
}

/// Whether anything is on the device that its claims do not account for.
pub(crate) fn has_unclaimed_use(host: &Host, device: &Device, max_used: Size) -> bool {
    let owners: Vec<Uid> = host.claims_on(device).map(|claim| claim.owner).collect();
    if owners.is_empty() {
        return use_by_others(device, &[], max_used).is_some();
    }
    device.workers().filter_map(GpuProcess::owner).any(|user| !owners.contains(&user))
}

/// Whether memory that no running process accounts for would crowd a job nested in `parent`.
/// That is how a job looks whose memory the driver is still freeing.
pub(crate) fn has_lingering_memory(
    device: &Device,
    parent: &Claim,
    wanted: Option<Size>,
    max_used: Size,
) -> bool {
    let (Some(memory), Some(capacity)) = (device.memory, device.capacity()) else { return false };
    let running = device.processes.iter().filter(|process| process.identity.is_some());
    // Where the driver gives no figure for a process, all of the memory may be that one's.
    let Some(accounted) = running.map(|process| process.memory).sum::<Option<Mib>>() else {
        return false;
    };
    let budget = parent.slot(device).and_then(|slot| slot.mem_mib).unwrap_or(capacity);
    let needed = wanted.map_or(budget, |size| size.on(budget));
    memory.used - accounted > max_used.on(capacity) && capacity - memory.used < needed
}

/// The claim that covers a process of `owner` on a device: that of the nearest job in its
/// `lineage`, or else its owner's. A lease is likelier than another job's lock.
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
    device.workers().next().is_none() && memory::in_use(device, &[]) > UNSEEN_USE
}

/// Whether anything that could be the claim's job is on its devices. `None` if one cannot be read.
pub fn in_use(host: &Host, claim: &Claim) -> Option<bool> {
    let mut used = Some(false);
    for slot in &claim.devices {
        let Some(device) = host.gpus.device(&slot.uuid) else {
            used = None;
            continue;
        };
        // A job may run under another uid, as in a container; only another claimant's is surely not ours.
        let claims_here = |user| host.claims_on(device).any(|other| other.owner == user);
        let could_be_ours = |process: &GpuProcess| {
            process.owner().is_none_or(|user| user == claim.owner || !claims_here(user))
        };
        if has_unseen_use(device) || device.workers().any(could_be_ours) {
            return Some(true);
        }
    }
    used
}
