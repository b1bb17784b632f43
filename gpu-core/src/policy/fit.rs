//! Whether one device can take one request.

use super::obstacle::Obstacle;
use super::scope::{Allocation, Scope, set_aside};
use super::untraced::Untraced;
use super::{memory, stay};
use crate::model::{
    Claim, Device, ExistingUse, Extent, Fraction, GpuProcess, Hold, Memory, Mib, Role, Size, Slot,
    Terms, TicketBody, Uid,
};
use jiff::Timestamp;
use std::cmp::Reverse;

#[derive(Clone, Debug)]
pub(super) struct Fit {
    pub slot: Slot,
    pub extent: Extent,
    /// The device with the lowest rank is chosen, and the topology decides among equals.
    pub rank: Preference,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Preference {
    /// Whoever may have a device that is on hold takes it only if need be.
    is_held: bool,
    /// A device with a repair pending is chosen last.
    cautioned: bool,
    /// A device that is kept for somebody else is borrowed only if need be.
    pub is_loan: bool,
    /// A device on which the job would run into no booking is preferred, and then a later booking.
    pub runs_into: Option<Reverse<Timestamp>>,
    /// A stack or an adoption prefers a device that its owner already uses.
    fresh_device: bool,
    /// A device that comes earlier in `--among` is preferred.
    position: usize,
    /// A share prefers the tightest fit, which keeps idle devices whole.
    room: Mib,
}

pub(super) fn fit(scope: &Scope, device: &Device, body: &TicketBody) -> Result<Fit, Obstacle> {
    let allocations = scope.met_by(&body.request, device);
    let mut found = fit_beside(scope, &scope.host.gpus.pooled(device), &allocations, body)?;
    found.rank.is_loan = check_access(scope, device, body)?;
    Ok(found)
}

/// Whether the queue lets the request have the device, and if so whether only as a loan.
pub(super) fn check_access(
    scope: &Scope,
    device: &Device,
    body: &TicketBody,
) -> Result<bool, Obstacle> {
    let kept = scope.kept(device);
    let timing = &body.request.terms.timing;
    if let Some(kept) = kept.filter(|kept| !kept.lending.admits(timing, scope.host, scope.start)) {
        return Err(Obstacle::Kept(kept.ticket));
    }
    if let Some(waiter) = scope.contested.get(&device.uuid).filter(|_| timing.preemptible) {
        return Err(Obstacle::Kept(*waiter));
    }
    if body.report.declined.contains(&device.uuid) {
        return Err(Obstacle::Declined);
    }
    Ok(kept.is_some())
}

/// How the request would fit once the jobs of `leaving` have left the device.
pub(super) fn fit_without(
    scope: &Scope,
    device: &Device,
    leaving: &[&Allocation],
    body: &TicketBody,
) -> Option<Fit> {
    let mut staying = scope.met_by(&body.request, device);
    staying.retain(|other| !leaving.iter().any(|gone| std::ptr::eq(*gone, *other)));
    let device = &*scope.host.gpus.pooled(device);
    let was_just_released = leaving.is_empty()
        && staying.is_empty()
        && body.report.recently_claimed.contains(&device.uuid);
    let may_be_of = |process: &GpuProcess, job: &Allocation| {
        memory::may_be_of(process, job.owner, job.extent)
            && !job.claim().is_some_and(|id| scope.host.is_bystander(process, id))
    };
    let device = if was_just_released || !leaving.is_empty() {
        &memory::vacated(device, |process| {
            was_just_released || leaving.iter().any(|job| may_be_of(process, job))
        })
    } else {
        device
    };
    fit_beside(scope, device, &staying, body).ok()
}

/// Judges the device as if `allocations` were all that is claimed on it.
fn fit_beside(
    scope: &Scope,
    device: &Device,
    allocations: &[&Allocation],
    body: &TicketBody,
) -> Result<Fit, Obstacle> {
    let terms = &body.request.terms;
    let parent_share = scope.parent.filter(|parent| parent.extent != Extent::Whole);
    let budget = parent_share.and_then(|parent| parent.slot(device)?.mem_mib);
    let allotted = terms.existing_use == ExistingUse::Ignore;
    let divisible = device.memory.is_some() && (allotted || !device.exclusive);
    let sharing = divisible && (terms.mem.is_some() || terms.stack.is_some());
    Candidate { scope, device, allocations, body, terms, parent_share, budget, allotted, sharing }
        .judge()
}

/// One device, as one request sees it.
struct Candidate<'a> {
    scope: &'a Scope<'a>,
    device: &'a Device,
    allocations: &'a [&'a Allocation],
    body: &'a TicketBody,
    terms: &'a Terms,
    /// The enclosing claim, if it has only a part of the device.
    parent_share: Option<&'a Claim>,
    /// The memory of that part, which is then all that there is to divide.
    budget: Option<Mib>,
    /// A scheduler has given the device to the job, which will run whatever we decide.
    allotted: bool,
    /// The request wants a part of the device, and the device can be divided.
    sharing: bool,
}

