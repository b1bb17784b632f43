//! Plain data. Nothing here does I/O or reads a clock.

pub mod account;
pub mod claim;
pub mod declared;
pub mod device;
pub mod ids;
pub mod list;
pub mod location;
pub mod process;
pub mod request;
pub mod text;
pub mod ticket;
pub mod time;
pub mod timing;
pub mod units;
pub mod visible;

use claim::{Claim, Origin};
use device::{Device, Inventory, Links};
use ids::{ClaimId, Uuid};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use ticket::{Ticket, Turn};
use timing::Planning;

/// Everything that a decision depends on, as of one moment.
#[derive(Clone, Debug, Default)]
pub struct Host {
    /// When the probe began. A lease that ended later still counts: its job may have reached
    /// the device just after the probe looked.
    pub now: Timestamp,
    pub gpus: Inventory,
    /// The topology is read only when there is a choice of devices to make.
    pub(crate) links: Option<Links>,
    pub claims: Vec<Claim>,
    /// Every booking. One that has begun is also among the claims, with the devices that it has got.
    pub bookings: Vec<Claim>,
    /// Dead claims that nobody has swept yet.
    pub ended: Vec<Claim>,
    pub tickets: Vec<Ticket>,
    pub(crate) turns: Vec<Turn>,
    pub(crate) holds: Vec<Hold>,
    pub(crate) planning: Planning,
}

/// An administrator's stop on new claims.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Hold {
    /// `None` puts every device on hold.
    pub device: Option<Uuid>,
    pub reason: String,
}

impl Host {
    pub fn claim(&self, id: &ClaimId) -> Option<&Claim> {
        self.claims.iter().find(|claim| claim.id == *id)
    }

    /// Those of a claim's ancestors that are live.
    pub(crate) fn enclosing<'a>(
        &'a self,
        ancestors: &'a [ClaimId],
    ) -> impl Iterator<Item = &'a Claim> {
        ancestors.iter().filter_map(|id| self.claim(id))
    }

    /// Whether one of the ancestors is a job. Its limit ends any job inside it, but no lease.
    pub(crate) fn is_inside_a_job(&self, ancestors: &[ClaimId]) -> bool {
        self.enclosing(ancestors).any(|parent| parent.origin == Origin::Exec)
    }

    pub(crate) fn booking(&self, id: &ClaimId) -> Option<&Claim> {
        self.bookings.iter().find(|booking| booking.id == *id)
    }

    pub fn claims_on<'a>(&'a self, device: &Device) -> impl Iterator<Item = &'a Claim> {
        self.claims.iter().filter(|claim| claim.slot(device).is_some())
    }

    pub fn is_claimed(&self, device: &Device) -> bool {
        self.claims_on(device).next().is_some()
    }

    pub(crate) fn hold_on(&self, device: &Device) -> Option<&Hold> {
        Hold::on(device, &self.holds)
    }
}

impl Hold {
    pub fn on<'a>(device: &Device, holds: &'a [Self]) -> Option<&'a Self> {
        holds.iter().find(|hold| hold.device.as_ref().is_none_or(|uuid| device.is(uuid)))
    }
}

#[cfg(test)]
pub(crate) fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
