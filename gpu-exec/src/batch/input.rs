//! The batch's lines: a file that is checked whole, or a pipe that is read as it is written.

use super::follow::Follower;
use super::lines::{Line, Splitter};
use crate::args::Args;
use anyhow::{Context, Result, ensure};
use gpu_core::sys::{file, text};
use std::collections::VecDeque;
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

const LARGEST_FILE: usize = 64 << 20;
const CHUNK: usize = 4096;

#[derive(Default)]
pub struct Input {
    /// This is the pipe, until it ends. A file has none.
    source: Option<File>,
    /// The rest of a file. It stays one block of bytes: every job forks the runner, and a heap
    /// full of parsed lines would slow each launch.
    stored: VecDeque<u8>,
    /// This many jobs are left in `stored`. Whoever parses the lines counts them off.
    pub jobs_stored: usize,
    splitter: Splitter,
    /// This watches the file for more lines, until it has gone.
    pub follower: Option<Follower>,
    /// Its lines may be read more than once.
    pub was_followed: bool,
    /// It is a file that not everybody may read.
    pub is_private: bool,
}

pub fn read_whole(source: &File) -> Result<Vec<u8>> {
    let bytes = file::read_capped(source, LARGEST_FILE)?;
    // Other files pass through as bytes, since a command may name a file in any encoding.
    if let [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] = bytes[..] {
        return Ok(text::decode(&bytes).into_bytes());
    }
    Ok(bytes)
}

impl Input {
    pub fn open(path: &Path, args: &Args) -> Result<Self> {
        let is_file =
            path.as_os_str() != "-" && path.metadata().ok().is_none_or(|found| found.is_file());
        ensure!(
            is_file || !args.follow,
            "--follow needs a file; a pipe is read for as long as it is open anyway"
        );
        let open = || {
            let source = if path.as_os_str() == "-" {
                std::io::stdin().as_fd().try_clone_to_owned()?.into()
            } else {
                File::open(path)?
            };
            let metadata = source.metadata()?;
            ensure!(!metadata.is_dir(), "it is a folder");
            // A detached batch reads a pipe to its end first, since the writer goes with the login.
            if !metadata.is_file() && !args.detach {
                return Ok(Self { source: Some(source), ..Self::default() });
            }
            let mut bytes = read_whole(&source)?;
            let follower = args.follow.then(|| Follower::new(path, source, &metadata, &mut bytes));
            let is_private = metadata.is_file() && metadata.mode() & 0o004 == 0;
            Ok(Self {
                stored: bytes.into(),
                follower,
                was_followed: args.follow,
                is_private,
                ..Self::default()
            })
        };
        open().map_err(|error| {
            anyhow::anyhow!(
                "cannot read {}: {error:#}; give a file of commands, or pipe them to `--batch -`",
                path.display()
            )
        })
    }

    /// Shows `check` every line of a file, and counts those that it calls jobs.
    pub fn check(&mut self, mut check: impl FnMut(Line) -> Result<bool>) -> Result<()> {
        let mut copy = Self { stored: self.stored.clone(), ..Self::default() };
        while let Some(lines) = copy.next_chunk(self.follower.is_none()) {
            for line in lines {
                self.jobs_stored += usize::from(check(line)?);
            }
        }
        Ok(())
    }

    /// Returns a file's next few lines, or `None` once it has ended.
    pub fn next_stored(&mut self) -> Option<Vec<Line>> {
        self.next_chunk(self.follower.is_none())
    }

    /// A followed file has no end, so a backslash on its last line waits for the next.
    fn next_chunk(&mut self, has_end: bool) -> Option<Vec<Line>> {
        let mut chunk = [0; CHUNK];
        let length = self.stored.read(&mut chunk).ok().filter(|length| *length > 0)?;
        let mut lines = self.splitter.feed(&chunk[..length]);
        if self.stored.is_empty() && has_end {
            lines.extend(self.splitter.finish());
        }
        Some(lines)
    }

    /// Returns the lines among more bytes of a followed file.
    pub fn split(&mut self, bytes: &[u8]) -> Vec<Line> {
        self.splitter.feed(bytes)
    }

    /// Ends the input, and returns a last line that had no newline.
    pub fn close(&mut self) -> Vec<Line> {
        self.source = None;
        self.follower = None;
        self.splitter.finish()
    }

    /// Makes the next bytes the top of the file.
    pub fn rewind(&mut self) {
        self.splitter = Splitter::default();
    }

    /// Whether lines may come that we know nothing of yet.
    pub fn is_open_ended(&self) -> bool {
        self.source.is_some() || self.follower.is_some()
    }

    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.source.as_ref().map(AsFd::as_fd)
    }

    /// Returns a pipe's next lines. Call it when the descriptor is readable.
    pub fn read(&mut self) -> Result<Vec<Line>> {
        let Some(mut source) = self.source.take() else { return Ok(Vec::new()) };
        let mut chunk = [0; CHUNK];
        let length = source.read(&mut chunk).context("cannot read more of the batch")?;
        if length == 0 {
            return Ok(self.splitter.finish());
        }
        self.source = Some(source);
        Ok(self.splitter.feed(&chunk[..length]))
    }
}
