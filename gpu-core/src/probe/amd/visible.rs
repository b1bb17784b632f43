//! The variables that confine a program to some AMD GPUs.
//!
//! They act in two stages. ROCr keeps the GPUs in `ROCR_VISIBLE_DEVICES`. HIP then keeps those in
//! `HIP_VISIBLE_DEVICES`, or else in `CUDA_VISIBLE_DEVICES`, counting from 0 among what ROCr left.
//! So `ROCR_VISIBLE_DEVICES=2,3` with `HIP_VISIBLE_DEVICES=1` is ROCr's GPU 3, and a 2 in both
//! leaves nothing. A job gets its devices in the first stage, and all of those in the second,
//! because some programs look at only one of the two.

use crate::config::Config;
use crate::model::text::join;
use crate::model::{DeviceSpec, Index, Inventory, Slot, Uuid, Visible};
use crate::probe::vendor::{Spelling, Variables};
use nix::unistd::{AccessFlags, Group, access};
use serde::Serialize;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

const ROCR: &str = "ROCR_VISIBLE_DEVICES";
const HIP: &str = "HIP_VISIBLE_DEVICES";
const CUDA: &str = "CUDA_VISIBLE_DEVICES";
/// This is the second stage for OpenCL.
const ORDINAL: &str = "GPU_DEVICE_ORDINAL";
/// Docker is given an AMD GPU by its device files.
const FILES: &str = "GPU_DEVICE_FILES";
/// These hide every AMD GPU when they are empty.
pub(in crate::probe) const HIDING: [&str; 2] = [ROCR, HIP];

#[derive(Clone, Debug, Serialize)]
pub(in crate::probe) struct Setup {
    /// Some versions of Ray refuse to start if ROCr's variable is set at all.
    hip_alone: bool,
    /// The host also has NVIDIA GPUs, which a job must not see.
    beside_nvidia: bool,
    /// The devices are not read, and their indices are taken for ROCr's.
    is_declared: bool,
    rootfs: PathBuf,
}

impl Setup {
    pub fn new(config: &Config, beside_nvidia: bool) -> Self {
        let hip_alone = config.visible_variable.as_ref().is_some_and(|name| name.as_str() == HIP);
        Self {
            hip_alone,
            beside_nvidia,
            is_declared: config.declare.is_some(),
            rootfs: config.rootfs.clone(),
        }
    }

    pub fn choosing_variables(&self) -> Vec<&'static str> {
        if self.hip_alone { vec![HIP, ROCR, CUDA, ORDINAL] } else { vec![ROCR, HIP, CUDA, ORDINAL] }
    }

    pub fn hiding_variables(&self) -> Vec<&'static str> {
        HIDING.into_iter().chain(self.beside_nvidia.then_some(CUDA)).collect()
    }

    /// Gives UUIDs only if ROCr knows each of the devices by one. A device that cannot be read
    /// keeps our own UUID, which selects either that device or none.
    pub fn list(&self, slots: &[Slot], gpus: &Inventory, spelling: Spelling) -> String {
        let details = |slot: &Slot| gpus.details.get(&slot.uuid);
        let wants_uuids =
            spelling == Spelling::Uuids || (spelling == Spelling::Safest && !self.hip_alone);
        let by_uuid =
            wants_uuids && slots.iter().filter_map(details).all(|known| known.export.is_some());
        let entry = |slot: &Slot| match details(slot).and_then(|known| known.runtime_index) {
            Some(index) if !by_uuid => index.to_string(),
            None if self.is_declared => slot.index.to_string(),
            _ => slot.uuid.to_string(),
        };
        join(slots.iter().map(entry), ",")
    }

    pub fn variables(&self, list: String, slots: &[Slot], gpus: &Inventory) -> Variables {
        let mut variables = Variables::default();
        if self.hip_alone {
            variables.set.push((HIP.into(), list));
            variables.unset.push(ROCR.into());
        } else {
            variables.set.extend([(ROCR.into(), list), (HIP.into(), join(0..slots.len(), ","))]);
        }
        if self.beside_nvidia {
            variables.set.push((CUDA.into(), String::new()));
        } else {
            variables.unset.push(CUDA.into());
        }
        variables.unset.push(ORDINAL.into());
        let render_files = slots.iter().filter_map(|slot| gpus.device_file(&slot.uuid));
        let files: String = render_files.map(|name| format!(",/dev/dri/{name}")).collect();
        variables.set.push((FILES.into(), format!("/dev/kfd{files}")));
        variables
    }

    /// An empty value would hide every GPU, so each of the four gets one that changes nothing.
    pub fn instead_of_unsetting(
        &self,
        name: &str,
        slots: &[Slot],
        gpus: &Inventory,
    ) -> Option<String> {
        if name.ends_with(ROCR) {
            // Setting it without need would defeat the purpose of exporting HIP's alone.
            std::env::var_os(name).map(|_| join(0..gpus.names().count(), ","))
        } else if !name.ends_with(CUDA) && !name.ends_with(ORDINAL) {
            Some(String::new())
        } else if self.hip_alone {
            Some(self.list(slots, gpus, Spelling::Safest))
        } else {
            Some(join(0..slots.len(), ","))
        }
    }

    /// We can read the GPUs without their device files, but a job cannot. ROCr finds no GPU at
    /// all if even one of the files is closed to it.
    pub fn lack_of_access(&self, gpus: &Inventory) -> Option<String> {
        if self.is_declared {
            return None;
        }
        let render_files = gpus.details.values().filter_map(|known| known.device_file.as_ref());
        let render_files = render_files.map(|name| self.rootfs.join("dev/dri").join(name));
        let mut files = [self.rootfs.join("dev/kfd")].into_iter().chain(render_files);
        let (file, error) = files.find_map(|file| {
            let error = access(&file, AccessFlags::R_OK | AccessFlags::W_OK).err()?;
            Some((file, error))
        })?;
        let way_out = match file.metadata() {
            Ok(metadata) if metadata.gid() == 0 => "ask root for access to it".into(),
            Ok(metadata) => {
                let group = Group::from_gid(metadata.gid().into()).ok().flatten();
                let group = group.map_or_else(|| metadata.gid().to_string(), |group| group.name);
                format!("ask root to add you to group {group}, and log in again")
            }
            Err(_) => "a container needs it passed in with --device".into(),
        };
        let (file, why) = (file.display(), error.desc());
        Some(format!("you cannot open {file} ({why}), so a job will find no GPU; {way_out}"))
    }
}

