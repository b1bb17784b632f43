//! The NVML calls that a scratch host's processes make.

use super::Rig;
use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

#[derive(Debug)]
pub struct Call {
    pub name: String,
    /// The parent of the process that called. For a probe, that is the tool which forked it, for
    /// as long as that lives.
    pub parent: u32,
    pub pid: u32,
    /// The indices of the GPUs that it concerned. A MIG instance counts as its GPU.
    pub gpus: Vec<u32>,
}

impl Rig {
    /// Starts recording NVML calls afresh, whoever makes them. A process that made its first call
    /// before the first recording is not heard.
    pub fn record_calls(&self) {
        fs::write(self.path("calls"), "").unwrap();
        fs::set_permissions(self.path("calls"), Permissions::from_mode(0o666)).unwrap();
    }

    /// The recorded calls whose names contain `part`, oldest first.
    pub fn calls(&self, part: &str) -> Vec<Call> {
        let parse = |line: &str| {
            let (name, numbers) = line.strip_suffix('\n')?.split_once(' ')?;
            let mut numbers = numbers.split(' ').map(|number| number.parse().unwrap());
            let (parent, pid) = (numbers.next()?, numbers.next()?);
            Some(Call { name: name.into(), parent, pid, gpus: numbers.collect() })
        };
        let log = self.read("calls");
        let calls = log.split_inclusive('\n').filter_map(parse);
        calls.filter(|call| call.name.contains(part)).collect()
    }

    /// The PID of the tool behind each recorded call whose name contains `part`.
    pub fn callers(&self, part: &str) -> Vec<u32> {
        self.calls(part).iter().map(|call| call.parent).collect()
    }

    /// How often the recorded calls have read this GPU's utilization, which each reading does once.
    pub fn readings_of(&self, gpu: u32) -> usize {
        self.calls("Utilization").iter().filter(|call| call.gpus == [gpu]).count()
    }

    /// The GPUs that any recorded call concerned, in order of index.
    pub fn gpus_touched(&self) -> Vec<u32> {
        let gpus: BTreeSet<u32> = self.calls("").into_iter().flat_map(|call| call.gpus).collect();
        gpus.into_iter().collect()
    }

    /// The probe processes of this rig's tools, whoever started them.
    pub fn probes(&self) -> Vec<u32> {
        let probes = self.processes().into_iter().filter(|(_, name)| name == "gpu-probe");
        probes.map(|(pid, _)| pid).collect()
    }

    /// The PID and name of each live process of this rig, whoever started it.
    pub fn processes(&self) -> Vec<(u32, String)> {
        let mark = format!("RIG={}\0", self.path("").display());
        let read = |pid: u32, file: &str| {
            let bytes = std::fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
            String::from_utf8_lossy(&bytes).into_owned()
        };
        let entries = std::fs::read_dir("/proc").unwrap().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let ours = pids.filter(|pid| read(*pid, "environ").contains(&mark));
        ours.map(|pid| (pid, read(pid, "comm").trim_end().into())).collect()
    }
}
