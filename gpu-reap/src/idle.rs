//! Claims that hold memory on devices which do no work, as a forgotten notebook's does.

use gpu_core::sys::process;
use gpu_core::{Claim, Device, Extent, Fraction, GpuProcess, Host, Mib};

pub struct IdleClaim {
    pub claim: Claim,
    /// The memory that its processes hold, if the driver says.
    pub held: Option<Mib>,
}

/// Finds the claims that are idle at this moment.
pub fn find(host: &Host) -> Vec<IdleClaim> {
    host.claims.iter().filter_map(|claim| if_idle(host, claim)).collect()
}

fn if_idle(host: &Host, claim: &Claim) -> Option<IdleClaim> {
    let devices: Vec<&Device> =
        claim.devices.iter().map(|slot| host.gpus.device(&slot.uuid)).collect::<Option<_>>()?;
    let rests = devices.iter().all(|device| device.utilization == Some(Fraction(0)));
    if claim.tentative || !rests || gpu_core::in_use(host, claim) != Some(true) {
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
    if claim.extent == Extent::Whole {
        return true;
    }
    let Some(owner) = worker.owner() else { return false };
    let lineage: Vec<_> = process::lineage(worker.pid).collect();
    gpu_core::covering(host, device, owner, &lineage)
        .is_some_and(|nearest| nearest.lineage().contains(&claim.id))
}