impl Candidate<'_> {
    /// The first obstacle that is found is the reason that the user sees.
    fn judge(&self) -> Result<Fit, Obstacle> {
        let Self { scope, device, body, terms, .. } = *self;
        // A hold stops new claims, but does not stop a claim from being divided.
        if scope.parent.is_none()
            && !terms.passes_holds
            && let Some(hold) = self.hold()
        {
            return Err(Obstacle::Hold(hold.reason.clone()));
        }
        if !self.allocations.iter().all(|other| self.can_share_with(other)) {
            return Err(self.claimed());
        }
        let mut slot = Slot::on(device, None);
        stay::admit(scope, &body.request, std::slice::from_ref(&slot))?;
        let available = self.available();
        slot.mem_mib = self.size(available)?;
        self.check_processes()?;
        if body.report.unsettled.contains(&device.uuid) {
            return Err(Obstacle::Unsettled);
        }
        if let Some(least) = terms.min_free
            && let Some((available, capacity)) = available.zip(device.capacity())
            && available < least.on(self.budget.unwrap_or(capacity))
        {
            return Err(self.lacking(available));
        }
        if let Some((load, most)) = device.utilization.zip(terms.max_util)
            && load > most
        {
            return Err(Obstacle::Utilization(load));
        }
        Ok(Fit { extent: self.extent(), rank: self.preference(&slot, available), slot })
    }

    fn can_share_with(&self, other: &Allocation) -> bool {
        if !self.sharing || other.extent == Extent::Whole {
            return false;
        }
        // Inside a share or a stack, a claim that names no size takes all of it.
        let both_have_sizes = self.terms.mem.is_some() && other.slot.mem_mib.is_some();
        if self.parent_share.is_some() && !both_have_sizes {
            return false;
        }
        let either_stacks = self.terms.stack.is_some() || other.extent == Extent::Stack;
        !either_stacks || other.owner == self.terms.owner
    }

    /// The memory that is left for this request, if the device has memory of its own.
    fn available(&self) -> Option<Mib> {
        if let Some(budget) = self.budget {
            return Some(budget - set_aside(self.allocations));
        }
        let mut all = self.allocations.to_vec();
        all.extend(self.scope.outside_on(self.device));
        memory::available(self.device, &all)
    }

    /// The memory to set aside. A request that names no size gets all of an enclosing share.
    fn size(&self, available: Option<Mib>) -> Result<Option<Mib>, Obstacle> {
        let capacity = self.budget.or(self.device.capacity());
        let Some((available, capacity)) = available.zip(capacity).filter(|_| self.sharing) else {
            return Ok(self.budget);
        };
        // A stack may join a device that is in use only while it is less full than `--stack` says.
        if let Some(limit) = self.terms.stack
            && self.budget.is_none()
            && !self.is_unused()
            && Fraction::ratio(capacity - available, capacity) >= limit
        {
            return Err(self.lacking(available));
        }
        let Some(wanted) = self.terms.mem else { return Ok(self.budget) };
        // An allotted share is recorded even if there is no room for it.
        let room = if self.allotted { capacity } else { available };
        share(wanted, capacity, room).map(Some).ok_or_else(|| self.lacking(available))
    }

    fn check_processes(&self) -> Result<(), Obstacle> {
        let Self { device, terms, .. } = *self;
        if self.allotted {
            return Ok(());
        }
        // A nested request queues only against its siblings, and its parent's use must not block it.
        // But nobody has yet looked at what runs on a device that a booking has got.
        if let Some(parent) = self.scope.parent {
            let is_first = parent.is_booking() && self.allocations.is_empty();
            let used = use_by_others(device, Some(parent.owner), terms.max_used);
            return used.filter(|_| is_first).map_or(Ok(()), Err);
        }
        let untraced = Untraced::on(device, self.allocations);
        let rest = if self.joins_own_use() { untraced.without_that_of(terms.owner) } else { None };
        let is_empty = rest.is_none() && device.workers().next().is_none();
        if let Some(server) = device.sole_server()
            && server.owner() != Some(terms.owner)
        {
            return Err(Obstacle::Process(server.clone()));
        }
        if terms.existing_use == ExistingUse::Adopt {
            if is_empty && !self.body.request.ordered {
                return Err(Obstacle::NothingToAdopt);
            }
        } else if self.sharing && terms.stack.is_none() {
            return Ok(());
        }
        let is_own_welcome = self.sharing || terms.existing_use == ExistingUse::Adopt;
        let welcome = is_own_welcome.then_some(terms.owner);
        use_by_others(rest.as_ref().unwrap_or(device), welcome, terms.max_used).map_or(Ok(()), Err)
    }

    fn extent(&self) -> Extent {
        if let Some(parent) = self.parent_share {
            parent.extent
        } else if !self.sharing {
            Extent::Whole
        } else if self.terms.stack.is_some() {
            Extent::Stack
        } else {
            Extent::Share
        }
    }

    fn hold(&self) -> Option<&Hold> {
        let Self { scope, device, body, .. } = *self;
        Hold::on(device, if body.is_trial { &scope.host.holds } else { &body.report.holds })
    }

    fn preference(&self, slot: &Slot, available: Option<Mib>) -> Preference {
        let unused = self.is_unused();
        let listed =
            if self.body.request.ordered { &self.body.request.candidates[..] } else { &[] };
        let position = listed.iter().position(|uuid| *uuid == self.device.uuid);
        let mut room = if self.sharing { available.unwrap_or_default() } else { Mib(0) };
        // Idle devices differ by a few MiB, which must not outweigh the topology.
        if unused {
            room = Mib(room.0.next_multiple_of(1024));
        }
        Preference {
            is_held: self.hold().is_some(),
            cautioned: self.device.caution.is_some(),
            is_loan: false,
            runs_into: stay::runs_into(self.scope, &self.body.request, slot).map(Reverse),
            fresh_device: unused && self.joins_own_use(),
            position: position.unwrap_or_default(),
            room,
        }
    }

    fn joins_own_use(&self) -> bool {
        self.terms.stack.is_some() || self.terms.existing_use == ExistingUse::Adopt
    }

    fn is_unused(&self) -> bool {
        self.allocations.is_empty() && self.device.workers().next().is_none()
    }

    fn claimed(&self) -> Obstacle {
        Obstacle::Claimed(self.allocations.iter().map(|other| other.occupant.clone()).collect())
    }

    /// Blames a lack of memory on the device's claims, if it has any.
    fn lacking(&self, available: Mib) -> Obstacle {
        if self.allocations.is_empty() { Obstacle::Memory(available) } else { self.claimed() }
    }
}

