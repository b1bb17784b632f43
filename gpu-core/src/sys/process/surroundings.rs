//! What a process was started with, and what confines it.

use super::status_numbers;
use crate::sys::Pid;
use procfs::process::Process;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

/// Returns how many PID namespaces the process is in, or 0 if that cannot be read.
pub fn namespace_depth(pid: Pid) -> usize {
    status_numbers(pid, "NSpid").map_or(0, |pids| pids.len())
}

/// Returns the text of /proc/PID/cgroup, or none if that cannot be read.
pub fn cgroups(pid: Pid) -> String {
    fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default()
}

pub fn command_line(pid: Pid) -> Option<String> {
    Some(Process::new(i32::try_from(pid.0).ok()?).ok()?.cmdline().ok()?.join(" "))
}

pub fn working_folder(pid: Pid) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{pid}/cwd")).ok()
}

/// Returns the name by which the process's program was called, without its folder or the dash of a
/// login shell. For a script that is its interpreter, where the kernel's name is the script's own.
pub fn program_name(pid: Pid) -> Option<String> {
    let words = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
    let program = String::from_utf8_lossy(words.split(|byte| *byte == 0).next()?);
    Some(program.rsplit('/').next()?.trim_start_matches('-').to_owned())
}

/// Returns the inode of this process's PID namespace.
pub(crate) fn pid_namespace() -> Option<u64> {
    fs::metadata("/proc/self/ns/pid").ok().map(|namespace| namespace.ino())
}

pub(crate) fn in_host_pid_namespace() -> bool {
    const PROC_PID_INIT_INO: u64 = 0xEFFF_FFFC;
    pid_namespace() == Some(PROC_PID_INIT_INO)
}

/// Returns what limits this process's view of devices and other processes: its namespaces, cgroups
/// and groups.
pub(crate) fn own_confinement() -> impl std::fmt::Debug {
    let namespace = |kind| fs::metadata(format!("/proc/self/ns/{kind}")).map(|it| it.ino()).ok();
    let groups = nix::unistd::getgroups().unwrap_or_default();
    let groups: Vec<u32> =
        groups.into_iter().chain([nix::unistd::getegid()]).map(u32::from).collect();
    (["pid", "mnt", "user"].map(namespace), cgroups(Pid::this()), groups)
}

/// Returns the variables that a process was started with, if we may read them.
pub fn environment(pid: Pid) -> Vec<(OsString, OsString)> {
    let variables =
        i32::try_from(pid.0).ok().and_then(|pid| Process::new(pid).ok()?.environ().ok());
    variables.into_iter().flatten().collect()
}
