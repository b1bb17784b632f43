//! The state folder: one file for each claim and each waiter, and no lock over the whole.

pub mod batches;
pub(crate) mod cancel_flag;
pub(crate) mod claims;
pub(crate) mod evidence;
mod file;
pub(crate) mod format;
pub(crate) mod getgpu;
pub mod recovery;
pub(crate) mod sweep;
pub(crate) mod tickets;
pub(crate) mod waking;
pub(crate) mod watch;

pub use batches::OwnBatch;
pub(crate) use file::{FileState, OwnPipe, may_remove};
pub(crate) use format::Wake;
pub use format::{Batch, CancelledLines};

use crate::model::{Claim, ClaimId, Fingerprint, Location, Ticket, TicketId, Turn};
use crate::sys::folder::Folder;
use crate::sys::{Uid, process, user};
use anyhow::{Context, Result, ensure};
use format::{BOOKINGS, CLAIM, TICKET};
use jiff::Timestamp;
use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

pub struct Ledger {
    pub(crate) location: Location,
    /// The history's folder, which outlives a reboot and so holds a copy of each booking. A copy
    /// counts only where its original is missing. Whoever changes a booking changes both.
    lasting: Location,
}

#[derive(Clone, Default)]
pub struct Snapshot {
    pub claims: Vec<Claim>,
    pub ended: Vec<Claim>,
    pub tickets: Vec<Ticket>,
    pub(crate) turns: Vec<Turn>,
    pub(crate) listing: Listing,
}

/// The names in the state folders.
#[derive(Clone, Default)]
pub(crate) struct Listing {
    /// Every ticket, live or not.
    pub tickets: Vec<TicketId>,
    others: BTreeSet<String>,
    /// The dead tickets and the junk that were found on reading, for the next sweep.
    dead: Vec<String>,
}

impl Listing {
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

impl Ledger {
    pub(crate) fn new(location: Location, lasting: Location) -> Self {
        Self { location, lasting }
    }

    /// For work that may be left undone: trouble with the folders only hides them.
    fn folders(&self) -> Vec<Folder> {
        self.location.existing().unwrap_or_default()
    }

    /// Every claim and ticket, with leases judged as of `now`.
    pub fn snapshot(&self, now: Timestamp) -> Result<Snapshot> {
        let mut snapshot = self.snapshot_of_claims(now)?;
        snapshot.tickets = self.read_tickets(&mut snapshot.listing)?;
        for ticket in &mut snapshot.tickets {
            ticket.is_responsive = self.would_answer(ticket.id);
        }
        Ok(snapshot)
    }

    /// Opens no ticket, and so costs little however long the queue is.
    pub fn snapshot_of_claims(&self, now: Timestamp) -> Result<Snapshot> {
        self.snapshot_of(None, now)
    }

    /// Reads the files in `known`, or else lists the folders first.
    fn snapshot_of(&self, known: Option<Listing>, now: Timestamp) -> Result<Snapshot> {
        let folders = self.location.existing()?;
        let is_listed = known.is_some();
        let mut found = Snapshot { listing: known.unwrap_or_default(), ..Snapshot::default() };
        for folder in folders.iter().filter(|_| !is_listed) {
            folder.each_name(|name| found.listing.add(name))?;
        }
        found.listing.dead.clear();
        for folder in &folders {
            for name in &found.listing.others {
                if !name.starts_with(CLAIM) {
                    found.turns.extend(tickets::read_turn(folder, name));
                    continue;
                }
                match claims::read(folder, name, now)? {
                    FileState::Live(claim) => found.claims.push(claim),
                    FileState::Dead(Some(claim)) => found.ended.push(claim),
                    FileState::Dead(None) => found.listing.dead.push(name.clone()),
                    FileState::Unreadable => {}
                }
            }
        }
        self.add_copies(&mut found.claims, &mut found.ended, now)?;
        Ok(found)
    }

    /// The live claims, none missed. A claim that ends while we read may leave a nested claim that
    /// our listing lacked, and a renewal's guard that ends may leave a lease that we took for dead.
    /// So we list again, and reread the dead, until a pass finds no claim newly dead.
    /// `None` if the folder never holds still for that long.
    pub(crate) fn all_claims(&self, now: Timestamp) -> Result<Option<Vec<Claim>>> {
        let (mut claims, mut live, mut dead) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
        for _ in 0..16 {
            let mut complete = true;
            for folder in self.location.existing()? {
                for name in folder.names_starting(CLAIM)? {
                    let path = folder.path.join(&name);
                    if live.contains(&path) {
                        continue;
                    }
                    if let FileState::Live(claim) = claims::read(&folder, &name, now)? {
                        claims.push(claim);
                        live.insert(path);
                    } else if dead.insert(path) {
                        complete = false;
                    }
                }
            }
            if complete {
                self.add_copies(&mut claims, &mut Vec::new(), now)?;
                return Ok(Some(claims));
            }
        }
        Ok(None)
    }

    /// The claim's file and the folder that it is in.
    pub(crate) fn open(&self, claim: &Claim) -> Result<Option<(File, Folder)>> {
        Ok(self.open_with_copies(claim)?.into_iter().next())
    }

    /// The claim's file and then a booking's copies, each with its folder.
    pub(crate) fn open_with_copies(&self, claim: &Claim) -> Result<Vec<(File, Folder)>> {
        let mut folders = self.location.existing()?;
        if claim.is_booking() {
            folders.extend(self.folders_of_copies());
        }
        open_in(folders, &claims::name_of(&claim.id), claim.owner)
    }

