//! Whose GPUs a host has, as `probe = "auto"` needs to know.
//!
//! Without AMD's driver the answer is NVIDIA, and nothing more is looked at. That also serves
//! Jetson and WSL2, where the GPU is no PCI device of NVIDIA's. With AMD's driver, any sign of an
//! NVIDIA GPU still decides for NVIDIA, even if its driver is broken. Otherwise a failed upgrade
//! would move every job to the GPU in the host's CPU.

use super::amd;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

/// Files of NVIDIA's drivers, for a GPU that the PCI bus does not show.
const NVIDIA_FILES: [&str; 4] = ["dev/nvidiactl", "dev/nvgpu", "dev/nvhost-gpu", "dev/dxg"];
const NVIDIA_PCI_VENDOR: &str = "0x10de";
/// NVIDIA also makes bridges and sound devices, which are of other classes.
const DISPLAY_PCI_CLASS: &str = "0x03";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Hardware {
    Nvidia,
    Amd,
    Both,
}

impl Hardware {
    /// A process looks only once, however often it asks.
    pub fn under(rootfs: &Path) -> Self {
        thread_local!(static KNOWN: RefCell<BTreeMap<PathBuf, Hardware>> = RefCell::default());
        KNOWN.with_borrow_mut(|known| *known.entry(rootfs.into()).or_insert_with(|| find(rootfs)))
    }
}

fn find(rootfs: &Path) -> Hardware {
    if !amd::presence::has_driver(rootfs) {
        Hardware::Nvidia
    } else if !has_nvidia_gpu(rootfs) {
        Hardware::Amd
    } else if amd::presence::has_gpu(rootfs) {
        Hardware::Both
    } else {
        Hardware::Nvidia
    }
}

fn has_nvidia_gpu(rootfs: &Path) -> bool {
    let starts =
        |file: PathBuf, start| fs::read_to_string(file).is_ok_and(|it| it.starts_with(start));
    let devices = fs::read_dir(rootfs.join("sys/bus/pci/devices")).into_iter().flatten().flatten();
    NVIDIA_FILES.iter().any(|file| rootfs.join(file).exists())
        || devices.map(|device| device.path()).any(|device| {
            starts(device.join("vendor"), NVIDIA_PCI_VENDOR)
                && starts(device.join("class"), DISPLAY_PCI_CLASS)
        })
}
