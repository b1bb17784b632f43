//! The terminal, if there is one.

use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;
use nix::unistd::{getpgrp, tcgetpgrp};
use std::os::fd::AsFd;

/// Whether we have our terminal in the foreground, wherever our streams have been redirected.
pub fn is_in_foreground() -> bool {
    let flags = OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
    open("/dev/tty", flags, Mode::empty()).is_ok_and(is_in_foreground_of)
}

/// Whether the stream is a terminal that we have in the foreground.
pub(crate) fn is_in_foreground_of(stream: impl AsFd) -> bool {
    // Any group outside our PID namespace reads as 0, so two such groups cannot be told apart.
    tcgetpgrp(stream).is_ok_and(|group| group.as_raw() != 0 && group == getpgrp())
}

pub(crate) fn columns(stream: impl AsFd) -> Option<usize> {
    Some(rustix::termios::tcgetwinsize(stream).ok()?.ws_col.into())
}
