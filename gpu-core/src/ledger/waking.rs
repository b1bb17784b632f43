//! The named pipes by which sleepers are woken.
//!
//! Each waiter and each pre-emptible claim has a wake pipe, to which anybody may write a [`Wake`].
//!
//! The leader also has a pipe beside the claims, which only it has open for writing. Nothing is ever
//! written there. Its followers open it for reading, and so wake at once when the leader leaves or
//! is killed. The leader keeps the pipe's mtime fresh, so that they can also tell when it is stopped.

use super::file::{FileState, OwnPipe, may_remove};
use super::format::{CLAIM, LEADER_PIPE, QUEUE, WAKE_PIPE, Wake};
use super::tickets;
use crate::model::{Claim, ClaimId, Fingerprint, Location, TicketId};
use crate::sys::folder::Folder;
use crate::sys::{Uid, fifo, file};
use jiff::{SignedDuration, Timestamp};
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd};

/// A waiter that leaves a message unread for this long is taken to be frozen. One that comes to
/// read it so late does not act on it.
const ANSWER_TIME: SignedDuration = SignedDuration::from_secs(2);
/// A write to a pipe of up to this many bytes is never mixed with another.
const LONGEST_MESSAGE: usize = 4096;
/// A leader that has not stamped its pipe for this long is not doing its job.
const SILENCE: SignedDuration = SignedDuration::from_secs(3);

pub(super) fn name_of_waiters(id: TicketId) -> String {
    format!("{WAKE_PIPE}{id}")
}

pub(super) fn name_of_claims(id: &ClaimId) -> String {
    format!("{WAKE_PIPE}{CLAIM}{id}")
}

pub(super) fn queue_in(home: &Folder) -> Option<Folder> {
    Folder::open(&home.path.join(QUEUE), false).ok().flatten()
}

pub(crate) fn pipe_for_waiter(home: &Folder, id: TicketId) -> Option<OwnPipe> {
    make_wake_pipe(home, name_of_waiters(id), id.owner)
}

pub(crate) fn pipe_for_claim(home: &Folder, claim: &Claim) -> Option<OwnPipe> {
    let name = name_of_claims(&claim.id);
    if let Some(pipe) = make_wake_pipe(home, name.clone(), claim.owner) {
        return Some(pipe);
    }
    // A supervisor that was killed may have left one that nobody reads.
    queue_in(home)?.remove(&name);
    make_wake_pipe(home, name, claim.owner)
}

/// `None` where there is no room for it, or somebody has spoilt the subfolder.
fn make_wake_pipe(home: &Folder, name: String, owner: Uid) -> Option<OwnPipe> {
    OwnPipe::make(Folder::make(&home.path.join(QUEUE), false).ok()?, name, owner, 0o622)
}

fn open_wake_pipe(homes: &[Folder], name: &str, owner: Uid) -> Option<File> {
    homes.iter().find_map(|home| fifo::open_to_write(&queue_in(home)?, name, owner))
}

pub(super) fn send(homes: &[Folder], name: &str, owner: Uid, wake: &Wake, is_repeat: bool) -> bool {
    let Some(mut pipe) = open_wake_pipe(homes, name, owner) else { return false };
    if is_repeat && fifo::has_unread(&pipe).unwrap_or(false) {
        return true;
    }
    let mut line = line_of(wake);
    if line.len() > LONGEST_MESSAGE {
        line = line_of(&Wake::Look);
    }
    pipe.write_all(line.as_bytes()).is_ok()
}

fn line_of(wake: &Wake) -> String {
    format!("{}\n", serde_json::json!((Timestamp::now(), wake)))
}

/// The messages that have come since the last call, oldest first. Junk is passed over.
pub(crate) fn receive(pipe: Option<&OwnPipe>) -> Vec<Wake> {
    let bytes = pipe.map(OwnPipe::take_unread).unwrap_or_default();
    let mut wakes = Vec::new();
    for line in bytes.split(|byte| *byte == b'\n') {
        if let Ok((sent, wake)) = serde_json::from_slice(line) {
            let is_timely = Timestamp::now().duration_since(sent).abs() < ANSWER_TIME;
            wakes.push(if is_timely { wake } else { Wake::Look });
        }
    }
    wakes
}

/// Whether the waiter has left a message unread for too long.
pub(super) fn is_ignored_by(homes: &[Folder], id: TicketId) -> bool {
    open_wake_pipe(homes, &name_of_waiters(id), id.owner).is_some_and(|pipe| {
        fifo::has_unread(&pipe).unwrap_or(false) && age(&pipe).is_some_and(|age| age > ANSWER_TIME)
    })
}

fn age(pipe: &File) -> Option<SignedDuration> {
    let modified = file::modified(&pipe.metadata().ok()?);
    Some(Timestamp::now().duration_since(modified))
}

/// `devices` stands for the set of devices that the leader can see.
pub(crate) fn pipe_for_leader(
    state: &Location,
    id: TicketId,
    devices: Fingerprint,
) -> Option<OwnPipe> {
    let name = format!("{LEADER_PIPE}{devices}.{id}");
    OwnPipe::make(state.home().ok()?, name, id.owner, 0o644).inspect(OwnPipe::stamp)
}

pub(super) fn leader_in(name: &str) -> Option<(Fingerprint, TicketId)> {
    let (devices, id) = name.strip_prefix(LEADER_PIPE)?.split_once('.')?;
    Some((devices.parse().ok()?, TicketId::parse(id)?))
}

/// A leader's pipe, as a follower has it open.
pub(crate) struct LeaderPipe {
    pub leader: TicketId,
    pipe: File,
}

impl LeaderPipe {
    /// That of the working leader that sees `devices` and arrived last, not counting `own`.
    /// On its way this removes our own pipes that were left behind by a kill.
    pub(crate) fn find(state: &Location, own: TicketId, devices: Fingerprint) -> Option<Self> {
        let folders = state.existing().ok()?;
        let mut found = Vec::new();
        for folder in &folders {
            for name in folder.names_starting(LEADER_PIPE).ok()? {
                let Some((seen, leader)) = leader_in(&name).filter(|(_, id)| *id != own) else {
                    continue;
                };
                if let Some(pipe) = fifo::open_while_written(folder, &name, leader.owner) {
                    found.extend((seen == devices).then_some(Self { leader, pipe }));
                } else if may_remove(leader.owner)
                    && !matches!(tickets::read(&folders, leader), Ok(FileState::Live(_)))
                {
                    folder.remove(&name);
                }
            }
        }
        found.into_iter().filter(Self::is_kept_up).max_by_key(|pipe| pipe.leader)
    }

    /// Readable once the leader has gone.
    pub(crate) fn fd(&self) -> BorrowedFd<'_> {
        self.pipe.as_fd()
    }

    pub(crate) fn is_kept_up(&self) -> bool {
        age(&self.pipe).is_some_and(|age| age.abs() < SILENCE)
    }
}
