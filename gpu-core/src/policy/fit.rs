//! Whether one device can take one request.

use super::nesting::{Allocation, Scope};
use super::reason::Obstacle;
use super::untraced::Untraced;
use super::{booking, memory};
use crate::model::{
    Claim, Device, ExistingUse, Extent, Fraction, GpuProcess, Hold, Mib, Size, Slot, Terms,
    TicketBody, Uid,
};

#[derive(Clone, Debug)]
pub(super) struct Fit {
    pub slot: Slot,
    pub extent: Extent,
    /// The device with the lowest rank is chosen, and the topology decides among equals.
    pub rank: Preference,
}

impl Fit {
    pub fn lent(mut self, is_loan: bool) -> Self {
        self.rank.is_loan = is_loan;
        self
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Preference {
    /// A device with a repair pending is chosen last.
    cautioned: bool,
    /// A device that is kept for somebody else is borrowed only if need be.
    pub is_loan: bool,
    /// A stack or an adoption prefers a device that its owner already uses.
    fresh_device: bool,
    /// A device that comes earlier in `--among` is preferred.
    position: usize,
    /// A share prefers the tightest fit, which keeps idle devices whole.
    room: Mib,
}

pub(super) fn fit(scope: &Scope, device: &Device, body: &TicketBody) -> Result<Fit, Obstacle> {
    let found = fit_beside(scope, &scope.host.gpus.pooled(device), &scope.on(device), body)?;
    Ok(found.lent(check_access(scope, device, body)?))
}

/// Whether the queue lets the request have the device, and if so whether only as a loan.
pub(super) fn check_access(
    scope: &Scope,
    device: &Device,
    body: &TicketBody,
) -> Result<bool, Obstacle> {
    let kept = scope.kept(device);
    if let Some(kept) =
        kept.filter(|kept| !kept.lending.admits(&body.request.terms.timing, scope.host))
    {
        return Err(Obstacle::Kept(kept.ticket));
    }
    if body.report.declined.contains(&device.uuid) {
        return Err(Obstacle::Declined);
    }
    Ok(kept.is_some())
}

/// Judges the device as if `allocations` were all that is claimed on it.
pub(super) fn fit_beside(
    scope: &Scope,
    device: &Device,
    allocations: &[&Allocation],
    body: &TicketBody,
) -> Result<Fit, Obstacle> {
    let candidate = Candidate::new(scope, device, allocations, body);
    // The first check that fails gives the reason that the user sees.
    candidate.check_holds()?;
    candidate.check_claims()?;
    candidate.check_bookings()?;
    let available = candidate.available();
    let size = candidate.size(available)?;
    candidate.check_stack_limit(available)?;
    candidate.check_processes()?;
    candidate.check_settled()?;
    candidate.check_min_free(available)?;
    candidate.check_utilization()?;
    Ok(Fit {
        slot: Slot::on(device, size),
        extent: candidate.extent(),
        rank: candidate.preference(available),
    })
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

impl<'a> Candidate<'a> {
    fn new(
        scope: &'a Scope<'a>,
        device: &'a Device,
        allocations: &'a [&'a Allocation],
        body: &'a TicketBody,
    ) -> Self {
        let terms = &body.request.terms;
        let parent_share = scope.parent.filter(|parent| parent.extent != Extent::Whole);
        let budget = parent_share.and_then(|parent| parent.slot(device)?.mem_mib);
        let allotted = terms.existing_use == ExistingUse::Ignore;
        let divisible = device.memory.is_some() && (allotted || !device.exclusive);
        let sharing = divisible && (terms.mem.is_some() || terms.stack.is_some());
        Self { scope, device, allocations, body, terms, parent_share, budget, allotted, sharing }
    }

    /// A hold stops new claims, but does not stop a claim from being divided.
    fn check_holds(&self) -> Result<(), Obstacle> {
        let holds =
            if self.body.is_trial { &self.scope.host.holds } else { &self.body.report.holds };
        if self.scope.parent.is_none()
            && !self.terms.passes_holds
            && let Some(hold) = Hold::on(self.device, holds)
        {
            return Err(Obstacle::Hold(hold.reason.clone()));
        }
        Ok(())
    }

    fn check_claims(&self) -> Result<(), Obstacle> {
        if self.allocations.iter().all(|other| self.can_share_with(other)) {
            Ok(())
        } else {
            Err(self.claimed())
        }
    }

    fn check_bookings(&self) -> Result<(), Obstacle> {
        if !self.allotted
            && let Some(booking) = booking::in_the_way(self.scope, self.device, &self.body.request)
        {
            return Err(Obstacle::Booked { owner: booking.owner, from: booking.started });
        }
        Ok(())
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
            return Some(budget - memory::set_aside(self.allocations));
        }
        let mut all = self.allocations.to_vec();
        all.extend(self.scope.outside_on(self.device));
        memory::available(self.device, &all)
    }

    /// The memory to set aside. A request that names no size gets all of an enclosing share.
    fn size(&self, available: Option<Mib>) -> Result<Option<Mib>, Obstacle> {
        if self.sharing
            && let Some(wanted) = self.terms.mem
            && let Some(available) = available
            && let Some(capacity) = self.budget.or(self.device.capacity())
        {
            // An allotted share is recorded even if there is no room for it.
            let room = if self.allotted { capacity } else { available };
            return share(wanted, capacity, room).map(Some).ok_or_else(|| self.lacking(available));
        }
        Ok(self.budget)
    }

    /// A stack may join a device that is in use only while it is less full than `--stack` says.
    fn check_stack_limit(&self, available: Option<Mib>) -> Result<(), Obstacle> {
        if self.sharing
            && self.budget.is_none()
            && let Some(limit) = self.terms.stack
            && let Some(available) = available
            && let Some(capacity) = self.device.capacity()
            && !self.is_unused()
            && Fraction::ratio(capacity - available, capacity) >= limit
        {
            return Err(self.lacking(available));
        }
        Ok(())
    }

    fn check_processes(&self) -> Result<(), Obstacle> {
        // A nested request queues only against its siblings. Its parent's use must not block it.
        if self.scope.parent.is_some() {
            return Ok(());
        }
        let (device, terms, named) = (self.device, self.terms, self.body.request.ordered);
        let untraced = Untraced::on(device, self.allocations);
        let rest = if self.joins_own_use() { untraced.without_that_of(terms.owner) } else { None };
        let is_empty = rest.is_none() && device.workers().next().is_none();
        if !self.allotted
            && let Some(server) = device.sole_server()
            && server.owner() != Some(terms.owner)
        {
            return Err(Obstacle::Process(server.clone()));
        }
        let welcome: &[Uid] = match terms.existing_use {
            ExistingUse::Ignore => return Ok(()),
            ExistingUse::Adopt if !named && is_empty => {
                return Err(Obstacle::NothingToAdopt);
            }
            ExistingUse::Adopt => &[terms.owner],
            ExistingUse::Avoid if !self.sharing => &[],
            ExistingUse::Avoid if terms.stack.is_some() => &[terms.owner],
            ExistingUse::Avoid => return Ok(()),
        };
        use_by_others(rest.as_ref().unwrap_or(device), welcome, terms.max_used).map_or(Ok(()), Err)
    }

    fn check_settled(&self) -> Result<(), Obstacle> {
        if self.body.report.unsettled.contains(&self.device.uuid) {
            return Err(Obstacle::Unsettled);
        }
        Ok(())
    }

    fn check_min_free(&self, available: Option<Mib>) -> Result<(), Obstacle> {
        if let Some(least) = self.terms.min_free
            && let Some(available) = available
            && let Some(capacity) = self.device.capacity()
            && available < least.on(self.budget.unwrap_or(capacity))
        {
            return Err(self.lacking(available));
        }
        Ok(())
    }

    fn check_utilization(&self) -> Result<(), Obstacle> {
        if let Some(most) = self.terms.max_util
            && let Some(load) = self.device.utilization
            && load > most
        {
            return Err(Obstacle::Utilization(load));
        }
        Ok(())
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

    fn preference(&self, available: Option<Mib>) -> Preference {
        let (request, uuid, unused) = (&self.body.request, &self.device.uuid, self.is_unused());
        let position = if request.ordered {
            request.candidates.iter().position(|candidate| candidate == uuid)
        } else {
            None
        };
        let mut room = if self.sharing { available.unwrap_or_default() } else { Mib(0) };
        // Idle devices differ by a few MiB, which must not outweigh the topology.
        if unused {
            room = Mib(room.0.next_multiple_of(1024));
        }
        Preference {
            cautioned: self.scope.host.gpus.caution(uuid).is_some(),
            is_loan: false,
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

/// What makes the device busy, if the users in `welcome` are not counted.
pub(super) fn use_by_others(device: &Device, welcome: &[Uid], max_used: Size) -> Option<Obstacle> {
    let mut others = device
        .workers()
        .filter(|process| process.owner().is_none_or(|owner| !welcome.contains(&owner)));
    if let Some(process) = others.next() {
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
        process.owner().is_some_and(|owner| !welcome.contains(&owner))
            && process.memory.is_some_and(|size| size.0 > used.0 / 2)
    };
    let culprit = device.processes.iter().filter(holds_most).max_by_key(|process| process.memory);
    Some(culprit.map_or(Obstacle::Used(used), |process| Obstacle::Process(process.clone())))
}
