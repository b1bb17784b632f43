//! The log folder: each job's output, and a journal of starts and ends that outlives the runner.
//!
//! A job's own wrapper appends one line before the job starts, and another with its status when it
//! ends. Both carry the job's key, which is the same in every run. The last line with a key thus
//! tells a later run what to do. With status 0, `--resume` skips the job, unless its inputs have
//! changed. With another status, or with no line, the job runs.
//! With a start but no end it may still be running, so the later run
//! waits until its wrapper and its claim have gone, and then reads the journal again.

use crate::line::task::Task;
use anyhow::{Context, Result, bail, ensure};
use gpu_core::batch_log::{FILE_NAME as NAME, JournalLine, Reader, log_name};
use gpu_core::cli;
use gpu_core::model::Fingerprint;
use gpu_core::sys::lock;
use std::collections::HashMap;
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

pub struct Journal {
    pub folder: PathBuf,
    /// The journal is locked through this for as long as the runner lives. No child keeps this
    /// descriptor.
    reader: Reader,
    /// The batch's file is private.
    is_private: bool,
    last: HashMap<Fingerprint, JournalLine>,
    logs: HashMap<String, Fingerprint>,
    /// The job that ran last at each place in a script.
    places: HashMap<Fingerprint, Fingerprint>,
}

/// One task's files.
pub struct Log {
    pub stdout: File,
    pub stderr: File,
    pub journal: File,
    pub stderr_path: PathBuf,
    pub name: String,
}

fn open(path: &Path) -> Result<File> {
    open_with_mode(path, 0o666)
}

fn open_with_mode(path: &Path, mode: u32) -> Result<File> {
    let opened = File::options().read(true).append(true).create(true).mode(mode).open(path);
    opened.with_context(|| format!("cannot write {}", path.display()))
}

impl Journal {
    pub fn open(folder: &Path, is_private: bool) -> Result<Self> {
        std::fs::create_dir_all(folder).map_err(|error| {
            anyhow::anyhow!("cannot make {}: {error}; choose another --log-dir", folder.display())
        })?;
        let file = open(&folder.join(NAME))?;
        ensure!(
            file.metadata()?.is_file(),
            "{} is not a file; choose another --log-dir",
            folder.join(NAME).display()
        );
        match lock::take(&file) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                bail!(
                    "another batch is running in {}; wait for it, or choose another --log-dir",
                    folder.display()
                )
            }
            // Lustre and NFS can be mounted without locks.
            Err(error) => cli::warn(format_args!(
                "cannot lock {}: {error}; a second batch in that folder would not be noticed",
                folder.join(NAME).display()
            )),
            Ok(()) => {}
        }
        let mut journal = Self {
            folder: folder.into(),
            reader: Reader::new(file),
            is_private,
            last: HashMap::new(),
            logs: HashMap::new(),
            places: HashMap::new(),
        };
        if journal.catch_up()? > 0 {
            cli::warn(format_args!(
                "{} has torn lines; their jobs count as not done",
                folder.join(NAME).display()
            ));
        }
        Ok(journal)
    }

    /// Reads what has been written since the last time, and counts the lines that made no sense.
    pub fn catch_up(&mut self) -> Result<usize> {
        let read = self.reader.catch_up(|known, _| {
            self.logs.insert(known.log.clone(), known.job);
            let place = known.inputs.as_ref().and_then(|inputs| inputs.place);
            self.places.extend(place.map(|place| (place, known.job)));
            self.last.insert(known.job, known);
        });
        read.with_context(|| format!("the journal in {}", self.folder.display()))
    }

    pub fn position(&self) -> u64 {
        self.reader.position()
    }

    /// Returns the last line that an earlier run wrote about this task.
    pub fn last(&self, task: &Task) -> Option<&JournalLine> {
        self.last.get(&task.key)
    }

    /// Whether another version of this job has run since, and so may have overwritten its results.
    pub fn was_replaced(&self, task: &Task) -> bool {
        let latest = task.place.and_then(|place| self.places.get(&place));
        task.needs_claim && latest.is_some_and(|job| *job != task.key)
    }

    /// Opens a file for messages. A shell quotes its line in those, as when a program is killed, so
    /// the file is as private as the batch's own.
    pub fn open_messages(&self, name: &str) -> Result<File> {
        open_with_mode(&self.folder.join(name), if self.is_private { 0o600 } else { 0o666 })
    }

    /// Opens the task's logs to append. They keep their name when the line moves, and never take
    /// that of another job.
    pub fn log(&mut self, task: &Task) -> Result<Log> {
        let (short, key) = (log_name(&task.name()), task.key);
        let name = match (self.last(task), self.logs.get(&short)) {
            (Some(known), _) => known.log.clone(),
            (None, Some(other)) if *other != key => format!("{short}.{}", &key.to_string()[8..]),
            (None, _) => short,
        };
        self.logs.insert(name.clone(), key);
        let stderr_path = self.folder.join(format!("{name}.err"));
        let stdout = open(&self.folder.join(format!("{name}.out")))?;
        Ok(Log {
            stdout,
            stderr: self.open_messages(&format!("{name}.err"))?,
            journal: open(&self.folder.join(NAME))?,
            stderr_path,
            name,
        })
    }
}

/// Adds a line to the journal in `folder`.
pub fn append(folder: &Path, line: &JournalLine) -> Result<()> {
    line.append_to(&open(&folder.join(NAME))?)
}

pub fn is_out_of_room(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref::<std::io::Error>().map(std::io::Error::kind);
    matches!(kind, Some(ErrorKind::StorageFull | ErrorKind::QuotaExceeded))
}
