//! Keeping up with the state folder without reading all of it at each change.

use super::format::{CLAIM, LEADER_PIPE};
use super::{Ledger, Listing, Snapshot, tickets};
use crate::model::{ClockSetting, Ticket, TicketId};
use crate::sys::wait::Deadline;
use crate::sys::watch::{FolderChange, FolderWatch};
use anyhow::Result;
use jiff::Timestamp;
use std::collections::{BTreeSet, HashSet};
use std::os::fd::BorrowedFd;
use std::time::Duration;

/// A killed process's lock goes just after we hear that its file has closed.
const AFTER_A_CLOSE: Duration = Duration::from_millis(2);
/// How often to look where the kernel will not tell us of changes.
const WITHOUT_INOTIFY: Duration = Duration::from_millis(100);
/// How often every ticket is read again, in case a change was missed.
const FULL_READ: Duration = Duration::from_secs(60);

/// What the changes in the folder amount to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum News {
    Nothing,
    /// A ticket or a new claim could change the schedule.
    FolderChange,
    /// Devices may have come free.
    Release,
}

pub(crate) struct LedgerWatch {
    folders: Option<FolderWatch>,
    /// The last listing with the changes since, or `None` if the folder is to be listed anew.
    listing: Option<Listing>,
    /// The tickets as last read. The caller may borrow them, and must put them back.
    pub tickets: Vec<Ticket>,
    /// Those that have been read, live or not, and have not changed since.
    known: HashSet<TicketId>,
    /// Those to read once more after a moment.
    closing: BTreeSet<TicketId>,
    look_again: Deadline,
    full_read: Deadline,
    /// A leader's pipe has come or gone since the caller last cleared this.
    pub leaders_changed: bool,
}

impl LedgerWatch {
    pub(crate) fn new(ledger: &Ledger) -> Self {
        let folders = ledger.location.existing().unwrap_or_default();
        Self {
            folders: FolderWatch::new(&folders).filter(|_| !folders.is_empty()),
            listing: None,
            tickets: Vec::new(),
            known: HashSet::new(),
            closing: BTreeSet::new(),
            look_again: Deadline::Never,
            full_read: Deadline::after(FULL_READ),
            leaders_changed: true,
        }
    }

    /// Readable when [`LedgerWatch::news`] is worth calling.
    pub(crate) fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.folders.as_ref()?.fd()
    }

    /// When to look even if there is no news.
    pub(crate) fn due(&self) -> Deadline {
        if self.folders.is_some() { self.look_again } else { Deadline::after(WITHOUT_INOTIFY) }
    }

    /// Takes in the changes.
    pub(crate) fn news(&mut self, own: TicketId) -> News {
        let changes = self.folders.as_ref().map(FolderWatch::changes).unwrap_or_default();
        changes.iter().map(|change| self.take_in(change, own)).max().unwrap_or(News::Nothing)
    }

    fn take_in(&mut self, change: &FolderChange, own: TicketId) -> News {
        let name = match change {
            FolderChange::Added(name)
            | FolderChange::Removed(name)
            | FolderChange::Content(name)
            | FolderChange::Closed(name) => name,
            FolderChange::Unknown => {
                self.known.clear();
                self.listing = None;
                return News::Release;
            }
        };
        match (change, &mut self.listing) {
            (FolderChange::Added(_), Some(listing)) if !listing.has(name) => listing.add(name),
            (FolderChange::Removed(_), Some(listing)) => listing.remove(name),
            // We have heard of its removal already.
            (FolderChange::Closed(_), Some(listing)) if !listing.has(name) => return News::Nothing,
            _ => {}
        }
        let has_closed = matches!(change, FolderChange::Closed(_));
        let news = if let Some(id) = tickets::id_in(name).filter(|id| *id != own) {
            self.known.remove(&id);
            self.closing.extend(has_closed.then_some(id));
            News::FolderChange
        } else if name.starts_with(LEADER_PIPE)
            && matches!(change, FolderChange::Added(_) | FolderChange::Removed(_))
        {
            self.leaders_changed = true;
            News::FolderChange
        } else if !name.starts_with(CLAIM) || matches!(change, FolderChange::Content(_)) {
            // A running job stamps its claim every two seconds, which changes nothing.
            return News::Nothing;
        } else if matches!(change, FolderChange::Added(_)) {
            News::FolderChange
        } else {
            News::Release
        };
        if has_closed {
            self.look_again = Deadline::after(AFTER_A_CLOSE);
        }
        news
    }

    /// Makes the next snapshot list the folder, in case a change was missed.
    pub(crate) fn forget_listing(&mut self) {
        self.listing = None;
    }

    /// The claims, without the cost of listing a long queue.
    pub(crate) fn snapshot(
        &mut self,
        ledger: &Ledger,
        own: TicketId,
        now: Timestamp,
    ) -> Result<Snapshot> {
        self.news(own);
        if self.look_again.passed() {
            self.look_again = Deadline::Never;
            for id in std::mem::take(&mut self.closing) {
                self.known.remove(&id);
            }
        }
        let known = self.listing.take().filter(|_| self.folders.is_some());
        let snapshot = ledger.snapshot_of(known, now)?;
        self.listing = Some(snapshot.listing.clone());
        Ok(snapshot)
    }

    /// Brings `tickets` into line with the listing, reading only what is new or has changed.
    pub(crate) fn catch_up(&mut self, ledger: &Ledger, listing: &mut Listing) -> Result<()> {
        if self.full_read.passed() || self.folders.is_none() {
            self.full_read = Deadline::after(FULL_READ);
            self.leaders_changed = true;
            self.known.clear();
        }
        let listed: HashSet<TicketId> = listing.tickets.iter().copied().collect();
        self.known.retain(|id| listed.contains(id));
        self.tickets.retain(|ticket| self.known.contains(&ticket.id()));
        let unread: Vec<TicketId> = listed.difference(&self.known).copied().collect();
        self.tickets.extend(ledger.read_these_tickets(&unread, listing)?);
        self.known.extend(unread);
        let clock = ClockSetting::now();
        self.tickets.iter_mut().for_each(|ticket| ticket.body.follow(clock));
        Ok(())
    }
}
