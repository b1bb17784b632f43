//! Messages on stderr, and the live line that each of them first takes off the screen.

use crate::sys::terminal;
use crate::sys::text::printable;
use std::fmt::Display;
use std::io::{self, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};

pub(super) static TOOL: OnceLock<&str> = OnceLock::new();

const CLEAR_LINE: &str = "\r\x1b[K";

/// The PID of the process whose line is on the screen, or 0. A forked child inherits this, but has
/// drawn nothing, and its stderr may be a pipe or a log.
static DRAWN_BY: AtomicU32 = AtomicU32::new(0);

pub(super) fn tool() -> &'static str {
    TOOL.get().unwrap_or(&"gpuutils")
}

pub(super) fn prefixed(message: impl Display) -> String {
    format!("{}: {}", tool(), printable(&message.to_string()))
}

/// The message in a line that [`warn`] wrote.
pub fn unprefixed(line: &str) -> &str {
    line.strip_prefix(tool()).and_then(|rest| rest.strip_prefix(": ")).unwrap_or(line)
}

/// Writes one line on stderr. A failed write is ignored, since it must not end a job's supervision.
pub fn warn(message: impl Display) {
    let _ = io::stderr().write_all(format!("{}{}\n", wipe(), prefixed(message)).as_bytes());
}

/// Replaces the live line. Returns false if stderr is no place for one.
pub fn draw(line: impl FnOnce() -> String) -> bool {
    let Some(width) = terminal_width() else { return false };
    DRAWN_BY.store(std::process::id(), Ordering::Relaxed);
    let _ = io::stderr().write_all(
        format!("{CLEAR_LINE}{}", console::truncate_str(&line(), width - 1, "…")).as_bytes(),
    );
    true
}

pub fn clear() {
    let _ = io::stderr().write_all(wipe().as_bytes());
}

/// Returns what to write to take the live line off the screen.
fn wipe() -> &'static str {
    let drawn_by = DRAWN_BY.swap(0, Ordering::Relaxed);
    if drawn_by != 0 && drawn_by == std::process::id() { CLEAR_LINE } else { "" }
}

/// Returns `None` unless stderr is a terminal that we have in the foreground: a background job must
/// not redraw over somebody's typing.
pub(super) fn terminal_width() -> Option<usize> {
    if !terminal::is_in_foreground_of(io::stderr())
        || std::env::var_os("TERM").is_some_and(|term| term == "dumb")
    {
        return None;
    }
    let columns = terminal::columns(io::stderr())?;
    Some(if columns < 2 { 80 } else { columns })
}
