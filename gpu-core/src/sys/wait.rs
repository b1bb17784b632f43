//! Deadlines, and sleeping on descriptors until one.

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

/// A moment on the monotonic clock, or never. The earlier deadline is the lesser.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Deadline {
    At(Instant),
    Never,
}

impl Deadline {
    pub fn after(span: impl Into<Option<Duration>>) -> Self {
        span.into().and_then(|span| Instant::now().checked_add(span)).map_or(Self::Never, Self::At)
    }

    pub fn left(self) -> Option<Duration> {
        match self {
            Self::At(moment) => Some(moment.saturating_duration_since(Instant::now())),
            Self::Never => None,
        }
    }

    pub fn later_by(self, span: Duration) -> Self {
        match self {
            Self::At(moment) => moment.checked_add(span).map_or(Self::Never, Self::At),
            Self::Never => Self::Never,
        }
    }

    pub fn passed(self) -> bool {
        self.left() == Some(Duration::ZERO)
    }
}

/// Sleeps until a descriptor can be read or has closed, and says which of them are ready.
/// If the deadline comes first, none is.
pub fn readable(fds: &[BorrowedFd<'_>], deadline: Deadline) -> Vec<bool> {
    let mut polled: Vec<_> = fds.iter().map(|fd| PollFd::new(*fd, PollFlags::POLLIN)).collect();
    loop {
        if ppoll(&mut polled, deadline.left().map(Into::into), None) != Err(Errno::EINTR) {
            return polled.iter().map(|fd| fd.any().unwrap_or(true)).collect();
        }
    }
}

pub fn is_readable(fd: BorrowedFd<'_>, deadline: Deadline) -> bool {
    readable(&[fd], deadline)[0]
}

/// Starts a thread that never takes a signal, so that the main thread sees them all.
pub(crate) fn background(work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    let thread = std::thread::Builder::new().stack_size(64 << 10);
    super::signal::with_all_blocked(|| thread.spawn(work)).map(drop)
}
