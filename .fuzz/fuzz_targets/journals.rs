//! A batch's record, and the journal and roster in its log folder.
#![no_main]

use gpu_core::batch_log::{self, JournalLine, Reader};
use gpu_core::ledger::Batch;
use gpuutils_fuzz::Scratch;
use std::fs::File;
use std::io::Write;

thread_local! {
    static SCRATCH: Scratch = Scratch::new("journals");
}

/// Writes the journal piece by piece, and reads after each. `None` if it is of a later release.
fn follow(pieces: &[&[u8]]) -> Option<Vec<String>> {
    let mut file = SCRATCH.with(|scratch| scratch.replace(batch_log::FILE_NAME));
    let path = SCRATCH.with(|scratch| scratch.folder.join(batch_log::FILE_NAME));
    let (mut reader, mut lines) = (Reader::new(File::open(path).unwrap()), Vec::new());
    for piece in pieces {
        file.write_all(piece).unwrap();
        reader.catch_up(|line: JournalLine, at| lines.push(format!("{at} {line:?}"))).ok()?;
    }
    Some(lines)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(batch) = serde_json::from_slice::<Batch>(bytes) {
        let stored = serde_json::to_vec(&batch).unwrap();
        let read: Batch = serde_json::from_slice(&stored).unwrap();
        assert_eq!(format!("{read:?}"), format!("{batch:?}"));
    }
    // A line that is half written is read once it is whole.
    let (first, second) = bytes.split_at(bytes.len() / 2);
    if !first.trim_ascii_end().ends_with(b"}") {
        assert_eq!(follow(&[first, second]), follow(&[bytes]));
    }
    follow(&[bytes]);
    // Each reader passes over the other's lines, so one input serves as both files.
    SCRATCH.with(|scratch| scratch.replace("lines.jsonl")).write_all(bytes).unwrap();
    let lines = SCRATCH.with(|it| batch_log::list(&it.folder, &it.site.ledger)).unwrap_or_default();
    assert!(lines.is_sorted_by_key(|line| line.line));
    // A log lies in the folder.
    let mut logs = lines.iter().filter_map(|line| line.log.as_ref());
    assert!(logs.all(|log| !log.contains('/') && !log.starts_with('.')));
});
