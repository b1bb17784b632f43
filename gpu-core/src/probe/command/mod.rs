//! `probe = "exec:CMD"`: a site's own command lists the devices, as CSV.
//!
//! One run describes all of the devices, so it serves every question that a reading of its age
//! will do for. A run that fails, takes too long or prints nonsense answers nothing at all: the
//! table before it is thrown away, so that no device can pass for idle.

pub(crate) mod table;
pub(super) mod visible;

use super::protocol::{Driver, Reading};
use super::vendor::Words;
use super::{Settings, nvidia};
use crate::config::Config;
use crate::model::{BootTime, Details, Device, Fault, GpuProcess, Index, Role};
use crate::sys::{clock, command, process};
use anyhow::{Context, Result, ensure};
use serde::Serialize;
use std::path::PathBuf;
use table::Row;

pub(super) const WORDS: Words =
    Words { reader: "the probe's command", check: "run the config's `probe` command by hand" };
const LARGEST_TABLE: usize = 1 << 20;
/// The command gets this much of the probe's time limit, so that we are still there to end all
/// that it has started, and to say what went wrong.
const PART_OF_THE_LIMIT: f64 = 0.9;

#[derive(Clone, Debug, Serialize)]
pub(super) struct Setup {
    line: String,
    /// The config's, so that a relative path means the same to everybody.
    folder: PathBuf,
    pub variable: String,
}

impl Setup {
    pub fn new(line: &str, config: &Config) -> Self {
        let variable = config.visible_variable.as_ref().map(|name| name.as_str());
        Self {
            line: line.into(),
            folder: std::path::absolute(config.folder()).unwrap_or_else(|_| "/".into()),
            // Several makers have adopted NVIDIA's variable.
            variable: variable.unwrap_or(nvidia::visible::VARIABLE).into(),
        }
    }
}

pub(super) struct SiteCommand<'a> {
    setup: &'a Setup,
    settings: &'a Settings,
    rows: Vec<Row>,
    began: BootTime,
}

impl<'a> SiteCommand<'a> {
    pub fn new(setup: &'a Setup, settings: &'a Settings) -> Self {
        Self { setup, settings, rows: Vec::new(), began: BootTime::default() }
    }

    pub fn driver(&mut self, since: BootTime) -> Result<Driver> {
        if self.rows.is_empty() || self.began < since {
            (self.rows, self.began) = (Vec::new(), clock::since_boot());
            self.rows = self.run().context(WORDS.reader)?;
        }
        let gpus = self.rows.iter().map(|row| row.index + 1).max().unwrap_or_default();
        Ok(Driver { gpus, ..Driver::default() })
    }

    fn run(&self) -> Result<Vec<Row>> {
        let mut shell = command::shell(&self.setup.line);
        // A maker's tool may list only the devices that its caller's job has been given.
        shell.current_dir(&self.setup.folder).env_remove(&self.setup.variable);
        let time = self.settings.timeout.mul_f64(PART_OF_THE_LIMIT);
        let finished = command::run(&mut shell, &[], time, LARGEST_TABLE)
            .map_err(|error| anyhow::anyhow!("{error:#}; {}", WORDS.check))?;
        ensure!(finished.status.success(), "failed: {}; {}", finished.complaint(), WORDS.check);
        // A pipeline whose first command fails still exits 0, and its complaint is the real cause.
        table::parse(&finished.stdout).map_err(|error| {
            if finished.stderr.trim_ascii().is_empty() {
                return error;
            }
            error.context(format!("it complained `{}`", finished.complaint()))
        })
    }

    /// An index that the table skips is no device, and gives an empty reading.
    pub fn read(&self, gpu: u32) -> (BootTime, Reading) {
        let row = self.rows.iter().find(|row| row.index == gpu);
        (self.began, row.map_or(Reading { gpu, ..Reading::default() }, |row| self.reading(row)))
    }

    fn reading(&self, row: &Row) -> Reading {
        let (index, uuid, name) = (Index::of_gpu(row.index), row.uuid.clone(), row.name.clone());
        if let Some(why) = row.fault.clone() {
            let fault = Fault { index, uuid: Some(uuid), name, why, disabled: false };
            let details = Details { export: row.export.clone(), ..Details::default() };
            return Reading { details, ..Reading::of_fault(fault) };
        }
        let describe = |&pid| {
            let identity = process::identify(pid);
            let role = self.settings.role_by_name(identity.as_ref()).unwrap_or(Role::Compute);
            GpuProcess { pid, memory: None, role, identity }
        };
        let device = Device {
            index,
            uuid,
            name: name.unwrap_or_else(|| "accelerator".into()),
            mig_parent: None,
            memory: row.memory,
            utilization: row.utilization,
            exclusive: false,
            processes: row.pids.iter().flatten().map(describe).collect(),
        };
        let details = Details {
            export: row.export.clone(),
            hides_processes: row.pids.is_none(),
            ..Details::default()
        };
        Reading { gpu: row.index, devices: vec![device], details, ..Reading::default() }
    }
}
