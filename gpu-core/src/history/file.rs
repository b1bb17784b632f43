//! Reading one file of history, which any user may have written.

use super::record::Record;
use crate::sys::Uid;
use crate::sys::json_lines::JsonLines;
use anyhow::Result;
use std::fs::File;
use std::io::{Read, Take};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

const LONGEST_LINE: u64 = 16 << 10;

pub(super) struct HistoryFile {
    path: PathBuf,
    lines: JsonLines<Take<File>>,
    writer: Uid,
    /// How many lines were not records.
    skipped: u64,
    first_skipped: Option<u64>,
}

impl HistoryFile {
    pub(super) fn new(file: File, path: PathBuf) -> Result<Self> {
        let metadata = file.metadata()?;
        // The length is bounded by the file's blocks, since a sparse file could be read for ever.
        let length = metadata.len().min((metadata.blocks() * 512).saturating_mul(64).max(1 << 20));
        let lines = JsonLines::new(file.take(length), LONGEST_LINE);
        Ok(Self { path, lines, writer: Uid(metadata.uid()), skipped: 0, first_skipped: None })
    }

    /// Lines without the `wanted` text are passed over unparsed.
    pub(super) fn next_record(&mut self, wanted: &str) -> Option<Record> {
        while self.lines.advance().ok()? {
            let line = self.lines.text();
            if !line.contains(wanted) {
                continue;
            }
            if let Ok(record) = serde_json::from_str::<Record>(line)
                && record.is_credible_from(self.writer)
            {
                return Some(record);
            }
            self.skipped += 1;
            self.first_skipped.get_or_insert(self.lines.number);
        }
        None
    }

    /// What to say of the lines that were not records, if there were any.
    pub(super) fn warning(&self) -> Option<String> {
        let first = self.first_skipped?;
        let (path, count) = (self.path.display(), self.skipped);
        Some(format!("{path}: skipped {count} torn or foreign line(s), the first at line {first}"))
    }
}
