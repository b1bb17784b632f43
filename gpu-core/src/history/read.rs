//! Reading history in memory that depends only on how many claims were open at once.

use super::{Fate, History, Record, VERSION, month_of};
use crate::cli::warn;
use crate::ledger::folder::Folder;
use crate::ledger::{Ledger, Snapshot};
use crate::model::claim::{Claim, Kind};
use crate::model::ids::ClaimId;
use crate::sys::Uid;
use anyhow::Result;
use jiff::civil::Date;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap};
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

const LONGEST_LINE: u64 = 16 << 10;
/// How late a lease's renewal may be written.
const LATE: SignedDuration = SignedDuration::from_secs(5);

type Key = (Uid, ClaimId);

/// The claims as they were before any history was read.
struct Present {
    time: Timestamp,
    snapshot: Snapshot,
}

impl History {
    /// Gives each claim's last word once, oldest month first, leaving out months after `until`.
    /// `ledger` tells what has become of the claims whose end was not written.
    pub fn each(
        &self,
        until: Timestamp,
        ledger: &Ledger,
        mut visit: impl FnMut(Record) -> Result<()>,
    ) -> Result<()> {
        let time = Timestamp::now();
        let present = Present { time, snapshot: ledger.snapshot(time)? };
        let folders = self.location.existing()?;
        let mut months = BTreeMap::<Date, Vec<(&Folder, String)>>::new();
        for folder in &folders {
            for name in folder.names()? {
                if let Some(month) =
                    month_of(&name).filter(|month| *month <= Offset::UTC.to_datetime(until).date())
                {
                    months.entry(month).or_default().push((folder, name));
                }
            }
        }
        allow_many_files();
        for files in months.into_values() {
            let mut streams = Vec::new();
            for (folder, name) in files {
                streams.extend(
                    folder
                        .file(&name)?
                        .map(|file| Stream::new(file, folder.path.join(name)))
                        .transpose()?,
                );
            }
            merge(streams, &present, &mut visit)?;
        }
        Ok(())
    }
}

/// A month has a file for each user, and they are all read side by side.
fn allow_many_files() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
}

/// Takes the records in the order in which they were written, whoever wrote them: root may end a
/// claim that its owner began.
fn merge(
    mut streams: Vec<Stream>,
    present: &Present,
    visit: &mut impl FnMut(Record) -> Result<()>,
) -> Result<()> {
    let mut heads: Vec<Option<Record>> = streams.iter_mut().map(Stream::next).collect();
    let first = heads
        .iter()
        .enumerate()
        .filter_map(|(stream, head)| Some(Reverse((head.as_ref()?.at, stream))));
    let mut order: BinaryHeap<_> = first.collect();
    let (mut open, mut expiries) =
        (HashMap::<Key, Record>::new(), BinaryHeap::<Reverse<(Timestamp, Key)>>::new());
    while let Some(Reverse((at, stream))) = order.pop() {
        let Some(record) = std::mem::replace(&mut heads[stream], streams[stream].next()) else {
            continue;
        };
        order.extend(heads[stream].as_ref().map(|head| Reverse((head.at, stream))));
        // Nobody is there to write that a lease has expired.
        while expiries.peek().is_some_and(|Reverse((until, _))| at.duration_since(*until) > LATE) {
            let expired = expiries.pop().filter(|Reverse((until, key))| {
                open.get(key).is_some_and(|lease| lease.until == *until)
            });
            if let Some(lease) = expired.and_then(|Reverse((_, key))| open.remove(&key)) {
                visit(conclude(lease, present))?;
            }
        }
        let key = (record.uid, record.id.clone());
        if record.fate.is_some() {
            // Whoever ends a claim from outside knows nothing of its peak.
            let peak = open.remove(&key).and_then(|earlier| earlier.peak_mem_mib);
            visit(Record { peak_mem_mib: record.peak_mem_mib.or(peak), ..record })?;
        } else {
            expiries
                .extend((record.kind == Kind::Lease).then(|| Reverse((record.until, key.clone()))));
            open.insert(key, record);
        }
    }
    let mut rest: Vec<Record> = open.into_values().collect();
    rest.sort_by_key(|record| record.started);
    rest.into_iter().try_for_each(|record| visit(conclude(record, present)))
}

fn conclude(record: Record, Present { time, snapshot }: &Present) -> Record {
    let is_it = |claim: &&Claim| claim.id == record.id && claim.owner == record.uid;
    // One that was granted while we read is not in the snapshot.
    let is_new = record.at >= *time && record.at <= Timestamp::now();
    let (fate, until) =
        match (is_new || snapshot.claims.iter().any(|claim| is_it(&claim)), record.kind) {
            (true, _) => (None, Timestamp::now()),
            (false, Kind::Lease) if record.until <= Timestamp::now() => {
                (Some(Fate::Expired), record.until)
            }
            (false, Kind::Lease) => (Some(Fate::Lost), record.at),
            (false, Kind::Lock) => (
                Some(Fate::Lost),
                snapshot
                    .ended
                    .iter()
                    .find(is_it)
                    .map_or(record.until, |dead| dead.stamp.max(record.until)),
            ),
        };
    Record { fate, until, ..record }
}

struct Stream {
    reader: BufReader<std::io::Take<File>>,
    path: PathBuf,
    writer: Uid,
    line: Vec<u8>,
    number: u64,
    /// How many lines were skipped, and the first of them.
    skipped: Option<(u64, u64)>,
}

impl Stream {
    fn new(file: File, path: PathBuf) -> Result<Self> {
        let metadata = file.metadata()?;
        // No more than it has blocks for: a sparse file could otherwise be read for ever.
        let length = metadata.len().min((metadata.blocks() * 512).saturating_mul(64).max(1 << 20));
        Ok(Self {
            reader: BufReader::new(file.take(length)),
            path,
            writer: Uid(metadata.uid()),
            line: Vec::new(),
            number: 0,
            skipped: None,
        })
    }

    fn next(&mut self) -> Option<Record> {
        loop {
            self.line.clear();
            let length = self
                .reader
                .by_ref()
                .take(LONGEST_LINE)
                .read_until(b'\n', &mut self.line)
                .unwrap_or_default();
            if length == 0 {
                if let Some((count, first)) = self.skipped.take() {
                    warn(format_args!(
                        "{}: skipped {count} torn or foreign line(s), the first at line {first}",
                        self.path.display()
                    ));
                }
                return None;
            }
            if length as u64 == LONGEST_LINE && !self.line.ends_with(b"\n") {
                let _ = self.reader.skip_until(b'\n');
            }
            self.number += 1;
            let line = self.line.trim_ascii();
            let record = str::from_utf8(line).ok().and_then(|line| {
                serde_json::from_str::<Record>(line.trim_start_matches('\u{feff}')).ok()
            });
            // Only root speaks for others.
            let credible = |record: &Record| {
                record.version == VERSION
                    && (record.uid == self.writer || self.writer.is_root())
                    && (0.0..=1024.0).contains(&record.gpus)
            };
            match record.filter(credible) {
                None if line.is_empty() => {}
                None => self.skipped.get_or_insert((0, self.number)).0 += 1,
                record => return record,
            }
        }
    }
}
