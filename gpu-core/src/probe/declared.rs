//! `GPU_DECLARE`: devices that are taken on trust, on a host without NVML.

use crate::model::text::join;
use crate::model::{Declared, Device, Index, Inventory, Memory, Mib, Slot, Uuid, show_uuids};

const PREFIX: &str = "GPU-declared-";

pub(super) fn inventory(declared: Declared) -> Inventory {
    let device = |gpu| {
        Some(Device {
            index: Index::of_gpu(gpu),
            uuid: format!("{PREFIX}{gpu:03}").try_into().ok()?,
            name: "declared".into(),
            mig_parent: None,
            memory: declared.memory.map(|total| Memory { total, reserved: Mib(0), used: Mib(0) }),
            utilization: None,
            exclusive: false,
            processes: Vec::new(),
        })
    };
    Inventory { devices: (0..declared.count).filter_map(device).collect(), ..Inventory::default() }
}

pub(crate) fn is_declared(uuid: &Uuid) -> bool {
    uuid.starts_with(PREFIX)
}

/// The devices' UUIDs, for another program to find them by. No program could match the made-up
/// UUID of a declared device, so those are given as indices.
pub fn show_real_uuids(slots: &[Slot]) -> String {
    if slots.iter().any(|slot| is_declared(&slot.uuid)) {
        return join(slots.iter().map(|slot| slot.index), ",");
    }
    show_uuids(slots)
}
