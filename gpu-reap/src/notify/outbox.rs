//! A queue with a thread of its own, for output that may block for a long time.
//!
//! The main thread forks the probe process at any moment, and a lock that another thread has then
//! stays locked in the child for good. So these threads only write to descriptors and run helpers.
//! They must not look up users, which loads libraries and takes the C library's locks.

use anyhow::{Context, Result};
use gpu_core::sys::signal;
use gpu_core::sys::wait::Deadline;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub struct Outbox<T> {
    sender: Sender<(T, usize)>,
    backlog: Arc<Undelivered>,
    capacity: usize,
}

/// The total size of the items that have not been dealt with yet.
#[derive(Default)]
struct Undelivered {
    size: Mutex<usize>,
    shrunk: Condvar,
}

impl Undelivered {
    fn size(&self) -> MutexGuard<'_, usize> {
        self.size.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T: Send + 'static> Outbox<T> {
    pub fn start(capacity: usize, mut deliver: impl FnMut(T) + Send + 'static) -> Result<Self> {
        let (sender, receiver) = channel::<(T, usize)>();
        let backlog = Arc::new(Undelivered::default());
        let shared = Arc::clone(&backlog);
        let serve = move || {
            for (item, size) in receiver {
                deliver(item);
                *shared.size() -= size;
                shared.shrunk.notify_all();
            }
        };
        // The thread inherits a mask that blocks every signal, so the main thread sees them all.
        let started = signal::with_all_blocked(|| std::thread::Builder::new().spawn(serve));
        started.context("cannot start a thread")?;
        Ok(Self { sender, backlog, capacity })
    }

    /// Queues the item without waiting. Returns false, and drops the item, if the backlog has
    /// reached the capacity.
    pub fn push(&self, item: T, size: usize) -> bool {
        let mut backlog = self.backlog.size();
        let taken = *backlog < self.capacity && self.sender.send((item, size)).is_ok();
        if taken {
            *backlog += size;
        }
        taken
    }

    /// Waits until every item has been dealt with, and says whether that happened by the deadline.
    pub fn drain(&self, deadline: Deadline) -> bool {
        let time = deadline.left().unwrap_or(Duration::MAX);
        let waited =
            self.backlog.shrunk.wait_timeout_while(self.backlog.size(), time, |size| *size > 0);
        waited.is_ok_and(|(size, _)| *size == 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stalled_outbox_refuses_what_is_past_its_capacity_and_delivers_the_rest_later() {
        let ((go, gate), (deliver, delivered)) = (channel::<()>(), channel());
        let stalling = move |item| {
            let _ = gate.recv();
            deliver.send(item).unwrap();
        };
        let outbox = Outbox::start(3, stalling).unwrap();
        assert_eq!(["a", "b", "c"].map(|item| outbox.push(item, 2)), [true, true, false]);
        assert!(!outbox.drain(Deadline::after(Duration::ZERO)));
        drop(go);
        assert!(outbox.drain(Deadline::Never) && outbox.push("d", 2));
        assert_eq!(delivered.iter().take(3).collect::<Vec<_>>(), ["a", "b", "d"]);
    }
}
