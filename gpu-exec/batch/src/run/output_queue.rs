//! The runner's own stdout and stderr, written only as fast as they are read.
//!
//! The runner takes its signals in its loop, so it must never sleep in a write: a pager that has
//! stopped reading would make it deaf to TERM. The streams are shared with other processes, so they
//! cannot be made non-blocking either. Instead, all output waits in one queue, and goes out in
//! pieces that poll(2) has promised room for. While the queue is long, the runner reads no more
//! from its jobs, which then wait for the reader as they would without it.

use gpu_core::cli;
use gpu_core::sys::text::printable;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll, ppoll};
use std::collections::VecDeque;
use std::fmt::Display;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::LazyLock;
use std::time::Duration;

/// With this many bytes in the queue, the jobs have to wait.
const BACKED_UP: usize = 256 << 10;
/// Jobs that are being ended are not made to wait, so beyond this their output is dropped.
const MOST_QUEUED: usize = 64 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Channel {
    JobStdout,
    JobStderr,
    /// What the runner says itself, on stderr.
    Messages,
}

impl Channel {
    fn fd(self) -> BorrowedFd<'static> {
        static STDOUT: LazyLock<io::Stdout> = LazyLock::new(io::stdout);
        static STDERR: LazyLock<io::Stderr> = LazyLock::new(io::stderr);
        match self {
            Self::JobStdout => STDOUT.as_fd(),
            Self::JobStderr | Self::Messages => STDERR.as_fd(),
        }
    }

    pub fn has_room(self) -> bool {
        let mut polled = [PollFd::new(self.fd(), PollFlags::POLLOUT)];
        poll(&mut polled, PollTimeout::ZERO) != Ok(0)
    }
}

#[derive(Default)]
pub struct OutputQueue {
    queue: VecDeque<(Channel, VecDeque<u8>)>,
    bytes_queued: usize,
    /// Some of the jobs' output was dropped, because nobody read it in time.
    pub has_dropped: bool,
    has_failed: bool,
}

impl OutputQueue {
    pub fn push(&mut self, channel: Channel, bytes: Vec<u8>) {
        if channel != Channel::Messages && self.bytes_queued > MOST_QUEUED {
            self.has_dropped = true;
        } else if !bytes.is_empty() {
            self.bytes_queued += bytes.len();
            self.queue.push_back((channel, bytes.into()));
        }
    }

    /// Warns as [`cli::warn`] does, but through the queue.
    pub fn warn(&mut self, message: impl Display) {
        let line = format!("gpu-exec: {}\n", printable(&message.to_string()));
        self.push(Channel::Messages, line.into_bytes());
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn is_backed_up(&self) -> bool {
        self.bytes_queued >= BACKED_UP
    }

    /// Writes what there is room for. It fails when the jobs' stdout cannot be written, or when the
    /// reader of their stderr has gone. The runner's own messages are not worth ending a job for.
    pub fn flush(&mut self) -> io::Result<()> {
        let mut outcome = Ok(());
        while let Some((channel, bytes)) = self.queue.front_mut()
            && channel.has_room()
        {
            cli::progress::clear();
            let (rest, _) = bytes.as_slices();
            let done = match nix::unistd::write(channel.fd(), piece(rest)) {
                Ok(written) => written,
                Err(Errno::EAGAIN | Errno::EINTR) => break,
                Err(error) => {
                    let reader_left = *channel == Channel::JobStderr && error == Errno::EPIPE;
                    let is_news = !self.has_failed || error == Errno::EPIPE;
                    if is_news && (*channel == Channel::JobStdout || reader_left) {
                        self.has_failed = true;
                        outcome = Err(error.into());
                    }
                    bytes.len()
                }
            };
            bytes.drain(..done);
            self.bytes_queued -= done;
            if bytes.is_empty() {
                self.queue.pop_front();
            }
        }
        outcome
    }

    /// Gives up on what is queued for a stream that takes no more. The other may still be read.
    pub fn drop_stalled(&mut self) {
        let Some(&(stalled, _)) = self.queue.front() else { return };
        let is_stdout = |channel| channel == Channel::JobStdout;
        self.queue.retain(|(channel, _)| is_stdout(*channel) != is_stdout(stalled));
        self.bytes_queued = self.queue.iter().map(|(_, bytes)| bytes.len()).sum();
        self.has_dropped = true;
    }

    /// Sleeps until there is room for what is queued, or one of `fds` can be read, or `most` is up.
    pub fn sleep(&self, fds: &[BorrowedFd<'_>], most: Duration) {
        let mut polled: Vec<_> = fds.iter().map(|fd| PollFd::new(*fd, PollFlags::POLLIN)).collect();
        if let Some((channel, _)) = self.queue.front() {
            polled.push(PollFd::new(channel.fd(), PollFlags::POLLOUT));
        }
        let _ = ppoll(&mut polled, Some(most.into()), None);
    }
}

/// Returns as much of `bytes` as a pipe with any room takes at once. It ends with a line where it
/// can, in case another process writes to the same place.
fn piece(bytes: &[u8]) -> &[u8] {
    let most = &bytes[..bytes.len().min(libc::PIPE_BUF)];
    most.iter().rposition(|byte| *byte == b'\n').map_or(most, |end| &most[..=end])
}
