//! What was on a share's devices when it was granted.

use super::device::{Device, GpuProcess};
use super::ids::Uuid;
use super::process::Pid;
use super::units::Mib;
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;

/// This keeps a claim's file small. The memory of any further process still counts in `used_mib`.
const MOST_PROCESSES: usize = 16;

/// The use of one device that cannot be the share's job, because it was there first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PriorUse {
    pub(crate) uuid: Uuid,
    pub(crate) used_mib: Mib,
    /// The largest processes, each with its memory, or zero where that was not known.
    pub(crate) processes: Vec<(Pid, Mib)>,
    /// The inode of the PID namespace in which those PIDs are valid.
    pub(crate) pid_namespace: Option<u64>,
}

impl PriorUse {
    pub(crate) fn of(device: &Device, pid_namespace: Option<u64>) -> Option<Self> {
        let size = |process: &GpuProcess| (process.pid, process.memory.unwrap_or_default());
        let mut processes: Vec<_> = device.processes.iter().map(size).collect();
        processes.sort_by_key(|(_, size)| Reverse(*size));
        processes.truncate(MOST_PROCESSES);
        let (uuid, used_mib) = (device.uuid.clone(), device.memory?.used);
        Some(Self { uuid, used_mib, processes, pid_namespace })
    }

    pub fn includes(&self, process: &GpuProcess) -> bool {
        self.processes.iter().any(|(pid, _)| *pid == process.pid)
    }
}
