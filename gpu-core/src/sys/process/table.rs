//! The process table: what each process is doing, and who descends from whom.

use super::status::{field, has_name, is_in_mask, text};
use crate::model::{ClockSetting, Identity, ProcessId, after};
use crate::sys::{Pid, Signal, Uid};
use jiff::Timestamp;
use nix::unistd::{SysconfVar, sysconf};
use std::time::Duration;

/// A process's row in the process table.
#[derive(Clone, Copy, Debug)]
pub struct Listed {
    pub id: ProcessId,
    pub parent: Pid,
    pub session: Pid,
    /// The process has ended, and only waits to be reaped.
    pub has_ended: bool,
    /// It is still a copy of the process that forked it, and has not been through exec.
    pub is_copy: bool,
    /// The letter that `ps` shows.
    state: char,
    /// Its own, and that of the children that it has reaped.
    cpu_ticks: u64,
}

impl Listed {
    pub fn of(pid: Pid) -> Option<Self> {
        Self::with_name(pid).map(|(listed, _)| listed)
    }

    fn running(pid: Pid) -> Option<Self> {
        Self::of(pid).filter(|listed| !listed.has_ended)
    }

    /// Reads /proc/PID/stat, whose fields are numbered here as in proc_pid_stat(5).
    fn with_name(pid: Pid) -> Option<(Self, String)> {
        let stat = text(pid, "stat")?;
        // The name may itself have brackets and spaces.
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
        let fields: Vec<&str> = rest.split(' ').collect();
        let number = |field: usize| fields.get(field - 3)?.parse::<i128>().ok();
        let state = rest.chars().next()?;
        let listed = Self {
            id: ProcessId { pid, start_ticks: number(22)? as u64 },
            parent: Pid(number(4)? as u32),
            session: Pid(number(6)? as u32),
            // A main thread that has exited shows as a zombie while the other threads run on.
            has_ended: matches!(state, 'Z' | 'X') && number(20)? <= 1,
            is_copy: number(9)? & i128::from(libc::PF_FORKNOEXEC) != 0,
            state,
            cpu_ticks: (14..=17).map(number).sum::<Option<i128>>()? as u64,
        };
        Some((listed, name.into()))
    }
}

impl ProcessId {
    pub fn of(pid: Pid) -> Option<Self> {
        Listed::running(pid).map(|listed| listed.id)
    }

    pub fn is_running(self) -> bool {
        Self::of(self.pid) == Some(self)
    }

    /// When it started, by a wall clock that is set so.
    pub(crate) fn started(self, clock: ClockSetting) -> Timestamp {
        after(clock.booted, duration_of(self.start_ticks))
    }
}

fn duration_of(ticks: u64) -> Duration {
    let per_second = sysconf(SysconfVar::CLK_TCK).ok().flatten().unwrap_or(100);
    Duration::from_millis(ticks.saturating_mul(1000) / per_second as u64)
}

/// How much work a process has done. The totals include the children that it has reaped.
#[derive(Clone, Copy, Default)]
pub struct Effort {
    pub cpu: Duration,
    /// The bytes that it has read and written, or zero if we may not look.
    pub bytes: u64,
    /// At this moment it is running, or waiting for a core or a disk.
    pub is_active: bool,
}

impl Effort {
    pub fn of(pid: Pid) -> Option<Self> {
        let listed = Listed::running(pid)?;
        let io = text(pid, "io").unwrap_or_default();
        let counts = ["rchar", "wchar"].map(|heading| field(&io, heading)?.parse::<u64>().ok());
        Some(Self {
            cpu: duration_of(listed.cpu_ticks),
            bytes: counts.into_iter().flatten().sum(),
            is_active: matches!(listed.state, 'R' | 'D'),
        })
    }
}

/// Says who a running process is. A thread's ID stands for its process.
pub fn identify(pid: Pid) -> Option<Identity> {
    let status = text(pid, "status")?;
    let owner = Uid(field(&status, "Uid")?.split_whitespace().next()?.parse().ok()?);
    let process = field(&status, "Tgid")?.parse().ok()?;
    let (listed, name) = Listed::with_name(process).filter(|(listed, _)| !listed.has_ended)?;
    Some(Identity { id: listed.id, owner, name, started: listed.id.started(ClockSetting::now()) })
}

pub fn is_stopped(pid: Pid) -> bool {
    Listed::of(pid).is_some_and(|listed| listed.state == 'T')
}

/// Whether `detach::start` made the process under this name. A program that merely has the name
/// got it through exec, and the processes that it forks take signals.
pub(crate) fn is_detached_as(pid: Pid, name: &[u8]) -> bool {
    Listed::with_name(pid).is_some_and(|(listed, its)| its.as_bytes() == name && listed.is_copy)
        && is_in_mask(pid, "SigBlk", Signal::TERM)
}

fn pids() -> impl Iterator<Item = Pid> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// Lists every process that /proc shows.
pub fn all() -> Vec<Listed> {
    pids().filter_map(Listed::of).collect()
}

/// Lists the process itself, its parent, and so on up to init.
pub fn lineage(pid: Pid) -> impl Iterator<Item = ProcessId> {
    let ancestors = std::iter::successors(Listed::of(pid), |child| Listed::of(child.parent));
    ancestors.map(|listed| listed.id).take(1024)
}

/// Lists the processes of this name whose real uid is root's.
pub fn roots_named(name: &str) -> Vec<ProcessId> {
    let named = pids().filter(|pid| has_name(*pid, name.as_bytes()));
    named.filter_map(identify).filter(|found| found.owner.is_root()).map(|found| found.id).collect()
}
