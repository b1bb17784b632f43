//! Other processes, seen through /proc and named so that a reused PID is never mistaken.

pub use crate::model::process::{Identity, ProcessId};

use super::wait::{Deadline, is_readable};
use super::{Pid, Uid};
use jiff::{SignedDuration, Timestamp};
use procfs::process::{Process, Stat};
use rustix::io::Errno;
use rustix::process::{PidfdFlags, Signal, WaitOptions};
use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;
use std::{fs, io};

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
}

/// The numbers on one line of /proc/PID/status, such as `Uid` or `Groups`.
/// Read as bytes: procfs's parser gives up on a process whose name is not UTF-8.
pub fn status_numbers(pid: Pid, field: &str) -> Option<Vec<u32>> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let line = status.split('\n').find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    line.split_whitespace().map(|number| number.parse().ok()).collect()
}

/// How many PID namespaces it is in, or 0 if that cannot be read.
pub fn namespace_depth(pid: Pid) -> usize {
    status_numbers(pid, "NSpid").map_or(0, |pids| pids.len())
}

/// The text of /proc/PID/cgroup, or none if that cannot be read.
pub fn cgroups(pid: Pid) -> String {
    fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default()
}

pub fn identify(pid: Pid) -> Option<Identity> {
    let stat = running(pid)?;
    let owner = Uid(*status_numbers(pid, "Uid")?.first()?);
    let uptime = nix::time::ClockId::CLOCK_BOOTTIME.now().ok()?;
    let born = Duration::from_millis(stat.starttime * 1000 / procfs::ticks_per_second());
    let age = SignedDuration::try_from(Duration::from(uptime).saturating_sub(born)).ok()?;
    let id = ProcessId { pid, start_ticks: stat.starttime };
    Some(Identity { id, owner, name: stat.comm, started: Timestamp::now() - age })
}

pub fn is_stopped(pid: Pid) -> bool {
    stat(pid).is_some_and(|stat| stat.state == 'T')
}

/// Whether the process ignores a signal, which must not be a real-time one.
pub fn ignores(pid: Pid, signal: Signal) -> bool {
    stat(pid).is_some_and(|stat| stat.sigignore >> (signal.as_raw() - 1) & 1 == 1)
}

/// The process itself, its parent, and so on up to init.
pub fn lineage(pid: Pid) -> impl Iterator<Item = ProcessId> {
    std::iter::successors(stat(pid), |child| stat(Pid(child.ppid as u32)))
        .map(|stat| ProcessId { pid: Pid(stat.pid as u32), start_ticks: stat.starttime })
        .take(1024)
}

/// A process's place in the process table.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Listed {
    pub id: ProcessId,
    pub parent: Pid,
    pub session: Pid,
    /// It only waits to be reaped.
    pub has_ended: bool,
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
        }
    }
}

/// Every process that /proc shows.
pub fn all() -> Vec<Listed> {
    let processes = procfs::process::all_processes().into_iter().flatten().flatten();
    processes.filter_map(|process| process.stat().ok()).map(Listed::from_stat).collect()
}

/// Every process that /proc shows, with its parent.
pub fn all_with_parents() -> Vec<(ProcessId, Pid)> {
    all().into_iter().map(|process| (process.id, process.parent)).collect()
}

/// The children of our main thread, which is the one that inherits orphans.
pub fn own_children() -> Vec<Pid> {
    match fs::read_to_string("/proc/thread-self/children") {
        Ok(list) => list.split_whitespace().filter_map(|pid| pid.parse().ok()).collect(),
        // A kernel built without CONFIG_PROC_CHILDREN.
        Err(_) => {
            let ours = all_with_parents().into_iter().filter(|(_, parent)| *parent == Pid::this());
            ours.map(|(id, _)| id.pid).collect()
        }
    }
}

/// Each descriptor's number, and the name of its file without the folder.
fn open_files(pid: Pid) -> io::Result<impl Iterator<Item = (OsString, String)>> {
    Ok(fs::read_dir(format!("/proc/{pid}/fd"))?.flatten().filter_map(|fd| {
        let name = fs::read_link(fd.path()).ok()?.file_name()?.to_string_lossy().into_owned();
        Some((fd.file_name(), name))
    }))
}

/// The names of the files that the process has open, or none if we may not look.
pub fn open_file_names(pid: Pid) -> Vec<String> {
    open_files(pid).into_iter().flatten().map(|(_, name)| name).collect()
}

/// Whether the process has a file open whose name starts with `prefix`.
pub fn has_open(pid: Pid, prefix: &str) -> io::Result<bool> {
    Ok(open_files(pid)?.any(|(_, name)| name.starts_with(prefix)))
}

/// Whether the process shares an exclusive lock on a file whose name ends with `suffix`.
/// The kernel shows a lock only for the descriptors that carry it.
pub(crate) fn has_locked(pid: Pid, suffix: &str) -> bool {
    open_files(pid).into_iter().flatten().any(|(fd, name)| {
        name.ends_with(suffix)
            && fs::read_to_string(format!("/proc/{pid}/fdinfo/{}", fd.display()))
                .is_ok_and(|info| info.contains(" WRITE "))
    })
}

