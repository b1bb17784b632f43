//! Finding a job's processes: everything that the command started, however it has detached itself,
//! but for the jobs that it started with `--detach`.
//!
//! The wrapper adopts orphans, so for it these are simply the processes below it.
//!
//! A keeper is no ancestor of theirs. Each one whose parent ends is adopted by init, or by whichever
//! subreaper has adopted the keeper too. So the keeper remembers the ones that it has seen, and
//! takes in their descendants at each look. That misses a process that is both born and orphaned
//! between two looks, as in `(train &)`. Such an orphan counts as the job's if it is our user's, is
//! younger than the wrapper, and has one of three marks:
//!
//! - it is in a session that one of the job's processes made;
//! - it was started with the job's `GPU_CLAIM`;
//! - it has inherited the claim's lock.

use crate::detach::is_detached;
use anyhow::{Context, Result};
use gpu_core::claim::keeper;
use gpu_core::model::Claim;
use gpu_core::probe::Probe;
use gpu_core::sys::process::{self, Handle, Listed, ProcessId};
use gpu_core::sys::{Pid, Signal};

pub enum Tree {
    /// The wrapper's view.
    Below {
        /// Children that we inherited through exec. They are not the job's to kill or wait for.
        inherited: Vec<ProcessId>,
        standby: Option<Pid>,
    },
    /// A keeper's view.
    Orphaned(Box<Orphans>),
}

impl Tree {
    pub fn before_the_job(probe: &Probe) -> Self {
        let mut children = process::own_children();
        children.retain(|child| Some(*child) != probe.pid());
        let inherited = children.into_iter().filter_map(ProcessId::of).collect();
        Self::Below { inherited, standby: None }
    }

    /// Makes orphans our children instead of init's.
    pub fn adopt_orphans(&mut self) -> Result<()> {
        if let Self::Below { inherited, .. } = self
            && !inherited.is_empty()
        {
            *inherited = ids(&with_descendants(&process::all(), |one| inherited.contains(&one.id)));
        }
        nix::sys::prctl::set_child_subreaper(true).context("cannot become a subreaper")
    }

    pub(super) fn leave_out_standby(&mut self, pid: Pid) {
        if let Self::Below { standby, .. } = self {
            *standby = Some(pid);
        }
    }

    /// Returns the view for a keeper that we are about to start, which is to know these processes.
    pub(super) fn orphaned(&self, claim: &Claim, known: Vec<Listed>) -> Self {
        Self::Orphaned(match self {
            Self::Orphaned(orphans) => orphans.clone(),
            Self::Below { .. } => {
                let wrapper_session = Listed::of(Pid::this()).map(|wrapper| wrapper.session);
                Box::new(Orphans { claim: claim.clone(), wrapper_session, known })
            }
        })
    }

    /// Whether a process is the wrapper or below it. One that has been reaped is neither.
    pub(super) fn is_ours(&self, pid: Pid) -> bool {
        let Self::Below { inherited, .. } = self else { return false };
        process::lineage(pid)
            .take_while(|ancestor| !inherited.contains(ancestor))
            .any(|ancestor| ancestor.pid == Pid::this())
    }

    /// Lists the job's processes. The wrapper's list has those too that it has yet to reap.
    pub(super) fn list(&mut self) -> Vec<Listed> {
        let (inherited, standby) = match self {
            Self::Orphaned(orphans) => return orphans.list(),
            Self::Below { inherited, standby } => (inherited, *standby),
        };
        // The usual case, nothing left, is told without reading the whole process table.
        if process::own_children().iter().all(|it| Some(*it) == standby || Probe::is_probe(*it)) {
            return Vec::new();
        }
        without_strangers(with_descendants(&process::all(), |one| {
            one.parent == Pid::this() && Some(one.id.pid) != standby && !inherited.contains(&one.id)
        }))
    }

    /// Lists the job's running processes. The wrapper needs no whole process table for this, and so
    /// can do it every second. It may miss one whose parent or sibling is just ending.
    pub(super) fn running(&mut self) -> Vec<ProcessId> {
        let (Self::Below { inherited, standby }, Some(mut unvisited)) =
            (&*self, process::children_of(Pid::this()))
        else {
            return ids(self.list().iter().filter(|one| !one.has_ended));
        };
        let mut found = Vec::new();
        while let Some(pid) = unvisited.pop() {
            if let Some(one) = Listed::of(pid).filter(|one| !one.has_ended)
                && !(Some(pid) == *standby || inherited.contains(&one.id) || is_stranger(&one))
            {
                found.push(one.id);
                unvisited.extend(process::children_of(pid).into_iter().flatten());
            }
        }
        found
    }
}

#[derive(Clone)]
pub struct Orphans {
    claim: Claim,
    /// The session that the job was started in, which it shares with strangers.
    wrapper_session: Option<Pid>,
    known: Vec<Listed>,
}

impl Orphans {
    fn list(&mut self) -> Vec<Listed> {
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
        without_strangers(with_descendants(&all, |one| {
            self.known.iter().any(|known| known.id == one.id)
                || (Some(one.parent) == adopter && self.is_marked(one))
        }))
    }

    fn is_marked(&self, orphan: &Listed) -> bool {
        let pid = orphan.id.pid;
        if self.claim.process.is_some_and(|wrapper| orphan.id.start_ticks < wrapper.start_ticks)
            || process::identify(pid).is_none_or(|who| who.owner != self.claim.owner)
        {
            return false;
        }
        let joined_a_session_of_the_job = Some(orphan.session) != self.wrapper_session
            && orphan.session != pid
            && self.known.iter().any(|known| known.session == orphan.session);
        joined_a_session_of_the_job
            || keeper::started_under(pid).as_ref() == Some(&self.claim.id)
            || keeper::has_lock(pid, &self.claim.id)
    }
}

pub fn stop_adopting_orphans() -> Result<()> {
    nix::sys::prctl::set_child_subreaper(false).context("cannot stop being a subreaper")
}

/// Returns the processes that `is_top` accepts, and all that are below them.
fn with_descendants(all: &[Listed], is_top: impl Fn(&Listed) -> bool) -> Vec<Listed> {
    let (mut found, mut rest): (Vec<Listed>, Vec<Listed>) = all.iter().copied().partition(is_top);
    let mut next = 0;
    while let Some(ancestor) = found.get(next).map(|ancestor| ancestor.id.pid) {
        found.extend(rest.extract_if(.., |one| one.parent == ancestor));
        next += 1;
    }
    found
}

/// A probe that we or a nested request started may be serving other jobs by now, and a job that was
/// detached is a job of its own.
fn is_stranger(process: &Listed) -> bool {
    process.is_copy && (Probe::is_probe(process.id.pid) || is_detached(process))
}

/// Leaves out the strangers, and all that is below them.
fn without_strangers(mut processes: Vec<Listed>) -> Vec<Listed> {
    let strangers = ids(&with_descendants(&processes, is_stranger));
    processes.retain(|one| !strangers.contains(&one.id));
    processes
}

pub fn signal_each(processes: impl IntoIterator<Item = ProcessId>, signal: Signal) {
    for handle in processes.into_iter().filter_map(Handle::open) {
        let _ = handle.send(signal);
    }
}

pub fn ids<'a>(processes: impl IntoIterator<Item = &'a Listed>) -> Vec<ProcessId> {
    processes.into_iter().map(|one| one.id).collect()
}
