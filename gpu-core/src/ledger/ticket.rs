//! A waiter's own ticket, and its place in the chain of its owner's identical requests.
//!
//! Only a chain's head has its ticket beside the claims, with an mtime in the future.
//! The others lie in the queue subfolder, each asleep on the lock of the one before.

use super::folder::Folder;
use super::read::{self, Found};
use super::{ABANDONED, Ledger, QUEUE, encode, queue_of, ticket_name, turn_name};
use crate::model::Host;
use crate::model::ticket::{Place, Plea, Ticket, Turn};
use crate::policy::queue::last_turn;
use crate::sys::{file, lock, wait};
use anyhow::Result;
use jiff::Timestamp;
use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;
use std::time::Duration;

const HEARTBEAT: Duration = Duration::from_secs(1);
/// How long a head that has been stopped still counts.
const FRESH_FOR: Duration = Duration::from_secs(3);

pub(crate) struct OwnTicket {
    pub place: Place,
    pub plea: Plea,
    file: File,
    home: Folder,
    /// `None` where somebody has spoilt the subfolder. Followers then wait beside the claims.
    queue: Option<Folder>,
    /// The heartbeat's handle on the file, while we lead.
    leading: Option<Arc<File>>,
}

/// The ticket to sleep on.
pub(crate) struct Ahead {
    pub place: Place,
    pub file: File,
    pub count: usize,
}

impl Ledger {
    /// The head of the chain that `place` would join, if it is awake.
    pub(crate) fn leader(&self, place: Place) -> Result<Option<Ticket>> {
        for folder in self.location.existing()? {
            for name in folder.names()? {
                if read::place(&name).is_some_and(|other| other.same_chain(&place) && other < place)
                    && let Found::Live(ticket) = read::ticket(&folder, &name, Timestamp::now())?
                    && ticket.fresh
                {
                    return Ok(Some(ticket));
                }
            }
        }
        Ok(None)
    }

    pub(crate) fn enqueue(&self, place: Place, plea: Plea) -> Result<OwnTicket> {
        let home = self.location.home()?;
        let content = encode(&plea)?;
        let publish =
            |folder: &Folder| folder.publish(&ticket_name(place), &content, place.owner, 0o644);
        let in_queue = Folder::make(&home.path.join(QUEUE), false)
            .and_then(|queue| Ok((publish(&queue)?, Some(queue))));
        let (file, queue) = in_queue.or_else(|_| publish(&home).map(|file| (file, None)))?;
        Ok(OwnTicket { place, plea, file, home, queue, leading: None })
    }

    /// Removes the records of grants to a user that no longer affect any ticket's turn.
    pub(crate) fn sweep_turns(&self, host: &Host) {
        for turn in host.turns.iter().filter(|turn| super::may_remove(turn.served.owner)) {
            let owner = turn.served.owner;
            let waiting: Vec<_> = host
                .tickets
                .iter()
                .map(|ticket| ticket.place)
                .filter(|place| place.owner == owner)
                .collect();
            // A follower may be on its way to the front, and would need the latest.
            let unseen = !waiting.is_empty() || host.now.duration_since(turn.at) < ABANDONED;
            let mut arrivals =
                waiting.iter().map(|place| place.arrival).chain(unseen.then_some(Timestamp::MAX));
            if !arrivals.any(|arrival| last_turn(&host.turns, owner, arrival) == Some(turn)) {
                self.remove(&turn_name(turn));
            }
        }
    }
}

impl OwnTicket {
    pub fn leads(&self) -> bool {
        self.leading.is_some()
    }

    fn back(&self) -> &Folder {
        self.queue.as_ref().unwrap_or(&self.home)
    }

    fn folder(&self) -> &Folder {
        if self.leads() { &self.home } else { self.back() }
    }

    pub fn has_vanished(&self) -> bool {
        self.file.metadata().is_ok_and(|metadata| metadata.nlink() == 0)
    }

    /// The nearest live ticket before ours in the chain, passing over a head that has been stopped.
    pub fn ahead(&self) -> Result<Option<Ahead>> {
        // The subfolder first, so that a ticket moving to the front is seen at least once.
        let queue = queue_of(&self.home);
        let mut before = self.place;
        loop {
            let (mut nearest, mut count) = (None, 0);
            for folder in queue.iter().chain([&self.home]) {
                folder.each_name(|name| {
                    let place = read::place(name)
                        .filter(|place| place.same_chain(&self.place) && *place < before);
                    count += usize::from(place.is_some());
                    nearest = nearest.max(place);
                })?;
            }
            let Some(place) = nearest else { return Ok(None) };
            before = place;
            let name = ticket_name(place);
            for folder in queue.iter().chain([&self.home]) {
                let Some(file) = folder.file(&name)? else { continue };
                let metadata = file.metadata()?;
                let stopped_head = self.queue.is_some()
                    && std::ptr::eq(folder, &self.home)
                    && file::modified(&metadata) < Timestamp::now();
                if !lock::is_held(&file)? {
                    folder.remove(&name);
                } else if metadata.uid() == place.owner.0 && !stopped_head {
                    return Ok(Some(Ahead { place, file, count }));
                }
            }
        }
    }

    pub fn lead(&mut self) -> Result<()> {
        let beat = |file: &File| drop(file::set_modified(file, Timestamp::now() + FRESH_FOR));
        let (name, file) = (ticket_name(self.place), Arc::new(self.file.try_clone()?));
        beat(&file);
        // If the file has vanished, the next round of the wait publishes another.
        let _ = self.back().move_to(&name, &self.home, &name);
        let alive = Arc::downgrade(&file);
        self.leading = Some(file);
        // A thread, so that a slow gate or probe does not make us look stopped.
        Ok(wait::background(move || {
            loop {
                std::thread::sleep(HEARTBEAT);
                let Some(file) = alive.upgrade() else { return };
                beat(&file);
            }
        })?)
    }

    pub fn step_back(&mut self) {
        let name = ticket_name(self.place);
        self.leading = None;
        let _ = self.home.move_to(&name, self.back(), &name);
        let _ = file::set_modified(&self.file, Timestamp::now());
    }

    /// Rewrites the file in place, since followers sleep on its lock. A reader who catches it
    /// half-written passes over the ticket once, which costs fairness nothing that lasts.
    pub fn update(&mut self, plea: Plea) -> Result<()> {
        if plea != self.plea {
            let mut content = encode(&plea)?;
            content.resize(content.len().max(self.file.metadata()?.len() as usize), b' ');
            self.file.write_all_at(&content, 0).map_err(|error| self.home.trouble(&error))?;
            file::set_modified(&self.file, Timestamp::now() + FRESH_FOR)?;
            self.plea = plea;
        }
        Ok(())
    }

    /// Leaves the queue, and the file behind as the record of this grant.
    pub fn served(self, at: Timestamp) {
        let turn = turn_name(&Turn { served: self.place, at });
        let _ = self.folder().move_to(&ticket_name(self.place), &self.home, &turn);
    }
}

impl Drop for OwnTicket {
    fn drop(&mut self) {
        self.folder().remove(&ticket_name(self.place));
        lock::release(&self.file);
    }
}