    pub(crate) fn is_name_taken(&self, id: &ClaimId) -> bool {
        self.location.home().is_ok_and(|home| home.stat(&claims::name_of(id)).is_some())
    }

    /// Several state folders may share one history, and each has its own bookings.
    fn name_of_copies(&self) -> String {
        match &self.location {
            Location::Default { .. } => BOOKINGS.into(),
            Location::Given(path) => {
                let path: PathBuf = path.components().collect();
                format!("{BOOKINGS}.{}", Fingerprint::of(path.as_os_str().as_bytes()))
            }
        }
    }

    /// Trouble with the history's folder never stops a job, so it only hides the copies.
    fn folders_of_copies(&self) -> Vec<Folder> {
        let name = self.name_of_copies();
        let homes = self.lasting.existing().unwrap_or_default();
        homes.iter().filter_map(|home| Folder::open(&home.path.join(&name), false).ok()?).collect()
    }

    pub(crate) fn make_folder_of_copies(&self) -> Result<Folder> {
        Folder::make(&self.lasting.home()?.path.join(self.name_of_copies()), false)
    }

    /// Adds the bookings that neither list has.
    fn add_copies(
        &self,
        live: &mut Vec<Claim>,
        ended: &mut Vec<Claim>,
        now: Timestamp,
    ) -> Result<()> {
        for folder in self.folders_of_copies() {
            for name in folder.names_starting(CLAIM)? {
                let (copy, is_live) = match claims::read(&folder, &name, now)? {
                    FileState::Live(copy) => (copy, true),
                    FileState::Dead(Some(copy)) => (copy, false),
                    FileState::Dead(None) | FileState::Unreadable => continue,
                };
                let mut known = live.iter().chain(&*ended);
                let is_known = known.any(|it| it.owner == copy.owner && it.id == copy.id);
                if copy.is_booking() && !is_known {
                    if is_live { live.push(copy) } else { ended.push(copy) }
                }
            }
        }
        Ok(())
    }

    /// The live ones of the tickets that are listed. The dead ones are noted for the sweep.
    pub(crate) fn read_tickets(&self, listing: &mut Listing) -> Result<Vec<Ticket>> {
        self.read_these_tickets(&listing.tickets.clone(), listing)
    }

    fn read_these_tickets(&self, ids: &[TicketId], listing: &mut Listing) -> Result<Vec<Ticket>> {
        let folders = self.location.existing()?;
        let mut live = Vec::new();
        for &id in ids {
            match tickets::read(&folders, id)? {
                FileState::Live(ticket) => live.push(ticket),
                FileState::Dead(_) => listing.dead.push(tickets::name_of(id)),
                FileState::Unreadable => {}
            }
        }
        Ok(live)
    }

    /// The ticket, if it is live.
    pub(crate) fn ticket(&self, id: TicketId) -> Option<Ticket> {
        match tickets::read(&self.folders(), id) {
            Ok(FileState::Live(ticket)) => Some(ticket),
            _ => None,
        }
    }

    /// The ticket's file and the folder that it is in.
    pub(crate) fn open_ticket(&self, id: TicketId) -> Result<Option<(File, Folder)>> {
        Ok(open_in(self.location.existing()?, &tickets::name_of(id), id.owner)?.pop())
    }

    /// Whether the ticket's waiter is there to act on its row. All can see what decides this, so
    /// they agree on it: the lock, the process's state, and any message that lies unread.
    pub(crate) fn would_answer(&self, id: TicketId) -> bool {
        let folders = self.folders();
        let Ok(FileState::Live(ticket)) = tickets::read(&folders, id) else { return false };
        let report = ticket.body.report;
        if report.process.is_some_and(|it| process::is_stopped(it.pid) && it.is_running()) {
            return false;
        }
        match report.busy_until {
            Some(promised) => promised > Timestamp::now(),
            None => !waking::is_ignored_by(&folders, id),
        }
    }

    /// Whether the folder has no claim and no ticket, live or dead.
    pub(crate) fn is_unused(&self) -> bool {
        let names = self.location.path().read_dir().into_iter().flatten().flatten();
        !names.map(|entry| entry.file_name()).any(|name| {
            [CLAIM, TICKET].iter().any(|kind| name.as_bytes().starts_with(kind.as_bytes()))
        })
    }

    /// False if the waiter has no wake pipe. With `is_repeat`, one that has yet to read its last
    /// message gets no other, so that the pipe's mtime goes on showing for how long it has not.
    pub(crate) fn wake(&self, id: TicketId, wake: &Wake, is_repeat: bool) -> bool {
        waking::send(&self.folders(), &waking::name_of_waiters(id), id.owner, wake, is_repeat)
    }

    pub(crate) fn ask_to_yield(&self, claim: &Claim, asker: TicketId) {
        let name = waking::name_of_claims(&claim.id);
        waking::send(&self.folders(), &name, claim.owner, &Wake::Yield(asker), false);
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

/// Each file of this name and owner, with its folder.
fn open_in(folders: Vec<Folder>, name: &str, owner: Uid) -> Result<Vec<(File, Folder)>> {
    let mut found = Vec::new();
    for folder in folders {
        if let Some(file) = folder.file(name)?
            && file.metadata().is_ok_and(|metadata| metadata.uid() == owner.0)
        {
            found.push((file, folder));
        }
    }
    Ok(found)
}
