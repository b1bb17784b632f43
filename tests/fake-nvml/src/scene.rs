//! The pretend host. It lies in the folder that `FAKE_NVML` names:
//!
//! - `scene.json`, a [`Scene`], replaced by rename and reread when it has been;
//! - `jobs/nvidiaINDEX.PID.MIB`, a process on a device for as long as it has that file locked;
//! - `uuids`, a line `UUID INDEX` for each device, by which `use-gpu` reads UUIDs;
//! - `root/`, for the tools' `rootfs`, with what the system shows of the driver and the host's RAM;
//! - `queries`, whose length numbers the queries that may stall;
//! - `calls`, to which, if it exists, each call appends a line `NAME PARENT PID GPU...`: its
//!   caller's parent, its caller, and the index of each GPU that it concerns.

pub use crate::costs::{Costs, Stalls};
pub use crate::hosts::{HostKind, Listing, Module};

use crate::costs::QUERIES;
use rustix::fs::{FlockOperation, flock};
use serde::{Deserialize, Serialize};
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scene {
    pub driver: String,
    /// What `nvmlInit_v2` returns.
    pub init: u32,
    pub init_hangs: bool,
    pub gpus: Vec<Gpu>,
    pub nvlinks: Vec<(usize, usize)>,
    /// How many fetches of a process list find that it has outgrown their buffer.
    pub growing_lists: u32,
    /// What becomes of the memory of a job that has ended. `None` frees it at once.
    pub linger: Option<Linger>,
    #[serde(default, skip_serializing_if = "Costs::is_free")]
    pub costs: Costs,
    #[serde(default)]
    pub module: Module,
    #[serde(default)]
    pub listing: Listing,
    /// The host's RAM, and how much of it is available.
    pub ram_mib: Option<[u64; 2]>,
}

