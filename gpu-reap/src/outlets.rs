//! Sending messages and notices without ever making a pass wait.
//!
//! Stderr and each way of notifying have a queue of their own, so a mailer that hangs delays only
//! the mail behind it.

use crate::notify::{Notice, Notifier, Outgoing, Way};
use crate::outbox::Outbox;
use anyhow::Result;
use gpu_core::cli;
use gpu_core::sys::Uid;
use gpu_core::sys::wait::Deadline;
use std::fmt::Display;
use std::sync::Arc;

/// How many items may wait in each of a watcher's queues. Later ones are dropped.
const WATCHERS_BACKLOG: usize = 1024;

pub struct Outlets {
    notifier: Notifier,
    stderr: Arc<Outbox<String>>,
    ways: Vec<(Way, Outbox<Outgoing>)>,
}

impl Outlets {
    pub fn start(notifier: &Notifier, watching: bool) -> Result<Self> {
        // A single run deals only with what it first found, so its queues need no bound.
        let capacity = if watching { WATCHERS_BACKLOG } else { usize::MAX };
        let stderr = Arc::new(Outbox::start(capacity, |message: String| cli::warn(message))?);
        let mut ways = Vec::new();
        for way in Way::ALL {
            let stderr = Arc::clone(&stderr);
            let deliver = move |outgoing: Outgoing| {
                if let Err(error) = outgoing.deliver() {
                    stderr.push(way.failure(format_args!("{error:#}")), 1);
                }
            };
            ways.push((way, Outbox::start(capacity, deliver)?));
        }
        Ok(Self { notifier: notifier.clone(), stderr, ways })
    }

    pub fn warn(&self, message: impl Display) {
        self.stderr.push(message.to_string(), 1);
    }

    /// Writes on those of the user's terminals that will take it at once.
    pub fn tell_user(&self, user: Uid, message: &str) {
        self.notifier.warn_user(user, message);
    }

    pub fn notify(&self, notice: Notice) {
        for (way, outbox) in &self.ways {
            if let Some(outgoing) = self.notifier.prepare(*way, &notice)
                && !outbox.push(outgoing, 1)
            {
                self.warn(way.failure("too many are waiting"));
            }
        }
    }

    /// Waits until the notices have gone out. Those that miss the deadline may never do so.
    pub fn drain_notices(&self, deadline: Deadline) {
        for (way, outbox) in &self.ways {
            if !outbox.drain(deadline) {
                self.warn(format_args!("some notices were still waiting for {}", way.name()));
            }
        }
    }

    pub fn drain_warnings(&self, deadline: Deadline) {
        self.stderr.drain(deadline);
    }
}
