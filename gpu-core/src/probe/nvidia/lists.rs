//! The driver's lists of processes, each through the newest call that the library has.

use super::{is_missing, optional, unwrapped};
use nvml_wrapper::Device as Handle;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::struct_wrappers::device::ProcessInfo;

type List = Result<Vec<ProcessInfo>, NvmlError>;

/// A list is `None` where the GPU or the driver keeps no such list.
pub(super) struct Lists {
    pub compute: Option<Vec<ProcessInfo>>,
    pub graphics: Option<Vec<ProcessInfo>>,
    pub mps_clients: Option<Vec<ProcessInfo>>,
}

impl Lists {
    /// With `skips_v3`, the newest calls are not safe to make.
    pub fn read(gpu: &Handle, skips_v3: bool) -> Result<Self, NvmlError> {
        let newest = |versions: [&dyn Fn() -> List; 3]| {
            let mut answers = versions.into_iter().skip(skips_v3.into()).map(retry);
            let answer = answers.find(|answer| !answer.as_ref().is_err_and(is_missing));
            answer.map_or(Ok(None), optional)
        };
        let library = gpu.nvml().lib();
        Ok(Self {
            compute: newest([
                &|| gpu.running_compute_processes(),
                &|| gpu.running_compute_processes_v2(),
                &|| {
                    unwrapped::list_v1(
                        gpu,
                        library.nvmlDeviceGetComputeRunningProcesses.as_ref().ok(),
                    )
                },
            ])?,
            graphics: newest([
                &|| gpu.running_graphics_processes(),
                &|| gpu.running_graphics_processes_v2(),
                &|| {
                    unwrapped::list_v1(
                        gpu,
                        library.nvmlDeviceGetGraphicsRunningProcesses.as_ref().ok(),
                    )
                },
            ])?,
            mps_clients: newest([
                &|| gpu.mps_running_compute_processes(),
                &|| unwrapped::mps_clients(gpu),
                &|| {
                    unwrapped::list_v1(
                        gpu,
                        library.nvmlDeviceGetMPSComputeRunningProcesses.as_ref().ok(),
                    )
                },
            ])?,
        })
    }
}

/// A list is counted and then fetched, and may outgrow its buffer in between.
fn retry(list: &dyn Fn() -> List) -> List {
    let mut attempts = std::iter::repeat_with(list).take(8);
    attempts
        .find(|result| !matches!(result, Err(NvmlError::InsufficientSize(_))))
        .unwrap_or_else(list)
}
