//! AMD GPUs, read from sysfs with no ROCm library.
//!
//! A partition of a split card is a GPU with an index of its own, since one process can use several.

mod card;
mod links;
pub(super) mod numbering;
pub(super) mod presence;
pub(super) mod processes;
mod sysfs;
mod topology;
pub(super) mod visible;

use super::Settings;
use super::protocol::{Driver, Reading};
use super::vendor::Words;
use crate::model::{Details, Device, Fault, GpuProcess, Index, Links, Role};
use crate::sys::process;
use anyhow::{Context, Result};
use card::Card;
use topology::{Node, Topology};

pub(super) const WORDS: Words = Words { reader: "the amdgpu driver", check: "check `dmesg`" };

pub(super) struct Amd<'a> {
    settings: &'a Settings,
    topology: Topology,
    /// KFD gives the host's PIDs to everybody.
    pids_are_ours: bool,
}

impl<'a> Amd<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        let pids_are_ours = process::in_host_pid_namespace();
        Self { settings, topology: Topology::default(), pids_are_ours }
    }

    /// Lists the GPUs afresh, since a card may have been split in another way.
    pub fn driver(&mut self) -> Result<Driver> {
        let rootfs = &self.settings.rootfs;
        self.topology = Topology::read(rootfs)?;
        Ok(Driver {
            // Only AMD's own build of the driver has a version.
            version: sysfs::text(&rootfs.join("sys/module/amdgpu/version")).unwrap_or_default(),
            gpus: self.topology.gpus.len().try_into()?,
            foreign_pids: !self.pids_are_ours,
        })
    }

    pub fn read(&self, gpu: u32) -> Reading {
        let Some((node, rocr_index)) = self.topology.gpus.get(gpu as usize) else {
            return Reading::of_unreadable(gpu, "the driver no longer lists it");
        };
        let card = Card::of(node, &self.topology, &self.settings.rootfs);
        let index = Index::of_gpu(gpu);
        let mut reading = match self.device(index, node, &card) {
            Ok((device, details)) => {
                Reading { gpu, devices: vec![device], details, ..Reading::default() }
            }
            Err(error) => Reading::of_fault(Fault {
                index,
                uuid: card.uuid().ok(),
                name: Some(card.name()),
                why: format!("{error:#}"),
                disabled: false,
            }),
        };
        reading.details.runtime_index = Some(*rocr_index);
        reading.details.device_file = Some(node.render_file());
        reading.details.export = card.rocr_uuid;
        reading
    }

    fn device(&self, index: Index, node: &Node, card: &Card) -> Result<(Device, Details)> {
        let rootfs = &self.settings.rootfs;
        let utilization = card.utilization()?;
        let gpu_id = sysfs::number(&node.folder.join("gpu_id"))?.context("it has no gpu_id")?;
        let listed = processes::on_node(rootfs, gpu_id, card.size()?)?;
        let hides_processes = listed.is_none();
        let mut listed = listed.unwrap_or_default();
        let memory_of = |one: &processes::Presence| one.memory(card.uses_host_memory());
        let memory = card.memory(listed.iter().filter_map(memory_of).sum())?;
        // Some kernels never take an ended process off the list. Its memory still counts above.
        listed.retain(|one| !(self.pids_are_ours && one.pid.is_unused()));

        let processes = listed.iter().map(|one| {
            let identity = self.pids_are_ours.then(|| process::identify(one.pid)).flatten();
            let role = self.settings.role_by_name(identity.as_ref()).unwrap_or(Role::Compute);
            GpuProcess { pid: one.pid, memory: memory_of(one), role, identity }
        });
        let device = Device {
            index,
            uuid: card.uuid()?,
            name: card.name(),
            mig_parent: None,
            memory,
            utilization,
            exclusive: false,
            processes: processes.collect(),
        };
        let is_discrete = |(other, _): &(Node, u32)| !card::is_integrated(other, rootfs);
        let details = Details {
            hides_processes,
            cpus: card.cpus(),
            only_if_named: (card.is_integrated && self.topology.gpus.iter().any(is_discrete))
                .then(|| "integrated".into()),
            traces: listed.iter().filter(|one| one.is_only_a_trace()).map(|one| one.pid).collect(),
            ..Details::default()
        };
        Ok((device, details))
    }

    pub fn links(&self) -> Links {
        links::read(&self.topology)
    }
}

/// Puts one text through each parser of the driver's files. Returns the address and name that it
/// gives as a node's properties, and the name that it gives an MI210 as libdrm's table.
#[cfg(fuzzing)]
pub fn parse_files(text: &str) -> (Option<(String, String)>, Option<String>) {
    let node = Node::of(0, "".as_ref(), &sysfs::Properties::parse(text)).ok().flatten();
    let node = node.map(|node| (node.address.to_string(), card::gfx_name(node.gfx_version)));
    (node, card::listed_name(text, 0x740f, 2))
}
