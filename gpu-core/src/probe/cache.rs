//! What one user's processes remember of the GPUs between them: a private file in the state folder
//! for each view. It says what each GPU is, how they are connected, and which ones hang.
//!
//! No GPU is granted without a fresh reading. The cache says which is worth reading, and saves asking
//! again what never changes. If the file is missing, is another user's or cannot be written, that
//! costs only time.

use super::protocol::Culprit;
use super::settings::ProbeSettings;
use crate::model::{DriverInfo, Fingerprint, Inventory, Links, Location};
use crate::sys::folder::Folder;
use crate::sys::{Uid, file};
use crate::vendor::{self, Reading};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;

const LARGEST_FILE: usize = 1 << 20;
/// Each login and each scheduler's job may be a view of its own, so only the newest files are kept.
const MOST_FILES: usize = 8;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct KnownGpus {
    /// `None` until every GPU has been read.
    pub driver: Option<DriverInfo>,
    /// Each GPU as it was last read, without what was running on it.
    pub gpus: BTreeMap<u32, Reading>,
    pub links: Option<Links>,
    /// The GPUs that hung or crashed the driver's library, and what to say of each.
    pub stuck: BTreeMap<u32, String>,
    #[serde(default)]
    pub driver_hangs: bool,
}

impl KnownGpus {
    /// Whether these readings are of the known GPUs, under the same numbers.
    pub(super) fn describes(&self, driver: &DriverInfo, readings: &[Reading]) -> bool {
        // A GPU that has broken or recovered is still the same one.
        let mut working = readings.iter().filter(|reading| reading.works());
        self.driver.as_ref() == Some(driver)
            && working.all(|reading| {
                let known = self.gpus.get(&reading.gpu).filter(|known| known.works());
                known.is_none_or(|known| known.has_devices_of(reading))
            })
    }

    pub(super) fn update(&mut self, driver: &DriverInfo, readings: &[Reading]) {
        if !self.describes(driver, readings) {
            self.driver = Some(driver.clone());
            self.links = None;
            self.gpus.clear();
        }
        for reading in readings {
            let before = self.gpus.insert(reading.gpu, reading.as_if_idle());
            // The topology was read without this GPU.
            if reading.works() && !before.is_some_and(|before| before.works()) {
                self.links = None;
            }
        }
    }

    pub(super) fn culprits(&self) -> Vec<Culprit> {
        if self.driver_hangs {
            return vec![Culprit::Driver];
        }
        self.stuck.keys().copied().map(Culprit::Gpu).collect()
    }

    pub(super) fn with_stuck_gpus(&self, mut readings: Vec<Reading>) -> Vec<Reading> {
        for (gpu, why) in &self.stuck {
            if readings.iter().all(|reading| reading.gpu != *gpu) {
                readings.push(Reading::of_unreadable(*gpu, why));
            }
        }
        readings
    }

    /// It is empty until every GPU has been read once, by us or by another process with our view.
    pub(super) fn inventory<'a>(
        &self,
        better: impl Fn(u32, Option<&Reading>) -> Option<&'a Reading>,
    ) -> Inventory {
        let Some(driver) = &self.driver else { return Inventory::default() };
        let mut inventory = vendor::inventory(driver, &[]);
        for gpu in 0..driver.gpus {
            let known = self.gpus.get(&gpu);
            match (self.stuck.get(&gpu), better(gpu, known).or(known)) {
                (Some(why), _) => Reading::of_unreadable(gpu, why).add_to(&mut inventory),
                (None, Some(reading)) => reading.add_to(&mut inventory),
                // Only a GPU that has hung from the first is not known.
                (None, None) => {
                    Reading::of_unreadable(gpu, "it has not answered yet").add_to(&mut inventory)
                }
            }
        }
        inventory
    }
}

pub(super) struct CacheFile {
    pub known: KnownGpus,
    pub view: Fingerprint,
    location: Location,
    name: String,
    /// The mtime of the file that `known` came from.
    loaded: Option<Timestamp>,
    has_changed: bool,
}

fn prefix() -> String {
    format!("probe.{}.", Uid::effective())
}

impl CacheFile {
    pub(super) fn new(settings: &ProbeSettings) -> Self {
        let view = settings.view();
        Self {
            known: KnownGpus::default(),
            view,
            location: settings.state.clone(),
            name: format!("{}{view}", prefix()),
            loaded: None,
            has_changed: false,
        }
    }

    /// The state folder. It is never made for the sake of the cache.
    fn folder(&self) -> Option<Folder> {
        self.location.existing().ok()?.into_iter().next()
    }

    /// Takes in whatever another process has noted since the last call.
    pub(super) fn reload(&mut self) -> Option<()> {
        let folder = self.folder()?;
        folder.stat(&self.name).filter(|(_, modified)| Some(*modified) != self.loaded)?;
        let file = folder.file(&self.name).ok()??;
        let metadata = file.metadata().ok()?;
        if metadata.uid() == Uid::effective().0 && metadata.mode() & 0o022 == 0 {
            self.known =
                serde_json::from_slice(&file::read_capped(file, LARGEST_FILE).ok()?).ok()?;
            self.loaded = Some(file::modified(&metadata));
        }
        Some(())
    }

    /// Makes a change to the latest that is known, for [`CacheFile::store`] to pass on.
    pub(super) fn change(&mut self, change: impl FnOnce(&mut KnownGpus)) {
        self.reload();
        let before = self.known.clone();
        change(&mut self.known);
        self.has_changed |= self.known != before;
    }

    /// `None` says that it works again. Either news is passed on at once.
    pub(super) fn set_stuck(&mut self, culprit: Culprit, why: Option<String>) {
        self.change(|known| match (culprit, why) {
            (Culprit::Driver, why) => known.driver_hangs = why.is_some(),
            (Culprit::Gpu(gpu), Some(why)) => _ = known.stuck.insert(gpu, why),
            (Culprit::Gpu(gpu), None) => _ = known.stuck.remove(&gpu),
        });
        self.store();
    }

    pub(super) fn store(&mut self) {
        if std::mem::take(&mut self.has_changed) {
            self.write();
        }
    }

    fn write(&mut self) -> Option<()> {
        let folder = self.folder()?;
        let content = serde_json::to_vec(&self.known).ok()?;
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
