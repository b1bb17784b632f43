//! Whose GPUs a host has, as `probe = "auto"` needs to know.
//!
//! Without AMD's driver the answer is NVIDIA, and nothing more is looked at. That also serves
//! Jetson and WSL2, where the GPU is no PCI device of NVIDIA's. With AMD's driver, any sign of an
//! NVIDIA GPU still decides for NVIDIA, even if its driver is broken. Otherwise a failed upgrade
//! would move every job to the GPU in the host's CPU.

use super::{amd, nvidia};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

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
    } else if !nvidia::presence::has_gpu(rootfs) {
        Hardware::Amd
    } else if amd::presence::has_gpu(rootfs) {
        Hardware::Both
    } else {
        Hardware::Nvidia
    }
}
