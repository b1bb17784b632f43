//! A job's output: passed on in whole lines, and its end kept for the summary.

use gpu_core::sys::text::printable;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;

/// A longer line goes out in pieces, so that any amount of output fits in memory.
const LONGEST_LINE: usize = 1 << 20;
/// This much of a stream is kept, which is enough for the traceback that torchrun prints after the
/// error itself.
const TAIL: usize = 32 << 10;
const SUMMARY_LINES: usize = 5;

/// The last bytes of a stream.
#[derive(Clone, Default)]
pub struct Tail(Vec<u8>);

impl Tail {
    /// Reads the tail of what was written to `file` after it had `from` bytes.
    pub fn of_file(file: &File, from: u64) -> Self {
        let length = file.metadata().map_or(0, |metadata| metadata.len());
        let start = from.max(length.saturating_sub(TAIL as u64));
        let mut bytes = vec![0; length.saturating_sub(start) as usize];
        let read = file.read_at(&mut bytes, start).unwrap_or_default();
        bytes.truncate(read);
        Self(bytes)
    }

    fn push(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
        if self.0.len() > 2 * TAIL {
            self.0.drain(..self.0.len() - TAIL);
        }
    }

    pub fn shows_gpu_out_of_memory(&self) -> bool {
        let text = String::from_utf8_lossy(&self.0).to_lowercase();
        gpu_core::vendor::says_out_of_memory(&text)
    }

    pub fn last_lines(&self) -> Vec<String> {
        let text = String::from_utf8_lossy(&self.0);
        // A progress bar redraws its line, and only what it drew last is kept.
        let lines = text
            .lines()
            .rev()
            .filter(|line| !gpu_exec::log::is_end_of_run(line))
            .filter_map(|line| line.rsplit('\r').find(|part| !part.trim().is_empty()));
        let mut lines: Vec<String> =
            lines.take(SUMMARY_LINES).map(|line| line.chars().take(300).collect()).collect();
        lines.reverse();
        lines
    }
}

/// Our end of a pipe from a child, read in whole lines.
pub struct LinePipe {
    /// This is `None` once the pipe has closed.
    pipe: Option<File>,
    partial: Vec<u8>,
    pub tail: Tail,
}

impl LinePipe {
    /// Also returns the end that the child writes to.
    pub fn new() -> io::Result<(Self, OwnedFd)> {
        let (reader, writer) = io::pipe()?;
        fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok((
            Self {
                pipe: Some(OwnedFd::from(reader).into()),
                partial: Vec::new(),
                tail: Tail::default(),
            },
            writer.into(),
        ))
    }

    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.pipe.as_ref().map(AsFd::as_fd)
    }

    /// Returns the whole lines that have come, each ending in a newline. With `last` it returns the
    /// rest too, so that a daemon that keeps the pipe open is not waited for.
    pub fn read(&mut self, last: bool) -> Vec<u8> {
        let known = self.partial.len();
        if let Some(pipe) = &self.pipe {
            // A pipe holds at most 1 MiB, unless root has allowed more.
            let limit = if last { 1 << 20 } else { 64 << 10 };
            let ended = pipe
                .take(limit)
                .read_to_end(&mut self.partial)
                .is_ok_and(|length| (length as u64) < limit);
            if ended || last {
                self.pipe = None;
            }
        }
        self.tail.push(&self.partial[known..]);
        let whole = self.partial[known..]
            .iter()
            .rposition(|byte| *byte == b'\n')
            .map_or(0, |end| known + end + 1);
        let unfinished = self.partial.len() - whole;
        if unfinished > LONGEST_LINE || (unfinished > 0 && self.pipe.is_none()) {
            self.partial.push(b'\n');
            return std::mem::take(&mut self.partial);
        }
        self.partial.drain(..whole).collect()
    }
}

pub fn prefixed(name: &str, lines: &[u8]) -> Vec<u8> {
    let prefix = format!("[{}] ", printable(name));
    lines
        .split_inclusive(|byte| *byte == b'\n')
        .flat_map(|line| [prefix.as_bytes(), line])
        .collect::<Vec<_>>()
        .concat()
}
