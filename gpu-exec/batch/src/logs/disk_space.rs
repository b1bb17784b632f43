//! Waiting out a full disk under the log folder, where every line would fail in its turn.

use crate::logs::journal::{self, is_out_of_room};
use crate::run::tally::Tally;
use gpu_core::batch_log::JournalLine;
use gpu_core::sys::wait::Deadline;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

const CHECK_EVERY: Duration = Duration::from_secs(1);
/// The folder counts as full while it cannot take a file of this size.
const TRIAL_SIZE: usize = 64 << 10;

pub struct DiskSpace {
    folder: PathBuf,
    /// What the batch waits for while the folder is full.
    reason: String,
    /// While the folder is full, this is when to look again.
    full_until: Option<Deadline>,
    has_warned: bool,
    /// The ends of jobs that their wrappers could not write.
    unrecorded: Vec<JournalLine>,
}

impl DiskSpace {
    pub fn new(folder: &Path) -> Self {
        let mut room = Self {
            folder: folder.into(),
            reason: format!("room in {}", folder.display()),
            full_until: None,
            has_warned: false,
            unrecorded: Vec::new(),
        };
        room.check();
        room
    }

    pub fn note_full(&mut self) {
        self.full_until = Some(Deadline::after(CHECK_EVERY));
    }

    pub fn record_later(&mut self, line: JournalLine) {
        self.unrecorded.push(line);
        self.check();
    }

    /// Finds out whether there is room now. Only a write can tell, since a quota may be the limit.
    pub fn check(&mut self) -> bool {
        let path = self.folder.join(format!(".room.{}", gpu_core::sys::new_id()));
        let trial = File::create_new(&path).and_then(|mut file| {
            // The name goes at once, so that nothing stays behind if we are killed.
            fs::remove_file(&path)?;
            file.write_all(&vec![b'x'; TRIAL_SIZE])
        });
        if trial.is_err_and(|error| is_out_of_room(&error.into())) {
            self.note_full();
            return false;
        }
        self.full_until = None;
        self.record();
        true
    }

    fn record(&mut self) {
        self.unrecorded.retain(|line| journal::append(&self.folder, line).is_err());
    }

    /// Whether lines must wait. It says so each time that the folder has filled up.
    pub fn is_full(&mut self, tally: &mut Tally) -> bool {
        if self.full_until.is_some_and(Deadline::passed) {
            self.check();
        }
        let is_full = self.full_until.is_some();
        if is_full && !self.has_warned {
            tally.output.warn(format_args!(
                "the disk or quota of {} is full; no line starts until you make room there",
                self.folder.display()
            ));
        }
        self.has_warned = is_full;
        is_full
    }

    pub fn awaited(&self) -> Option<&str> {
        self.full_until.map(|_| self.reason.as_str())
    }

    pub fn finish(&mut self, tally: &mut Tally) {
        self.record();
        if !self.unrecorded.is_empty() {
            tally.output.warn(format_args!(
                "cannot write the journal in {}, so --resume would run line {} again",
                self.folder.display(),
                gpu_core::sys::text::join(self.unrecorded.iter().map(|ended| ended.line), ", ")
            ));
        }
    }
}
