//! The waiting line: live on a terminal, and once a minute anywhere else.

use super::{prefixed, warn};
use crate::model::show_duration;
use crate::sys::terminal;
use crate::sys::wait::Deadline;
use crate::wait::{Event, Listener};
use std::io::{self, Write};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

const REPEAT: Duration = Duration::from_secs(60);
const REDRAW: Duration = Duration::from_secs(1);
const WAITING: &str = "waiting for ";
const CLEAR_LINE: &str = "\r\x1b[K";

/// The PID of the process whose line is on the screen, or 0. A forked child inherits this, but has
/// drawn nothing, and its stderr may be a pipe or a log.
static DRAWN_BY: AtomicU32 = AtomicU32::new(0);

/// Shows a wait on stderr. Dropping it takes the live line off the screen.
pub struct Progress {
    began: Instant,
    next_line: Deadline,
    /// The place in line that goes with the next reason.
    place: Option<String>,
}

impl Progress {
    pub fn new(quiet: bool) -> Self {
        let next_line = if quiet { Deadline::Never } else { Deadline::after(Duration::ZERO) };
        Self { began: Instant::now(), next_line, place: None }
    }

    fn show(&mut self, reason: &str) {
        if self.next_line == Deadline::Never {
            return;
        }
        let waited = show_duration(Duration::from_secs(self.began.elapsed().as_secs()));
        let place = self.place.take();
        let line = || match &place {
            Some(place) => prefixed(place),
            None => prefixed(format_args!("{WAITING}{reason} [{waited}]")),
        };
        if !draw(line) && self.next_line.passed() {
            // Scripts look for this line, so in a log the place in line only follows it.
            warn(format_args!("{WAITING}{reason}"));
            place.into_iter().for_each(warn);
            self.next_line = Deadline::after(REPEAT);
        }
    }
}

impl Listener for Progress {
    fn hear(&mut self, event: Event) {
        match event {
            Event::Waiting(reason) => self.show(&reason),
            Event::Place(place) => self.place = Some(place),
            Event::Warning(warning) => warn(warning),
        }
    }

    fn wants_place(&self) -> bool {
        self.next_line.passed()
    }

    fn wants_news_in(&self) -> Option<Duration> {
        let left = self.next_line.left()?;
        if terminal_width().is_some() {
            return Some(REDRAW);
        }
        // A line that is due goes out with the news that the caller is about to give.
        Some(if left.is_zero() { REPEAT } else { left })
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        clear();
    }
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
pub(super) fn wipe() -> &'static str {
    let drawn_by = DRAWN_BY.swap(0, Ordering::Relaxed);
    if drawn_by != 0 && drawn_by == std::process::id() { CLEAR_LINE } else { "" }
}

/// Returns `None` unless stderr is a terminal that we have in the foreground: a background job must
/// not redraw over somebody's typing.
fn terminal_width() -> Option<usize> {
    if !terminal::is_in_foreground_of(io::stderr())
        || std::env::var_os("TERM").is_some_and(|term| term == "dumb")
    {
        return None;
    }
    let columns = terminal::columns(io::stderr())?;
    Some(if columns < 2 { 80 } else { columns })
}
