//! Tickets: reading those of others, and keeping one's own. A ticket is live while it is locked.

use super::cancel_flag;
use super::file::{FileState, Inspected, inspect};
use super::format::{TICKET, TURN, TicketFile, TicketTimes, encode};
use crate::model::{ClockSetting, Ticket, TicketBody, TicketId, Turn};
use crate::sys::folder::Folder;
use crate::sys::{Uid, file, lock};
use anyhow::Result;
use jiff::Timestamp;
use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};

pub(super) fn name_of(id: TicketId) -> String {
    format!("{TICKET}{id}")
}

pub(super) fn id_in(name: &str) -> Option<TicketId> {
    TicketId::parse(name.strip_prefix(TICKET)?)
}

pub(super) fn name_of_turn(turn: &Turn) -> String {
    let (at, served) = turn.name;
    format!("{TURN}{}.{served}", at.as_microsecond())
}

pub(super) fn read_turn(folder: &Folder, name: &str) -> Option<Turn> {
    let (at, served) = name.strip_prefix(TURN)?.split_once('.')?;
    let at = Timestamp::from_microsecond(at.parse().ok()?).ok()?;
    let served = TicketId::parse(served)?;
    let Inspected { metadata, content, .. } = inspect(&folder.file(name).ok()??).ok()?;
    let times: TicketTimes = serde_json::from_slice(&content).unwrap_or_default();
    let today = |time| times.clock.map_or(time, |clock| clock.convert(time, ClockSetting::now()));
    let went_first = served.arrival == Timestamp::UNIX_EPOCH;
    let arrival = times.arrived.filter(|_| !went_first).map_or(served.arrival, today);
    let turn = Turn { owner: served.owner, arrival, at: today(at), name: (at, served) };
    (Uid(metadata.uid()) == served.owner).then_some(turn)
}

/// Looks in each of `folders`. Whether the waiter of a live ticket is stopped is not looked into.
pub(super) fn read(folders: &[Folder], id: TicketId) -> Result<FileState<Ticket>> {
    let name = name_of(id);
    for folder in folders {
        let Some(file) = folder.file(&name)? else { continue };
        let Inspected { locked, metadata, content } =
            inspect(&file).map_err(|error| folder.trouble(&error))?;
        if !locked {
            return Ok(FileState::Dead(None));
        }
        let owner = Uid(metadata.uid());
        return Ok(match serde_json::from_slice::<TicketBody>(&content) {
            Ok(mut body) if body.request.terms.owner == owner && id.owner == owner => {
                if body.clock.is_none() {
                    body.request.arrived = id.arrival;
                }
                body.follow(ClockSetting::now());
                FileState::Live(Ticket { id, body, is_responsive: true })
            }
            _ => FileState::Unreadable,
        });
    }
    Ok(FileState::Unreadable)
}

/// Dropping this leaves the queue.
pub(crate) struct OwnTicket {
    id: TicketId,
    written: Vec<u8>,
    /// The setting by which that was written.
    clock: Option<ClockSetting>,
    file: File,
    pub home: Folder,
}

impl OwnTicket {
    pub(crate) fn publish(home: Folder, ticket: &Ticket) -> Result<Self> {
        let written = encode(&TicketFile::from(ticket.body.clone()))?;
        let file = home.publish(&name_of(ticket.id), &written, ticket.id.owner, 0o644)?;
        Ok(Self { id: ticket.id, written, clock: ticket.body.clock, file, home })
    }

    pub(crate) fn is_deleted(&self) -> bool {
        file::is_deleted(&self.file)
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        cancel_flag::is_set(&self.file)
    }

    /// Rewrites the file in place, which needs no space on a full disk. A reader who catches it
    /// half-written passes over the ticket once, and the leader hears of the write and reads again.
    pub(crate) fn update(&mut self, body: &TicketBody) -> Result<()> {
        let mut content = encode(&TicketFile::from(body.clone()))?;
        content.resize(content.len().max(self.written.len()), b' ');
        if content != self.written {
            self.file.write_all_at(&content, 0).map_err(|error| self.home.trouble(&error))?;
            (self.written, self.clock) = (content, body.clock);
        }
        Ok(())
    }

    /// Leaves the queue, and the file behind as the record of this grant.
    pub(crate) fn leave_as_turn(self, mut turn: Turn) {
        if let Some(written) = self.clock {
            turn.name.0 = ClockSetting::now().convert(turn.at, written);
        }
        let _ = self.home.rename(&name_of(self.id), &name_of_turn(&turn));
    }
}

impl Drop for OwnTicket {
    fn drop(&mut self) {
        self.home.remove(&name_of(self.id));
        lock::release(&self.file);
    }
}
