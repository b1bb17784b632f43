//! Claims that hold memory on devices which do no work, as a forgotten notebook's does.

use gpu_core::model::{Claim, ClaimId, Device, Extent, Fraction, GpuProcess, Host, Mib};
use gpu_core::site::claim_of;
use std::collections::BTreeSet;

pub struct IdleClaim {
    pub claim: Claim,
    /// The memory that its processes hold, if the driver says.
    pub held: Option<Mib>,
}

/// What one look has found.
#[derive(Default)]
pub struct Idleness {
    /// The claims that are idle at this moment.
    pub idle: Vec<IdleClaim>,
    pub live: BTreeSet<ClaimId>,
}

pub fn find(host: &Host) -> Idleness {
    Idleness {
        idle: host.claims.iter().filter_map(|claim| if_idle(host, claim)).collect(),
        live: host.claims.iter().map(|claim| claim.id.clone()).collect(),
    }
}

fn if_idle(host: &Host, claim: &Claim) -> Option<IdleClaim> {
    let devices: Vec<&Device> =
        claim.devices.iter().map(|slot| host.gpus.device(&slot.uuid)).collect::<Option<_>>()?;
    let rests = devices.iter().all(|device| device.utilization == Some(Fraction(0)));
    if claim.tentative || !rests || gpu_core::policy::in_use(host, claim) != Some(true) {
        return None;
    }
    let mut own = Vec::new();
    for device in devices {
        own.extend(device.workers().filter(|worker| runs_under(host, claim, device, worker)));
    }
    // Memory that has no visible process can be put down only to a claim of the whole device.
    if own.is_empty() && claim.extent != Extent::Whole {
        return None;
    }
    let held = own.iter().filter_map(|worker| worker.memory).reduce(|sum, size| sum + size);
    Some(IdleClaim { claim: claim.clone(), held })
}

fn runs_under(host: &Host, claim: &Claim, device: &Device, worker: &GpuProcess) -> bool {
    claim.extent == Extent::Whole
        || claim_of(host, device, worker).is_some_and(|it| it.lineage().contains(&claim.id))
}
