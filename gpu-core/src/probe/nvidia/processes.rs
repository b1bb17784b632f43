//! How a process shows that it is on an NVIDIA GPU, apart from the driver's list.

use crate::sys::{Pid, process};
use anyhow::{Result, bail};

/// How the name of each of the driver's files under /dev begins.
const FILE: &str = "nvidia";

/// How the names begin of programs that keep devices open only to watch or serve them.
pub(in crate::probe) const MONITORS: [&str; 7] =
    ["nvidia-", "nv-hostengine", "nv-fabricmanage", "dcgm", "nvtop", "nvitop", "gpustat"];

/// What CUDA and CuPy print, in lower case.
pub(in crate::probe) const OUT_OF_MEMORY: [&str; 5] = [
    "cuda out of memory",
    "cuda error: out of memory",
    "cuda_error_out_of_memory",
    "cudaerrormemoryallocation",
    "cuda.memory.outofmemoryerror",
];

/// `nvidia1` is not `nvidia10`, and `nvidiactl` is no device.
pub(in crate::probe) fn is_device_file(name: &str, file: Option<&str>) -> bool {
    let Some(rest) = name.strip_prefix(file.unwrap_or(FILE)) else { return false };
    let digit_follows = rest.starts_with(|next: char| next.is_ascii_digit());
    if file.is_some() { !digit_follows } else { digit_follows }
}

pub(in crate::probe) fn confirm_use(pid: Pid) -> Result<()> {
    match process::has_open(pid, FILE) {
        Ok(true) => Ok(()),
        Ok(false) => bail!("it has no NVIDIA device open, so the driver may mean another process"),
        Err(error) => bail!("its open files cannot be read: {error}; run as root"),
    }
}
