//! Telling people, without ever making a pass wait. No failure here stops the reaper.
//!
//! Stderr and each way of notifying have a queue of their own, so a mailer that hangs delays only
//! the mail behind it.

mod outbox;
pub mod way;

pub use outbox::Outbox;

use anyhow::Result;
use gpu_core::cli::{self, Notice};
use gpu_core::sys::Uid;
use gpu_core::sys::text::printable;
use gpu_core::sys::wait::Deadline;
use std::fmt::Display;
use std::fs::File;
use std::io::{IsTerminal, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use way::{Outgoing, Way};

/// How many items may wait in each of a watcher's queues. Later ones are dropped.
const WATCHERS_BACKLOG: usize = 1024;

pub struct Notifiers {
    terminals: PathBuf,
    stderr: Arc<Outbox<String>>,
    /// The name of each way, and its queue.
    queues: Vec<(&'static str, Outbox<Outgoing>)>,
}

impl Notifiers {
    pub fn start(ways: &[Way], terminals: &Path, watching: bool) -> Result<Self> {
        // A single run deals only with what it first found, so its queues need no bound.
        let capacity = if watching { WATCHERS_BACKLOG } else { usize::MAX };
        let stderr = Arc::new(Outbox::start(capacity, cli::warn)?);
        let mut queues = Vec::new();
        for way in ways {
            let name = way.name();
            let way = way.clone();
            let stderr = Arc::clone(&stderr);
            let queue = Outbox::start(capacity, move |outgoing| {
                if let Err(failure) = way.send(&outgoing) {
                    stderr.push(failure, 1);
                }
            });
            queues.push((name, queue?));
        }
        Ok(Self { terminals: terminals.into(), stderr, queues })
    }

    pub fn warn(&self, message: impl Display) {
        self.stderr.push(message.to_string(), 1);
    }

    /// Writes on those of the user's terminals that will take it at once.
    pub fn tell_user(&self, user: Uid, message: &str) {
        let text = format!("\r\ngpu-reap: {}\r\n", printable(message));
        let mut options = File::options();
        options.write(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY);
        for entry in self.terminals.read_dir().into_iter().flatten().flatten() {
            let path = entry.path();
            if path.metadata().is_ok_and(|it| it.file_type().is_char_device() && it.uid() == user.0)
                && !path.ends_with("ptmx")
                && let Ok(mut terminal) = options.open(path)
                && terminal.is_terminal()
            {
                let _ = terminal.write_all(text.as_bytes());
            }
        }
    }

    /// With a subject, it is also mailed to the administrators and the owner.
    pub fn notify(&self, notice: Notice, subject: Option<String>, owner: Option<Uid>) {
        let outgoing = Outgoing::new(notice, subject, owner);
        for (way, queue) in &self.queues {
            if !queue.push(outgoing.clone(), 1) {
                self.warn(format_args!("no notice went out by {way}: too many are waiting"));
            }
        }
    }

    /// Waits until the notices have gone out. Those that miss the deadline may never do so.
    pub fn drain_notices(&self, deadline: Deadline) {
        for (way, queue) in &self.queues {
            if !queue.drain(deadline) {
                self.warn(format_args!("some notices were still waiting for {way}"));
            }
        }
    }

    pub fn drain_warnings(&self, deadline: Deadline) {
        self.stderr.drain(deadline);
    }
}
