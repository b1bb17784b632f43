//! The records of many files, in the order in which they were written.
//!
//! Files are read side by side because one claim's records can lie in several: root may end a
//! claim that its owner began. A month's files are opened only once the reading reaches that
//! month, so years of history need few descriptors.

use super::file::HistoryFile;
use super::record::Record;
use crate::sys::folder::Folder;
use crate::sys::rlimit;
use anyhow::Result;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

/// The folder and name of each file, under the moment at which its month begins.
pub(super) type Months<'a> = BTreeMap<Timestamp, Vec<(&'a Folder, String)>>;

/// Returns the month in a file's name, `UID.YYYY-MM[.N].jsonl`, as its first day.
pub(super) fn month_of(name: &str) -> Option<Date> {
    format!("{}-01", name.strip_suffix(".jsonl")?.split('.').nth(1)?).parse().ok()
}

/// Lists the files of the months that begin by `until`.
pub(super) fn months(folders: &[Folder], until: Timestamp) -> Result<Months<'_>> {
    let mut months = Months::new();
    for folder in folders {
        for name in folder.names()? {
            if let Some(month) = month_of(&name)
                && let Ok(begins) = Offset::UTC.to_timestamp(month.into())
                && begins <= until
            {
                months.entry(begins).or_default().push((folder, name));
            }
        }
    }
    Ok(months)
}

pub(super) struct Merge<'a> {
    unopened: Months<'a>,
    wanted: &'static str,
    /// Each file that has not been read to its end, with its next record.
    files: Vec<Option<(HistoryFile, Record)>>,
    /// When each of those records was written, and its position in `files`.
    order: BinaryHeap<Reverse<(Timestamp, usize)>>,
    pub skipped: Vec<String>,
}

impl<'a> Merge<'a> {
    /// Parses only the lines that contain `wanted`, which is much faster where few do.
    pub(super) fn new(unopened: Months<'a>, wanted: &'static str) -> Self {
        // A month has a file for each user, and there may be thousands.
        rlimit::allow_most_open_files();
        Self { unopened, wanted, files: Vec::new(), order: BinaryHeap::new(), skipped: Vec::new() }
    }

    pub(super) fn next_record(&mut self) -> Result<Option<Record>> {
        self.open_months_that_are_due()?;
        let Some(Reverse((_, position))) = self.order.pop() else { return Ok(None) };
        let Some((file, record)) = self.files[position].take() else { return Ok(None) };
        self.read_ahead(file, position);
        Ok(Some(record))
    }

    fn open_months_that_are_due(&mut self) -> Result<()> {
        while let Some(month) = self.unopened.first_entry()
            && self.order.peek().is_none_or(|Reverse((next, _))| month.key() <= next)
        {
            for (folder, name) in month.remove() {
                let Some(file) = folder.file(&name)? else { continue };
                let file = HistoryFile::new(file, folder.path.join(name))?;
                self.files.push(None);
                self.read_ahead(file, self.files.len() - 1);
            }
        }
        Ok(())
    }

    fn read_ahead(&mut self, mut file: HistoryFile, position: usize) {
        match file.next_record(self.wanted) {
            Some(record) => {
                self.order.push(Reverse((record.at, position)));
                self.files[position] = Some((file, record));
            }
            None => self.skipped.extend(file.warning()),
        }
    }
}
