//! How much memory each claim has in use.

use gpu_core::model::{Claim, Device, GpuProcess, Host, Mib};
use gpu_core::site::claim_of;

pub struct MemoryInUse<'a> {
    host: &'a Host,
    /// Each process, with its device and the claim that it runs under.
    uses: Vec<(&'a Device, &'a GpuProcess, Option<&'a Claim>)>,
}

impl<'a> MemoryInUse<'a> {
    pub fn on(host: &'a Host) -> Self {
        let mut uses = Vec::new();
        for device in &host.gpus.devices {
            uses.extend(
                device.workers().map(|found| (device, found, claim_of(host, device, found))),
            );
        }
        Self { host, uses }
    }

    /// The most on any one of its devices, so that it compares with a share's size and with
    /// history's peak. It includes the claims nested in this one.
    pub fn of(&self, claim: &Claim) -> Option<Mib> {
        // A booking is among the host's claims only once it has begun, with the devices it has got.
        let claim = self.host.claim(&claim.id)?;
        let mut most = Mib(0);
        for slot in &claim.devices {
            most = most.max(self.on_device(claim, self.host.gpus.device(&slot.uuid)?)?);
        }
        Some(most)
    }

    fn on_device(&self, claim: &Claim, device: &Device) -> Option<Mib> {
        let is_part = |other: &Claim| other.id == claim.id || other.ancestors.contains(&claim.id);
        let here = || self.uses.iter().filter(|(on, ..)| on.uuid == device.uuid);
        let is_hidden = if here().next().is_none() {
            gpu_core::policy::in_use(self.host, claim) == Some(true)
        } else {
            here().any(|(_, found, _)| found.identity.is_none() || found.memory.is_none())
        };
        if !is_hidden {
            let own = here().filter(|(.., under)| under.is_some_and(is_part));
            return own.map(|(_, found, _)| found.memory).sum();
        }
        // Use that cannot be traced to a process is this claim's only if no other could have it.
        let is_alone = self
            .host
            .claims_on(device)
            .all(|other| is_part(other) || claim.ancestors.contains(&other.id));
        if is_alone { device.memory.map(|memory| memory.used) } else { None }
    }
}
