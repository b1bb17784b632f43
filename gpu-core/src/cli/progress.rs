//! The waiting line: live on a terminal, and once a minute anywhere else.

pub use super::stderr::{clear, draw};
use super::stderr::{prefixed, terminal_width, warn};
use crate::model::show_duration;
use crate::sys::wait::Deadline;
use crate::wait::{Listener, WaitEvent};
use std::time::{Duration, Instant};

const REPEAT: Duration = Duration::from_secs(60);
const REDRAW: Duration = Duration::from_secs(1);
const WAITING: &str = "waiting for ";

/// Shows a wait on stderr. Dropping it takes the live line off the screen.
pub struct WaitingLine {
    began: Instant,
    next_line: Deadline,
    /// The place in line that goes with the next reason.
    place: Option<String>,
}

impl WaitingLine {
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

impl Listener for WaitingLine {
    fn hear(&mut self, event: WaitEvent) {
        match event {
            WaitEvent::Waiting(reason) => self.show(&reason),
            WaitEvent::Place(place) => self.place = Some(place),
            WaitEvent::Warning(warning) => warn(warning),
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

impl Drop for WaitingLine {
    fn drop(&mut self) {
        clear();
    }
}
