//! What a probe process and its clients say to each other: a line of JSON each way.

use crate::model::{BootTime, DriverInfo, Links};
use crate::vendor::Reading;
use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;

/// This is a part of the view, and so of the names of the socket and of the cache's file. Raise it
/// with any change to this file, or to a type that a reading holds.
pub(super) const VERSION: u32 = 5;

/// A GPU's number, and the earliest time at which a reading of it may have begun.
pub(crate) type Wanted = (u32, BootTime);

/// What hangs or crashes a probe.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Culprit {
    /// A call that concerns no one GPU. The driver's start opens them all, so any may be the cause.
    Driver,
    Gpu(u32),
}

/// A client sends one of these with the GPUs to go round, since they have hung before.
#[derive(Serialize, Deserialize)]
pub(super) enum Question {
    /// No reading may have begun before this time.
    AllGpus(BootTime),
    Gpus(Vec<Wanted>),
    Links(Vec<u32>),
    /// Tries again what hung. The probe itself strikes it from the list in the cache if it
    /// answers, since whoever asked may have gone by then.
    Recheck(Culprit),
    /// The client is leaving, but others will come.
    Stay,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Answer {
    Gpus(DriverInfo, Vec<Reading>),
    Links(Links),
    Failed(String),
}

impl Answer {
    pub(super) fn gpus(self) -> Result<(DriverInfo, Vec<Reading>)> {
        match self {
            Self::Gpus(driver, readings) => Ok((driver, readings)),
            Self::Failed(why) => bail!(why),
            Self::Links(_) => bail!("the probe answered another question"),
        }
    }
}

pub(super) fn send(mut socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    socket.write_all(&line)
}

/// What a probe process is doing. It keeps this in a file, because a process that hangs or has
/// crashed can send no message, and because writing a file wakes nobody.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct ProbeProgress {
    pub step: ProbeStep,
    pub since: BootTime,
    pub clients: usize,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum ProbeStep {
    #[default]
    Idle,
    /// In a call that concerns no one GPU, such as the driver's start.
    Driver,
    Gpu(u32),
}

impl ProbeProgress {
    /// Every record is padded to this length, so that it replaces the last one whole.
    const LENGTH: usize = 128;

    pub(super) fn write(self, file: &File) {
        let mut record = [b' '; Self::LENGTH];
        let _ = serde_json::to_writer(&mut record[..], &self);
        let _ = file.write_at(&record, 0);
    }

    pub(super) fn read(file: &File) -> Self {
        let mut record = [b' '; Self::LENGTH];
        let _ = file.read_at(&mut record, 0);
        serde_json::from_slice(&record).unwrap_or_default()
    }
}
