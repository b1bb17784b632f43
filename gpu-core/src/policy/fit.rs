//! Whether one device can take one request.

use super::memory;
use super::nesting::{Allocation, Scope};
use super::reason::Obstacle;
use crate::model::Hold;
use crate::model::claim::{Extent, Slot};
use crate::model::device::Device;
use crate::model::process::Uid;
use crate::model::request::{ExistingUse, Terms};
use crate::model::ticket::TicketBody;
use crate::model::units::{Fraction, Mib, Size};

#[derive(Clone, Debug)]
pub(super) struct Fit {
    pub slot: Slot,
    pub extent: Extent,
    /// Lower is better. The topology decides among equals.
    pub rank: Preference,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Preference {
    /// A device with a repair pending is chosen last.
    cautioned: bool,
    /// A stack or an adoption prefers a device that its owner already uses.
    fresh_device: bool,
    position: usize,
    /// A share prefers the tightest fit, which keeps idle devices whole.
    room: Mib,
}

pub(super) fn fit(scope: &Scope, device: &Device, body: &TicketBody) -> Result<Fit, Obstacle> {
    let found = fit_beside(scope, device, &scope.on(device), body)?;
    if let Some(ticket) = scope.kept_for(device) {
        return Err(Obstacle::Kept(ticket));
    }
    if body.outlook.declined.contains(&device.uuid) {
        return Err(Obstacle::Declined);
    }
    Ok(found)
}

/// Judges the device as if `allocations` were all that is claimed on it.
pub(super) fn fit_beside(
    scope: &Scope,
    device: &Device,
    allocations: &[&Allocation],
    body: &TicketBody,
) -> Result<Fit, Obstacle> {
    let (request, terms) = (&body.request, &body.request.terms);
    let nested = scope.parent.is_some();
    let holds = body.outlook.holds.as_ref().unwrap_or(&scope.host.holds);
    if !nested
        && !terms.passes_holds
        && let Some(hold) = Hold::on(device, holds)
    {
        return Err(Obstacle::Hold(hold.reason.clone()));
    }
    let claimed = || {
        Obstacle::Claimed(
            allocations.iter().map(|allocation| allocation.occupant.clone()).collect(),
        )
    };
    let parent_share = scope.parent.filter(|parent| parent.extent != Extent::Whole);
    // A scheduler's job runs whatever we decide, so its share is booked whatever the room.
    let allotted = terms.existing_use == ExistingUse::Ignore;
    let divisible = device.memory.is_some() && (allotted || !device.exclusive);
    let sharing = divisible && (terms.mem.is_some() || terms.stack.is_some());
    let excludes = |allocation: &&Allocation| match allocation.extent {
        Extent::Whole => true,
        Extent::Stack if allocation.owner != terms.owner => true,
        // Booking nothing inside a stack means taking all of it.
        _ if parent_share.is_some()
            && (terms.mem.is_none() || allocation.slot.mem_mib.is_none()) =>
        {
            true
        }
        _ => !sharing || (terms.stack.is_some() && allocation.owner != terms.owner),
    };
    if allocations.iter().any(excludes) {
        return Err(claimed());
    }

    let budget = parent_share.and_then(|parent| parent.slot(device)?.mem_mib);
    let available = match budget {
        Some(budget) => Some(budget - memory::booked(allocations)),
        None => memory::available(device, allocations),
    };
    let lacking =
        |available| if allocations.is_empty() { Obstacle::Memory(available) } else { claimed() };
    let mut size = budget;
    if let (Some(available), Some(capacity)) = (available, budget.or(device.capacity())) {
        if sharing && let Some(mem) = terms.mem {
            let room = if allotted { capacity } else { available };
            size = Some(share(mem, capacity, room).ok_or_else(|| lacking(available))?);
        }
        if sharing
            && budget.is_none()
            && let Some(below) = terms.stack
        {
            let in_use = !allocations.is_empty() || device.workers().next().is_some();
            if in_use && Fraction::ratio(capacity - available, capacity) >= below {
                return Err(lacking(available));
            }
        }
    }
    // A nested request queues only against its siblings: its parent's own use must not block it.
    if !nested {
        check_use(device, terms, sharing, request.ordered)?;
    }
    if body.outlook.unsettled.contains(&device.uuid) {
        return Err(Obstacle::Unsettled);
    }
    if let (Some(least), Some(available), Some(capacity)) =
        (terms.min_free, available, device.capacity())
        && available < least.on(budget.unwrap_or(capacity))
    {
        return Err(lacking(available));
    }
    if let Some(load) =
        device.utilization.filter(|load| terms.max_util.is_some_and(|most| *load > most))
    {
        return Err(Obstacle::Utilization(load));
    }

    let extent = match (parent_share, sharing, terms.stack) {
        (Some(parent), ..) => parent.extent,
        (None, false, _) => Extent::Whole,
        (None, true, None) => Extent::Share,
        (None, true, Some(_)) => Extent::Stack,
    };
    let unused = allocations.is_empty() && device.workers().next().is_none();
    let position = || request.candidates.iter().position(|uuid| *uuid == device.uuid);
    let rank = Preference {
        cautioned: scope.host.gpus.caution(&device.uuid).is_some(),
        fresh_device: unused && (terms.stack.is_some() || terms.existing_use == ExistingUse::Adopt),
        position: request.ordered.then(position).flatten().unwrap_or_default(),
        room: match available {
            _ if !sharing => Mib(0),
            // Idle devices differ by a few MiB, which must not outweigh the topology.
            Some(room) if unused => Mib(room.0.next_multiple_of(1024)),
            room => room.unwrap_or_default(),
        },
    };
    Ok(Fit { slot: Slot::on(device, size), extent, rank })
}

/// What to book. A percentage may come out up to 1% of the device short, or the few MiB that a
/// driver uses would keep two halves from ever fitting.
fn share(wanted: Size, capacity: Mib, available: Mib) -> Option<Mib> {
    let size = wanted.on(capacity).max(Mib(1));
    let slack = match wanted {
        Size::Millionths(_) => Fraction::percent(1).of(capacity).min(Mib(size.0 / 10)),
        Size::Mib(_) => Mib(0),
    };
    (size <= available + slack).then_some(size.min(available))
}

fn check_use(device: &Device, terms: &Terms, sharing: bool, named: bool) -> Result<(), Obstacle> {
    let welcome: &[Uid] = match terms.existing_use {
        ExistingUse::Ignore => return Ok(()),
        ExistingUse::Adopt if !named && device.workers().next().is_none() => {
            return Err(Obstacle::NothingToAdopt);
        }
        ExistingUse::Adopt => &[terms.owner],
        ExistingUse::Avoid if !sharing => &[],
        ExistingUse::Avoid if terms.stack.is_some() => &[terms.owner],
        ExistingUse::Avoid => return Ok(()),
    };
    use_by_others(device, welcome, terms.max_used).map_or(Ok(()), Err)
}

/// What makes the device busy, if the users in `welcome` are not counted.
pub(super) fn use_by_others(device: &Device, welcome: &[Uid], max_used: Size) -> Option<Obstacle> {
    let mut others = device
        .workers()
        .filter(|process| process.owner().is_none_or(|owner| !welcome.contains(&owner)));
    if let Some(process) = others.next() {
        return Some(Obstacle::Process(process.clone()));
    }
    // Where the driver gives no figure per process, the memory may well be the welcome user's.
    let unmeasured = device.workers().any(|process| process.memory.is_none());
    let used = memory::in_use(device, welcome);
    (!unmeasured && used > max_used.on(device.capacity()?)).then_some(Obstacle::Used(used))
}
