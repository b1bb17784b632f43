//! Tickets: reading those of others, and keeping one's own.
//!
//! A ticket is live while it is locked. Its mtime says by when its waiter will look again. That is
//! for waiters of the first release, which give way only to a ticket whose mtime is in the future.
//! They keep all but the first of their own like requests in the subfolder `queue`.

use super::format::{TicketFile, encode};
use super::{Found, Inspected, Ledger, Listing, cancel_flag, inspect, may_remove};
use crate::model::{Ticket, TicketBody, TicketId, Turn};
use crate::sys::folder::Folder;
use crate::sys::{Uid, file, lock};
use anyhow::Result;
use jiff::Timestamp;
use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};

const TICKET: &str = "ticket.";
const TURN: &str = "turn.";
const QUEUE: &str = "queue";

pub(crate) fn name_of(id: TicketId) -> String {
    format!("{TICKET}{id}")
}

pub(super) fn id_in(name: &str) -> Option<TicketId> {
    TicketId::parse(name.strip_prefix(TICKET)?)
}

pub(super) fn name_of_turn(turn: &Turn) -> String {
    format!("{TURN}{}.{}", turn.at.as_microsecond(), turn.served)
}

pub(super) fn read_turn(folder: &Folder, name: &str) -> Option<Turn> {
    let (at, served) = name.strip_prefix(TURN)?.split_once('.')?;
    let at = Timestamp::from_microsecond(at.parse().ok()?).ok()?;
    let turn = Turn { served: TicketId::parse(served)?, at };
    (folder.stat(name)?.0 == turn.served.owner).then_some(turn)
}

pub(super) fn queue_in(folder: &Folder) -> Option<Folder> {
    Folder::open(&folder.path.join(QUEUE), false).ok().flatten()
}

pub(super) fn make_queue_in(folder: &Folder) -> Option<Folder> {
    Folder::make(&folder.path.join(QUEUE), false).ok()
}

/// Looks in each of `folders`. Whether the waiter of a live ticket is stopped is not looked into.
pub(super) fn read(folders: &[Folder], id: TicketId) -> Result<Found<Ticket>> {
    let name = name_of(id);
    for folder in folders {
        let Some(file) = folder.file(&name)? else { continue };
        let Inspected { locked, metadata, content } =
            inspect(&file).map_err(|error| folder.trouble(&error))?;
        if !locked {
            return Ok(Found::Dead(None));
        }
        let owner = Uid(metadata.uid());
        return Ok(match serde_json::from_slice::<TicketBody>(&content) {
            Ok(body) if body.request.terms.owner == owner && id.owner == owner => {
                let is_responsive =
                    body.waiter.is_some() || file::modified(&metadata) > Timestamp::now();
                Found::Live(Ticket { id, body, is_responsive })
            }
            _ => Found::Unreadable,
        });
    }
    Ok(Found::Unreadable)
}

impl Ledger {
    /// The live ones of the tickets that are listed. Our own dead ones are added to the stale files.
    pub(crate) fn read_tickets(&self, listing: &mut Listing) -> Result<Vec<Ticket>> {
        let (folders, mut tickets) = (self.location.existing()?, Vec::new());
        for &id in &listing.tickets {
            match read(&folders, id)? {
                Found::Live(ticket) => tickets.push(ticket),
                Found::Dead(_) if may_remove(id.owner) => listing.stale_files.push(name_of(id)),
                Found::Dead(_) | Found::Unreadable => {}
            }
        }
        Ok(tickets)
    }

    /// The ticket, if it is live.
    pub(crate) fn ticket(&self, id: TicketId) -> Option<Ticket> {
        match read(&self.location.existing().ok()?, id) {
            Ok(Found::Live(ticket)) => Some(ticket),
            _ => None,
        }
    }

    /// The ticket's file and the folder that it is in.
    pub(crate) fn open_ticket(&self, id: TicketId) -> Result<Option<(File, Folder)>> {
        let homes = self.location.existing()?;
        let queues: Vec<Folder> = homes.iter().filter_map(queue_in).collect();
        for folder in homes.into_iter().chain(queues) {
            if let Some(file) = folder.file(&name_of(id))?
                && file.metadata()?.uid() == id.owner.0
            {
                return Ok(Some((file, folder)));
            }
        }
        Ok(None)
    }

    /// The waiters of the first release that stand behind a like request. They have no say yet.
    pub fn followers(&self, _now: Timestamp) -> Result<Vec<Ticket>> {
        let queues: Vec<Folder> = self.location.existing()?.iter().filter_map(queue_in).collect();
        let mut tickets = Vec::new();
        for queue in &queues {
            for id in queue.names_starting(TICKET)?.iter().filter_map(|name| id_in(name)) {
                if let Found::Live(ticket) = read(&queues, id)? {
                    tickets.push(Ticket { is_responsive: false, ..ticket });
                }
            }
        }
        Ok(tickets)
    }

    pub(crate) fn enqueue(&self, ticket: &Ticket, next_look: Timestamp) -> Result<OwnTicket> {
        let (id, body) = (ticket.id(), ticket.body().clone());
        let (home, content) = (self.location.home()?, encode(&TicketFile::from(body.clone()))?);
        let file = home.publish(&name_of(id), &content, id.owner, 0o644)?;
        let _ = file::set_times(&file, next_look);
        Ok(OwnTicket { id, written: body, length: content.len(), file, home })
    }
}

/// Dropping this leaves the queue.
pub(crate) struct OwnTicket {
    pub(super) id: TicketId,
    written: TicketBody,
    length: usize,
    file: File,
    pub(super) home: Folder,
}

impl OwnTicket {
    pub fn is_deleted(&self) -> bool {
        file::is_deleted(&self.file)
    }

    pub fn is_cancelled(&self) -> bool {
        cancel_flag::is_set(&self.file)
    }

    /// Rewrites the file in place, which needs no space on a full disk. A reader who catches it
    /// half-written passes over the ticket once, and the lookout hears of the write and reads again.
    pub fn update(&mut self, body: &TicketBody, next_look: Timestamp) -> Result<()> {
        if *body != self.written {
            let mut content = encode(&TicketFile::from(body.clone()))?;
            content.resize(content.len().max(self.length), b' ');
            self.file.write_all_at(&content, 0).map_err(|error| self.home.trouble(&error))?;
            (self.written, self.length) = (body.clone(), content.len());
        }
        let _ = file::set_times(&self.file, next_look);
        Ok(())
    }

    /// Leaves the queue, and the file behind as the record of this grant.
    pub fn leave_as_turn(self, turn: &Turn) {
        let _ = self.home.rename(&name_of(self.id), &name_of_turn(turn));
    }
}

impl Drop for OwnTicket {
    fn drop(&mut self) {
        self.home.remove(&name_of(self.id));
        lock::release(&self.file);
    }
}
