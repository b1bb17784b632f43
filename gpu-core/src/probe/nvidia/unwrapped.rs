//! The calls that nvml-wrapper does not wrap.
#![allow(unsafe_code)]

use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper::struct_wrappers::device::ProcessInfo;
use nvml_wrapper_sys::bindings::{nvmlMemory_t, nvmlProcessInfo_v2_t};

/// Total, reserved and used bytes. Before 510 the reserved memory counts as used.
pub(super) fn memory(device: &Device) -> Result<[u64; 3], NvmlError> {
    let call = nvml_sym(device.nvml().lib().nvmlDeviceGetMemoryInfo.as_ref())?;
    let mut memory = nvmlMemory_t { total: 0, free: 0, used: 0 };
    // SAFETY: the handle is live while `device` is, and `memory` is the struct that nvml.h names.
    nvml_try(unsafe { call(device.handle(), &mut memory) })?;
    Ok([memory.total, 0, memory.used])
}

pub(super) fn mps_clients(device: &Device) -> Result<Vec<ProcessInfo>, NvmlError> {
    // An MPS server takes a few dozen clients at most.
    const ROOM: u32 = 256;
    let call = nvml_sym(device.nvml().lib().nvmlDeviceGetMPSComputeRunningProcesses_v2.as_ref())?;
    let blank =
        nvmlProcessInfo_v2_t { pid: 0, usedGpuMemory: 0, gpuInstanceId: 0, computeInstanceId: 0 };
    let (mut clients, mut count) = (vec![blank; ROOM as usize], ROOM);
    // SAFETY: the handle is live while `device` is, and `clients` has room for `count` entries.
    nvml_try(unsafe { call(device.handle(), &mut count, clients.as_mut_ptr()) })?;
    Ok(clients.into_iter().take(count as usize).map(ProcessInfo::from).collect())
}

/// The state of the spare memory rows that stand in for bad ones, from Ampere on.
pub(super) struct Remapping {
    /// A bad row has been found, and will be replaced at the next reset.
    pub pending: bool,
    /// A bad row could not be replaced.
    pub failed: bool,
}

pub(super) fn remapping(device: &Device) -> Result<Remapping, NvmlError> {
    let call = nvml_sym(device.nvml().lib().nvmlDeviceGetRemappedRows.as_ref())?;
    let (mut corrected, mut uncorrected, mut pending, mut failed) = (0, 0, 0, 0);
    // SAFETY: the handle is live while `device` is, and nvml.h asks for four unsigned integers.
    nvml_try(unsafe {
        call(device.handle(), &mut corrected, &mut uncorrected, &mut pending, &mut failed)
    })?;
    Ok(Remapping { pending: pending != 0, failed: failed != 0 })
}
