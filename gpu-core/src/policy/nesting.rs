//! The part of the host that a request competes in: all of it, or one claim to divide.
//!
//! A stack that names no size sets no memory aside, so the shares inside it draw on the same memory
//! as the shares beside it. Each side therefore counts the other's. Say that such a stack on an 80G
//! device has a share of 50G inside it. A share outside it can then have 30G, and if it takes 20G,
//! only 10G are left for another inside.

use super::keep::Lending;
use crate::model::{
    Claim, ClaimId, ClaimTiming, Device, Extent, Fingerprint, Fraction, Host, Mib, PriorUse,
    Request, Slot, TicketId, Uid, Uuid,
};
use jiff::Timestamp;
use std::collections::BTreeMap;

#[derive(Clone)]
pub(super) struct Scope<'a> {
    pub host: &'a Host,
    pub parent: Option<&'a Claim>,
    pub allocations: Vec<Allocation>,
    /// Where the parent is a stack of no size, the shares outside it that draw on the same memory.
    outside: Vec<Allocation>,
    pub kept: Vec<Kept>,
    /// The claims that earlier tickets ask to yield.
    pub yielding: Vec<ClaimId>,
    summaries: Vec<Summary>,
}

#[derive(Clone)]
pub(super) struct Kept {
    device: Uuid,
    pub ticket: TicketId,
    pub lending: Lending,
}

/// Enough about one device to count those that a ticket could hope for.
#[derive(Clone)]
struct Summary {
    is_kept: bool,
    /// Some claim has the whole of it.
    is_taken: bool,
    /// When the oldest such claim began that is not pre-emptible.
    taken_since: Option<Timestamp>,
}

/// One device's part in a claim, or in a grant that an earlier ticket is about to get.
#[derive(Clone)]
pub(super) struct Allocation {
    pub occupant: Occupant,
    pub owner: Uid,
    pub extent: Extent,
    pub slot: Slot,
    /// For a stack of no size, the total of the shares inside it.
    pub inside: Mib,
    pub started: Timestamp,
    /// When it will have gone, if that is known.
    pub end: Option<Timestamp>,
    pub timing: ClaimTiming,
    pub filling: bool,
    pub prior: Option<PriorUse>,
    pub group: Option<Fingerprint>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Occupant {
    Claim(ClaimId),
    Ticket(TicketId),
}

/// The nearest ancestor that is still live.
pub fn live_parent<'a>(host: &'a Host, owner: Uid, ancestors: &[ClaimId]) -> Option<&'a Claim> {
    live_ancestors(host, owner, ancestors).next()
}

/// The nearest comes first. Only its owner and root may divide a claim.
fn live_ancestors<'a>(
    host: &'a Host,
    owner: Uid,
    ancestors: &[ClaimId],
) -> impl Iterator<Item = &'a Claim> {
    let live = ancestors.iter().rev().filter_map(|id| host.claim(id).or_else(|| host.booking(id)));
    live.filter(move |parent| !parent.tentative && (parent.owner == owner || owner.is_root()))
}

fn is_sizeless_stack(claim: &Claim) -> bool {
    claim.extent == Extent::Stack && claim.mem_mib().is_none()
}

/// Whether nothing but stacks of no size lie between a claim and this one.
fn is_inside(host: &Host, claim: &Claim, stack: &Claim) -> bool {
    let around = live_ancestors(host, claim.owner, &claim.ancestors);
    around.take_while(|it| is_sizeless_stack(it)).any(|it| it.id == stack.id)
}

/// The claim whose memory this one draws on, or `None` for the host's.
fn source_of_memory<'a>(host: &'a Host, claim: &Claim) -> Option<&'a ClaimId> {
    let mut around = live_ancestors(host, claim.owner, &claim.ancestors);
    around.find(|it| !is_sizeless_stack(it)).map(|it| &it.id)
}

impl Allocation {
    fn all_of<'a>(host: &'a Host, claim: &'a Claim) -> impl Iterator<Item = Self> {
        let nested = if is_sizeless_stack(claim) { &host.claims[..] } else { &[] };
        let inside = move |slot: &Slot| {
            let slots =
                nested.iter().filter(|it| is_inside(host, it, claim)).flat_map(|it| &it.devices);
            slots.filter(|it| it.uuid == slot.uuid).filter_map(|it| it.mem_mib).sum()
        };
        claim.devices.iter().map(move |slot| Self {
            occupant: Occupant::Claim(claim.id.clone()),
            owner: claim.owner,
            extent: claim.extent,
            slot: slot.clone(),
            inside: inside(slot),
            started: claim.started,
            end: claim.expected_end(host.now),
            timing: claim.timing,
            filling: claim.filling_until.is_some_and(|until| until > host.now),
            prior: claim.prior_use.iter().find(|prior| prior.uuid == slot.uuid).cloned(),
            group: claim.group,
        })
    }
}

impl<'a> Scope<'a> {
    pub fn of(host: &'a Host, request: &Request) -> Self {
        Self::under(host, live_parent(host, request.terms.owner, &request.ancestors))
    }