/// Memory that outlives its process, as it does while a driver tears a context down.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Linger {
    /// Whether the dead PID stays in the process list too.
    pub listed: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Gpu {
    pub uuid: String,
    pub name: String,
    /// `None` answers NOT_SUPPORTED, as a GB10 does.
    pub total_mib: Option<u64>,
    pub reserved_mib: u64,
    /// Memory in use that no listed process accounts for.
    pub hidden_mib: u64,
    pub utilization: u32,
    pub compute_mode: u32,
    #[serde(default)]
    pub lacks_persistence: bool,
    pub pcie_switch: u32,
    pub fault: Option<Fault>,
    /// Calls that fail while the others answer: a part of the call's name, and what it returns.
    pub failing: Vec<(String, u32)>,
    /// Field 230: 1 asks for a reset, 2 a reboot, 3 a drain of P2P work, 4 a drain and a reset.
    pub recovery_action: u32,
    /// `None` answers NOT_SUPPORTED, as cards before Ampere do.
    pub remapping: Option<Remapping>,
    /// What those older cards have instead.
    pub pages_pending_retirement: bool,
    pub processes: Vec<Process>,
    /// With MIG on, its slots. `None` is an empty one.
    pub mig: Option<Vec<Option<Gpu>>>,
    /// For a MIG device, its GPU instance and compute instance. Devices in one GPU instance have
    /// one memory. `None` is a GPU instance of its own.
    pub instance: Option<[u32; 2]>,
    /// The NUMA node that its memory is, as on a GH200. The kernel's pages there are `hidden_mib`.
    pub numa_node: Option<u32>,
    /// Bytes to give instead of `name`.
    pub raw_name: Option<Vec<u8>>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Remapping {
    /// Rows that were remapped in the past.
    pub rows: u32,
    pub pending: bool,
    pub failed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fault {
    Lost,
    Forbidden,
    Hangs,
    Crashes,
    /// Answers everything but its process list.
    NoProcessList,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    /// `None` is NVML_VALUE_NOT_AVAILABLE, as under WSL.
    pub mib: Option<u64>,
    pub list: List,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum List {
    Compute,
    Graphics,
    Mps,
}

impl Scene {
    pub fn with_gpus(count: usize) -> Self {
        let gpu = |index: usize| Gpu {
            uuid: format!(
                "GPU-{:08x}-1111-2222-3333-444444444444",
                (0xa0b1_c2d3_usize + (index << 24)) % (1 << 32)
            ),
            name: "NVIDIA H100 80GB HBM3".into(),
            total_mib: Some(81559),
            reserved_mib: 479,
            remapping: Some(Remapping::default()),
            ..Gpu::default()
        };
        let gpus = (0..count).map(gpu).collect();
        Self {
            driver: "580.65.06".into(),
            init: 0,
            init_hangs: false,
            gpus,
            nvlinks: Vec::new(),
            growing_lists: 0,
            linger: None,
            costs: Costs::default(),
            module: Module::default(),
            listing: Listing::default(),
            ram_mib: None,
        }
    }

    pub fn save(&self, folder: &Path) {
        let replace = |name: &str, content: String| {
            let draft = folder.join("scene.new");
            fs::write(&draft, content).unwrap();
            fs::rename(draft, folder.join(name)).unwrap();
        };
        let mut uuids = String::new();
        for (index, gpu) in self.gpus.iter().enumerate() {
            uuids += &format!("{} {index}\n", gpu.uuid);
            for (slot, instance) in gpu.mig.iter().flatten().enumerate() {
                uuids.extend(instance.iter().map(|gpu| format!("{} {index}:{slot}\n", gpu.uuid)));
            }
        }
        if self.costs.stalls.is_some()
            && let Ok(queries) = File::create_new(folder.join(QUERIES))
        {
            queries.set_permissions(Permissions::from_mode(0o666)).unwrap();
        }
        replace("uuids", uuids);
        replace("scene.json", serde_json::to_string(self).unwrap());
        self.save_system(&folder.join("root"));
    }

    fn save_system(&self, root: &Path) {
        let driver = root.join("proc/driver/nvidia");
        for gpu in 0..self.gpus.len() {
            fs::create_dir_all(driver.join(format!("gpus/fa4e:{:02x}:00.0", 0x1a + gpu))).unwrap();
        }
        fs::create_dir_all(&driver).unwrap();
        let kind = if self.module == Module::Open { "Open" } else { "x86_64" };
        let version = format!("NVRM version: NVIDIA UNIX {kind} Kernel Module  {}\n", self.driver);
        if fs::read_to_string(driver.join("version")).ok().as_ref() != Some(&version) {
            fs::write(driver.join("version"), version).unwrap();
        }
        if self.module == Module::Wsl {
            fs::create_dir_all(root.join("dev")).unwrap();
            fs::write(root.join("dev/dxg"), "").unwrap();
        }
        if let Some([total, available]) = self.ram_mib.map(|sizes| sizes.map(|mib| mib << 10)) {
            let meminfo =
                format!("MemTotal: {total} kB\nMemFree: 9 kB\nMemAvailable: {available} kB\n");
            fs::write(root.join("proc/meminfo"), meminfo).unwrap();
        }
    }

    pub(crate) fn driver_before(&self, version: [u32; 2]) -> bool {
        self.driver.split('.').map(|part| part.parse::<u32>().unwrap()).lt(version)
    }
}

/// The pretend jobs on the device called `index`, such as `0` or `0:1`, each with whether the
/// driver lists it. One that is not listed still has its memory.
pub(crate) fn jobs(folder: &Path, index: &str, linger: Option<Linger>) -> Vec<(Process, bool)> {
    let prefix = format!("nvidia{index}.");
    let job = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        let (pid, mib) = name.strip_prefix(&prefix)?.split_once('.')?;
        let process =
            Process { pid: pid.parse().ok()?, mib: mib.parse().ok(), list: List::Compute };
        if flock(File::open(entry.path()).ok()?, FlockOperation::NonBlockingLockShared).is_err() {
            return Some((process, true));
        }
        Some((process, linger?.listed))
    };
    fs::read_dir(folder.join("jobs")).into_iter().flatten().flatten().filter_map(job).collect()
}
