//! The batch's lines: a file that is checked whole, or a pipe that is read as it is written.

use super::lines::{Line, Splitter};
use anyhow::{Context, Result, ensure};
use gpu_core::sys::{file, text};
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

const LARGEST_FILE: usize = 64 << 20;

pub struct Input {
    /// `None` once it has ended.
    source: Option<File>,
    splitter: Splitter,
}

impl Input {
    /// With all the lines of a regular file, and none yet of anything else.
    pub fn open(path: &Path) -> Result<(Self, Vec<Line>)> {
        let open = || {
            let source = if path == "-" {
                std::io::stdin().as_fd().try_clone_to_owned()?.into()
            } else {
                File::open(path)?
            };
            let (kind, mut splitter) = (source.metadata()?.file_type(), Splitter::default());
            ensure!(!kind.is_dir(), "it is a folder");
            if !kind.is_file() {
                return Ok((Self { source: Some(source), splitter }, Vec::new()));
            }
            let mut bytes = file::read_capped(source, LARGEST_FILE)?;
            // Other files pass through as bytes, since a command may name a file in any encoding.
            if let [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] = bytes[..] {
                bytes = text::decode(&bytes).into_bytes();
            }
            let mut lines = splitter.feed(&bytes);
            lines.extend(splitter.finish());
            Ok((Self { source: None, splitter }, lines))
        };
        open().map_err(|error| {
            anyhow::anyhow!(
                "cannot read {}: {error:#}; give a file of commands, or pipe them to `--batch -`",
                path.display()
            )
        })
    }

    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.source.as_ref().map(AsFd::as_fd)
    }

    /// Call when the descriptor is readable.
    pub fn read(&mut self) -> Result<Vec<Line>> {
        let Some(mut source) = self.source.take() else { return Ok(Vec::new()) };
        let mut chunk = [0; 8192];
        let length = source.read(&mut chunk).context("cannot read more of the batch")?;
        if length == 0 {
            return Ok(self.splitter.finish());
        }
        self.source = Some(source);
        Ok(self.splitter.feed(&chunk[..length]))
    }
}
