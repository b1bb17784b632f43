//! The terminal, if there is one.

use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;
use nix::unistd::{getpgrp, tcgetpgrp};
use std::io;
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WindowSize {
    pub columns: usize,
    pub rows: usize,
}

/// The size of stdout's window, if stdout is a terminal. One that has not been told its size, such
/// as a serial line, counts as 80 by 24.
pub fn size() -> Option<WindowSize> {
    let size = rustix::termios::tcgetwinsize(io::stdout()).ok()?;
    let or = |given: u16, usual| if given == 0 { usual } else { given.into() };
    Some(WindowSize { columns: or(size.ws_col, 80), rows: or(size.ws_row, 24) })
}

/// Whether stdout is a terminal that understands escape sequences.
pub fn can_draw() -> bool {
    size().is_some() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}
