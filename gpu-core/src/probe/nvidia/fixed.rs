//! What does not change about a GPU while the host is up. Each fact costs a driver call, so it is
//! asked for once, and then taken from the notes.

use super::health::unless_broken;
use super::unwrapped;
use crate::model::{Cpus, Part, Uuid};
use crate::probe::Settings;
use crate::probe::protocol::Reading;
use anyhow::Result;
use nvml_wrapper::Device as Handle;
use nvml_wrapper::error::NvmlError;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;

/// An earlier reading of each GPU, by this process or from the notes.
pub(super) struct Known(RefCell<BTreeMap<u32, Reading>>);

impl Known {
    pub fn from_notes(settings: &Settings) -> Self {
        Self(RefCell::new(settings.noted.clone()))
    }

    /// Adds the fixed facts to a reading. `handles` has one for each MIG instance, and none for a
    /// whole GPU.
    pub fn complete(
        &self,
        reading: &mut Reading,
        gpu: &Handle,
        handles: &[Handle],
        rootfs: &Path,
    ) -> Result<()> {
        let mut known = self.0.borrow_mut();
        if let Some(earlier) = known.get(&reading.gpu).filter(|it| it.has_devices_of(reading)) {
            reading.details.cpus = earlier.details.cpus.clone();
            reading.os_keeps_pages = earlier.os_keeps_pages;
            reading.parts = earlier.parts.clone();
            return Ok(());
        }
        let pci = unless_broken(gpu.pci_info())?;
        reading.details.cpus = pci.and_then(|pci| cpus_near(&pci.bus_id, rootfs));
        reading.os_keeps_pages = is_numa_node(gpu, reading)?;
        for (device, handle) in reading.devices.iter().zip(handles) {
            if let Some(parent) = &device.mig_parent
                && let Some(ids) = unless_broken(unwrapped::instance_ids(handle))?
            {
                reading.parts.insert(device.uuid.clone(), part(parent, ids)?);
            }
        }
        known.insert(reading.gpu, reading.clone());
        Ok(())
    }
}

/// NVML has a call for this too, but leaves out the cores that its caller may not run on.
fn cpus_near(bus_id: &str, rootfs: &Path) -> Option<Cpus> {
    // NVML writes 00000000:3B:00.0 where sysfs has 0000:3b:00.0.
    let (domain, rest) = bus_id.split_once(':')?;
    let address = format!("{:04x}:{}", u32::from_str_radix(domain, 16).ok()?, rest.to_lowercase());
    let file = rootfs.join("sys/bus/pci/devices").join(address).join("local_cpulist");
    std::fs::read_to_string(file).ok()?.parse().ok()
}

/// Whether the GPU's memory is a NUMA node, which the kernel manages as it does the host's.
fn is_numa_node(gpu: &Handle, reading: &Reading) -> Result<bool, NvmlError> {
    match gpu.numa_node_id() {
        // The call came with driver 550, and the GH200 is older than that.
        Err(error) if super::is_missing(&error) => {
            Ok(reading.devices.iter().any(|device| device.name.contains("GH200")))
        }
        // The kernel's number for no node is -1.
        node => Ok(unless_broken(node)?.is_some_and(|node| node != u32::MAX)),
    }
}

/// The memory belongs to the GPU instance, and all of its compute instances draw on it.
fn part(parent: &Uuid, [gpu_instance, compute_instance]: [u32; 2]) -> Result<Part> {
    let pool = format!("MIG-{parent}/{gpu_instance}");
    Ok(Part { path: format!("{pool}/{compute_instance}").try_into()?, pool: pool.try_into()? })
}
