//! Our own children: hearing of their ends, and reaping them.
//!
//! The waits are rustix's, because nix's lose the status of a child that a real-time signal ends.

use super::handle::Handle;
use super::status::text;
use super::table::{Listed, all};
use crate::model::{Ending, ProcessId};
use crate::sys::wait::{Deadline, is_readable};
use crate::sys::{Pid, Signal, file};
use rustix::process::{PidfdFlags, WaitOptions};
use std::fs;
use std::os::fd::AsFd;
use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub enum ChildEvent {
    Ended(Ending),
    Stopped(Signal),
}

/// Tells of a child that has ended or stopped, and reaps one that has ended. It never waits.
pub fn next_child_event() -> Option<(Pid, ChildEvent)> {
    let (pid, status) =
        rustix::process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED).ok()??;
    let event = if let Some(number) = status.stopping_signal() {
        ChildEvent::Stopped(Signal::from_number(number)?)
    } else if let Some(number) = status.terminating_signal() {
        ChildEvent::Ended(Signal::from_number(number)?.ending())
    } else {
        ChildEvent::Ended(Ending::Exited(status.exit_status()? as u8))
    };
    Some((Pid(pid.as_raw_pid() as u32), event))
}

/// Sleeps until the child has ended, and reaps it.
pub fn wait_for_child(child: Pid) {
    if let Some(pid) = child.to_rustix() {
        let _ = rustix::process::waitpid(Some(pid), WaitOptions::empty());
    }
}

/// Lists the children of our main thread, which is the one that inherits orphans.
pub fn own_children() -> Vec<Pid> {
    if let Some(list) = file::read_proc("thread-self/children") {
        return pids_in(&String::from_utf8_lossy(&list));
    }
    // A kernel that was built without CONFIG_PROC_CHILDREN has no such file.
    all().into_iter().filter(|it| it.parent == Pid::this()).map(|it| it.id.pid).collect()
}

/// Lists the children of all of a process's threads. Returns `None` if the process has gone, or if
/// the kernel keeps no such lists.
pub fn children_of(pid: Pid) -> Option<Vec<Pid>> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).ok()?.flatten();
    let files = threads.map(|thread| format!("task/{}/children", thread.file_name().display()));
    let lists: Vec<_> = files.filter_map(|file| text(pid, &file)).collect();
    (!lists.is_empty()).then(|| pids_in(&lists.join(" ")))
}

fn pids_in(list: &str) -> Vec<Pid> {
    list.split_whitespace().filter_map(|pid| pid.parse().ok()).collect()
}

/// Kills and reaps a child, but does not wait for one that is stuck in the kernel.
pub fn kill_child(child: Pid) {
    let Some(pid) = child.to_rustix() else { return };
    let unreaped = || matches!(rustix::process::waitpid(Some(pid), WaitOptions::NOHANG), Ok(None));
    if !unreaped() {
        return;
    }
    let pidfd = rustix::process::pidfd_open(pid, PidfdFlags::empty());
    child.signal_child(Signal::KILL);
    match pidfd {
        Ok(pidfd) => _ = is_readable(pidfd.as_fd(), Deadline::after(Duration::from_millis(250))),
        Err(_) => std::thread::sleep(Duration::from_millis(5)),
    }
    unreaped();
}

thread_local! {
    /// Children that had not ended when we lost interest in them.
    static UNREAPED: std::cell::RefCell<Vec<ProcessId>> = const { std::cell::RefCell::new(Vec::new()) };
}

/// Reaps a child once it has ended, if that is `within` this long. Otherwise a later call of
/// [`reap_ended`] does it.
pub(crate) fn reap(child: ProcessId, within: Duration) {
    if !within.is_zero() {
        Handle::open(child).map(|handle| handle.ends_by(Deadline::after(within)));
    }
    UNREAPED.with_borrow_mut(|children| children.push(child));
    reap_ended();
}

pub(crate) fn reap_ended() {
    // Somebody else may have reaped it, and its PID may be another child's by now.
    let is_there = |child: &ProcessId| Listed::of(child.pid).is_some_and(|it| it.id == *child);
    let runs_on = |child: &ProcessId| {
        matches!(rustix::process::waitpid(child.pid.to_rustix(), WaitOptions::NOHANG), Ok(None))
    };
    UNREAPED.with_borrow_mut(|children| children.retain(|child| is_there(child) && runs_on(child)));
}

/// Returns the ID of a child that has not been reaped, even if it has already ended.
pub(crate) fn of_child(pid: Pid) -> ProcessId {
    Listed::of(pid).map_or(ProcessId { pid, start_ticks: 0 }, |listed| listed.id)
}
