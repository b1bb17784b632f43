//! The lookout's post: a named pipe beside the claims, which only the lookout has open for writing.
//!
//! Nothing is ever written to it. The other waiters open it for reading, and so wake at once when
//! the lookout leaves or is killed. The lookout keeps the pipe's mtime fresh, so that they can also
//! tell when it has been stopped.

use super::{Ledger, may_remove};
use crate::model::{Fingerprint, TicketId};
use crate::sys::folder::Folder;
use crate::sys::{fifo, file};
use jiff::{SignedDuration, Timestamp};
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};

const POST: &str = "lookout.";
/// A lookout that has not stamped its post for this long is not doing its job.
const SILENCE: SignedDuration = SignedDuration::from_secs(3);

/// Dropping this gives up the post.
pub(crate) struct OwnPost {
    pipe: File,
    home: Folder,
    name: String,
}

/// The post of another waiter.
pub(crate) struct Post {
    pub lookout: TicketId,
    pipe: File,
}

impl Ledger {
    /// `devices` stands for the set of devices that the lookout can see.
    pub(crate) fn take_post(&self, id: TicketId, devices: Fingerprint) -> Option<OwnPost> {
        let (home, name) = (self.location.home().ok()?, format!("{POST}{devices}.{id}"));
        let post = OwnPost { pipe: fifo::make(&home, &name, id.owner, 0o644)?, home, name };
        post.stamp();
        Some(post)
    }

    /// The post of the working lookout that sees `devices` and arrived last, not counting `own`.
    /// On its way it removes our own posts that were left behind by a kill.
    pub(crate) fn find_post(&self, own: TicketId, devices: Fingerprint) -> Option<Post> {
        let mut posts = Vec::new();
        for folder in self.location.existing().ok()? {
            for name in folder.names_starting(POST).ok()? {
                let Some((seen, lookout)) = parse(&name).filter(|(_, id)| *id != own) else {
                    continue;
                };
                match fifo::open_while_written(&folder, &name, lookout.owner) {
                    Some(pipe) if seen == devices => posts.push(Post { lookout, pipe }),
                    None if may_remove(lookout.owner) && !self.is_live(lookout) => {
                        folder.remove(&name);
                    }
                    _ => {}
                }
            }
        }
        posts.into_iter().filter(Post::is_kept_up).max_by_key(|post| post.lookout)
    }
}

pub(super) fn is_post(name: &str) -> bool {
    name.starts_with(POST)
}

pub(super) fn parse(name: &str) -> Option<(Fingerprint, TicketId)> {
    let (devices, id) = name.strip_prefix(POST)?.split_once('.')?;
    Some((devices.parse().ok()?, TicketId::parse(id)?))
}

impl OwnPost {
    pub fn stamp(&self) {
        let _ = file::set_times(&self.pipe, Timestamp::now());
    }

    pub fn is_deleted(&self) -> bool {
        file::is_deleted(&self.pipe)
    }
}

impl Drop for OwnPost {
    fn drop(&mut self) {
        self.home.remove(&self.name);
    }
}

impl Post {
    /// Readable once the lookout has gone.
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.pipe.as_fd()
    }

    pub fn is_kept_up(&self) -> bool {
        let age = |stamped| Timestamp::now().duration_since(stamped).abs();
        self.pipe.metadata().is_ok_and(|metadata| age(file::modified(&metadata)) < SILENCE)
    }
}
