//! What a probe process and its clients say to each other: a line of JSON each way.

use crate::model::{
    BootTime, Details, Device, Fault, Fingerprint, Index, Inventory, Links, Mib, Part, Uuid,
};
use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;

/// Processes share a probe only if they agree on this. Raise it with any change to this file, or
/// to a type that a reading holds.
pub(super) const VERSION: u32 = 2;

/// A GPU's number, and the earliest time at which a reading of it may have begun.
pub(crate) type Wanted = (u32, BootTime);

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Question {
    /// Every GPU but those in `skip`.
    AllGpus {
        since: BootTime,
        skip: Vec<u32>,
    },
    Gpus(Vec<Wanted>),
    Links(Vec<u32>),
    /// Reads a GPU that hung. The probe itself strikes it from the list in this view's notes if it
    /// answers, since whoever asked may have gone by then.
    Recheck(u32, Fingerprint),
    /// The client is leaving, but others will come.
    Stay,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Answer {
    Gpus(Driver, Vec<Reading>),
    Links(Links),
    Failed(String),
}

impl Answer {
    pub fn gpus(self) -> Result<(Driver, Vec<Reading>)> {
        match self {
            Self::Gpus(driver, readings) => Ok((driver, readings)),
            Self::Failed(why) => bail!(why),
            Self::Links(_) => bail!("the probe answered another question"),
        }
    }
}

/// What holds for all of the GPUs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Driver {
    pub version: String,
    pub gpus: u32,
    pub foreign_pids: bool,
}

/// One GPU at one moment: the device or its MIG instances, or why they cannot be used.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Reading {
    pub gpu: u32,
    pub devices: Vec<Device>,
    pub faults: Vec<Fault>,
    pub details: Details,
    /// Where in the GPU each of the `devices` lies, if they are parts of it.
    pub parts: BTreeMap<Uuid, Part>,
    /// The kernel keeps pages of its own in the GPU's memory, which the `devices` leave out.
    pub os_keeps_pages: bool,
}

impl Reading {
    pub fn of_fault(fault: Fault) -> Self {
        Self { gpu: fault.index.gpu, faults: vec![fault], ..Self::default() }
    }

    pub fn of_unreadable(gpu: u32, why: &str) -> Self {
        let index = Index::of_gpu(gpu);
        Self::of_fault(Fault { index, uuid: None, name: None, why: why.into(), disabled: false })
    }

    pub fn has_devices_of(&self, other: &Self) -> bool {
        let ours = self.devices.iter().map(|device| &device.uuid);
        ours.eq(other.devices.iter().map(|device| &device.uuid))
    }

    /// The same GPU with nothing on it, which is the part of a reading that seldom changes.
    pub fn as_if_idle(&self) -> Self {
        let mut idle = self.clone();
        idle.details.services.clear();
        idle.details.traces.clear();
        for device in &mut idle.devices {
            (device.processes, device.utilization) = (Vec::new(), None);
            if let Some(memory) = &mut device.memory {
                memory.used = Mib(0);
            }
        }
        idle
    }
}

pub(super) fn inventory<'a>(
    driver: &Driver,
    readings: impl IntoIterator<Item = &'a Reading>,
) -> Inventory {
    let mut inventory = Inventory { foreign_pids: driver.foreign_pids, ..Inventory::default() };
    for reading in readings {
        for device in &reading.devices {
            let part = reading.parts.get(&device.uuid).cloned();
            inventory
                .details
                .insert(device.uuid.clone(), Details { part, ..reading.details.clone() });
        }
        // A claim outlasts a fault, and its device must still be given its right name to a job.
        if reading.details != Details::default() {
            for uuid in reading.faults.iter().filter_map(|fault| fault.uuid.clone()) {
                inventory.details.insert(uuid, reading.details.clone());
            }
        }
        inventory.devices.extend_from_slice(&reading.devices);
        inventory.faults.extend_from_slice(&reading.faults);
    }
    inventory
}

pub(super) fn send(mut socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    socket.write_all(&line)
}

/// What a probe process is doing. It keeps this in a file, because a process that hangs or has
/// crashed can send no message, and because writing a file wakes nobody.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Progress {
    pub step: Step,
    pub since: BootTime,
    pub clients: usize,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Step {
    #[default]
    Idle,
    /// In a call that concerns no one GPU, such as the driver's start.
    Driver,
    Gpu(u32),
}

impl Progress {
    /// Every record is padded to this length, so that it replaces the last one whole.
    const LENGTH: usize = 128;

    pub fn write(self, file: &File) {
        let mut record = [b' '; Self::LENGTH];
        let _ = serde_json::to_writer(&mut record[..], &self);
        let _ = file.write_at(&record, 0);
    }

    pub fn read(file: &File) -> Self {
        let mut record = [b' '; Self::LENGTH];
        let _ = file.read_at(&mut record, 0);
        serde_json::from_slice(&record).unwrap_or_default()
    }
}
