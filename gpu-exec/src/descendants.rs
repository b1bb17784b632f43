//! Everything that the command started, however it has detached itself.

use anyhow::{Context, Result};
use gpu_core::sys::Pid;
use gpu_core::sys::process::{self, ProcessId};

pub struct Descendants {
    /// Children that are not the job's to kill or wait for, such as those inherited through exec.
    exempt: Vec<ProcessId>,
}

impl Descendants {
    pub fn before_the_job() -> Self {
        use rustix::process::{WaitId, WaitIdOptions};
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let childless = rustix::process::waitid(WaitId::All, peek).is_err();
        let children = if childless { Vec::new() } else { process::own_children() };
        Self { exempt: children.into_iter().filter_map(ProcessId::of).collect() }
    }

    /// Makes orphans our children instead of init's.
    pub fn adopt_orphans(&mut self) -> Result<()> {
        if !self.exempt.is_empty() {
            self.exempt = below(&process::all_with_parents(), self.exempt.clone());
        }
        nix::sys::prctl::set_child_subreaper(true).context("cannot become a subreaper")
    }

    pub fn exempt(&mut self, children: impl IntoIterator<Item = ProcessId>) {
        self.exempt.extend(children);
    }

    /// Whether a process is this one or the job's. One that has been reaped is neither.
    pub fn is_ours(&self, pid: Pid) -> bool {
        process::lineage(pid)
            .take_while(|ancestor| !self.exempt.contains(ancestor))
            .any(|ancestor| ancestor.pid == Pid::this())
    }

    /// The job's running processes. `probe` is a child of ours that is none of them.
    pub fn list(&self, probe: Option<Pid>) -> Vec<ProcessId> {
        let is_the_jobs =
            |child: &ProcessId| Some(child.pid) != probe && !self.exempt.contains(child);
        // The usual case, nothing left, is told without reading the whole process table.
        if process::own_children().iter().all(|child| Some(*child) == probe) {
            return Vec::new();
        }
        let all = process::all_with_parents();
        let children = all.iter().filter(|(_, parent)| *parent == Pid::this()).map(|(id, _)| *id);
        below(&all, children.filter(is_the_jobs).collect())
    }
}

/// The processes in `found` and all their descendants.
fn below(all: &[(ProcessId, Pid)], mut found: Vec<ProcessId>) -> Vec<ProcessId> {
    let mut next = 0;
    while let Some(ancestor) = found.get(next).copied() {
        let children: Vec<_> = all
            .iter()
            .filter(|(id, parent)| *parent == ancestor.pid && !found.contains(id))
            .collect();
        found.extend(children.into_iter().map(|(id, _)| *id));
        next += 1;
    }
    found
}
