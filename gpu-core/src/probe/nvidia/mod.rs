//! NVML's answers as readings, with the quirks of drivers from 470 on.

mod fixed;
mod health;
mod library;
mod lists;
pub(super) mod numbering;
pub(super) mod presence;
pub(super) mod processes;
mod unwrapped;
pub(crate) mod visible;

use super::Settings;
use super::protocol::{Driver, Reading};
use super::vendor::Words;
use crate::model::{
    Details, Device, Fault, Fraction, GpuProcess, Index, Link, Links, Memory, Mib, Role, Uuid,
};
use crate::sys::{Pid, process};
use anyhow::{Result, bail};
use fixed::Known;
use health::unless_broken;
use lists::Lists;
use nvml_wrapper::enum_wrappers::device::{
    ComputeMode, P2pCapabilitiesIndex, P2pStatus, TopologyLevel,
};
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::struct_wrappers::device::ProcessInfo;
use nvml_wrapper::{Device as Handle, Nvml};

pub(super) const WORDS: Words = Words { reader: "NVML", check: "check `nvidia-smi`" };
/// Before this the `_v3` process lists are missing, or have another layout under the same name.
const SOUND_V3_LISTS: [u32; 2] = [535, 104];
/// Before this a container is told the host's PIDs, which may name unrelated local processes.
const TRANSLATES_PIDS: [u32; 2] = [535, 113];

pub(super) struct Nvidia<'a> {
    nvml: Nvml,
    version: String,
    old_lists: bool,
    pids_are_ours: bool,
    known: Known,
    settings: &'a Settings,
}

impl<'a> Nvidia<'a> {
    pub fn load(settings: &'a Settings) -> Result<Self> {
        let nvml = library::start(settings.nvml_library.as_deref())?;
        let version = nvml.sys_driver_version().unwrap_or_default();
        let numbers: Vec<u32> = version.split('.').map_while(|part| part.parse().ok()).collect();
        Ok(Self {
            nvml,
            version,
            old_lists: numbers[..] < SOUND_V3_LISTS[..],
            pids_are_ours: numbers[..] >= TRANSLATES_PIDS[..] || process::in_host_pid_namespace(),
            known: Known::from_notes(settings),
            settings,
        })
    }

    pub fn driver(&self) -> Result<Driver> {
        let gpus = self.nvml.device_count().map_err(library::explain)?;
        Ok(Driver { version: self.version.clone(), gpus, foreign_pids: !self.pids_are_ours })
    }

    pub fn read(&self, gpu: u32) -> Reading {
        let index = Index::of_gpu(gpu);
        match self.nvml.device_by_index(gpu) {
            Err(error) => Reading::of_fault(fault(index, None, &error.into())),
            Ok(handle) => self
                .read_through(&handle, gpu)
                .unwrap_or_else(|error| Reading::of_fault(fault(index, Some(&handle), &error))),
        }
    }

    /// An error condemns the whole GPU, with any MIG instances that it has.
    fn read_through(&self, handle: &Handle, gpu: u32) -> Result<Reading> {
        let details = Details {
            caution: health::check(handle)?,
            device_file: unless_broken(handle.minor_number())?
                .map(|minor| format!("nvidia{minor}")),
            ..Details::default()
        };
        let mut reading = Reading { gpu, details, ..Reading::default() };
        let mut instances = Vec::new();
        if is_split(handle)? {
            instances = self.add_instances(&mut reading, handle)?;
        } else {
            self.add_device(&mut reading, handle, Index::of_gpu(gpu), None)?;
        }
        self.known.complete(&mut reading, handle, &instances, &self.settings.rootfs)?;
        if reading.os_keeps_pages && !reading.details.hides_processes {
            leave_out_kept_pages(&mut reading);
        }
        Ok(reading)
    }