/// Every device and fault, in ROCr's order. A GPU that hangs has no number, and so fills a gap.
pub(in crate::probe) fn rocr_order(gpus: &Inventory) -> Vec<Index> {
    // Declared devices have no details.
    if gpus.details.is_empty() {
        return gpus.indices();
    }
    let number_of = |uuid: Option<&Uuid>| gpus.details.get(uuid?)?.runtime_index;
    let mut unnumbered = gpus.names().filter(|(_, uuid)| number_of(*uuid).is_none());
    let numbered = |number| gpus.names().find(|(_, uuid)| number_of(*uuid) == Some(number));
    let in_order = (0..).map_while(|number| numbered(number).or_else(|| unnumbered.next()));
    in_order.map(|(index, _)| index).collect()
}

pub(in crate::probe) fn inherited(selection: &DeviceSpec, gpus: &Inventory) -> Option<Visible> {
    let find = |name: &str| selection.inherited.iter().find(|(set, _)| set == name);
    let value = |name: &str| find(name).map(|(_, value)| value);
    // Unless told the maker, Slurm gives these three the same list, and means it to count once.
    let is_slurms = value(ROCR).is_some() && [CUDA, ORDINAL].map(value) == [value(ROCR); 2];
    let second = find(HIP).or(if is_slurms { None } else { find(CUDA).or(find(ORDINAL)) });

    let mut devices = rocr_order(gpus);
    let mut narrowest = None;
    for (variable, value) in [find(ROCR), second].into_iter().flatten() {
        let left = keep(value, &devices, gpus);
        if narrowest.is_none() || left.len() < devices.len() {
            narrowest = Some((variable.clone(), value.clone()));
        }
        devices = left;
    }
    narrowest.map(|(variable, value)| Visible { devices, variable, value })
}

/// One stage. An entry is a position in `among` or the start of one UUID. A bad or repeated entry
/// ends the list.
fn keep(value: &str, among: &[Index], gpus: &Inventory) -> Vec<Index> {
    let named = |entry: &str| {
        if let Ok(position) = entry.parse::<usize>() {
            return among.get(position).copied();
        }
        // ROCr does not know the UUIDs that we make from addresses.
        let digits = entry.to_ascii_lowercase().strip_prefix("gpu-")?.to_owned();
        u64::from_str_radix(&digits, 16).ok()?;
        let mut fitting = gpus.names().filter(|(index, uuid)| {
            among.contains(index) && uuid.is_some_and(|uuid| uuid.starts_with(entry))
        });
        let (index, _) = fitting.next()?;
        fitting.next().is_none().then_some(index)
    };
    let mut kept = Vec::new();
    for entry in value.split(',').map(str::trim) {
        match named(entry) {
            Some(index) if !kept.contains(&index) => kept.push(index),
            _ => break,
        }
    }
    kept
}
