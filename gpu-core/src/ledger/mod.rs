//! The state folder: one file for each claim and each waiter, and no lock over the whole.

pub(crate) mod batches;
pub(crate) mod bell;
pub(crate) mod cancel_flag;
pub(crate) mod claims;
mod copies;
mod deleted;
pub(crate) mod evidence;
pub(crate) mod format;
pub(crate) mod getgpu;
pub(crate) mod post;
pub(crate) mod seen;
mod sweep;
pub(crate) mod tickets;
pub(crate) mod watch;

pub use batches::{Batch, CancelledLines, OwnBatch};

use crate::model::{Claim, Location, Ticket, TicketId, Turn};
use crate::sys::folder::{DRAFT, Folder};
use crate::sys::{Uid, file, lock, user};
use anyhow::{Context, Result, ensure};
use claims::CLAIM;
use format::LARGEST_FILE;
use jiff::{SignedDuration, Timestamp};
use std::collections::BTreeSet;
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Seek};
use std::os::unix::fs::MetadataExt;

/// Nothing that is still in use looks abandoned for this long.
const ABANDONED: SignedDuration = SignedDuration::from_secs(60);

pub struct Ledger {
    pub(crate) location: Location,
    /// The history's folder, which outlives a reboot and so holds the copies of bookings.
    lasting: Location,
}

#[derive(Default)]
pub struct Snapshot {
    pub claims: Vec<Claim>,
    pub ended: Vec<Claim>,
    pub tickets: Vec<Ticket>,
    pub(crate) turns: Vec<Turn>,
    pub(crate) listing: Listing,
}

/// What is in the state folders.
#[derive(Default)]
pub(crate) struct Names {
    tickets: Vec<TicketId>,
    others: BTreeSet<String>,
}

impl Names {
    fn add(&mut self, name: &str) {
        match tickets::id_in(name) {
            Some(id) => self.tickets.push(id),
            None => _ = self.others.insert(name.to_owned()),
        }
    }

    fn remove(&mut self, name: &str) {
        match tickets::id_in(name) {
            Some(id) => self.tickets.retain(|other| *other != id),
            None => _ = self.others.remove(name),
        }
    }

    fn has(&self, name: &str) -> bool {
        tickets::id_in(name)
            .map_or_else(|| self.others.contains(name), |id| self.tickets.contains(&id))
    }
}

/// What can be told from the names in the folder, and the files that are to be swept.
#[derive(Default)]
pub(crate) struct Listing {
    /// Every ticket, live or not.
    pub tickets: Vec<TicketId>,
    /// Files of ours that nobody needs, such as dead tickets, drafts and junk.
    pub stale_files: Vec<String>,
}

/// What one file turned out to be.
pub(crate) enum Found<T> {
    Live(T),
    /// With its content, if that could be read.
    Dead(Option<T>),
    /// Gone, not a regular file, or perhaps live but not understood.
    Unreadable,
}

struct Inspected {
    locked: bool,
    metadata: Metadata,
    content: Vec<u8>,
}

fn inspect(mut file: &File) -> io::Result<Inspected> {
    // The lock comes first: a lease is stamped before it is unlocked, so it is never missed.
    let locked = lock::is_held(file)?;
    let metadata = file.metadata()?;
    file.rewind()?;
    let content = match file::read_capped(file, LARGEST_FILE) {
        Err(error) if error.kind() == ErrorKind::FileTooLarge => Vec::new(),
        content => content?,
    };
    Ok(Inspected { locked, metadata, content })
}

pub(crate) fn may_remove(owner: Uid) -> bool {
    let us = Uid::effective();
    us == owner || us.is_root()
}

impl Ledger {
    pub(crate) fn new(location: Location, lasting: Location) -> Self {
        Self { location, lasting }
    }

    /// Every claim and ticket, with leases judged as of `now`.
    pub fn snapshot(&self, now: Timestamp) -> Result<Snapshot> {
        let mut snapshot = self.snapshot_of_claims(now)?;
        snapshot.tickets = self.read_tickets(&mut snapshot.listing)?;
        for ticket in &mut snapshot.tickets {
            ticket.is_responsive = self.would_answer(ticket);
        }
        Ok(snapshot)
    }

    /// Opens no ticket, and so costs little however long the queue is.
    pub fn snapshot_of_claims(&self, now: Timestamp) -> Result<Snapshot> {
        self.snapshot_of(&self.names()?, now)
    }

    pub(crate) fn names(&self) -> Result<Names> {
        let mut names = Names::default();
        for folder in self.location.existing()? {
            folder.each_name(|name| names.add(name))?;
        }
        Ok(names)
    }

    /// Reads the files of a listing, which may have been made a moment ago.
    pub(crate) fn snapshot_of(&self, names: &Names, now: Timestamp) -> Result<Snapshot> {
        let mut snapshot = Snapshot::default();
        snapshot.listing.tickets.clone_from(&names.tickets);
        for folder in self.location.existing()? {
            for name in &names.others {
                snapshot.add(&folder, name.clone(), now)?;
            }
        }
        self.add_copies(&mut snapshot.claims, &mut snapshot.ended, now)?;
        Ok(snapshot)
    }

    /// Fails unless a claim's absence from the folder proves that none was made.
    pub fn check_trusted(&self) -> Result<()> {
        let folders = self.location.existing()?;
        let folder = folders.first().context(
            "there is no state folder; check --state-dir, or make it as root with mode 1777",
        )?;
        let (path, mode) = (folder.path.display(), folder.handle.metadata()?.mode());
        let owner = folder.owner();
        ensure!(
            owner.is_root() || owner == Uid::effective(),
            "{path} belongs to {}, who could delete any claim; give it to root",
            user::name(owner)
        );
        ensure!(
            mode & 0o022 == 0 || mode & 0o1000 != 0,
            "anybody could delete a claim in {path}; run `chmod 1777 {path}`"
        );
        Ok(())
    }
}

impl Snapshot {
    fn add(&mut self, folder: &Folder, name: String, now: Timestamp) -> Result<()> {
        let is_abandoned = || {
            folder.stat(&name).is_some_and(|(owner, mtime)| {
                may_remove(owner) && now.duration_since(mtime) >= ABANDONED
            })
        };
        let mut is_stale = false;
        if name.starts_with(CLAIM) {
            match claims::read(folder, &name, now)? {
                Found::Live(claim) => self.claims.push(claim),
                Found::Dead(Some(claim)) => self.ended.push(claim),
                Found::Dead(None) => is_stale = is_abandoned(),
                Found::Unreadable => {}
            }
        } else if let Some(turn) = tickets::read_turn(folder, &name) {
            self.turns.push(turn);
        } else if name.starts_with(batches::BATCH) {
            is_stale = is_abandoned() && batches::is_left_over(folder, &name);
        } else if name.starts_with(DRAFT) {
            is_stale = is_abandoned() && is_unlocked(folder, &name);
        }
        self.listing.stale_files.extend(is_stale.then_some(name));
        Ok(())
    }
}

fn is_unlocked(folder: &Folder, name: &str) -> bool {
    folder.file(name).ok().flatten().is_some_and(|file| matches!(lock::is_held(&file), Ok(false)))
}
