//! Which processes are on an AMD GPU.
//!
//! KFD has a folder for each process that has opened /dev/kfd, named by the host's PID. That folder
//! has a memory counter for every GPU, even those that the process never uses, and ROCr opens every
//! GPU's device file too. So a process is on a GPU only if it has memory or a queue there.
//!
//! The folder may outlast its process, and the PID may then be reused. We never open /dev/kfd
//! ourselves, since that would list us until we exit.

use super::sysfs::{self, KFD};
use crate::model::Mib;
use crate::sys::{Pid, process};
use anyhow::{Context, Result, bail};
use std::fs;
use std::path::{Path, PathBuf};

/// A runtime may leave a few pages on a GPU that it hides from its program.
const LEAST_REAL_USE: u64 = 4 << 20;

/// How the names begin of programs that keep devices open only to watch or serve them.
pub(in crate::probe) const MONITORS: [&str; 7] =
    ["amd-smi", "rocm-smi", "amdgpu_top", "radeontop", "rdcd", "lact", "nvtop"];

/// What HIP, PyTorch and TensorFlow print, in lower case.
pub(in crate::probe) const OUT_OF_MEMORY: [&str; 4] = [
    "hip out of memory",
    "hip error: out of memory",
    "hiperroroutofmemory",
    "hip_error_outofmemory",
];

/// What one process has on one node.
pub(super) struct Presence {
    pub pid: Pid,
    /// This is `None` if the counter makes no sense.
    bytes: Option<u64>,
    has_queue: bool,
}

impl Presence {
    /// A GPU that uses the host's memory may count none of it, so 0 says nothing there.
    pub fn memory(&self, uses_host_memory: bool) -> Option<Mib> {
        self.bytes.filter(|bytes| *bytes > 0 || !uses_host_memory).map(Mib::from_bytes)
    }

    pub fn is_only_a_trace(&self) -> bool {
        !self.has_queue && self.bytes.is_none_or(|bytes| bytes < LEAST_REAL_USE)
    }
}

/// The processes on the node that has this ID and size. `None` if the driver keeps no list.
pub(super) fn on_node(rootfs: &Path, gpu_id: u64, size: u64) -> Result<Option<Vec<Presence>>> {
    let top = rootfs.join(KFD).join("proc");
    if !top.exists() {
        return Ok(None);
    }
    let mut present = Vec::new();
    for (pid, folder) in subfolders(&top, "")? {
        let (mut bytes, mut has_queue) = (0_u64, false);
        let further = subfolders(&folder, "context_")?.into_iter().map(|(_, context)| context);
        for context in further.chain([folder]) {
            let counter = sysfs::number(&context.join(format!("vram_{gpu_id}")))?;
            bytes = bytes.saturating_add(counter.unwrap_or(0));
            for (_, queue) in subfolders(&context.join("queues"), "")? {
                has_queue |= sysfs::number(&queue.join("gpuid"))? == Some(gpu_id);
            }
        }
        if bytes > 0 || has_queue {
            // Some kernels take off memory that they never added, and the counter wraps round.
            let bytes = (bytes <= size).then_some(bytes);
            present.push(Presence { pid: Pid(pid), bytes, has_queue });
        }
    }
    Ok(Some(present))
}

/// Lists the numbered subfolders. A folder that has gone with its process has none.
fn subfolders(folder: &Path, prefix: &str) -> Result<Vec<(u32, PathBuf)>> {
    match sysfs::numbered(folder, prefix) {
        Err(error) if sysfs::is_gone(&error) => Ok(Vec::new()),
        listed => listed.with_context(|| format!("cannot read {}", folder.display())),
    }
}

pub(in crate::probe) fn is_device_file(name: &str, file: Option<&str>) -> bool {
    file.map_or_else(|| name.starts_with("renderD"), |file| name == file)
}

/// A render node would prove nothing, since every program with a window has one open.
pub(in crate::probe) fn confirm_use(pid: Pid) -> Result<()> {
    if process::open_file_names(pid).iter().any(|name| name == "kfd") {
        return Ok(());
    }
    let maps = match fs::read(format!("/proc/{pid}/maps")) {
        Ok(maps) => maps,
        Err(error) => bail!("its open files cannot be read: {error}; run as root"),
    };
    if !String::from_utf8_lossy(&maps).lines().any(|line| line.ends_with("/dev/kfd")) {
        bail!("it does not have /dev/kfd open, so the driver may mean another process");
    }
    Ok(())
}
