//! The part of the host that a request competes in: all of it, or one claim to divide.

use crate::model::Host;
use crate::model::claim::{Claim, Extent, Slot};
use crate::model::device::Device;
use crate::model::ids::{ClaimId, Fingerprint, Uuid};
use crate::model::request::Request;
use crate::model::ticket::Place;
use crate::model::units::Fraction;
use crate::sys::Uid;
use jiff::Timestamp;
use std::collections::BTreeMap;

#[derive(Clone)]
pub(super) struct Scope<'a> {
    pub host: &'a Host,
    pub parent: Option<&'a Claim>,
    pub bookings: Vec<Booking>,
    /// Devices that an earlier ticket is collecting.
    pub collected: Vec<(Uuid, Place)>,
}

/// One device's part in a claim, or in a grant that an earlier ticket is about to get.
#[derive(Clone)]
pub(super) struct Booking {
    pub source: Source,
    pub owner: Uid,
    pub extent: Extent,
    pub slot: Slot,
    pub started: Timestamp,
    pub filling: bool,
    pub group: Option<Fingerprint>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    Claim(ClaimId),
    Ticket(Place),
}

impl Source {
    pub(crate) fn ticket(&self) -> Option<Place> {
        match self {
            Self::Ticket(place) => Some(*place),
            Self::Claim(_) => None,
        }
    }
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
        let mut scope = Self { host, parent, bookings: Vec::new(), collected: Vec::new() };
        for claim in &host.claims {
            if scope.includes(claim.owner, &claim.ancestors) {
                scope.bookings.extend(claim.devices.iter().map(|slot| Booking {
                    source: Source::Claim(claim.id.clone()),
                    owner: claim.owner,
                    extent: claim.extent,
                    slot: slot.clone(),
                    started: claim.started,
                    filling: claim.filling_until.is_some_and(|until| until > host.now),
                    group: claim.group,
                }));
            }
        }
        scope
    }

    pub fn includes(&self, owner: Uid, ancestors: &[ClaimId]) -> bool {
        live_parent(self.host, owner, ancestors).map(|parent| &parent.id)
            == self.parent.map(|parent| &parent.id)
    }

    pub fn candidates<'r>(
        &self,
        request: &'r Request,
    ) -> impl Iterator<Item = &'a Device> + use<'a, 'r> {
        let (host, parent) = (self.host, self.parent);
        let present = request.candidates.iter().filter_map(|uuid| host.gpus.device(uuid));
        present.filter(move |device| parent.is_none_or(|parent| parent.slot(device).is_some()))
    }

    pub fn on(&self, device: &Device) -> Vec<&Booking> {
        self.bookings.iter().filter(|booking| device.is(&booking.slot.uuid)).collect()
    }

    /// How much each user holds, in millionths of a device.
    pub fn holdings(&self) -> BTreeMap<Uid, u64> {
        let mut parts = BTreeMap::<_, u64>::new();
        for booking in &self.bookings {
            *parts.entry((booking.owner, &booking.slot.uuid)).or_default() +=
                u64::from(booking.slot.fraction().0);
        }
        let mut holdings = BTreeMap::new();
        for ((owner, _), part) in parts {
            *holdings.entry(owner).or_default() += part.min(Fraction::WHOLE.0.into());
        }
        holdings
    }
}
