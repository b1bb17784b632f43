//! The part of the host that a request competes in: all of it, or one claim to divide.
//!
//! A stack that names no size sets no memory aside, so the shares inside it draw on the same memory
//! as the shares beside it. Each side therefore counts the other's. Say that such a stack on an 80G
//! device has a share of 50G inside it. A share outside it can then have 30G, and if it takes 20G,
//! only 10G are left for another inside.

use super::due::Lending;
use super::obstacle::Occupant;
use crate::model::{
    Claim, ClaimId, ClaimTiming, Device, Extent, Fingerprint, Host, Mib, PriorUse, Request, Slot,
    TicketId, Uid, Uuid,
};
use jiff::Timestamp;
use std::collections::BTreeMap;

#[derive(Clone)]
pub(crate) struct Scope<'a> {
    pub host: &'a Host,
    pub parent: Option<&'a Claim>,
    /// When a request would start: now, or once its victims have yielded.
    pub start: Timestamp,
    pub allocations: Vec<Allocation>,
    /// Where the parent is a stack of no size, the shares outside it that draw on the same memory.
    outside: Vec<Allocation>,
    pub kept: Vec<Kept>,
    /// The claims that earlier tickets ask to yield.
    pub yielding: Vec<ClaimId>,
    /// Where no pre-emptible job may start for now, and for whose sake.
    pub contested: BTreeMap<Uuid, TicketId>,
}

#[derive(Clone)]
pub(crate) struct Kept {
    pub device: Uuid,
    pub ticket: TicketId,
    pub lending: Lending,
}

/// One device's part in a claim, or in a grant that an earlier ticket is about to get.
#[derive(Clone)]
pub(crate) struct Allocation {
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
    /// For a booking, when it was made.
    pub booked_at: Option<Timestamp>,
}

/// The nearest ancestor that is still live.
pub(crate) fn live_parent<'a>(
    host: &'a Host,
    owner: Uid,
    ancestors: &[ClaimId],
) -> Option<&'a Claim> {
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
    pub(crate) fn claim(&self) -> Option<&ClaimId> {
        if let Occupant::Claim(id) = &self.occupant { Some(id) } else { None }
    }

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
            booked_at: claim.booked_at(),
        })
    }
}

/// The total size of these shares, whatever their jobs really use.
pub(super) fn set_aside<'a>(allocations: impl IntoIterator<Item = &'a &'a Allocation>) -> Mib {
    allocations.into_iter().filter_map(|allocation| allocation.slot.mem_mib).sum()
}

impl<'a> Scope<'a> {
    pub(crate) fn of(host: &'a Host, request: &Request) -> Self {
        Self::under(host, live_parent(host, request.terms.owner, &request.ancestors))
    }

    pub(crate) fn under(host: &'a Host, parent: Option<&'a Claim>) -> Self {
        let stack = parent.filter(|parent| is_sizeless_stack(parent));
        let mut allocations = Vec::new();
        let mut outside = Vec::new();
        for claim in &host.claims {
            let its_parent = live_parent(host, claim.owner, &claim.ancestors);
            // A booking does not stand for the claims in it to a request that it does not bind, nor
            // on a device that it does not hold.
            let shows_through = parent.is_none() && its_parent.is_some_and(Claim::is_booking);
            if shows_through || its_parent.map(|it| &it.id) == parent.map(|it| &it.id) {
                allocations.extend(Allocation::all_of(host, claim));
            } else if let Some(stack) = stack
                && claim.mem_mib().is_some()
                && source_of_memory(host, claim) == source_of_memory(host, stack)
                && !is_inside(host, claim, stack)
            {
                outside.extend(Allocation::all_of(host, claim));
            }
        }
        let (kept, yielding, contested) = Default::default();
        Self { host, parent, start: host.now, allocations, outside, kept, yielding, contested }
    }

    /// A booking has nothing to divide until it is among the claims.
    pub(crate) fn includes(&self, device: &Device) -> bool {
        self.parent.is_none_or(|parent| {
            let is_in_effect = !parent.is_booking() || self.host.claim(&parent.id).is_some();
            is_in_effect && parent.slot(device).is_some()
        })
    }

    pub(crate) fn candidates(&self, request: &Request) -> impl Iterator<Item = &'a Device> {
        let present = request.candidates.iter().filter_map(|uuid| self.host.gpus.device(uuid));
        present.filter(|device| self.includes(device))
    }

    /// What is allocated on the device, or on another that has the same memory.
    pub(crate) fn on(&self, device: &Device) -> Vec<&Allocation> {
        self.with_bookings_until(Timestamp::MAX, device)
    }

    /// The same, without a booking that does not bind the request.
    pub(crate) fn met_by(&self, request: &Request, device: &Device) -> Vec<&Allocation> {
        self.with_bookings_until(request.booked_before(), device)
    }

    fn with_bookings_until(&self, time: Timestamp, device: &Device) -> Vec<&Allocation> {
        let mut here: Vec<_> =
            self.allocations.iter().filter(|it| self.draws_on(device, &it.slot.uuid)).collect();
        let binds = |it: &&Allocation| it.booked_at.is_some_and(|made| made <= time);
        if here.iter().any(binds) {
            here.retain(binds);
        } else {
            here.retain(|it| it.booked_at.is_none());
        }
        here
    }

    /// The shares outside this scope that draw on the device's memory too.
    pub(crate) fn outside_on(&self, device: &Device) -> impl Iterator<Item = &Allocation> {
        self.outside.iter().filter(|it| self.draws_on(device, &it.slot.uuid))
    }

    fn draws_on(&self, device: &Device, uuid: &Uuid) -> bool {
        device.is(uuid) || self.is_in_pool_of(device, uuid)
    }

    fn is_in_pool_of(&self, device: &Device, uuid: &Uuid) -> bool {
        device.mig_parent.is_some() && self.host.gpus.have_same_memory(&device.uuid, uuid)
    }

    /// The last word on a device counts.
    pub(crate) fn kept(&self, device: &Device) -> Option<&Kept> {
        self.kept
            .iter()
            .rfind(|kept| kept.device == device.uuid || self.is_in_pool_of(device, &kept.device))
    }
}
