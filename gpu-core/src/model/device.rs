//! What the probe saw.

use super::cpus::Cpus;
use super::ids::{Index, Uuid};
use super::process::{Identity, Pid, Uid};
use super::units::{Fraction, Mib};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inventory {
    pub devices: Vec<Device>,
    /// Faults are kept apart from `devices`, so that no rule can mistake one for idle.
    pub faults: Vec<Fault>,
    #[serde(default)]
    pub driver: DriverInfo,
}

/// What holds for all of the GPUs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DriverInfo {
    pub version: String,
    pub gpus: u32,
    pub pids: PidTrust,
}

/// How far the PIDs in the driver's lists can be trusted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum PidTrust {
    #[default]
    Full,
    /// They are right for our container, and the processes outside it are left out.
    OwnContainer,
    /// They may name unrelated processes of ours, so no process is identified.
    None,
}

/// The names that a device has beside its index and its UUID.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Aliases {
    /// The name of its file under /dev, which need not be numbered like its index.
    pub file: Option<String>,
    /// What stands for it in a job's variable, where that is neither its index nor its UUID.
    pub export: Option<String>,
    /// Its number in the maker's runtime, where that counts in an order of its own.
    pub runtime_index: Option<u32>,
}

/// Where a device lies in a GPU that is split.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuPart {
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
    #[serde(default)]
    pub aliases: Aliases,
    pub mig_parent: Option<Uuid>,
    pub part: Option<GpuPart>,
    /// This is `None` where no size is known.
    pub memory: Option<Memory>,
    pub utilization: Option<Fraction>,
    /// The GPU admits one process at a time, which leaves no room for a second share.
    pub exclusive: bool,
    pub processes: Vec<GpuProcess>,
    /// Nothing lists its processes, so their absence says nothing.
    #[serde(default)]
    pub hides_processes: bool,
    /// The device works, but is chosen last for this reason.
    pub caution: Option<String>,
    /// Only a request that names it gets it, because it is this kind of device.
    pub only_if_named: Option<String>,
    /// Whether the driver keeps it started while nothing uses it, where there is such a mode.
    pub is_persistent: Option<bool>,
    /// The cores that are nearest to it.
    pub cpus: Option<Cpus>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    pub total: Mib,
    pub reserved: Mib,
    pub used: Mib,
    /// The part of `used` that is the operating system's. It takes room, but is no sign of work.
    #[serde(default)]
    pub of_host: Mib,
}

impl Memory {
    /// A desktop takes less than this, so any more is a program at work under its name.
    pub(crate) const DESKTOP: Mib = Mib(4096);

    pub(crate) fn new(total: Mib, reserved: Mib, used: Mib) -> Self {
        Self { total, reserved, used, of_host: Mib(0) }
    }

