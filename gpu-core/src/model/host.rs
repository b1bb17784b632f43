//! The policy's whole input.

use super::claim::{Claim, Extent, Origin};
use super::device::{Device, GpuProcess, Inventory, Links};
use super::hold::Hold;
use super::ids::{ClaimId, Tag};
use super::name::{Named, named_by};
use super::process::{Pid, Uid};
use super::ticket::{Ticket, Turn};
use super::time::ClockSetting;
use super::timing::Planning;
use anyhow::{Result, bail};
use jiff::Timestamp;
use std::collections::BTreeMap;

/// Everything that a decision depends on, as of one moment.
#[derive(Clone, Debug, Default)]
pub struct Host {
    /// When the probe began. A lease that ended later still counts: its job may have reached
    /// the device just after the probe looked.
    pub now: Timestamp,
    /// The setting of the clock that all its times go by, where the survey has made sure of one.
    pub(crate) clock: Option<ClockSetting>,
    pub gpus: Inventory,
    /// The topology is read only when there is a choice of devices to make.
    pub(crate) links: Option<Links>,
    pub claims: Vec<Claim>,
    /// Every booking. One that has begun is also among the claims, with the devices that it has got.
    pub bookings: Vec<Claim>,
    /// The jobs that have no GPU, and so no part in any decision.
    pub deviceless: Vec<Claim>,
    /// Dead claims that nobody has swept yet.
    pub ended: Vec<Claim>,
    pub tickets: Vec<Ticket>,
    pub(crate) turns: Vec<Turn>,
    pub(crate) holds: Vec<Hold>,
    pub(crate) planning: Planning,
    /// For a pre-emptible job, the processes on its devices that are surely no part of it.
    pub(crate) bystanders: BTreeMap<ClaimId, Vec<Pid>>,
}

impl Host {
    pub fn claim(&self, id: &ClaimId) -> Option<&Claim> {
        self.claims.iter().find(|claim| claim.id == *id)
    }

    /// Every claim once. A booking comes with all of its devices, even those that it has yet to get.
    pub fn claims_and_bookings(&self) -> impl Iterator<Item = &Claim> {
        self.claims.iter().filter(|claim| !claim.is_booking()).chain(&self.bookings)
    }

    /// The claim that `owner` means by `--claim NAME`. A tag that a lease shares with the jobs in it,
    /// or a job with those nested in it, means the outermost.
    pub fn claim_named(&self, name: &Tag, owner: Uid) -> Result<Option<&Claim>> {
        let is_own = |claim: &&Claim| claim.owner == owner && !claim.tentative;
        let own = || self.bookings.iter().chain(&self.claims).filter(is_own);
        if let Some(claim) = own().find(|claim| claim.name() == Some(name)) {
            return Ok(Some(claim));
        }
        let named = named_by(name, owner, own().map(Named::of_claim).collect())?;
        let is_named = |id: &ClaimId| named.iter().any(|it| it.id == *id);
        let mut outermost =
            own().filter(|it| is_named(&it.id) && !it.ancestors.iter().any(is_named));
        let Some(first) = outermost.next() else { return Ok(None) };
        if let Some(second) = outermost.find(|other| other.id != first.id) {
            bail!("`{name}` names both claim {} and claim {}; give one ID", first.id, second.id);
        }
        Ok(Some(first))
    }

    /// The nearest live claim that this one is nested in.
    pub fn parent_of(&self, claim: &Claim) -> Option<&Claim> {
        claim.ancestors.iter().rev().find_map(|id| self.claim(id))
    }

    /// The claim's live ancestors, and then the claim itself.
    pub(crate) fn with_ancestors<'a>(
        &'a self,
        claim: &'a Claim,
    ) -> impl Iterator<Item = &'a Claim> {
        claim.ancestors.iter().filter_map(|id| self.claim(id)).chain([claim])
    }

    /// The jobs with which a claim ends at the latest. A job's limit ends its whole process tree, and
    /// so any job inside it, but no lease and no job that was detached.
    pub(crate) fn jobs_around<'a>(&'a self, claim: &'a Claim) -> impl Iterator<Item = &'a Claim> {
        let around = move |inner: &&'a Claim| {
            if inner.origin != Origin::Exec || inner.timing.is_detached {
                return None;
            }
            // Only earlier ancestors count, so that no file can make this go round in circles.
            let outer = claim.ancestors.iter().take_while(|id| **id != inner.id);
            outer.filter_map(|id| self.claim(id)).filter(|it| it.origin == Origin::Exec).last()
        };
        std::iter::successors(Some(claim), around).skip(1)
    }

    /// Whether a claim accounts for all that is on the device. A booking does not: it was granted
    /// without a look at what would be running.
    pub(crate) fn is_claimed_whole(&self, device: &Device) -> bool {
        self.claims_on(device).any(|claim| claim.extent == Extent::Whole && !claim.is_booking())
    }

    pub(crate) fn is_bystander(&self, process: &GpuProcess, job: &ClaimId) -> bool {
        self.bystanders.get(job).is_some_and(|pids| pids.contains(&process.pid))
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

    pub fn is_on_hold(&self, device: &Device) -> bool {
        self.hold_on(device).is_some()
    }

    pub(crate) fn hold_on(&self, device: &Device) -> Option<&Hold> {
        Hold::on(device, &self.holds)
    }
}
