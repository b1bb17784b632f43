//! Whether a host has AMD GPUs. This runs outside the probe process, so it touches only files
//! that the kernel answers without asking a GPU.

use super::sysfs::{self, NODES};
use std::path::Path;

/// This takes one `stat`, which is all that a host without the driver pays.
pub(in crate::probe) fn has_driver(rootfs: &Path) -> bool {
    rootfs.join(NODES).exists()
}

/// The driver may be loaded with no GPU to serve, and then lists only CPUs, whose ID is 0.
pub(in crate::probe) fn has_gpu(rootfs: &Path) -> bool {
    let mut nodes = sysfs::numbered(&rootfs.join(NODES), "").into_iter().flatten();
    nodes.any(|(_, node)| sysfs::text(&node.join("gpu_id")).is_ok_and(|id| id != "0"))
}
