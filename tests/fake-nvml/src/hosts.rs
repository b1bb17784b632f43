//! Kinds of host whose drivers do not behave as an ideal server's does.

use crate::scene::{List, Process, Scene};
use serde::{Deserialize, Serialize};

/// What stands behind the library.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Module {
    #[default]
    Open,
    Closed,
    Wsl,
}

/// How the driver lists a process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Listing {
    #[default]
    Plain,
    /// By its newest thread's ID, and before 565 with a size of zero.
    ByThread,
    /// Twice, each time with its whole size.
    Twice,
    /// By the PID of another namespace, which here may be a bystander's or nobody's.
    ByForeignPid,
    WithoutSize,
}

impl Listing {
    pub(crate) fn entries(self, process: Process, scene: &Scene) -> Vec<Process> {
        match self {
            Self::Plain => vec![process],
            Self::ByThread => {
                let mib = if scene.driver_before([565, 0]) { Some(0) } else { process.mib };
                vec![Process { pid: newest_thread(process.pid), mib, ..process }]
            }
            Self::Twice => vec![process; 2],
            Self::ByForeignPid => vec![Process { pid: process.pid - 1, ..process }],
            Self::WithoutSize => vec![Process { mib: None, ..process }],
        }
    }
}

fn newest_thread(pid: u32) -> u32 {
    let last =
        std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten().last();
    last.and_then(|thread| thread.file_name().to_str()?.parse().ok()).unwrap_or(pid)
}

/// A test runs the two that are in a container in a PID namespace of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HostKind {
    /// The PIDs are those of its shell, and of a file manager, a terminal and a browser.
    GnomeDesktop([u32; 4]),
    ClosedModuleInContainer,
    OpenModuleInContainer,
    ListsThreads,
    Wsl2,
    Gb10,
}

impl HostKind {
    /// Makes the scene one of this kind. Only its first GPU has a screen.
    pub fn apply(self, scene: &mut Scene) {
        match self {
            Self::GnomeDesktop([shell, programs @ ..]) => {
                let gpu = &mut scene.gpus[0];
                gpu.lacks_persistence = true;
                gpu.processes.push(Process { pid: shell, mib: Some(900), list: List::Graphics });
                for (pid, mib) in programs.into_iter().zip([38, 104, 183]) {
                    let both = [List::Compute, List::Graphics];
                    gpu.processes.extend(both.map(|list| Process { pid, mib: Some(mib), list }));
                }
                gpu.hidden_mib = 800;
            }
            Self::ClosedModuleInContainer => {
                (scene.module, scene.listing) = (Module::Closed, Listing::ByForeignPid);
            }
            Self::OpenModuleInContainer => scene.listing = Listing::Twice,
            Self::ListsThreads => {
                (scene.driver, scene.listing) = ("570.124.06".into(), Listing::ByThread);
            }
            Self::Wsl2 => {
                (scene.module, scene.listing) = (Module::Wsl, Listing::WithoutSize);
                scene.gpus[0].hidden_mib = 2867;
            }
            Self::Gb10 => {
                scene.gpus.truncate(1);
                (scene.gpus[0].name, scene.gpus[0].total_mib) = ("NVIDIA GB10".into(), None);
                scene.ram_mib = Some([120 << 10, 112 << 10]);
            }
        }
    }
}
