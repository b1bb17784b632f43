//! What one user's processes remember of the GPUs between them: a private file in the state folder
//! for each view. It says what each GPU is, how they are connected, and which ones hang.
//!
//! No GPU is granted without a fresh reading. The notes say which is worth reading, and save asking
//! again what never changes. If the file is missing, is another user's or cannot be written, that
//! costs only time.

use crate::model::{Fingerprint, Links, Location};
use crate::sys::folder::Folder;
use crate::sys::{Uid, file};
use crate::vendor::{DriverInfo, Reading};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;

const LARGEST_FILE: usize = 1 << 20;
/// Each login and each scheduler's job may be a view of its own, so only the newest files are kept.
const MOST_FILES: usize = 8;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Notes {
    /// `None` until every GPU has been read.
    pub driver: Option<DriverInfo>,
    /// Each GPU as it was last read, without what was running on it.
    pub gpus: BTreeMap<u32, Reading>,
    pub links: Option<Links>,
    /// The GPUs that hung or crashed the driver's library, and what to say of each.
    pub stuck: BTreeMap<u32, String>,
}

impl Notes {
    /// Whether these readings are of the GPUs in the notes, under the same numbers.
    pub fn describe(&self, driver: &DriverInfo, readings: &[Reading]) -> bool {
        let is_the_same = |reading: &Reading| {
            // A GPU that has broken or recovered is still the same one.
            self.gpus.get(&reading.gpu).is_none_or(|noted| {
                noted.devices.is_empty()
                    || reading.devices.is_empty()
                    || noted.has_devices_of(reading)
            })
        };
        self.driver.as_ref() == Some(driver) && readings.iter().all(is_the_same)
    }

    pub fn update(&mut self, driver: &DriverInfo, readings: &[Reading]) {
        if !self.describe(driver, readings) {
            (self.driver, self.links) = (Some(driver.clone()), None);
            self.gpus.clear();
        }
        for reading in readings {
            let noted = self.gpus.insert(reading.gpu, reading.as_if_idle());
            // The topology was read without this GPU.
            if noted.is_none_or(|noted| noted.devices.is_empty()) && !reading.devices.is_empty() {
                self.links = None;
            }
        }
    }
}

pub(super) struct NotesFile {
    pub notes: Notes,
    pub view: Fingerprint,
    location: Location,
    name: String,
    /// The mtime of the file that `notes` came from.
    loaded: Option<Timestamp>,
    has_changed: bool,
}

fn prefix() -> String {
    format!("probe.{}.", Uid::effective())
}

impl NotesFile {
    pub fn new(location: Location, view: Fingerprint) -> Self {
        Self {
            notes: Notes::default(),
            view,
            location,
            name: format!("{}{view}", prefix()),
            loaded: None,
            has_changed: false,
        }
    }

    /// The state folder. It is never made for the sake of these notes.
    fn folder(&self) -> Option<Folder> {
        self.location.existing().ok()?.into_iter().next()
    }

    /// Takes in whatever another process has noted since the last call.
    pub fn reload(&mut self) {
        let Some(file) = self.folder().and_then(|folder| folder.file(&self.name).ok()?) else {
            return;
        };
        let Ok(metadata) = file.metadata() else { return };
        let is_private = metadata.uid() == Uid::effective().0 && metadata.mode() & 0o022 == 0;
        let modified = Some(file::modified(&metadata));
        if is_private
            && modified != self.loaded
            && let Ok(content) = file::read_capped(file, LARGEST_FILE)
            && let Ok(notes) = serde_json::from_slice(&content)
        {
            (self.notes, self.loaded) = (notes, modified);
        }
    }

    /// Makes a change to the latest notes, for [`NotesFile::store`] to pass on.
    pub fn change(&mut self, change: impl FnOnce(&mut Notes)) {
        self.reload();
        let before = self.notes.clone();
        change(&mut self.notes);
        self.has_changed |= self.notes != before;
    }

    pub fn clear_stuck(&mut self, gpu: u32) {
        self.change(|notes| _ = notes.stuck.remove(&gpu));
        self.store();
    }

    pub fn store(&mut self) {
        if std::mem::take(&mut self.has_changed) {
            self.write();
        }
    }

    fn write(&mut self) -> Option<()> {
        let (folder, content) = (self.folder()?, serde_json::to_vec(&self.notes).ok()?);
        let file = folder.publish(&self.name, &content, Uid::effective(), 0o600).ok()?;
        // The kernel's own stamps are too coarse to tell two quick changes apart.
        file::set_modified(&file, Timestamp::now()).ok()?;
        self.loaded = Some(file::modified(&file.metadata().ok()?));

        let mut ours = folder.names_starting(&prefix()).ok()?;
        ours.sort_by_cached_key(|name| folder.stat(name).map(|(_, modified)| modified));
        for old in ours.iter().rev().skip(MOST_FILES) {
            folder.remove(old);
        }
        Some(())
    }
}