/// The size of a share, or `None` if it does not fit.
///
/// A percentage may come out short, by up to 1% of the device and a tenth of itself. Otherwise the
/// few MiB that a driver uses would keep two halves from ever fitting. If 8000M has 3990M
/// available, 50% gets those 3990M, but a request for 4000M waits.
fn share(wanted: Size, capacity: Mib, available: Mib) -> Option<Mib> {
    let size = wanted.on(capacity).max(Mib(1));
    let slack = match wanted {
        Size::Millionths(_) => Fraction::percent(1).of(capacity).min(Mib(size.0 / 10)),
        Size::Mib(_) => Mib(0),
    };
    (size <= available + slack).then_some(size.min(available))
}

/// What makes the device busy, if the use of the `welcome` user is not counted.
pub(super) fn use_by_others(
    device: &Device,
    welcome: Option<Uid>,
    max_used: Size,
) -> Option<Obstacle> {
    if let Some(process) = device.workers().find(|it| welcome.is_none() || it.owner() != welcome) {
        return Some(Obstacle::Process(process.clone()));
    }
    // Where the driver gives no figure per process, the memory may well be the welcome user's.
    let unmeasured = device.workers().any(|process| !process.is_measured());
    let used = memory::in_use(device, welcome);
    if unmeasured || used <= max_used.on(device.capacity()?) {
        return None;
    }
    // A service that has loaded a model is worth naming.
    let holds_most = |process: &&GpuProcess| {
        let is_excused = process.role == Role::MpsServer
            || (process.is_of_the_desktop() && process.memory <= Some(Memory::DESKTOP));
        !is_excused
            && process.owner().is_some_and(|owner| welcome != Some(owner))
            && process.memory.is_some_and(|size| size.0 > used.0 / 2)
    };
    let culprit = device.processes.iter().filter(holds_most).max_by_key(|process| process.memory);
    Some(Obstacle::Used(used, culprit.cloned()))
}
