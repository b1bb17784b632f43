//! The host's numbers for its GPUs, as seen from a container or a cgroup that has only some of them.
//!
//! NVML numbers the GPUs that it may open from 0, in the order of their PCI addresses. sysfs still
//! lists the address of every GPU of the host, and the driver's files under /proc say which UUID is
//! at which address. Neither starts the driver.

use crate::model::{Device, Inventory};
use std::fs;
use std::path::Path;

/// `None` if we see every GPU, or if there is no telling.
pub(crate) fn on_the_host(rootfs: &Path, gpus: &Inventory, device: &Device) -> Option<u32> {
    let entries = fs::read_dir(rootfs.join("sys/bus/pci/drivers/nvidia")).ok()?.flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    let mut addresses: Vec<String> = names.filter(|name| name.contains(':')).collect();
    addresses.sort();
    let last_seen = gpus.names().map(|(index, _)| index.gpu).max()?;
    if addresses.len() <= last_seen as usize + 1 {
        return None;
    }
    let uuid = device.mig_parent.as_ref().unwrap_or(&device.uuid).to_string();
    let is_there = |address: &String| {
        let path = rootfs.join("proc/driver/nvidia/gpus").join(address).join("information");
        fs::read_to_string(path).is_ok_and(|text| text.split_whitespace().any(|word| word == uuid))
    };
    addresses.iter().position(is_there)?.try_into().ok()
}
