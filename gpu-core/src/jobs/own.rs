//! Writing the record of the job or batch that this process runs.

use super::folder;
use super::format::{End, Entry, JobEvent, Submission};
use super::renewal::Renewals;
use crate::config::Config;
use crate::ledger::cancel_flag;
use crate::model::{ClaimId, Pid, ProcessId, Tag, VERSION};
use crate::sys::folder::Folder;
use crate::sys::{clock, file, lock, rlimit};
use anyhow::{Result, ensure};
use std::fs::File;

/// A failure to write never fails a job. Whoever reads the record then takes the job for lost.
pub struct OwnRecord {
    id: ClaimId,
    /// `None` if the record could not be made.
    file: Option<(File, Folder)>,
    unwritten: Vec<u8>,
}

impl OwnRecord {
    /// Fails only for a detached job, of which nobody could otherwise learn the end.
    pub fn create(config: &Config, id: &ClaimId, about: Submission) -> Result<Self> {
        let is_needed = about.is_detached;
        let about = Submission {
            version: Some(VERSION),
            folder: std::env::current_dir().ok().map(|path| path.display().to_string()),
            process: ProcessId::of(Pid::this()),
            boot: Some(clock::this_boot()),
            ..about
        };
        let mut own = Self { id: id.clone(), file: None, unwritten: Vec::new() };
        own.add(id, JobEvent::Submitted(Box::new(about)));
        if let Err(error) = own.open(config) {
            own.remove();
            ensure!(!is_needed, "cannot keep a record of the job: {error:#}");
        }
        Ok(own)
    }

    /// A reader passes over an empty file, and so never finds this one unlocked.
    fn open(&mut self, config: &Config) -> Result<()> {
        let home = folder::home(config)?;
        let file = home.open_private(self.id.as_str()).map_err(|error| home.trouble(&error))?;
        lock::take(&file)?;
        self.file = Some((file, home));
        self.write()
    }

    fn add(&mut self, id: &ClaimId, event: JobEvent) {
        if !self.unwritten.is_empty() {
            self.unwritten.push(b'\n');
        }
        let _ = serde_json::to_writer(&mut self.unwritten, &Entry::now(id, event));
    }

    /// What cannot be written now is tried again with the next entry.
    fn write(&mut self) -> Result<()> {
        if let Some((file, home)) = self.file.as_ref().filter(|_| !self.unwritten.is_empty()) {
            let length = file.metadata()?.len() + self.unwritten.len() as u64 + 2;
            ensure!(rlimit::allows_file_of(length), "it is larger than `ulimit -f` allows");
            file::append_line(file, &self.unwritten).map_err(|error| home.trouble(&error))?;
        }
        self.unwritten.clear();
        Ok(())
    }

    /// Writes what has been noted since the last call.
    pub fn flush(&mut self) {
        let _ = self.write();
    }

    pub fn note_line(&mut self, id: &ClaimId, tag: Option<Tag>, command: &[u8]) {
        let command = String::from_utf8_lossy(command).into_owned();
        self.add(
            id,
            JobEvent::Submitted(Box::new(Submission { tag, command, ..Default::default() })),
        );
    }

    pub fn note_start(&mut self, id: &ClaimId, devices: String, log: Option<String>) {
        let devices = Some(devices).filter(|devices| !devices.is_empty());
        self.add(id, JobEvent::Started { devices, log });
    }

    pub fn note_wait(&mut self, id: &ClaimId) {
        self.add(id, JobEvent::Waits);
    }

    pub fn note_end(&mut self, id: &ClaimId, end: End) {
        self.add(id, JobEvent::Ended(end));
    }

    /// Writes the end of the job or batch itself.
    pub fn end(&mut self, config: &Config, end: End) {
        self.note_end(&self.id.clone(), end);
        self.flush();
        // Looking at every record takes time, so only one job in 256 does.
        if self.id.as_str().ends_with("00") {
            folder::prune(config);
        }
    }

    /// For a job that was refused before anybody was told its ID.
    pub fn remove(&mut self) {
        if let Some((_, home)) = self.file.take() {
            home.remove(self.id.as_str());
        }
    }

    pub fn is_cancelled(&self) -> bool {
        self.file.as_ref().is_some_and(|(file, _)| cancel_flag::is_set(file))
    }

    pub fn renewals(&self) -> Renewals {
        self.file.as_ref().map(|(_, home)| Renewals::of(home, &self.id)).unwrap_or_default()
    }
}
