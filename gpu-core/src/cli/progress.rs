//! The waiting line: live on a terminal, and once a minute anywhere else.

use super::{prefixed, warn};
use crate::model::units::show_duration;
use crate::sys::wait::Deadline;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

const REPEAT: Duration = Duration::from_secs(60);
const WAITING: &str = "waiting for ";
const CLEAR_LINE: &str = "\r\x1b[K";

static ON_SCREEN: AtomicBool = AtomicBool::new(false);

pub(crate) struct Progress {
    began: Instant,
    next_line: Deadline,
}

impl Progress {
    pub fn new(quiet: bool) -> Self {
        Self {
            began: Instant::now(),
            next_line: Deadline::after((!quiet).then_some(Duration::ZERO)),
        }
    }

    pub fn show(&mut self, reason: impl Fn() -> String) {
        if self.next_line == Deadline::Never {
            return;
        }
        let waited = show_duration(Duration::from_secs(self.began.elapsed().as_secs()));
        if !draw(|| prefixed(format_args!("{WAITING}{} [{waited}]", reason())))
            && self.next_line.passed()
        {
            warn(format_args!("{WAITING}{}", reason()));
            self.next_line = Deadline::after(REPEAT);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        clear();
    }
}

pub fn is_waiting_line(message: &str) -> bool {
    message.starts_with(WAITING)
}

/// Replaces the live line. False if stderr is no place for one.
pub fn draw(line: impl FnOnce() -> String) -> bool {
    let Some(width) = terminal_width() else { return false };
    ON_SCREEN.store(true, Ordering::Relaxed);
    let _ = io::stderr().write_all(
        format!("{CLEAR_LINE}{}", console::truncate_str(&line(), width - 1, "…")).as_bytes(),
    );
    true
}

pub fn clear() {
    let _ = io::stderr().write_all(wipe().as_bytes());
}

/// What to write to take the live line off the screen.
pub(super) fn wipe() -> &'static str {
    if ON_SCREEN.swap(false, Ordering::Relaxed) { CLEAR_LINE } else { "" }
}

/// `None` unless stderr is a terminal that we have in the foreground: a background job must not
/// redraw over somebody's typing.
fn terminal_width() -> Option<usize> {
    let ours = rustix::termios::tcgetpgrp(io::stderr())
        .is_ok_and(|group| group == rustix::process::getpgrp());
    let capable = ours && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
    let columns = capable.then(|| rustix::termios::tcgetwinsize(io::stderr()).ok())??.ws_col;
    Some(if columns < 2 { 80 } else { columns.into() })
}
