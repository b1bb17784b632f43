//! `--follow`: watching the batch's file for more lines.
//!
//! The file is followed by its name, since editors save by replacing it. Only whole lines are taken,
//! so a line that is half written waits for its newline. While the file still starts with what has
//! been taken, the rest of it is new. Otherwise it has been edited or truncated, and is read again
//! from the top. The runner then passes over the jobs that it knows, as `--resume` knows them.

use anyhow::{Result, ensure};
use gpu_core::model::Fingerprint;
use gpu_core::sys::wait::Deadline;
use gpu_core::sys::{Uid, file, text};
use std::fs::{File, Metadata};
use std::io::Seek;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

const LARGEST_FILE: usize = 64 << 20;
const LOOK_EVERY: Duration = Duration::from_millis(400);
/// An editor moves the old file away a moment before the new one is there.
const GONE_AFTER: Duration = Duration::from_secs(2);

pub enum Change {
    Appended(Vec<u8>),
    /// The file no longer starts with what has been taken. These are all of its whole lines.
    Rewritten(Vec<u8>),
    /// The last line has had no newline for two looks.
    Unfinished,
    /// The file cannot be followed any more, for this reason. These bytes had no newline yet.
    Gone(anyhow::Error, Vec<u8>),
}

pub struct FollowedFile {
    pub path: PathBuf,
    /// What was last found at the path. Lines may be added just before it is removed.
    file: File,
    owner: u32,
    /// The file's inode, length and mtime when it was last read.
    version: Option<(u64, u64, SystemTime)>,
    taken: usize,
    taken_fingerprint: Fingerprint,
    unfinished: Vec<u8>,
    is_unfinished: bool,
    next_look: Deadline,
    give_up: Deadline,
}

impl FollowedFile {
    /// Takes the whole lines among `content`, and cuts the rest off.
    pub fn new(path: &Path, file: File, metadata: &Metadata, content: &mut Vec<u8>) -> Self {
        let mut follower = Self {
            path: path.into(),
            file,
            owner: metadata.uid(),
            version: None,
            taken: 0,
            taken_fingerprint: Fingerprint::of(&[]),
            unfinished: Vec::new(),
            is_unfinished: false,
            next_look: Deadline::after(LOOK_EVERY),
            give_up: Deadline::Never,
        };
        follower.take(content);
        follower
    }

    fn take(&mut self, content: &mut Vec<u8>) {
        let whole = content.iter().rposition(|byte| b"\r\n".contains(byte)).map_or(0, |at| at + 1);
        self.unfinished = content.split_off(whole);
        self.is_unfinished = !self.unfinished.trim_ascii().is_empty();
        (self.taken, self.taken_fingerprint) = (whole, Fingerprint::of(content));
    }

    /// Makes the next look a real one, however recent the last was.
    pub fn hurry(&mut self) {
        self.next_look = Deadline::after(Duration::ZERO);
    }

    pub fn look(&mut self) -> Option<Change> {
        if !self.next_look.passed() {
            return None;
        }
        self.next_look = Deadline::after(LOOK_EVERY);
        let reopened = self.reopen();
        let mut content = match (self.read_if_changed(), reopened) {
            (Ok(Some(content)), _) => content,
            (Ok(None), Ok(())) => {
                self.give_up = Deadline::Never;
                return std::mem::take(&mut self.is_unfinished).then_some(Change::Unfinished);
            }
            (Err(error), _) | (_, Err(error)) => {
                self.give_up = self.give_up.min(Deadline::after(GONE_AFTER));
                return self.give_up.passed().then(|| Change::Gone(error, self.unfinished.clone()));
            }
        };
        self.give_up = Deadline::Never;
        let known = self.taken;
        let starts_alike =
            content.get(..known).map(Fingerprint::of) == Some(self.taken_fingerprint);
        self.take(&mut content);
        Some(if starts_alike {
            Change::Appended(content.split_off(known))
        } else {
            Change::Rewritten(content)
        })
    }

    fn reopen(&mut self) -> Result<()> {
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&self.path)?;
        let found = file.metadata()?;
        ensure!(found.is_file(), "it is no longer a file");
        // In /tmp, anybody could put commands under the name of a file that has been removed.
        let is_trusted = [self.owner, Uid::effective().0, Uid::ROOT.0].contains(&found.uid());
        ensure!(is_trusted, "another user has replaced it");
        self.file = file;
        Ok(())
    }

    fn read_if_changed(&mut self) -> Result<Option<Vec<u8>>> {
        let found = self.file.metadata()?;
        let version = Some((found.ino(), found.len(), found.modified()?));
        if version == self.version {
            return Ok(None);
        }
        self.file.rewind()?;
        let content = read_whole(&self.file)?;
        self.version = version;
        Ok(Some(content))
    }
}

pub fn read_whole(source: &File) -> Result<Vec<u8>> {
    let bytes = file::read_capped(source, LARGEST_FILE)?;
    // Other files pass through as bytes, since a command may name a file in any encoding.
    if let [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] = bytes[..] {
        return Ok(text::decode(&bytes).into_bytes());
    }
    Ok(bytes)
}
