//! A job's processes once its wrapper has gone.
//!
//! They are then no longer below any process of ours: each one whose parent ends is adopted by
//! init, or by whichever subreaper has adopted us too. So we remember the ones that we have seen,
//! and take in their descendants at each look. That misses a process that is both born and
//! orphaned between two looks, as in `(train &)`. Such an orphan counts as the job's if it is our
//! user's, is younger than the wrapper, and has one of three marks:
//!
//! - it is in a session that one of the job's processes made;
//! - it was started with the job's `GPU_CLAIM`;
//! - it has inherited the claim's lock.

use crate::descendants::{with_descendants, without_probes};
use gpu_core::claim::keeper;
use gpu_core::model::{Claim, ClaimId};
use gpu_core::sys::process::{self, Listed};
use gpu_core::sys::{Pid, Uid};

#[derive(Clone)]
pub struct Orphans {
    claim: ClaimId,
    owner: Uid,
    wrapper_start_ticks: u64,
    /// The session that the job was started in, which it shares with strangers.
    wrapper_session: Option<Pid>,
    known: Vec<Listed>,
}

impl Orphans {
    /// Call this in the wrapper, with the processes of the job that it knows of.
    pub fn new(claim: &Claim, known: Vec<Listed>) -> Self {
        Self {
            claim: claim.id.clone(),
            owner: claim.owner,
            wrapper_start_ticks: claim.process.map_or(0, |wrapper| wrapper.start_ticks),
            wrapper_session: Listed::of(Pid::this()).map(|wrapper| wrapper.session),
            known,
        }
    }

    /// Lists the job's running processes.
    pub fn list(&mut self) -> Vec<Listed> {
        let mut found = self.look();
        // A process that forks and ends while the table is being read can hide its child once.
        if self.known.iter().any(|known| found.iter().all(|one| one.id != known.id)) {
            found = self.look();
        }
        self.known.clone_from(&found);
        found
    }

    fn look(&self) -> Vec<Listed> {
        let adopter = Listed::of(Pid::this()).map(|this| this.parent);
        let mut all = process::all();
        all.retain(|one| !one.has_ended && one.id.pid != Pid::this());
        without_probes(with_descendants(&all, |one| {
            self.known.iter().any(|known| known.id == one.id)
                || (Some(one.parent) == adopter && self.is_marked(one))
        }))
    }

    fn is_marked(&self, orphan: &Listed) -> bool {
        let pid = orphan.id.pid;
        if orphan.id.start_ticks < self.wrapper_start_ticks
            || process::identify(pid).is_none_or(|who| who.owner != self.owner)
        {
            return false;
        }
        let joined_a_session_of_the_job = Some(orphan.session) != self.wrapper_session
            && orphan.session != pid
            && self.known.iter().any(|known| known.session == orphan.session);
        joined_a_session_of_the_job
            || keeper::started_under(pid).as_ref() == Some(&self.claim)
            || keeper::has_lock(pid, &self.claim)
    }
}
