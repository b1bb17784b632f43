//! What the probe saw.

use super::cpus::Cpus;
use super::ids::{Index, Uuid};
use super::process::{Identity, Pid, Uid};
use super::units::{Fraction, Mib};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inventory {
    pub devices: Vec<Device>,
    /// Faults are kept apart from `devices`, so that no rule can mistake one for idle.
    pub faults: Vec<Fault>,
    /// The driver gives the host's PIDs while we are in a container, so no process is identified.
    pub foreign_pids: bool,
    /// What else is known of each of the `devices`, and of some `faults`.
    #[serde(default)]
    pub details: BTreeMap<Uuid, Details>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Details {
    /// The name of its file under /dev, which need not be numbered like its index.
    pub device_file: Option<String>,
    /// The device works, but is chosen last for this reason.
    pub caution: Option<String>,
    /// What stands for it in a job's variable, where that is neither its index nor its UUID.
    #[serde(default)]
    pub export: Option<String>,
    /// Nothing lists its processes, so their absence says nothing.
    #[serde(default)]
    pub hides_processes: bool,
    /// The cores that are nearest to it.
    #[serde(default)]
    pub cpus: Option<Cpus>,
    /// Those of its processes that the `services` setting names.
    #[serde(default)]
    pub services: Vec<Pid>,
    /// Its number in the maker's runtime, where that counts in an order of its own.
    #[serde(default)]
    pub runtime_index: Option<u32>,
    /// Only a request that names it gets it, because it is this kind of device.
    #[serde(default)]
    pub only_if_named: Option<String>,
    /// The listed processes that have too little on it to prove that they use it.
    #[serde(default)]
    pub traces: Vec<Pid>,
    #[serde(default)]
    pub(crate) part: Option<Part>,
}

/// Where a device lies in a GPU that is split.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Part {
    /// Devices with the same pool have one memory between them, and each reports all of it.
    pub pool: Uuid,
    /// A second name for it: a name of its GPU, and then numbers after slashes.
    pub path: Uuid,
}

/// A whole GPU, or a partition of one, that could be read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Device {
    pub index: Index,
    pub uuid: Uuid,
    pub name: String,
    pub mig_parent: Option<Uuid>,
    /// This is `None` where the GPU uses the host's memory.
    pub memory: Option<Memory>,
    pub utilization: Option<Fraction>,
    /// The GPU admits one process at a time, which leaves no room for a second share.
    pub exclusive: bool,
    pub processes: Vec<GpuProcess>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    pub total: Mib,
    pub reserved: Mib,
    pub used: Mib,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuProcess {
    pub pid: Pid,
    pub memory: Option<Mib>,
    pub role: Role,
    /// This is `None` if the process has gone or is hidden from us, or if the driver's PIDs are not ours.
    pub identity: Option<Identity>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Compute,
    /// The process is only in the driver's graphics list, or is a service. Its memory counts as use,
    /// but its presence does not make the device busy.
    Graphics,
    /// The process is part of the desktop. Its presence does not count as use, nor does as much
    /// memory as a desktop takes.
    Display,
    MpsClient,
    /// A server through which processes share the device, and whose clients are listed in their own right.
    MpsServer,
}

/// A device that cannot be handed out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    pub index: Index,
    pub uuid: Option<Uuid>,
    pub name: Option<String>,
    pub why: String,
    /// It was read, and is set up so that nothing can run on it.
    pub disabled: bool,
}

/// How well two GPUs are connected, from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Link {
    System,
    NumaNode,
    HostBridge,
    Switches,
    Switch,
    Board,
    /// A link of their own, which bypasses PCIe.
    Direct,
}

/// The link between each two GPUs, by index, with the higher index first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Links(pub Vec<Vec<Link>>);

impl Links {
    pub fn between(&self, a: Index, b: Index) -> Link {
        let row = self.0.get(a.gpu.max(b.gpu) as usize);
        row.and_then(|row| row.get(a.gpu.min(b.gpu) as usize)).copied().unwrap_or(Link::System)
    }
}

impl Inventory {
    pub fn device(&self, uuid: &Uuid) -> Option<&Device> {
        self.devices.iter().find(|device| device.uuid == *uuid)
    }

    /// Why a device that works is chosen last, if it is.
    pub fn caution(&self, uuid: &Uuid) -> Option<&str> {
        self.details.get(uuid)?.caution.as_deref()
    }

    /// The name of a device's file under /dev, where the driver gives it.
    pub fn device_file(&self, uuid: &Uuid) -> Option<&str> {
        self.details.get(uuid)?.device_file.as_deref()
    }

