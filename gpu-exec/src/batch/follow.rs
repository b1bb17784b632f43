//! `--follow`: watching the batch's file for more lines.
//!
//! The file is followed by its name, since editors save by replacing it. Only whole lines are taken,
//! so a line that is half written waits for its newline. While the file still starts with what has
//! been taken, the rest of it is new. Otherwise it has been edited or truncated, and is read again
//! from the top. The runner then passes over the jobs that it knows, as `--resume` knows them.

use super::input::read_whole;
use anyhow::{Result, ensure};
use gpu_core::Fingerprint;
use gpu_core::sys::Uid;
use gpu_core::sys::wait::Deadline;
use std::fs::{File, Metadata};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

const LOOK_EVERY: Duration = Duration::from_millis(400);
/// An editor moves the old file away a moment before the new one is there.
const GONE_AFTER: Duration = Duration::from_secs(2);

pub enum Change {
    Appended(Vec<u8>),
    /// The file no longer starts with what has been taken. These are all of its whole lines.
    Rewritten(Vec<u8>),
    /// The last line has had no newline for two looks.
    Unfinished,
    /// The file cannot be followed any more, for this reason.
    Gone(anyhow::Error),
}

pub struct Follower {
    pub path: PathBuf,
    owner: u32,
    /// The file's inode, length and mtime when it was last read.
    version: Option<(u64, u64, SystemTime)>,
    taken: usize,
    taken_fingerprint: Fingerprint,
    is_unfinished: bool,
    next_look: Deadline,
    give_up: Deadline,
}

impl Follower {
    /// Takes the whole lines among `content`, and cuts the rest off.
    pub fn new(path: &Path, metadata: &Metadata, content: &mut Vec<u8>) -> Self {
        let mut follower = Self {
            path: path.into(),
            owner: metadata.uid(),
            version: None,
            taken: 0,
            taken_fingerprint: Fingerprint::of(&[]),
            is_unfinished: false,
            next_look: Deadline::after(LOOK_EVERY),
            give_up: Deadline::Never,
        };
        follower.take(content);
        follower
    }

    fn take(&mut self, content: &mut Vec<u8>) {
        let whole = content.iter().rposition(|byte| b"\r\n".contains(byte)).map_or(0, |at| at + 1);
        self.is_unfinished = !content[whole..].trim_ascii().is_empty();
        content.truncate(whole);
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
        let read = match self.read_if_changed() {
            Ok(read) => read,
            Err(error) => {
                self.give_up = self.give_up.min(Deadline::after(GONE_AFTER));
                return self.give_up.passed().then_some(Change::Gone(error));
            }
        };
        self.give_up = Deadline::Never;
        let Some(mut content) = read else {
            return std::mem::take(&mut self.is_unfinished).then_some(Change::Unfinished);
        };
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

    fn read_if_changed(&mut self) -> Result<Option<Vec<u8>>> {
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&self.path)?;
        let found = file.metadata()?;
        ensure!(found.is_file(), "it is no longer a file");
        // In /tmp, anybody could put commands under the name of a file that has been removed.
        let is_trusted = [self.owner, Uid::effective().0, Uid::ROOT.0].contains(&found.uid());
        ensure!(is_trusted, "another user has replaced it");
        let version = Some((found.ino(), found.len(), found.modified()?));
        if version == self.version {
            return Ok(None);
        }
        let content = read_whole(file)?;
        self.version = version;
        Ok(Some(content))
    }
}
