//! The state folder: one file for each claim and each waiter, and no lock over the whole.

mod deleted;
pub mod entry;
pub mod folder;
pub(crate) mod getgpu;
mod read;
mod renew;
pub(crate) mod seen;
pub(crate) mod ticket;
pub(crate) mod watch;

use crate::model::claim::Claim;
use crate::model::ids::ClaimId;
use crate::model::ticket::{Place, Ticket, Turn};
use crate::sys::{Uid, user};
use anyhow::{Context, Result, ensure};
use folder::{DRAFT, Folder, Location};
use jiff::{SignedDuration, Timestamp};
use read::Found;
use serde::Serialize;
use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;

const CLAIM: &str = "claim.";
const TICKET: &str = "ticket.";
const TURN: &str = "turn.";
/// The subfolder where followers wait, so that a long queue costs the other tools nothing.
const QUEUE: &str = "queue";

/// The largest claim or ticket that is read.
const LARGEST_FILE: usize = 64 << 10;

/// Nothing that is still in use looks abandoned for this long.
const ABANDONED: SignedDuration = SignedDuration::from_secs(60);

pub struct Ledger {
    location: Location,
}

#[derive(Default)]
pub struct Snapshot {
    pub claims: Vec<Claim>,
    pub ended: Vec<Claim>,
    pub tickets: Vec<Ticket>,
    pub(crate) turns: Vec<Turn>,
    /// Files of ours that nobody needs: dead tickets, drafts, junk.
    pub(crate) litter: Vec<String>,
}

fn claim_name(id: &ClaimId) -> String {
    format!("{CLAIM}{id}")
}

fn ticket_name(place: Place) -> String {
    format!("{TICKET}{place}")
}

fn turn_name(turn: &Turn) -> String {
    format!("{TURN}{}.{}", turn.at.as_microsecond(), turn.served)
}

/// A file that readers would pass over could keep nobody out.
fn encode(content: &impl Serialize) -> Result<Vec<u8>> {
    let bytes = serde_json::to_vec(content)?;
    ensure!(
        bytes.len() < LARGEST_FILE,
        "the request takes more than {} KiB to record; ask for fewer devices",
        LARGEST_FILE >> 10
    );
    Ok(bytes)
}

pub(crate) fn may_remove(owner: Uid) -> bool {
    let us = Uid::effective();
    us == owner || us.is_root()
}

impl Ledger {
    pub(crate) fn new(location: Location) -> Self {
        Self { location }
    }

    /// Every claim and chain head, with leases judged as of `now`.
    pub fn snapshot(&self, now: Timestamp) -> Result<Snapshot> {
        let mut snapshot = Snapshot::default();
        for folder in self.location.existing()? {
            for name in folder.names()? {
                snapshot.add(&folder, name, now)?;
            }
        }
        Ok(snapshot)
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
                for name in folder.names()?.into_iter().filter(|name| name.starts_with(CLAIM)) {
                    let path = folder.path.join(&name);
                    if live.contains(&path) {
                        continue;
                    }
                    if let Found::Live(claim) = read::claim(&folder, &name, now)? {
                        claims.push(claim);
                        live.insert(path);
                    } else if dead.insert(path) {
                        complete = false;
                    }
                }
            }
            if complete {
                return Ok(Some(claims));
            }
        }
        Ok(None)
    }

    /// The waiters that stand behind the head of their chain.
    pub fn followers(&self, now: Timestamp) -> Result<Vec<Ticket>> {
        let mut tickets = Vec::new();
        for queue in self.location.existing()?.iter().filter_map(queue_of) {
            for name in queue.names()? {
                if let Found::Live(ticket) = read::ticket(&queue, &name, now)? {
                    tickets.push(ticket);
                }
            }
        }
        Ok(tickets)
    }

    /// Fails unless a claim's absence from the folder proves that none was made.
    pub fn vouch(&self) -> Result<()> {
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

    /// Removes a dead claim's file, and says whether this call did.
    pub(crate) fn discard(&self, id: &ClaimId) -> bool {
        self.remove(&claim_name(id))
    }

    fn remove(&self, name: &str) -> bool {
        self.location.existing().unwrap_or_default().iter().any(|folder| folder.remove(name))
    }

    pub(crate) fn sweep(&self, litter: &[String]) {
        for name in litter {
            self.remove(name);
        }
        // Waiters tend to be killed together.
        if litter.iter().any(|name| name.starts_with(TICKET)) {
            self.sweep_followers();
        }
    }

    pub(crate) fn sweep_followers(&self) {
        for queue in self.location.existing().unwrap_or_default().iter().filter_map(queue_of) {
            let mut found = Snapshot::default();
            for name in queue.names().unwrap_or_default() {
                let _ = found.add(&queue, name, Timestamp::now());
            }
            for name in found.litter {
                queue.remove(&name);
            }
        }
    }
}

fn queue_of(folder: &Folder) -> Option<Folder> {
    Folder::open(&folder.path.join(QUEUE), false).ok().flatten()
}

impl Snapshot {
    fn add(&mut self, folder: &Folder, name: String, now: Timestamp) -> Result<()> {
        let ours = |age| {
            folder
                .stat(&name)
                .is_some_and(|(owner, mtime)| may_remove(owner) && now.duration_since(mtime) >= age)
        };
        let mut litter = false;
        if name.starts_with(CLAIM) {
            match read::claim(folder, &name, now)? {
                Found::Live(claim) => self.claims.push(claim),
                Found::Dead(Some(claim)) => self.ended.push(claim),
                Found::Dead(None) => litter = ours(ABANDONED),
                Found::Unreadable => {}
            }
        } else if name.starts_with(TICKET) {
            match read::ticket(folder, &name, now)? {
                Found::Live(ticket) => self.tickets.push(ticket),
                Found::Dead(_) => litter = ours(SignedDuration::MIN),
                Found::Unreadable => {}
            }
        } else if name.starts_with(TURN) {
            self.turns.extend(read::turn(folder, &name));
        } else if name.starts_with(DRAFT) {
            litter = ours(ABANDONED) && read::is_unlocked(folder, &name);
        }
        self.litter.extend(litter.then_some(name));
        Ok(())
    }
}