    pub fn is_service(&self, device: &Device, process: &GpuProcess) -> bool {
        self.details.get(&device.uuid).is_some_and(|it| it.services.contains(&process.pid))
    }

    /// Whether the process has too little on the device to be ended for being there.
    pub fn is_trace(&self, uuid: &Uuid, pid: Pid) -> bool {
        self.details.get(uuid).is_some_and(|details| details.traces.contains(&pid))
    }

    pub fn cpus(&self, uuid: &Uuid) -> Option<&Cpus> {
        self.details.get(uuid)?.cpus.as_ref()
    }

    pub(crate) fn part(&self, uuid: &Uuid) -> Option<&Part> {
        self.details.get(uuid)?.part.as_ref()
    }

    /// Whether two UUIDs name one device, or two that draw on the same memory.
    pub fn have_same_memory(&self, a: &Uuid, b: &Uuid) -> bool {
        a == b || self.part(a).is_some_and(|a| self.part(b).is_some_and(|b| a.pool == b.pool))
    }

    /// The other devices that draw on this one's memory.
    pub(crate) fn pool_mates(&self, device: &Device) -> impl Iterator<Item = &Device> {
        // Only the parts of a GPU can have any.
        let candidates = if device.mig_parent.is_some() { &self.devices[..] } else { &[] };
        candidates.iter().filter(|other| {
            other.uuid != device.uuid && self.have_same_memory(&other.uuid, &device.uuid)
        })
    }

    /// The device with every process that uses its memory, also from another device of its pool.
    pub fn pooled<'a>(&self, device: &'a Device) -> Cow<'a, Device> {
        let mut pooled = Cow::Borrowed(device);
        for process in self.pool_mates(device).flat_map(|mate| &mate.processes) {
            if pooled.processes.iter().all(|known| known.pid != process.pid) {
                pooled.to_mut().processes.push(process.clone());
            }
        }
        pooled
    }

    /// Whether the device's processes cannot be listed, so that their absence says nothing.
    pub fn hides_processes(&self, uuid: &Uuid) -> bool {
        self.details.get(uuid).is_some_and(|details| details.hides_processes)
    }

    /// The index of every device and fault, in order.
    pub fn indices(&self) -> Vec<Index> {
        let mut indices: Vec<Index> = self.names().map(|(index, _)| index).collect();
        indices.sort_unstable();
        indices
    }

    /// Every device and fault, as far as it can be named.
    pub(crate) fn names(&self) -> impl Iterator<Item = (Index, Option<&Uuid>)> {
        let readable = self.devices.iter().map(|device| (device.index, Some(&device.uuid)));
        readable.chain(self.faults.iter().map(|fault| (fault.index, fault.uuid.as_ref())))
    }
}

impl Device {
    /// Whether `uuid` names this device, or the GPU that it is a part of.
    pub fn is(&self, uuid: &Uuid) -> bool {
        self.uuid == *uuid || self.mig_parent.as_ref() == Some(uuid)
    }

    /// The memory that programs can have.
    pub fn capacity(&self) -> Option<Mib> {
        self.memory.map(|memory| memory.total - memory.reserved)
    }

    /// The memory in use that no running process accounts for, such as that of a job which the
    /// driver is still clearing up after. `None` where the driver gives too few figures to tell.
    pub(crate) fn ownerless_memory(&self) -> Option<Mib> {
        let running = self.processes.iter().filter(|process| process.identity.is_some());
        Some(self.memory?.used - running.map(|process| process.memory).sum::<Option<Mib>>()?)
    }

    /// A server that holds the one context of an exclusive device, so that only its owner's
    /// programs can run there.
    pub(crate) fn sole_server(&self) -> Option<&GpuProcess> {
        self.processes.iter().find(|process| self.exclusive && process.role == Role::MpsServer)
    }

    /// The processes whose presence makes the device busy.
    pub fn workers(&self) -> impl Iterator<Item = &GpuProcess> {
        self.processes.iter().filter(|process| process.is_worker())
    }
}

impl GpuProcess {
    /// Whether its presence makes the device busy.
    pub fn is_worker(&self) -> bool {
        matches!(self.role, Role::Compute | Role::MpsClient)
    }

    /// Every process on a device takes some memory, so a size of zero means that none is known.
    pub(crate) fn is_measured(&self) -> bool {
        self.memory.is_some_and(|size| size > Mib(0))
    }

    pub fn owner(&self) -> Option<Uid> {
        self.identity.as_ref().map(|identity| identity.owner)
    }
}
