//! `GPU_DECLARE`: devices that are taken on trust, on a host without NVML.

use crate::model::device::{Device, Inventory, Memory};
use crate::model::ids::{Index, Uuid};
use crate::model::units::{Mib, Size};
use anyhow::{Context, Error, Result};
use std::str::FromStr;

const PREFIX: &str = "GPU-declared-";

#[derive(Clone, Copy, Debug)]
pub struct Declared {
    count: u32,
    memory: Option<Mib>,
}

impl FromStr for Declared {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        let read = || {
            let (count, memory) =
                match text.split_once(['x', 'X']).map(|(count, size)| (count, size.parse())) {
                    None => (text, None),
                    Some((count, Ok(Size::Mib(size)))) if size > Mib(0) => (count, Some(size)),
                    Some(_) => return None,
                };
            Some(Self {
                count: count.trim().parse().ok().filter(|count| (1..=256).contains(count))?,
                memory,
            })
        };
        read().context("not a declaration; give 1 to 256 devices as 4 or 4x24G")
    }
}

impl Declared {
    pub(super) fn inventory(self) -> Inventory {
        let device = |gpu| {
            Some(Device {
                index: Index::of_gpu(gpu),
                uuid: format!("{PREFIX}{gpu:03}").try_into().ok()?,
                name: "declared".into(),
                mig_parent: None,
                memory: self.memory.map(|total| Memory { total, reserved: Mib(0), used: Mib(0) }),
                utilization: None,
                exclusive: false,
                processes: Vec::new(),
            })
        };
        Inventory { devices: (0..self.count).filter_map(device).collect(), ..Inventory::default() }
    }
}

pub(crate) fn is_declared(uuid: &Uuid) -> bool {
    uuid.starts_with(PREFIX)
}
