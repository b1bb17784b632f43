//! NVML's answers as readings, with the quirks of drivers from 470 on.

mod health;
pub(super) mod numbering;
pub(super) mod processes;
mod unwrapped;
pub(crate) mod visible;

use super::Settings;
use super::protocol::{Driver, Reading};
use super::vendor::Words;
use crate::model::device::{Details, Device, Fault, GpuProcess, Link, Links, Memory, Role};
use crate::model::ids::{Index, Uuid};
use crate::model::units::{Fraction, Mib};
use crate::sys::{Pid, process};
use anyhow::{Result, anyhow, bail};
use health::unless_broken;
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
    settings: &'a Settings,
}

impl<'a> Nvidia<'a> {
    pub fn load(settings: &'a Settings) -> Result<Self> {
        let nvml = Nvml::init().map_err(explain)?;
        let version = nvml.sys_driver_version().unwrap_or_default();
        let numbers: Vec<u32> = version.split('.').map_while(|part| part.parse().ok()).collect();
        Ok(Self {
            nvml,
            version,
            old_lists: numbers[..] < SOUND_V3_LISTS[..],
            pids_are_ours: numbers[..] >= TRANSLATES_PIDS[..] || process::in_host_pid_namespace(),
            settings,
        })
    }

    pub fn driver(&self) -> Result<Driver> {
        let gpus = self.nvml.device_count().map_err(explain)?;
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
        let (devices, faults) = if is_split(handle)? {
            self.instances(handle, gpu)?
        } else {
            (vec![self.device(handle, Index::of_gpu(gpu), None)?], Vec::new())
        };
        Ok(Reading { gpu, devices, faults, details })
    }

    /// The instances that could be read, and those that could not.
    fn instances(&self, parent: &Handle, gpu: u32) -> Result<(Vec<Device>, Vec<Fault>)> {
        let uuid: Uuid = parent.uuid()?.try_into()?;
        let (mut devices, mut faults) = (Vec::new(), Vec::new());
        for slot in 0..parent.mig_device_count()? {
            let index = Index { gpu, mig: Some(slot) };
            let (instance, error) = match parent.mig_device_by_index(slot) {
                Err(NvmlError::NotFound) => continue,
                Err(error) => (None, error.into()),
                Ok(instance) => match self.device(&instance, index, Some(&uuid)) {
                    Err(error) => (Some(instance), error),
                    Ok(device) => {
                        devices.push(device);
                        continue;
                    }
                },
            };
            if error.downcast_ref().is_some_and(health::means_broken) {
                return Err(error);
            }
            faults.push(fault(index, instance.as_ref(), &error));
        }
        if devices.is_empty() && faults.is_empty() {
            bail!(Disabled("MIG is on, but it has no instance"));
        }
        Ok((devices, faults))
    }

    fn device(&self, handle: &Handle, index: Index, mig_parent: Option<&Uuid>) -> Result<Device> {
        let (mode, utilization) = match mig_parent {
            None => (optional(handle.compute_mode())?, unless_broken(handle.utilization_rates())?),
            Some(_) => (None, None),
        };
        if mode == Some(ComputeMode::Prohibited) {
            bail!(Disabled("its compute mode is PROHIBITED"));
        }
        Ok(Device {
            index,
            uuid: handle.uuid()?.try_into()?,
            name: handle.name()?,
            mig_parent: mig_parent.cloned(),
            memory: memory(handle)?,
            utilization: utilization.map(|rates| Fraction::percent(rates.gpu)),
            exclusive: mode.is_some_and(|mode| mode != ComputeMode::Default),
            processes: self.processes(handle)?,
        })
    }

    fn processes(&self, handle: &Handle) -> Result<Vec<GpuProcess>> {
        let (compute, graphics, clients) = if self.old_lists {
            (
                retry(|| handle.running_compute_processes_v2())?,
                optional(retry(|| handle.running_graphics_processes_v2()))?,
                optional(retry(|| unwrapped::mps_clients(handle)))?,
            )
        } else {
            (
                retry(|| handle.running_compute_processes())?,
                optional(retry(|| handle.running_graphics_processes()))?,
                optional(retry(|| handle.mps_running_compute_processes()))?,
            )
        };
        let clients_known = clients.is_some();
        let lists = [
            (Role::MpsClient, clients),
            (Role::Compute, Some(compute)),
            (Role::Graphics, graphics),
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
        Ok(processes)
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
        return Some(Link::NvLink);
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
        Err(NvmlError::FailedToLoadSymbol(_) | NvmlError::FunctionNotFound) => {
            unwrapped::memory(handle)
        }
        info => info.map(|info| [info.total, info.reserved, info.used]),
    };
    match bytes.map(|bytes| bytes.map(Mib::from_bytes)) {
        Err(NvmlError::NotSupported) | Ok([Mib(0), ..]) => Ok(None),
        sizes => sizes.map(|[total, reserved, used]| Some(Memory { total, reserved, used })),
    }
}

/// Tells "this GPU or driver has no such thing" from a failure to read it.
fn optional<T>(result: Result<T, NvmlError>) -> Result<Option<T>, NvmlError> {
    match result {
        Err(
            NvmlError::NotSupported
            | NvmlError::FailedToLoadSymbol(_)
            | NvmlError::FunctionNotFound,
        ) => Ok(None),
        result => result.map(Some),
    }
}

/// A list is counted and then fetched, and may outgrow its buffer in between.
fn retry<T>(list: impl Fn() -> Result<T, NvmlError>) -> Result<T, NvmlError> {
    let mut attempts = std::iter::repeat_with(&list).take(8);
    attempts
        .find(|result| !matches!(result, Err(NvmlError::InsufficientSize(_))))
        .unwrap_or_else(list)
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
    let name = handle.and_then(|handle| handle.name().ok());
    Fault { index, uuid, name, why, disabled: error.is::<Disabled>() }
}

fn explain(error: NvmlError) -> anyhow::Error {
    match error {
        NvmlError::LibloadingError(_) | NvmlError::LibraryNotFound => {
            anyhow!(
                "cannot load libnvidia-ml.so.1; install NVIDIA's driver, or declare devices with GPU_DECLARE=N"
            )
        }
        NvmlError::LibRmVersionMismatch => {
            anyhow!(
                "the NVIDIA driver and its library differ in version (mismatch); reboot or reload the driver"
            )
        }
        NvmlError::DriverNotLoaded => anyhow!(
            "the NVIDIA driver is not loaded; load it, or declare devices with GPU_DECLARE=N"
        ),
        other => anyhow!("NVML failed: {other}; check `nvidia-smi`"),
    }
}