    pub fn used_by_programs(&self) -> Mib {
        self.used - self.of_host
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuProcess {
    pub pid: Pid,
    pub memory: Option<Mib>,
    pub role: Role,
    /// This is `None` if the process has gone or is hidden from us, or if the driver's PIDs are not ours.
    pub identity: Option<Identity>,
    /// It has too little on the device to prove that it uses it, and so is not ended for being there.
    pub is_trace: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Compute,
    /// The process only draws. Its presence does not make the device busy, and its memory counts
    /// as use unless it is small.
    Graphics,
    /// It draws, and has no size to tell whether it also computes. It makes the device busy.
    MayCompute,
    /// The `services` setting names the process. It counts as one that only draws does.
    Service,
    /// A service that makes the device busy all the same, as on a card that admits one process.
    BusyService,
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
    /// A claim outlasts a fault, and its device must still be given its right name to a job.
    #[serde(default)]
    pub aliases: Aliases,
}

impl Fault {
    pub fn new(index: Index, why: &str) -> Self {
        let aliases = Aliases::default();
        Self { index, uuid: None, name: None, why: why.into(), disabled: false, aliases }
    }
}

/// How well two GPUs are connected, from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Link {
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
pub struct Links(pub(crate) Vec<Vec<Link>>);

impl Links {
    pub(crate) fn of(gpus: u32, link: impl Fn(u32, u32) -> Link) -> Self {
        Self((0..gpus).map(|a| (0..a).map(|b| link(a, b)).collect()).collect())
    }

    pub fn between(&self, a: Index, b: Index) -> Link {
        let row = self.0.get(a.gpu.max(b.gpu) as usize);
        row.and_then(|row| row.get(a.gpu.min(b.gpu) as usize)).copied().unwrap_or(Link::System)
    }
}

impl Inventory {
    pub fn device(&self, uuid: &Uuid) -> Option<&Device> {
        self.devices.iter().find(|device| device.uuid == *uuid)
    }

    pub(crate) fn aliases(&self, uuid: &Uuid) -> Option<&Aliases> {
        if let Some(device) = self.device(uuid) {
            return Some(&device.aliases);
        }
        let fault = self.faults.iter().find(|fault| fault.uuid.as_ref() == Some(uuid))?;
        Some(&fault.aliases)
    }

    /// The name of the file under /dev of a device or a fault, where the driver gives it.
    pub fn device_file(&self, uuid: &Uuid) -> Option<&str> {
        self.aliases(uuid)?.file.as_deref()
    }

    pub(crate) fn part(&self, uuid: &Uuid) -> Option<&GpuPart> {
        let mut parts = self.devices.iter().filter(|device| device.part.is_some());
        parts.find(|device| device.uuid == *uuid)?.part.as_ref()
    }

    /// Whether two UUIDs name one device, or two that draw on the same memory.
    pub fn have_same_memory(&self, a: &Uuid, b: &Uuid) -> bool {
        a == b || self.part(a).is_some_and(|a| self.part(b).is_some_and(|b| a.pool == b.pool))
    }

    /// The other devices that draw on this one's memory.
    pub(crate) fn pool_mates(&self, device: &Device) -> impl Iterator<Item = &Device> {
        // Only the parts of a GPU can have any.
        let candidates = if device.mig_parent.is_some() { &self.devices[..] } else { &[] };
        candidates.iter().filter(|other| other.uuid != device.uuid && other.pool() == device.pool())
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
    /// A whole GPU of which nothing else is known.
    pub fn new(index: Index, uuid: Uuid, name: String) -> Self {
        Self {
            index,
            uuid,
            name,
            aliases: Aliases::default(),
            mig_parent: None,
            part: None,
            memory: None,
            utilization: None,
            exclusive: false,
            processes: Vec::new(),
            hides_processes: false,
            caution: None,
            only_if_named: None,
            is_persistent: None,
            cpus: None,
        }
    }

    /// Names its memory, which it may have in common with other parts of its GPU.
    pub(crate) fn pool(&self) -> &Uuid {
        self.part.as_ref().map_or(&self.uuid, |part| &part.pool)
    }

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
        let owned = running.map(|process| process.memory).sum::<Option<Mib>>()?;
        Some(self.memory?.used_by_programs() - owned)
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
    /// A process as a driver lists it, before it has been identified.
    pub fn listed(pid: Pid, memory: Option<Mib>, role: Role) -> Self {
        Self { pid, memory, role, identity: None, is_trace: false }
    }

    pub fn is_service(&self) -> bool {
        matches!(self.role, Role::Service | Role::BusyService)
    }

    /// Whether its presence makes the device busy.
    pub fn is_worker(&self) -> bool {
        matches!(self.role, Role::Compute | Role::MayCompute | Role::MpsClient | Role::BusyService)
    }

    /// A terminal, a file manager or a browser's window takes less than this. The context of a
    /// program that computes is larger by itself.
    pub(crate) fn is_small(&self) -> bool {
        self.is_measured() && self.memory <= Some(Mib(256))
    }

    /// Whether its memory is a part of the desktop's.
    pub(crate) fn is_of_the_desktop(&self) -> bool {
        self.role == Role::Display || (self.role == Role::Graphics && self.is_small())
    }

    /// Every process on a device takes some memory, so a size of zero means that none is known.
    pub(crate) fn is_measured(&self) -> bool {
        self.memory.is_some_and(|size| size > Mib(0))
    }

    pub fn owner(&self) -> Option<Uid> {
        self.identity.as_ref().map(|identity| identity.owner)
    }
}
