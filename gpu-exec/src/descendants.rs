//! Everything that the command started, however it has detached itself. The wrapper adopts
//! orphans, so these are simply the processes below it.

use anyhow::{Context, Result};
use gpu_core::probe::Probe;
use gpu_core::sys::process::{self, Handle, Listed, ProcessId};
use gpu_core::sys::{Pid, Signal};

pub struct Descendants {
    /// These are children that we inherited through exec. They are not the job's to kill or wait
    /// for.
    exempt: Vec<ProcessId>,
}

impl Descendants {
    pub fn before_the_job() -> Self {
        let children = if process::has_children() { process::own_children() } else { Vec::new() };
        Self { exempt: children.into_iter().filter_map(ProcessId::of).collect() }
    }

    /// Makes orphans our children instead of init's.
    pub fn adopt_orphans(&mut self) -> Result<()> {
        if !self.exempt.is_empty() {
            let family = with_descendants(&process::all(), |one| self.exempt.contains(&one.id));
            self.exempt = ids(&family);
        }
        nix::sys::prctl::set_child_subreaper(true).context("cannot become a subreaper")
    }

    /// Whether a process is this one or the job's. One that has been reaped is neither.
    pub fn is_ours(&self, pid: Pid) -> bool {
        process::lineage(pid)
            .take_while(|ancestor| !self.exempt.contains(ancestor))
            .any(|ancestor| ancestor.pid == Pid::this())
    }

    /// Lists the job's processes that have not been reaped. `helpers` are children that we started.
    pub fn list(&self, helpers: &[Pid]) -> Vec<Listed> {
        // The usual case, nothing left, is told without reading the whole process table.
        if process::own_children()
            .iter()
            .all(|child| helpers.contains(child) || Probe::is_probe(*child))
        {
            return Vec::new();
        }
        without_probes(with_descendants(&process::all(), |one| {
            one.parent == Pid::this()
                && !helpers.contains(&one.id.pid)
                && !self.exempt.contains(&one.id)
        }))
    }

    /// Lists the job's running processes without reading the whole process table, and so cheaply
    /// enough to do every second. It may miss one whose parent or sibling is just ending.
    pub fn running(&self, helpers: &[Pid]) -> Vec<ProcessId> {
        let Some(mut unvisited) = process::children_of(Pid::this()) else {
            return ids(self.list(helpers).iter().filter(|one| !one.has_ended));
        };
        let mut found = Vec::new();
        while let Some(pid) = unvisited.pop() {
            if let Some(id) = ProcessId::of(pid)
                && !(helpers.contains(&pid) || self.exempt.contains(&id) || Probe::is_probe(pid))
            {
                found.push(id);
                unvisited.extend(process::children_of(pid).into_iter().flatten());
            }
        }
        found
    }
}

pub fn stop_adopting_orphans() -> Result<()> {
    nix::sys::prctl::set_child_subreaper(false).context("cannot stop being a subreaper")
}

/// Returns the processes that `is_top` accepts, and all that are below them.
pub fn with_descendants(all: &[Listed], is_top: impl Fn(&Listed) -> bool) -> Vec<Listed> {
    let (mut found, mut rest): (Vec<Listed>, Vec<Listed>) = all.iter().copied().partition(is_top);
    let mut next = 0;
    while let Some(ancestor) = found.get(next).map(|ancestor| ancestor.id.pid) {
        found.extend(rest.extract_if(.., |one| one.parent == ancestor));
        next += 1;
    }
    found
}

/// Leaves out the probes and the commands that they run. One that we or a nested request started
/// may be serving other jobs by now.
pub fn without_probes(mut processes: Vec<Listed>) -> Vec<Listed> {
    let probes = ids(&with_descendants(&processes, |one| Probe::is_probe(one.id.pid)));
    processes.retain(|one| !probes.contains(&one.id));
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
