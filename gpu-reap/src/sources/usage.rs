//! Each process on each device, with what /proc can add to the probe's account.

use gpu_core::claim::keeper;
use gpu_core::model::{ClaimId, GpuProcess, Host, Index, Inventory, Kind, Uuid};
use gpu_core::sys::process::{self, Identity, ProcessId};
use gpu_core::sys::{Pid, user};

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

    /// As in `python (pid 7) of alice on GPU 0`.
    pub fn describe(&self) -> String {
        let who = self.process.identity.as_ref();
        let (command, owner) =
            who.map(|who| (who.name.as_str(), user::name(who.owner))).unwrap_or_default();
        format!("{command} (pid {}) of {owner} on GPU {}", self.process.pid, self.index)
    }
}

/// Leaves out the processes that have too little on a device to prove that they use it.
pub fn identities(gpus: &Inventory) -> Vec<Identity> {
    let processes = gpus.devices.iter().flat_map(|device| &device.processes);
    processes.filter(|it| !it.is_trace).filter_map(|process| process.identity.clone()).collect()
}

/// Leaves out the same. It asks /proc only about the processes whose verdict could depend on that.
pub fn list(host: &Host) -> Vec<Use> {
    let our_depth = process::namespace_depth(Pid::this());
    let our_runtime = container_cgroup(Pid::this());
    let mut uses = Vec::new();
    for device in &host.gpus.devices {
        for found in device.processes.iter().filter(|found| !found.is_trace) {
            let mut used = Use {
                index: device.index,
                uuid: device.uuid.clone(),
                process: found.clone(),
                lineage: Vec::new(),
                in_container: false,
                started_under: None,
            };
            if let Some(owner) = found.owner()
                && !host.claims_on(device).any(|claim| claim.owner == owner)
            {
                // A job that has ended since the reading has rightly taken its claim with it.
                if !used.id().is_some_and(ProcessId::is_running) {
                    continue;
                }
                used.in_container = process::namespace_depth(found.pid) > our_depth
                    || (our_runtime.is_none() && container_cgroup(found.pid).is_some());
                if host.claims_on(device).any(|claim| claim.process.is_some()) {
                    used.lineage = process::lineage(found.pid).collect();
                }
                if host.ended.iter().any(|claim| claim.kind() == Kind::Lock && claim.owner == owner)
                {
                    used.started_under = keeper::started_under(found.pid);
                }
            }
            uses.push(used);
        }
    }
    uses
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
