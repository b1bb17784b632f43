//! The queue's files: whose ticket is which, and who is the leader.

use super::{Rig, Run, Running, Value, eventually};

impl Rig {
    /// Waits until the queue has so many tickets.
    #[track_caller]
    pub fn await_tickets(&self, count: usize) {
        eventually("all have their tickets", || self.state_files("ticket.").len() == count);
    }

    /// The ID of a waiter's ticket, after which its bell and its post are named.
    #[track_caller]
    pub fn ticket_of(&self, waiter: &Running) -> String {
        let is_its = |name: &String| {
            let ticket = serde_json::from_str::<Value>(&self.read(&format!("state/{name}")));
            ticket.is_ok_and(|ticket| ticket["pid"] == waiter.pid())
        };
        let mut found = None;
        eventually("it has a ticket", || {
            found = self.state_files("ticket.").into_iter().find(is_its);
            found.is_some()
        });
        found.unwrap().replace("ticket.", "")
    }

    pub fn is_leader(&self, waiter: &Running) -> bool {
        let id = self.ticket_of(waiter);
        self.state_files("lookout.").iter().any(|post| post.ends_with(&id))
    }

    /// Starts a job that reads the GPUs of `view`, and is a part of this host in all else.
    pub fn job_that_sees(&self, view: &Rig, flags: &str) -> Running {
        let words = format!("gpu-exec {flags} -- {}", super::HOLD);
        self.tool(&words).env("FAKE_NVML", view.path("")).start()
    }
}
