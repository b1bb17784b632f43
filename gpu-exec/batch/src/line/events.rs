//! What a child tells the runner: a line of JSON for each event, on a pipe of their own.

use crate::line::output::LinePipe;
use gpu_core::batch_log::JournalLine;
use gpu_core::cli;
use gpu_core::jobs::End;
use gpu_core::model::{Ending, Mib, Uuid};
use gpu_core::sys::has_unread;
use gpu_core::wait::Listener;
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

#[derive(Serialize, Deserialize)]
pub enum LineEvent {
    /// The child waits in the queue, for the reason given.
    Waiting(String),
    /// The job starts. Its own output follows this many bytes in the log of its stderr.
    Started {
        devices: Vec<Uuid>,
        indices: String,
        stderr_from: u64,
    },
    /// The job has failed, and its wrapper waits for a word before it releases the claim.
    Failing,
    Ended(Box<RunReport>),
}

/// What the child's exit status does not tell. A child that is killed leaves the default.
#[derive(Default, Serialize, Deserialize)]
pub struct RunReport {
    pub ending: Option<Ending>,
    /// The same for the record.
    pub end: Option<End>,
    pub was_told_to_end: bool,
    /// The job was not started, because the log folder is full.
    pub found_no_room: bool,
    /// The most memory that the job used on one device.
    pub peak: Option<Mib>,
    /// The shell came to the end of the line, so a script would go on.
    pub reached_end: bool,
    /// The journal could not take this line.
    pub unrecorded: Option<JournalLine>,
}

/// How often a waiting child renews its reason, which the runner may be showing.
const REASON_REFRESH: Duration = Duration::from_secs(10);

/// The child's end of the pipe for events.
#[derive(Clone)]
pub struct Reporter(Arc<File>);

impl Reporter {
    pub fn send(&self, event: &LineEvent) {
        if let Ok(mut line) = serde_json::to_vec(event) {
            line.push(b'\n');
            // A job with a log folder goes on without its runner.
            let _ = (&*self.0).write_all(&line);
        }
    }
}

impl Listener for Reporter {
    fn hear(&mut self, event: gpu_core::wait::WaitEvent) {
        match event {
            // A suspended runner reads nothing, and a full pipe would stop us while in the queue.
            gpu_core::wait::WaitEvent::Waiting(reason)
                if matches!(has_unread(&self.0), Ok(false)) =>
            {
                self.send(&LineEvent::Waiting(reason));
            }
            gpu_core::wait::WaitEvent::Warning(warning) => cli::warn(warning),
            _ => {}
        }
    }

    fn wants_news_in(&self) -> Option<Duration> {
        Some(REASON_REFRESH)
    }
}

impl AsRawFd for Reporter {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

/// The runner's end of a child's pipes.
pub struct Inbox {
    events: LinePipe,
    /// The child's stderr until its job starts.
    stderr: LinePipe,
    /// These are the lines of that stderr, each kept once. They are for the user, and decide
    /// nothing.
    pub warnings: Vec<String>,
}

impl Inbox {
    /// Also returns the child's ends of the pipes for events and for stderr.
    pub fn new() -> io::Result<(Self, Reporter, OwnedFd)> {
        let ((events, events_end), (stderr, stderr_end)) = (LinePipe::new()?, LinePipe::new()?);
        let reporter = Reporter(Arc::new(events_end.into()));
        Ok((Self { events, stderr, warnings: Vec::new() }, reporter, stderr_end))
    }

    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.events.fd().into_iter().chain(self.stderr.fd())
    }

    /// Returns the events that have come. `last` says that the child has ended.
    pub fn read(&mut self, last: bool) -> Vec<LineEvent> {
        let events = self.events.read(last);
        for line in String::from_utf8_lossy(&self.stderr.read(last)).lines().map(cli::unprefixed) {
            if !self.warnings.iter().any(|known| known == line) {
                self.warnings.push(line.into());
            }
        }
        serde_json::Deserializer::from_slice(&events).into_iter().map_while(Result::ok).collect()
    }
}