    /// Adds each MIG instance as a device or a fault, and returns the handles of the devices.
    fn add_instances<'n>(
        &self,
        reading: &mut Reading,
        parent: &Handle<'n>,
    ) -> Result<Vec<Handle<'n>>> {
        let uuid: Uuid = parent.uuid()?.try_into()?;
        let (gpu, mut handles) = (reading.gpu, Vec::new());
        for slot in 0..parent.mig_device_count()? {
            let index = Index { gpu, mig: Some(slot) };
            let (instance, error) = match parent.mig_device_by_index(slot) {
                Err(NvmlError::NotFound) => continue,
                Err(error) => (None, error.into()),
                Ok(instance) => match self.add_device(reading, &instance, index, Some(&uuid)) {
                    Err(error) => (Some(instance), error),
                    Ok(()) => {
                        handles.push(instance);
                        continue;
                    }
                },
            };
            if error.downcast_ref().is_some_and(health::means_broken) {
                return Err(error);
            }
            reading.faults.push(fault(index, instance.as_ref(), &error));
        }
        if reading.devices.is_empty() && reading.faults.is_empty() {
            bail!(Disabled("MIG is on, but it has no instance"));
        }
        Ok(handles)
    }

    fn add_device(
        &self,
        reading: &mut Reading,
        handle: &Handle,
        index: Index,
        mig_parent: Option<&Uuid>,
    ) -> Result<()> {
        let (mode, utilization) = match mig_parent {
            None => (optional(handle.compute_mode())?, unless_broken(handle.utilization_rates())?),
            Some(_) => (None, None),
        };
        if mode == Some(ComputeMode::Prohibited) {
            bail!(Disabled("its compute mode is PROHIBITED"));
        }
        let (uuid, name) = (handle.uuid()?.try_into()?, unwrapped::name(handle)?);
        let memory = memory(handle)?;
        let lists = Lists::read(handle, self.old_lists)?;
        reading.details.hides_processes |= lists.compute.is_none();
        reading.devices.push(Device {
            index,
            uuid,
            name,
            mig_parent: mig_parent.cloned(),
            memory,
            utilization: utilization.map(|rates| Fraction::percent(rates.gpu)),
            exclusive: mode.is_some_and(|mode| mode != ComputeMode::Default),
            processes: self.processes(lists),
        });
        Ok(())
    }

    fn processes(&self, lists: Lists) -> Vec<GpuProcess> {
        let clients_known = lists.mps_clients.is_some();
        let lists = [
            (Role::MpsClient, lists.mps_clients),
            (Role::Compute, lists.compute),
            (Role::Graphics, lists.graphics),
        ];
        let mut processes: Vec<GpuProcess> = Vec::new();
        for (role, list) in lists {
            // One PID can be in several lists.
            let listed_before = processes.len();
            for info in list.into_iter().flatten() {
                if processes[..listed_before].iter().all(|known| known.pid.0 != info.pid) {
                    processes.push(self.process(&info, role, clients_known));
                }
            }
        }
        processes
    }

    fn process(&self, info: &ProcessInfo, listed_as: Role, clients_known: bool) -> GpuProcess {
        let pid = Pid(info.pid);
        let identity = self.pids_are_ours.then(|| process::identify(pid)).flatten();
        let named = |name: &str| identity.as_ref().is_some_and(|identity| identity.is_named(name));
        let role = if let Some(role) = self.settings.role_by_name(identity.as_ref()) {
            role
        } else if named("nvidia-cuda-mps-server") {
            // Without a list of clients, the server's presence is the only sign of their work.
            if clients_known { Role::MpsServer } else { Role::MpsClient }
        } else {
            listed_as
        };
        let memory = match info.used_gpu_memory {
            UsedGpuMemory::Used(bytes) => Some(Mib::from_bytes(bytes)),
            UsedGpuMemory::Unavailable => None,
        };
        GpuProcess { pid, memory, role, identity }
    }

    pub fn links(&self, gpus: &[u32]) -> Links {
        let handle =
            |gpu| gpus.contains(&gpu).then(|| self.nvml.device_by_index(gpu).ok()).flatten();
        let between = |a, b| link(&handle(a)?, handle(b)?);
        let row = |a| (0..a).map(|b| between(a, b).unwrap_or(Link::System)).collect();
        Links((0..=gpus.iter().copied().max().unwrap_or_default()).map(row).collect())
    }
}

