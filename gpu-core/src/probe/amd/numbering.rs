//! The host's numbers for its GPUs, as seen from a container or a cgroup that has only some of them.
//!
//! KFD hides the address of a node that is not ours, but the PCI bus still lists every card of the
//! driver. That gives the numbers only if each card is one node, and so not for split cards.

use super::sysfs::{self, NODES};
use crate::model::{Device, Inventory};
use std::fs;
use std::path::Path;

/// `None` if there is no telling.
pub(in crate::probe) fn on_the_host(
    rootfs: &Path,
    gpus: &Inventory,
    device: &Device,
) -> Option<u32> {
    let entries = fs::read_dir(rootfs.join("sys/bus/pci/drivers/amdgpu")).ok()?.flatten();
    let mut addresses: Vec<_> = entries.map(|entry| entry.file_name()).collect();
    addresses.retain(|name| name.to_string_lossy().contains(':'));
    addresses.sort();
    let mut nodes = sysfs::numbered(&rootfs.join(NODES), "").ok()?;
    nodes.retain(|(_, node)| !sysfs::text(&node.join("gpu_id")).is_ok_and(|id| id == "0"));
    if nodes.len() != addresses.len() {
        return None;
    }
    let render_folder = rootfs.join("sys/class/drm").join(gpus.device_file(&device.uuid)?);
    let card = fs::canonicalize(render_folder.join("device")).ok()?;
    addresses.iter().position(|address| card.ends_with(address))?.try_into().ok()
}
