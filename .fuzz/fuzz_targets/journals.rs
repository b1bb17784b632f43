//! A batch's record, and the journal and roster in its log folder.
#![no_main]

use gpu_core::batch_log::{
    JournalLine, Reader, self,
};
use gpu_core::config::Config;
use gpu_core::ledger::Batch;
use gpu_core::site::Site;
use std::fs::{
    File, self,
};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// This serves as the log folder, and as a state folder with no claims.
static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/journals");
    fs::create_dir_all(&folder).unwrap();
    folder
});

thread_local! {
    static SITE: Site = {
        let settings = format!("state_dir = {0:?}\nhistory_dir = {0:?}\ngetgpu_dir = {0:?}", *FOLDER);
        Site::new(Config::parse("config.toml".as_ref(), &settings).unwrap())
    };
}

/// A new file each time, since a file system may wait for the disk when an old one is emptied.
fn replace(name: &str) -> File {
    let _ = fs::remove_file(FOLDER.join(name));
    File::create(FOLDER.join(name)).unwrap()
}

/// Writes the journal piece by piece, and reads after each. `None` if it is of a later release.
fn follow(pieces: &[&[u8]]) -> Option<Vec<String>> {
    let (mut file, mut lines) = (replace(batch_log::FILE_NAME), Vec::new());
    let mut reader = Reader::new(File::open(FOLDER.join(batch_log::FILE_NAME)).unwrap());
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
    replace("lines.jsonl").write_all(bytes).unwrap();
    let lines = SITE.with(|site| batch_log::list(&FOLDER, &site.ledger)).unwrap_or_default();
    assert!(lines.is_sorted_by_key(|line| line.line));
    // A log lies in the folder.
    let mut logs = lines.iter().filter_map(|line| line.log.as_ref());
    assert!(logs.all(|log| !log.contains('/') && !log.starts_with('.')));
});
