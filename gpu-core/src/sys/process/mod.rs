//! Other processes, seen through /proc and named so that a reused PID is never mistaken.

mod children;
mod effort;
mod files;
mod handle;
mod surroundings;
mod table;

pub use crate::model::{Identity, ProcessId};
pub use children::{
    ChildEvent, children_of, has_children, kill_child, next_child_event, own_children,
    wait_for_child,
};
pub(crate) use children::{of_child, reap, reap_ended};
pub use effort::Effort;
pub(crate) use files::{has_locked, stdin_of};
pub use files::{has_open, open_file_names, pipe_at};
pub use handle::Handle;
pub use surroundings::{
    cgroups, command_line, environment, namespace_depth, program_name, working_folder,
};
pub(crate) use surroundings::{in_host_pid_namespace, own_confinement, pid_namespace};
pub use table::{Listed, all, all_with_parents, lineage, roots_named};

use super::{Pid, Signal, Uid};
use crate::model::{ClockSetting, after};
use jiff::Timestamp;
use procfs::process::Stat;
use std::fs;
use std::time::Duration;

fn stat(pid: Pid) -> Option<Stat> {
    use procfs::FromRead;
    Stat::from_file(format!("/proc/{pid}/stat")).ok()
}

/// A main thread that has exited shows as a zombie while the other threads run on.
fn has_ended(stat: &Stat) -> bool {
    matches!(stat.state, 'Z' | 'X') && stat.num_threads <= 1
}

fn running(pid: Pid) -> Option<Stat> {
    stat(pid).filter(|stat| !has_ended(stat))
}

impl ProcessId {
    pub fn of(pid: Pid) -> Option<Self> {
        running(pid).map(|stat| Self { pid, start_ticks: stat.starttime })
    }

    pub fn is_running(self) -> bool {
        Self::of(self.pid) == Some(self)
    }

    /// When it started, by a wall clock that is set so.
    pub(crate) fn started(self, clock: ClockSetting) -> Timestamp {
        let millis = self.start_ticks.saturating_mul(1000) / procfs::ticks_per_second();
        after(clock.booted, Duration::from_millis(millis))
    }
}

/// Returns one line of /proc/PID/status, without its heading. The file is read as bytes, since
/// procfs's parser gives up on a process whose name is not UTF-8.
fn status_line(pid: Pid, field: &str) -> Option<String> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let line = status.split('\n').find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    Some(line.to_owned())
}

/// Returns the numbers on one line of /proc/PID/status, such as `Uid` or `Groups`.
pub fn status_numbers(pid: Pid, field: &str) -> Option<Vec<u32>> {
    status_line(pid, field)?.split_whitespace().map(|number| number.parse().ok()).collect()
}

pub fn identify(pid: Pid) -> Option<Identity> {
    let stat = running(pid)?;
    let owner = Uid(*status_numbers(pid, "Uid")?.first()?);
    let id = ProcessId { pid, start_ticks: stat.starttime };
    Some(Identity { id, owner, name: stat.comm, started: id.started(ClockSetting::now()) })
}

pub fn is_stopped(pid: Pid) -> bool {
    stat(pid).is_some_and(|stat| stat.state == 'T')
}

pub fn ignores(pid: Pid, signal: Signal) -> bool {
    is_in_mask(pid, "SigIgn", signal)
}

/// Whether the process has a handler for the signal.
pub fn catches(pid: Pid, signal: Signal) -> bool {
    is_in_mask(pid, "SigCgt", signal)
}

fn is_in_mask(pid: Pid, field: &str, signal: Signal) -> bool {
    let mask = status_line(pid, field).and_then(|hex| u128::from_str_radix(hex.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal.number() - 1) & 1 == 1)
}

/// Whether `detach::start` made the process under this name. A program that merely has the name
/// got it through exec, and the processes that it forks take signals.
pub(crate) fn is_detached_as(pid: Pid, name: &[u8]) -> bool {
    has_name(pid, name)
        && Listed::of(pid).is_some_and(|it| it.is_copy)
        && is_in_mask(pid, "SigBlk", Signal::TERM)
}

pub fn has_name(pid: Pid, name: &[u8]) -> bool {
    fs::read(format!("/proc/{pid}/comm")).is_ok_and(|comm| comm.trim_ascii_end() == name)
}
