//! Sleeping until a claim or a ticket ends.

use super::{Ledger, claim_name, ticket_name};
use crate::model::claim::Claim;
use crate::model::ticket::Place;
use crate::sys::lock;
use crate::sys::wait::{self, Deadline, is_readable};
use anyhow::Result;
use rustix::event::EventfdFlags;
use std::collections::BTreeSet;
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

/// Beyond this many locks, the periodic probe notices an end instead.
const MOST_THREADS: usize = 128;
/// A lease has no lock to wake us when it is released early.
const RELEASE_CHECK: Duration = Duration::from_millis(25);

/// flock(2) cannot wait for several locks, nor with a time limit, so each gets a thread.
pub(crate) struct Watch {
    bell: Arc<OwnedFd>,
    watched: BTreeSet<String>,
}

impl Watch {
    pub fn new() -> Result<Self> {
        let bell = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self { bell: Arc::new(bell), watched: BTreeSet::new() })
    }

    fn ring_when_free(&mut self, name: String, file: File) {
        let bell = Arc::clone(&self.bell);
        let started = wait::background(move || {
            lock::wait_until_free(&file);
            let _ = rustix::io::write(&bell, &1u64.to_ne_bytes());
        });
        self.watched.extend(started.ok().map(|()| name));
    }

    fn rings_by(&self, deadline: Deadline) -> bool {
        is_readable(self.bell.as_fd(), deadline)
            && rustix::io::read(&self.bell, &mut [0; 8]).is_ok()
    }

    /// Sleeps on the ticket ahead, and says whether anything has ended.
    pub fn follow(&mut self, ahead: Place, file: &File, deadline: Deadline) -> Result<bool> {
        let name = ticket_name(ahead);
        if !self.watched.contains(&name) {
            self.ring_when_free(name, file.try_clone()?);
        }
        Ok(self.rings_by(deadline) || !lock::is_held(file)?)
    }

    /// Sleeps until one of the claims or tickets ends, or until the deadline.
    pub fn sleep(
        &mut self,
        ledger: &Ledger,
        claims: &[&Claim],
        tickets: &[Place],
        mut deadline: Deadline,
    ) -> Result<()> {
        let folders = ledger.location.existing()?;
        let locked = claims.iter().filter(|claim| claim.expires().is_none() || claim.tentative);
        let locked = locked
            .map(|claim| claim_name(&claim.id))
            .chain(tickets.iter().copied().map(ticket_name));
        let locked: BTreeSet<String> = locked.take(MOST_THREADS).collect();
        self.watched.retain(|name| locked.contains(name));
        for name in &locked - &self.watched {
            match folders.iter().find_map(|folder| folder.file(&name).ok().flatten()) {
                Some(file) => self.ring_when_free(name, file),
                // It has ended, or its file was deleted and will soon be back.
                None => deadline = deadline.min(Deadline::after(RELEASE_CHECK)),
            }
        }
        let releasable = claims.iter().filter(|claim| claim.origin.is_gpu_claim());
        let releasable: Vec<String> = releasable.map(|claim| claim_name(&claim.id)).collect();
        let step = (!releasable.is_empty()).then_some(RELEASE_CHECK);
        let present = |name: &String| folders.iter().any(|folder| folder.stat(name).is_some());
        while !self.rings_by(Deadline::after(step).min(deadline))
            && releasable.iter().all(present)
            && !deadline.passed()
        {}
        Ok(())
    }
}
