//! Waking a waiter. Each has a named pipe in the subfolder `queue`, to which anybody may write.
//! So has each pre-emptible claim.

use super::Ledger;
use super::tickets::{OwnTicket, make_queue_in, queue_in};
use crate::model::{Claim, ClaimId, Keeping, Ticket, TicketId, Uuid};
use crate::sys::folder::Folder;
use crate::sys::{Uid, fifo, file, process};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd};

const BELL: &str = "bell.";
/// A waiter that leaves a ring unread for this long is taken to be frozen. One that comes to read
/// it so late does not act on it.
const ANSWER_TIME: SignedDuration = SignedDuration::from_secs(2);
/// A write to a pipe of up to this many bytes is never mixed with another.
const LONGEST_RING: usize = 4096;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Ring {
    /// The waiter's row says to start on these devices.
    Start(Vec<Uuid>),
    /// So it does as far as the sender can tell, but the waiter is to read the queue for itself.
    MayStart(Vec<Uuid>),
    /// Devices are kept for the waiter.
    Keep(Keeping),
    /// To a pre-emptible claim: this ticket asks it to yield.
    Yield(#[serde(with = "as_name")] TicketId),
    /// Something has changed that the waiter should see for itself.
    Look,
}

impl Ring {
    pub fn is_to_start(&self) -> bool {
        matches!(self, Self::Start(_) | Self::MayStart(_))
    }
}

fn name_of(id: TicketId) -> String {
    format!("{BELL}{id}")
}

pub(super) fn name_of_claims(id: &ClaimId) -> String {
    format!("{BELL}claim.{id}")
}

mod as_name {
    use super::TicketId;
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(id: &TicketId, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(id)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<TicketId, D::Error> {
        TicketId::parse(&String::deserialize(from)?)
            .ok_or_else(|| Error::custom("no ticket's name"))
    }
}

pub(super) fn id_in(name: &str) -> Option<TicketId> {
    TicketId::parse(name.strip_prefix(BELL)?)
}

pub(crate) struct Bell {
    pipe: File,
    queue: Folder,
    name: String,
}

impl Bell {
    /// `None` where there is no room for it, or somebody has spoilt the subfolder.
    pub fn new(ticket: &OwnTicket) -> Option<Self> {
        Self::make(&ticket.home, name_of(ticket.id), ticket.id.owner)
    }

    pub fn of_claim(home: &Folder, claim: &Claim) -> Option<Self> {
        Self::make(home, name_of_claims(&claim.id), claim.owner)
    }

    fn make(home: &Folder, name: String, owner: Uid) -> Option<Self> {
        let queue = make_queue_in(home)?;
        let pipe = fifo::make(&queue, &name, owner, 0o622)?;
        Some(Self { pipe, queue, name })
    }

    pub fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        [self.pipe.as_fd(), self.queue.handle.as_fd()]
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.pipe.as_fd()
    }

    pub fn is_deleted(&self) -> bool {
        file::is_deleted(&self.pipe)
    }

    /// The rings that have come since the last call, oldest first. Junk is passed over.
    pub fn rings(&mut self) -> Vec<Ring> {
        let bytes = fifo::take_unread(&self.pipe);
        let ring = |line: &[u8]| {
            let (sent, ring): (Timestamp, Ring) = serde_json::from_slice(line).ok()?;
            let is_timely = Timestamp::now().duration_since(sent).abs() < ANSWER_TIME;
            Some(if is_timely { ring } else { Ring::Look })
        };
        bytes.split(|byte| *byte == b'\n').filter_map(ring).collect()
    }
}

impl Drop for Bell {
    fn drop(&mut self) {
        self.queue.remove(&self.name);
    }
}

fn send(mut bell: File, ring: &Ring) -> bool {
    let line = |ring| format!("{}\n", serde_json::json!((Timestamp::now(), ring)));
    let line = Some(line(ring))
        .filter(|line| line.len() <= LONGEST_RING)
        .unwrap_or_else(|| line(&Ring::Look));
    bell.write_all(line.as_bytes()).is_ok()
}

impl Ledger {
    fn bell_of(&self, id: TicketId) -> Option<File> {
        self.bell_named(&name_of(id), id.owner)
    }

    fn bell_named(&self, name: &str, owner: Uid) -> Option<File> {
        let folders = self.location.existing().ok()?;
        let mut queues = folders.iter().filter_map(queue_in);
        queues.find_map(|queue| fifo::open_to_write(&queue, name, owner))
    }

    pub(crate) fn ask_to_yield(&self, claim: &Claim, asker: TicketId) {
        if let Some(bell) = self.bell_named(&name_of_claims(&claim.id), claim.owner) {
            send(bell, &Ring::Yield(asker));
        }
    }

    /// False if the waiter has no bell. With `is_repeat`, one that has yet to read its last ring
    /// is not rung again, so that the pipe's mtime goes on showing for how long it has not.
    pub(crate) fn ring(&self, id: TicketId, ring: &Ring, is_repeat: bool) -> bool {
        let Some(bell) = self.bell_of(id) else { return false };
        if is_repeat && fifo::has_unread(&bell).unwrap_or(false) {
            return true;
        }
        send(bell, ring)
    }

    /// Whether the ticket's waiter is there to act on its row. All can see what decides this, so
    /// they agree on it: the lock, the process's state, and any ring that lies unread.
    pub(crate) fn would_answer(&self, ticket: &Ticket) -> bool {
        let Some(ticket) = self.ticket(ticket.id()) else { return false };
        let Some(waiter) = ticket.body().waiter else { return ticket.is_responsive };
        if waiter.process.is_some_and(|it| process::is_stopped(it.pid) && it.is_running()) {
            return false;
        }
        let now = Timestamp::now();
        let is_ignored = |bell: File| {
            let rung = bell.metadata().map_or(now, |metadata| file::modified(&metadata));
            fifo::has_unread(&bell).unwrap_or(false) && now.duration_since(rung) > ANSWER_TIME
        };
        match waiter.busy_until {
            Some(promised) => promised > now,
            None => !self.bell_of(ticket.id()).is_some_and(is_ignored),
        }
    }
}
