//! Reading one file of history, which any user may have written.

use super::{Record, VERSION};
use crate::sys::Uid;
use anyhow::Result;
use std::fmt;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Take};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

const LONGEST_LINE: u64 = 16 << 10;

/// The lines of one file that were not records.
#[derive(Debug)]
pub struct SkippedLines {
    path: PathBuf,
    count: u64,
    first: u64,
}

impl fmt::Display for SkippedLines {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { path, count, first } = self;
        let path = path.display();
        write!(f, "{path}: skipped {count} torn or foreign line(s), the first at line {first}")
    }
}

pub(super) struct HistoryFile {
    reader: BufReader<Take<File>>,
    writer: Uid,
    /// Lines without this text are passed over unparsed.
    wanted: &'static str,
    line: Vec<u8>,
    line_number: u64,
    skipped: SkippedLines,
}

impl HistoryFile {
    pub fn new(file: File, path: PathBuf, wanted: &'static str) -> Result<Self> {
        let metadata = file.metadata()?;
        // The length is bounded by the file's blocks, since a sparse file could be read for ever.
        let length = metadata.len().min((metadata.blocks() * 512).saturating_mul(64).max(1 << 20));
        Ok(Self {
            reader: BufReader::new(file.take(length)),
            writer: Uid(metadata.uid()),
            wanted,
            line: Vec::new(),
            line_number: 0,
            skipped: SkippedLines { path, count: 0, first: 0 },
        })
    }

    pub fn next_record(&mut self) -> Option<Record> {
        while self.read_line() {
            if let Ok(line) = str::from_utf8(self.line.trim_ascii()) {
                if line.is_empty() || !line.contains(self.wanted) {
                    continue;
                }
                if let Ok(record) = serde_json::from_str(line.trim_start_matches('\u{feff}'))
                    && self.is_credible(&record)
                {
                    return Some(record);
                }
            }
            if self.skipped.count == 0 {
                self.skipped.first = self.line_number;
            }
            self.skipped.count += 1;
        }
        None
    }

    pub fn close(self) -> Option<SkippedLines> {
        (self.skipped.count > 0).then_some(self.skipped)
    }

    /// Reads the next line, and returns false at the end of the file.
    fn read_line(&mut self) -> bool {
        self.line.clear();
        let mut limited = self.reader.by_ref().take(LONGEST_LINE);
        let length = limited.read_until(b'\n', &mut self.line).unwrap_or_default();
        if length as u64 == LONGEST_LINE && !self.line.ends_with(b"\n") {
            let _ = self.reader.skip_until(b'\n');
        }
        self.line_number += 1;
        length > 0
    }

    /// Whether to believe a record. Only root's files may speak of other users.
    fn is_credible(&self, record: &Record) -> bool {
        record.version == VERSION
            && (record.uid == self.writer || self.writer.is_root())
            && (0.0..=1024.0).contains(&record.gpus)
    }
}