fn link(a: &Handle, b: Handle) -> Option<Link> {
    if matches!(a.p2p_status(&b, P2pCapabilitiesIndex::NvLink), Ok(P2pStatus::Ok)) {
        return Some(Link::Direct);
    }
    Some(match a.topology_common_ancestor(b).ok()? {
        TopologyLevel::Internal => Link::Board,
        TopologyLevel::Single => Link::Switch,
        TopologyLevel::Multiple => Link::Switches,
        TopologyLevel::HostBridge => Link::HostBridge,
        TopologyLevel::Node => Link::NumaNode,
        TopologyLevel::System => Link::System,
    })
}

fn is_split(handle: &Handle) -> Result<bool, NvmlError> {
    Ok(optional(handle.mig_mode())?.is_some_and(|mode| mode.current == 1))
}

fn memory(handle: &Handle) -> Result<Option<Memory>, NvmlError> {
    let bytes = match handle.memory_info() {
        Err(error) if is_missing(&error) => unwrapped::memory(handle),
        info => info.map(|info| [info.total, info.reserved, info.used]),
    };
    match bytes.map(|bytes| bytes.map(Mib::from_bytes)) {
        Err(NvmlError::NotSupported) | Ok([Mib(0), ..]) => Ok(None),
        sizes => sizes.map(|[total, reserved, used]| Some(Memory { total, reserved, used })),
    }
}

/// Where the kernel manages a GPU's memory, it keeps cached files and an ended job's pages there,
/// and gives them up on demand. The driver counts them as used, so we count the processes instead.
fn leave_out_kept_pages(reading: &mut Reading) {
    let pool = |device: &Device| {
        reading.parts.get(&device.uuid).map_or(&device.uuid, |part| &part.pool).clone()
    };
    let size = |process: &GpuProcess| process.memory.filter(|_| process.is_measured());
    let pools: Vec<Uuid> = reading.devices.iter().map(pool).collect();
    for (at, pool) in pools.iter().enumerate() {
        let sharing = reading.devices.iter().zip(&pools).filter(|(_, other)| *other == pool);
        let processes = sharing.flat_map(|(device, _)| &device.processes);
        let listed: Option<Mib> = processes.map(size).sum();
        if let (Some(listed), Some(memory)) = (listed, &mut reading.devices[at].memory) {
            memory.used = memory.used.min(listed);
        }
    }
}

/// Whether the library is too old to have the call.
fn is_missing(error: &NvmlError) -> bool {
    matches!(error, NvmlError::FailedToLoadSymbol(_) | NvmlError::FunctionNotFound)
}

/// Tells "this GPU or driver has no such thing" from a failure to read it.
fn optional<T>(result: Result<T, NvmlError>) -> Result<Option<T>, NvmlError> {
    match result {
        Err(error) if is_missing(&error) || matches!(error, NvmlError::NotSupported) => Ok(None),
        result => result.map(Some),
    }
}

/// A setting, rather than a failure, that keeps a GPU from being used.
#[derive(Debug)]
struct Disabled(&'static str);

impl std::fmt::Display for Disabled {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.0)
    }
}

fn fault(index: Index, handle: Option<&Handle>, error: &anyhow::Error) -> Fault {
    let why = match error.downcast_ref() {
        Some(NvmlError::GpuLost) => "lost: it has fallen off the bus".into(),
        Some(NvmlError::ResetRequired) => health::NEEDS_RESET.into(),
        _ => error.to_string(),
    };
    let uuid = handle.and_then(|handle| handle.uuid().ok()?.try_into().ok());
    let name = handle.and_then(|handle| unwrapped::name(handle).ok());
    Fault { index, uuid, name, why, disabled: error.is::<Disabled>() }
}
