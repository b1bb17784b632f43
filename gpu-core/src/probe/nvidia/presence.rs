//! Whether a host has an NVIDIA GPU, whatever state its driver is in.

use std::fs;
use std::path::{Path, PathBuf};

/// Files of NVIDIA's drivers, for a GPU that the PCI bus does not show.
const FILES: [&str; 4] = ["dev/nvidiactl", "dev/nvgpu", "dev/nvhost-gpu", "dev/dxg"];
const PCI_VENDOR: &str = "0x10de";
/// NVIDIA also makes bridges and sound devices, which are of other classes.
const DISPLAY_PCI_CLASS: &str = "0x03";

pub(in crate::probe) fn has_gpu(rootfs: &Path) -> bool {
    let starts =
        |file: PathBuf, start| fs::read_to_string(file).is_ok_and(|it| it.starts_with(start));
    let devices = fs::read_dir(rootfs.join("sys/bus/pci/devices")).into_iter().flatten().flatten();
    FILES.iter().any(|file| rootfs.join(file).exists())
        || devices.map(|device| device.path()).any(|device| {
            starts(device.join("vendor"), PCI_VENDOR)
                && starts(device.join("class"), DISPLAY_PCI_CLASS)
        })
}
