//! Reading the GPUs. NVML can hang where no signal reaches, so only a child process calls it,
//! and that child holds no lock and none of the caller's pipes.

pub mod declared;
mod health;
mod nvml;
mod unwrapped;
mod worker;

use crate::config::Config;
use crate::model::device::{Fault, Inventory, Links};
use crate::model::ids::Index;
use crate::model::units::show_duration;
use crate::sys::Pid;
use crate::sys::wait::Deadline;
use anyhow::{Result, anyhow, bail};
use std::os::fd::BorrowedFd;
use std::time::Duration;
use worker::{Question, Worker};

/// How long a device that hung or crashed NVML is left alone. Each new try may cost a whole time-out.
const SKIPPED_FOR: Duration = Duration::from_secs(600);

struct Skipped {
    gpu: u32,
    why: &'static str,
    until: Deadline,
}

pub struct Probe {
    declared: Option<Inventory>,
    timeout: Duration,
    display_processes: Vec<String>,
    worker: Option<Worker>,
    skipped: Vec<Skipped>,
}

impl Probe {
    pub(crate) fn new(config: &Config) -> Self {
        Self {
            declared: config.declare.map(declared::Declared::inventory),
            timeout: config.probe_timeout,
            display_processes: config.display_processes.clone(),
            worker: None,
            skipped: Vec::new(),
        }
    }

    /// Reads every device, going round any that hangs or crashes NVML.
    pub fn read(&mut self, deadline: Deadline) -> Result<Inventory> {
        if let Some(declared) = &self.declared {
            return Ok(declared.clone());
        }
        loop {
            self.ask()?;
            let limit = Deadline::after(self.timeout);
            let error = match self.answer(limit.min(deadline)) {
                Ok(inventory) => return Ok(inventory),
                Err(error) => error,
            };
            // A fresh process also gets a fresh start with a driver that has since been reloaded.
            let stuck_at = self.worker.take().and_then(|worker| worker.stuck_at());
            let is_new = |gpu: &u32| self.skipped.iter().all(|skipped| skipped.gpu != *gpu);
            let Some(gpu) = stuck_at.filter(|gpu| !deadline.passed() && is_new(gpu)) else {
                return Err(error);
            };
            let why = match limit.passed() {
                true => "hung: NVML did not answer for it",
                false => "NVML crashed while reading it",
            };
            self.skipped.push(Skipped { gpu, why, until: Deadline::after(SKIPPED_FOR) });
        }
    }

    /// Starts a reading without waiting for it. [`Probe::answer`] finishes it.
    pub fn ask(&mut self) -> Result<()> {
        self.skipped.retain(|skipped| !skipped.until.passed());
        // An answer to an earlier question would be out of date.
        self.worker.take_if(|worker| worker.is_busy());
        let question =
            Question::Devices { skip: self.skipped.iter().map(|skipped| skipped.gpu).collect() };
        if self.worker.as_mut().is_none_or(|worker| worker.ask(&question).is_err()) {
            self.worker = Some(Worker::start(&self.display_processes, question)?);
        }
        Ok(())
    }

    /// Readable once the reading that was asked for is there.
    pub fn pending(&self) -> Option<BorrowedFd<'_>> {
        self.worker.as_ref().filter(|worker| worker.is_busy()).map(Worker::fd)
    }

    pub fn answer(&mut self, deadline: Deadline) -> Result<Inventory> {
        let Some(worker) = &mut self.worker else { bail!("no reading was asked for") };
        let late = || {
            anyhow!(
                "NVML gave no answer in {}; check `nvidia-smi`, or raise GPU_PROBE_TIMEOUT",
                show_duration(self.timeout)
            )
        };
        let mut inventory: Inventory = worker.answer(deadline)?.ok_or_else(late)?;
        inventory.faults.extend(self.skipped.iter().map(|skipped| Fault {
            index: Index::of_gpu(skipped.gpu),
            uuid: None,
            name: None,
            why: skipped.why.into(),
            disabled: false,
        }));
        Ok(inventory)
    }

    /// The topology, or no links at all where it cannot be had: it only ever breaks ties.
    pub(crate) fn links(&mut self, gpus: &Inventory, deadline: Deadline) -> Links {
        let whole = gpus.devices.iter().filter(|device| device.index.mig.is_none());
        let question = Question::Links { gpus: whole.map(|device| device.index.gpu).collect() };
        let deadline = Deadline::after(self.timeout).min(deadline);
        let links = self.worker.as_mut().and_then(|worker| {
            worker.ask(&question).ok()?;
            worker.answer(deadline).ok()?
        });
        links.unwrap_or_default()
    }

    /// Whether use of the devices can be seen at all.
    pub fn is_real(&self) -> bool {
        self.declared.is_none()
    }

    pub fn pid(&self) -> Option<Pid> {
        self.worker.as_ref().map(Worker::pid)
    }

    /// Ends the probe process, which lets go of the driver. The next reading starts another.
    pub fn stop(&mut self) {
        self.worker = None;
    }
}
