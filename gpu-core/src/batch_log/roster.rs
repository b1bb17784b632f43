//! The lines of the latest batch in a log folder. Its runner keeps the file locked while it lives.

use crate::model::{ClaimId, Fingerprint, Tag};
use crate::sys::json_lines::JsonLines;
use crate::sys::lock;
use serde::{Deserialize, Serialize};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

pub(super) const FILE_NAME: &str = "lines.jsonl";
/// This is enough for the longest command, even with every byte of it escaped.
const LONGEST_ENTRY: u64 = 512 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LineState {
    Pending,
    Running,
    Succeeded,
    Failed,
    Cancelled,
}

impl LineState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum RosterEntry {
    Batch(Heading),
    Line(ListedLine),
    Mark(Mark),
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Heading {
    /// The journal was this long when the batch began.
    pub journal_from: u64,
    pub resume: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct ListedLine {
    pub id: ClaimId,
    pub line: usize,
    /// This is `None` for a line that could not be read.
    pub job: Option<Fingerprint>,
    pub tag: Option<Tag>,
    pub command: String,
}

/// What the runner has made of a line. It holds until the line starts again.
#[derive(Serialize, Deserialize)]
pub(super) struct Mark {
    pub id: ClaimId,
    pub state: LineState,
    /// The line had started this many times.
    pub runs: usize,
    pub status: Option<u8>,
}

/// The runner's end of the roster. No batch stops for its sake, so what a full disk does not take
/// is kept for the next try.
#[derive(Default)]
pub struct Roster {
    path: Option<PathBuf>,
    file: Option<File>,
    unwritten: Vec<u8>,
}

impl Roster {
    /// Takes the place of the last batch's roster. The caller has locked the folder's journal,
    /// which is `journal_from` bytes long.
    pub fn begin(&mut self, folder: &Path, journal_from: u64, resume: bool) {
        let path = folder.join(FILE_NAME);
        let _ = fs::remove_file(&path);
        self.path = Some(path);
        self.unwritten.splice(..0, encode(&RosterEntry::Batch(Heading { journal_from, resume })));
        self.flush();
    }

    pub fn add(
        &mut self,
        id: ClaimId,
        line: usize,
        job: Option<Fingerprint>,
        tag: Option<Tag>,
        command: &[u8],
    ) {
        let command = String::from_utf8_lossy(command).into_owned();
        self.unwritten.extend(encode(&RosterEntry::Line(ListedLine {
            id,
            line,
            job,
            tag,
            command,
        })));
    }

    /// Says what has become of a line that has started `runs` times.
    pub fn mark(&mut self, id: ClaimId, state: LineState, runs: usize, status: Option<u8>) {
        self.unwritten.extend(encode(&RosterEntry::Mark(Mark { id, state, runs, status })));
    }

    pub fn flush(&mut self) {
        if !self.unwritten.is_empty() && self.write().is_ok() {
            // Every job forks the runner, which is quicker with a small heap.
            self.unwritten = Vec::new();
        }
    }

    fn write(&mut self) -> io::Result<()> {
        let file = match (&mut self.file, &self.path) {
            (Some(file), _) => file,
            (unopened, Some(path)) => unopened
                .insert(File::options().write(true).create_new(true).mode(0o600).open(path)?),
            (None, None) => return Err(io::ErrorKind::NotFound.into()),
        };
        // A reader's test of the lock may be in the way, so this is tried each time.
        let _ = lock::take(file);
        while !self.unwritten.is_empty() {
            match file.write(&self.unwritten)? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => self.unwritten.drain(..written),
            };
        }
        Ok(())
    }
}

fn encode(entry: &RosterEntry) -> Vec<u8> {
    let mut line = serde_json::to_vec(entry).unwrap_or_default();
    line.push(b'\n');
    line
}

/// Visits each entry, and passes over what is torn or of a later release.
pub(super) fn read(file: &File, mut visit: impl FnMut(RosterEntry)) -> io::Result<()> {
    let mut lines = JsonLines::new(file, LONGEST_ENTRY);
    while lines.advance()? {
        if let Ok(entry) = serde_json::from_str(lines.text()) {
            visit(entry);
        }
    }
    Ok(())
}
