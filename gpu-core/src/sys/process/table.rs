//! The process table, and who descends from whom.

use super::{ProcessId, has_ended, has_name, identify, stat};
use crate::sys::Pid;
use procfs::process::{Stat, StatFlags};
use std::fs;

/// A process's place in the process table.
#[derive(Clone, Copy, Debug)]
pub struct Listed {
    pub id: ProcessId,
    pub parent: Pid,
    pub session: Pid,
    /// The process has ended, and only waits to be reaped.
    pub has_ended: bool,
    /// It is still a copy of the process that forked it, and has not been through exec.
    pub is_copy: bool,
}

impl Listed {
    pub fn of(pid: Pid) -> Option<Self> {
        stat(pid).map(Self::from_stat)
    }

    fn from_stat(stat: Stat) -> Self {
        Self {
            id: ProcessId { pid: Pid(stat.pid as u32), start_ticks: stat.starttime },
            parent: Pid(stat.ppid as u32),
            session: Pid(stat.session as u32),
            has_ended: has_ended(&stat),
            is_copy: stat.flags & StatFlags::PF_FORKNOEXEC.bits() != 0,
        }
    }
}

/// Lists every process that /proc shows.
pub fn all() -> Vec<Listed> {
    let processes = procfs::process::all_processes().into_iter().flatten().flatten();
    processes.filter_map(|process| process.stat().ok()).map(Listed::from_stat).collect()
}

/// Lists every process that /proc shows, with its parent.
pub fn all_with_parents() -> Vec<(ProcessId, Pid)> {
    all().into_iter().map(|process| (process.id, process.parent)).collect()
}

/// Lists the process itself, its parent, and so on up to init.
pub fn lineage(pid: Pid) -> impl Iterator<Item = ProcessId> {
    std::iter::successors(Listed::of(pid), |child| Listed::of(child.parent))
        .map(|it| it.id)
        .take(1024)
}

/// Lists the processes of this name whose real uid is root's.
pub fn roots_named(name: &str) -> Vec<ProcessId> {
    let pids = fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .map(Pid);
    let named = pids.filter(|pid| has_name(*pid, name.as_bytes()));
    named.filter_map(identify).filter(|found| found.owner.is_root()).map(|found| found.id).collect()
}
