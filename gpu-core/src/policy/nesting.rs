//! The part of the host that a request competes in: all of it, or one claim to divide.

use crate::model::Host;
use crate::model::claim::{Claim, Extent, Slot};
use crate::model::device::Device;
use crate::model::ids::{ClaimId, Fingerprint, Uuid};
use crate::model::process::Uid;
use crate::model::request::Request;
use crate::model::ticket::TicketId;
use crate::model::units::Fraction;
use jiff::Timestamp;
use std::collections::BTreeMap;

#[derive(Clone)]
pub(super) struct Scope<'a> {
    pub host: &'a Host,
    pub parent: Option<&'a Claim>,
    pub allocations: Vec<Allocation>,
    /// The devices that are kept, each with the ticket that it is kept for.
    pub kept: Vec<(Uuid, TicketId)>,
    /// For each device that is not kept, when the oldest claim on the whole of it began.
    taken_since: Vec<Option<Timestamp>>,
}

/// One device's part in a claim, or in a grant that an earlier ticket is about to get.
#[derive(Clone)]
pub(super) struct Allocation {
    pub occupant: Occupant,
    pub owner: Uid,
    pub extent: Extent,
    pub slot: Slot,
    pub started: Timestamp,
    pub filling: bool,
    pub group: Option<Fingerprint>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Occupant {
    Claim(ClaimId),
    Ticket(TicketId),
}

/// The nearest ancestor that is still live. Only its owner and root may divide a claim.
pub fn live_parent<'a>(host: &'a Host, owner: Uid, ancestors: &[ClaimId]) -> Option<&'a Claim> {
    let mut live = ancestors.iter().rev().filter_map(|id| host.claim(id));
    live.find(|parent| !parent.tentative && (parent.owner == owner || owner.is_root()))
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
        let allocations = host.claims.iter().filter(divides_parent).flat_map(|claim| {
            claim.devices.iter().map(|slot| Allocation {
                occupant: Occupant::Claim(claim.id.clone()),
                owner: claim.owner,
                extent: claim.extent,
                slot: slot.clone(),
                started: claim.started,
                filling: claim.filling_until.is_some_and(|until| until > host.now),
                group: claim.group,
            })
        });
        let (allocations, kept) = (allocations.collect(), Vec::new());
        Self { host, parent, allocations, kept, taken_since: Vec::new() }.recounted()
    }

    /// The scope when it had only so many allocations and kept devices.
    pub fn as_it_was(&self, allocations: usize, kept: usize) -> Self {
        let (allocations, kept) =
            (self.allocations[..allocations].into(), self.kept[..kept].into());
        Self { allocations, kept, taken_since: Vec::new(), ..*self }.recounted()
    }

    pub fn allocate(&mut self, allocations: impl IntoIterator<Item = Allocation>) {
        self.allocations.extend(allocations);
        self.recount();
    }

    pub fn keep(&mut self, devices: &[Uuid], ticket: TicketId) {
        self.kept.extend(devices.iter().map(|uuid| (uuid.clone(), ticket)));
        self.recount();
    }

    fn recounted(mut self) -> Self {
        self.recount();
        self
    }

    fn recount(&mut self) {
        let open = self.devices().filter(|device| self.kept_for(device).is_none());
        let taken_since = |device| {
            let whole = self.on(device).into_iter().filter(|it| it.extent == Extent::Whole);
            whole.map(|allocation| allocation.started).min()
        };
        self.taken_since = open.map(taken_since).collect();
    }

    /// How many devices are neither kept, nor taken whole by a claim as old as `turn`.
    pub fn open_devices(&self, turn: Timestamp) -> usize {
        self.taken_since.iter().filter(|since| since.is_none_or(|since| since > turn)).count()
    }

    fn includes(&self, device: &Device) -> bool {
        self.parent.is_none_or(|parent| parent.slot(device).is_some())
    }

    fn devices(&self) -> impl Iterator<Item = &'a Device> {
        self.host.gpus.devices.iter().filter(|device| self.includes(device))
    }

    pub fn candidates(&self, request: &Request) -> impl Iterator<Item = &'a Device> {
        let present = request.candidates.iter().filter_map(|uuid| self.host.gpus.device(uuid));
        present.filter(|device| self.includes(device))
    }

    pub fn on(&self, device: &Device) -> Vec<&Allocation> {
        self.allocations.iter().filter(|allocation| device.is(&allocation.slot.uuid)).collect()
    }

    pub fn kept_for(&self, device: &Device) -> Option<TicketId> {
        self.kept.iter().find(|(uuid, _)| *uuid == device.uuid).map(|(_, ticket)| *ticket)
    }

    /// How many GPUs each user has, with shares added up and the sum rounded down.
    pub fn whole_gpus_by_user(&self) -> BTreeMap<Uid, u64> {
        let whole = u64::from(Fraction::WHOLE.0);
        let mut parts = BTreeMap::<_, u64>::new();
        for allocation in &self.allocations {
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
