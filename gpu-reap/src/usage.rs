//! Each process on each device, with what /proc can add to the probe's account.

use gpu_core::claim::keeper;
use gpu_core::model::{ClaimId, GpuProcess, Host, Index, Inventory, Kind, Uuid};
use gpu_core::sys::Pid;
use gpu_core::sys::process::{self, ProcessId};

#[derive(Clone, Debug)]
pub struct Use {
    pub index: Index,
    pub uuid: Uuid,
    pub process: GpuProcess,
    /// The process and its ancestors. This and the fields below are not filled in where a claim
    /// of its owner covers it anyway.
    pub lineage: Vec<ProcessId>,
    pub in_container: bool,
    /// The GPU_CLAIM in its environment, read only if its owner has a dead lock claim.
    pub started_under: Option<ClaimId>,
}

impl Use {
    pub fn id(&self) -> Option<ProcessId> {
        self.process.identity.as_ref().map(|identity| identity.id)
    }
}

/// Leaves out the processes that have too little on a device to prove that they use it.
pub fn list(gpus: &Inventory) -> Vec<Use> {
    let on_devices = gpus
        .devices
        .iter()
        .flat_map(|device| device.processes.iter().map(move |process| (device, process)))
        .filter(|(_, process)| !process.is_trace);
    let to_use = |(device, process): (&gpu_core::model::Device, &GpuProcess)| Use {
        index: device.index,
        uuid: device.uuid.clone(),
        process: process.clone(),
        lineage: Vec::new(),
        in_container: false,
        started_under: None,
    };
    on_devices.map(to_use).collect()
}

/// Fills in what /proc can add, but only for the processes whose verdict could depend on it.
pub fn look_closer(uses: &mut [Use], host: &Host) {
    let our_depth = process::namespace_depth(Pid::this());
    let our_runtime = container_cgroup(Pid::this());
    for used in uses {
        let Some(device) = host.gpus.device(&used.uuid) else { continue };
        let Some(owner) = used.process.owner() else { continue };
        let pid = used.process.pid;
        if host.claims_on(device).any(|claim| claim.owner == owner) {
            continue;
        }
        used.in_container = process::namespace_depth(pid) > our_depth
            || (our_runtime.is_none() && container_cgroup(pid).is_some());
        if host.claims_on(device).any(|claim| claim.process.is_some()) {
            used.lineage = process::lineage(pid).collect();
        }
        if host.ended.iter().any(|claim| claim.kind() == Kind::Lock && claim.owner == owner) {
            used.started_under = keeper::started_under(pid);
        }
    }
}

/// Returns the mark of a container runtime in the process's cgroups. This finds even the containers
/// that share the host's PIDs.
fn container_cgroup(pid: Pid) -> Option<&'static str> {
    let groups = process::cgroups(pid);
    [
        "/docker/",
        "/docker-",
        "/libpod-",
        "/kubepods",
        "/lxc/",
        "/lxc.payload",
        "/cri-containerd-",
        "/machine.slice/",
    ]
    .into_iter()
    .find(|mark| groups.contains(mark))
}