pub fn command_line(pid: Pid) -> Option<String> {
    Some(Process::new(i32::try_from(pid.0).ok()?).ok()?.cmdline().ok()?.join(" "))
}

pub(crate) fn in_host_pid_namespace() -> bool {
    const PROC_PID_INIT_INO: u64 = 0xEFFF_FFFC;
    fs::metadata("/proc/self/ns/pid").is_ok_and(|namespace| namespace.ino() == PROC_PID_INIT_INO)
}

/// A hold on one process, through a pidfd where the kernel has them (Linux 5.3).
pub struct Handle {
    id: ProcessId,
    pidfd: Option<OwnedFd>,
}

impl Handle {
    /// `None` once the process has ended.
    pub fn open(id: ProcessId) -> Option<Self> {
        let pidfd = rustix::process::pidfd_open(id.pid.to_rustix()?, PidfdFlags::empty()).ok();
        // Checked after the open, so the pidfd is of this process and not of a successor.
        id.is_running().then_some(Self { id, pidfd })
    }

    pub fn id(&self) -> ProcessId {
        self.id
    }

    /// Readable once the process has ended. `None` on a kernel without pidfds.
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.pidfd.as_ref().map(AsFd::as_fd)
    }

    pub fn signal(&self, signal: Signal) -> Result<(), Errno> {
        match (&self.pidfd, self.id.pid.to_rustix()) {
            (Some(pidfd), _) => rustix::process::pidfd_send_signal(pidfd, signal),
            (None, Some(pid)) if self.id.is_running() => rustix::process::kill_process(pid, signal),
            (None, _) => Err(Errno::SRCH),
        }
    }

    pub(crate) fn kill(&self) {
        let _ = self.signal(Signal::KILL);
    }

    pub fn ends_by(&self, deadline: Deadline) -> bool {
        if let Some(pidfd) = &self.pidfd {
            return is_readable(pidfd.as_fd(), deadline);
        }
        while self.id.is_running() && !deadline.passed() {
            std::thread::sleep(Duration::from_millis(50));
        }
        !self.id.is_running()
    }
}

/// Kills and reaps a child, but does not wait for one that is stuck in the kernel.
pub(crate) fn kill_child(child: Pid) {
    let Some(pid) = child.to_rustix() else { return };
    let unreaped = || matches!(rustix::process::waitpid(Some(pid), WaitOptions::NOHANG), Ok(None));
    if !unreaped() {
        return;
    }
    let pidfd = rustix::process::pidfd_open(pid, PidfdFlags::empty());
    let _ = rustix::process::kill_process(pid, Signal::KILL);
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

/// Reaps a child once it has ended, which is at a later call of [`reap_ended`] if not `within`.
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

/// The ID of a child that has not been reaped, even if it has already ended.
pub(crate) fn of_child(pid: Pid) -> ProcessId {
    Listed::of(pid).map_or(ProcessId { pid, start_ticks: 0 }, |listed| listed.id)
}

pub(crate) fn has_name(pid: Pid, name: &std::ffi::CStr) -> bool {
    fs::read(format!("/proc/{pid}/comm")).is_ok_and(|comm| comm.trim_ascii_end() == name.to_bytes())
}

/// Opens the file that is the stdin of one of our own user's processes.
pub(crate) fn stdin_of(pid: Pid) -> io::Result<fs::File> {
    use std::os::unix::fs::OpenOptionsExt;
    fs::File::options().read(true).custom_flags(libc::O_NONBLOCK).open(format!("/proc/{pid}/fd/0"))
}

/// What limits this process's view of devices and other processes: its namespaces, cgroups and groups.
pub(crate) fn own_confinement() -> impl serde::Serialize {
    let namespace = |kind| fs::metadata(format!("/proc/self/ns/{kind}")).map(|it| it.ino()).ok();
    let groups = nix::unistd::getgroups().unwrap_or_default();
    let groups: Vec<u32> =
        groups.into_iter().chain([nix::unistd::getegid()]).map(u32::from).collect();
    (["pid", "mnt", "user"].map(namespace), cgroups(Pid::this()), groups)
}

/// The variables that a process was started with, if we may read them.
pub fn environment(pid: Pid) -> Vec<(OsString, OsString)> {
    let variables =
        i32::try_from(pid.0).ok().and_then(|pid| Process::new(pid).ok()?.environ().ok());
    variables.into_iter().flatten().collect()
}

/// The processes of this name whose real uid is root's.
pub fn roots_named(name: &str) -> Vec<ProcessId> {
    let pids = fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .map(Pid);
    let named = pids.filter(|pid| {
        fs::read(format!("/proc/{pid}/comm"))
            .is_ok_and(|comm| comm.trim_ascii_end() == name.as_bytes())
    });
    named.filter_map(identify).filter(|found| found.owner.is_root()).map(|found| found.id).collect()
}
