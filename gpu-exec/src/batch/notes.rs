//! What a child says for itself before its job starts: why it waits, and its warnings.

use super::output::Stream;
use gpu_core::cli;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

pub struct Notes {
    stream: Stream,
    /// Each once, without the tool's name.
    pub warnings: Vec<String>,
}

impl Notes {
    /// With the end for the child to write to.
    pub fn new() -> io::Result<(Self, OwnedFd)> {
        let (stream, end) = Stream::new()?;
        Ok((Self { stream, warnings: Vec::new() }, end))
    }

    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.stream.fd()
    }

    /// Takes in what has come, and returns the latest waiting line among it.
    pub fn read(&mut self, last: bool) -> Option<String> {
        let mut waiting = None;
        for note in String::from_utf8_lossy(&self.stream.read(last)).lines().map(cli::unprefixed) {
            if cli::progress::is_waiting_line(note) {
                waiting = Some(note.into());
            } else if !self.warnings.iter().any(|known| known == note) {
                self.warnings.push(note.into());
            }
        }
        waiting
    }
}