    pub fn under(host: &'a Host, parent: Option<&'a Claim>) -> Self {
        let divides_parent = |claim: &&Claim| {
            live_parent(host, claim.owner, &claim.ancestors).map(|found| &found.id)
                == parent.map(|parent| &parent.id)
        };
        let allocations_of = |is_wanted: &dyn Fn(&&Claim) -> bool| {
            let claims = host.claims.iter().filter(is_wanted);
            claims.flat_map(|claim| Allocation::all_of(host, claim)).collect()
        };
        let mut outside = Vec::new();
        if let Some(stack) = parent.filter(|parent| is_sizeless_stack(parent)) {
            outside = allocations_of(&|claim| {
                claim.mem_mib().is_some()
                    && source_of_memory(host, claim) == source_of_memory(host, stack)
                    && !is_inside(host, claim, stack)
            });
        }
        let allocations = allocations_of(&divides_parent);
        let (kept, yielding, summaries) = Default::default();
        Self { host, parent, allocations, outside, kept, yielding, summaries }.recounted()
    }

    /// The scope when it had only so many allocations and kept devices.
    pub fn as_it_was(&self, allocations: usize, kept: usize) -> Self {
        let (allocations, kept) =
            (self.allocations[..allocations].into(), self.kept[..kept].into());
        let (outside, yielding, summaries) = (self.outside.clone(), Vec::new(), Vec::new());
        Self { allocations, outside, kept, yielding, summaries, ..*self }.recounted()
    }

    pub fn allocate(&mut self, allocations: impl IntoIterator<Item = Allocation>) {
        self.allocations.extend(allocations);
        self.recount();
    }

    pub fn keep(&mut self, devices: &[Uuid], ticket: TicketId, lending: Lending) {
        self.kept.extend(devices.iter().map(|uuid| Kept { device: uuid.clone(), ticket, lending }));
        self.recount();
    }

    fn recounted(mut self) -> Self {
        self.recount();
        self
    }

    fn recount(&mut self) {
        let summary = |device| {
            let mut whole = self.on(device);
            whole.retain(|allocation| allocation.extent == Extent::Whole);
            let firm = whole.iter().filter(|allocation| !allocation.timing.preemptible);
            Summary {
                is_kept: self.kept(device).is_some(),
                is_taken: !whole.is_empty(),
                taken_since: firm.map(|allocation| allocation.started).min(),
            }
        };
        self.summaries = self.devices().map(summary).collect();
    }

    /// How many devices are not taken whole. Kept ones count only for a request that `may_borrow`.
    pub fn free_devices(&self, may_borrow: bool) -> usize {
        self.summaries.iter().filter(|it| !it.is_taken && (may_borrow || !it.is_kept)).count()
    }

    /// The same, if every pre-emptible claim yielded. It is zero where there is none.
    pub fn free_devices_after_yielding(&self, may_borrow: bool) -> usize {
        if self.allocations.iter().all(|allocation| !allocation.timing.preemptible) {
            return 0;
        }
        let open = self.summaries.iter().filter(|it| may_borrow || !it.is_kept);
        open.filter(|it| it.taken_since.is_none()).count()
    }

    /// How many devices are neither kept, nor taken whole by a claim as old as `turn`.
    pub fn open_devices(&self, turn: Timestamp) -> usize {
        let open = self.summaries.iter().filter(|it| !it.is_kept);
        open.filter(|it| it.taken_since.is_none_or(|since| since > turn)).count()
    }

    /// A booking has nothing to divide until it is among the claims.
    fn includes(&self, device: &Device) -> bool {
        self.parent.is_none_or(|parent| {
            let is_in_effect = !parent.is_booking() || self.host.claim(&parent.id).is_some();
            is_in_effect && parent.slot(device).is_some()
        })
    }

    fn devices(&self) -> impl Iterator<Item = &'a Device> {
        self.host.gpus.devices.iter().filter(|device| self.includes(device))
    }

    pub fn candidates(&self, request: &Request) -> impl Iterator<Item = &'a Device> {
        let present = request.candidates.iter().filter_map(|uuid| self.host.gpus.device(uuid));
        present.filter(|device| self.includes(device))
    }

    /// What is allocated on the device, or on another that has the same memory.
    pub fn on(&self, device: &Device) -> Vec<&Allocation> {
        let is_here = |uuid| device.is(uuid) || self.is_in_pool_of(device, uuid);
        self.allocations.iter().filter(|allocation| is_here(&allocation.slot.uuid)).collect()
    }

    /// The shares outside this scope that draw on the device's memory too.
    pub fn outside_on(&self, device: &Device) -> impl Iterator<Item = &Allocation> {
        self.outside.iter().filter(|allocation| device.is(&allocation.slot.uuid))
    }

    fn is_in_pool_of(&self, device: &Device, uuid: &Uuid) -> bool {
        device.mig_parent.is_some() && self.host.gpus.have_same_memory(&device.uuid, uuid)
    }

    /// The last word on a device counts.
    pub fn kept(&self, device: &Device) -> Option<&Kept> {
        self.kept
            .iter()
            .rfind(|kept| kept.device == device.uuid || self.is_in_pool_of(device, &kept.device))
    }

    /// How many GPUs each user has in claims that are `preemptible`, or in those that are not.
    /// Shares are added up, and the sum is rounded down.
    pub fn whole_gpus_by_user(&self, preemptible: bool) -> BTreeMap<Uid, u64> {
        let whole = u64::from(Fraction::WHOLE.0);
        let mut parts = BTreeMap::<_, u64>::new();
        for allocation in self.allocations.iter().filter(|it| it.timing.preemptible == preemptible)
        {
            *parts.entry((allocation.owner, &allocation.slot.uuid)).or_default() +=
                u64::from(allocation.slot.fraction().0);
        }
        let mut sums = BTreeMap::<Uid, u64>::new();
        for ((owner, _), part) in parts {
            *sums.entry(owner).or_default() += part.min(whole);
        }
        sums.into_iter().map(|(owner, sum)| (owner, sum / whole)).collect()
    }
}
