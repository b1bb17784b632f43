//! What a process was started with, what confines it, and what it does with signals.

use crate::sys::{Pid, Signal, file};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

/// Reads a file of the process's folder. Its name need not be UTF-8, and is in many of them.
pub(super) fn text(pid: Pid, name: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&file::read_proc(&format!("{pid}/{name}"))?).into_owned())
}

/// Returns the folder below /proc that shows the process's files and memory. Its own does not once
/// its main thread has exited, but that of any other thread does.
pub(super) fn live_folder(pid: Pid) -> String {
    if fs::read_link(format!("/proc/{pid}/exe")).is_err()
        && let Ok(threads) = fs::read_dir(format!("/proc/{pid}/task"))
        && let Some(last) = threads.flatten().last()
    {
        return format!("{pid}/task/{}", last.file_name().display());
    }
    pid.to_string()
}

/// Returns one line of a file such as `status`, without its heading.
pub(super) fn field<'a>(text: &'a str, heading: &str) -> Option<&'a str> {
    let line = text.split('\n').find_map(|line| line.strip_prefix(heading)?.strip_prefix(':'));
    line.map(str::trim)
}

/// Returns the numbers on one line of /proc/PID/status, such as `Uid` or `Groups`.
pub fn status_numbers(pid: Pid, heading: &str) -> Option<Vec<u32>> {
    let status = text(pid, "status")?;
    field(&status, heading)?.split_whitespace().map(|number| number.parse().ok()).collect()
}

pub fn ignores(pid: Pid, signal: Signal) -> bool {
    is_in_mask(pid, "SigIgn", signal)
}

/// Whether the process has a handler for the signal.
pub fn catches(pid: Pid, signal: Signal) -> bool {
    is_in_mask(pid, "SigCgt", signal)
}

pub(super) fn is_in_mask(pid: Pid, heading: &str, signal: Signal) -> bool {
    let status = text(pid, "status").unwrap_or_default();
    let mask = field(&status, heading).and_then(|hex| u128::from_str_radix(hex, 16).ok());
    mask.is_some_and(|mask| mask >> (signal.number() - 1) & 1 == 1)
}

pub fn has_name(pid: Pid, name: &[u8]) -> bool {
    text(pid, "comm").is_some_and(|comm| comm.trim_ascii_end().as_bytes() == name)
}

/// Returns how many PID namespaces the process is in, or 0 if that cannot be read.
pub fn namespace_depth(pid: Pid) -> usize {
    status_numbers(pid, "NSpid").map_or(0, |pids| pids.len())
}

/// Returns the text of /proc/PID/cgroup, or none if that cannot be read.
pub fn cgroups(pid: Pid) -> String {
    text(pid, "cgroup").unwrap_or_default()
}

pub fn command_line(pid: Pid) -> Option<String> {
    let words = text(pid, "cmdline")?;
    Some(words.split('\0').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" "))
}

pub fn working_folder(pid: Pid) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{pid}/cwd")).ok()
}

/// Returns the name by which the process's program was called, without its folder or the dash of a
/// login shell. For a script that is its interpreter, where the kernel's name is the script's own.
pub fn program_name(pid: Pid) -> Option<String> {
    let words = text(pid, "cmdline")?;
    let program = words.split('\0').next()?;
    Some(program.rsplit('/').next()?.trim_start_matches('-').to_owned())
}

/// Returns the variables that a process was started with, if we may read them.
pub fn environment(pid: Pid) -> Vec<(OsString, OsString)> {
    let bytes = file::read_proc(&format!("{}/environ", live_folder(pid))).unwrap_or_default();
    let variables = bytes.split(|byte| *byte == 0).filter_map(|entry| {
        let (name, value) = entry.split_at(entry.iter().position(|byte| *byte == b'=')?);
        Some((OsStr::from_bytes(name).into(), OsStr::from_bytes(&value[1..]).into()))
    });
    variables.collect()
}

/// Returns the inode of one of this process's namespaces.
fn namespace(kind: &str) -> Option<u64> {
    fs::metadata(format!("/proc/self/ns/{kind}")).ok().map(|namespace| namespace.ino())
}

pub(crate) fn pid_namespace() -> Option<u64> {
    namespace("pid")
}

pub(crate) fn in_host_pid_namespace() -> bool {
    const PROC_PID_INIT_INO: u64 = 0xEFFF_FFFC;
    pid_namespace() == Some(PROC_PID_INIT_INO)
}

/// Returns what limits this process's view of devices and other processes: its namespaces, cgroups
/// and groups.
pub(crate) fn own_confinement() -> impl std::fmt::Debug {
    // nix would first read the largest possible count from /proc.
    let groups = (rustix::process::getgroups(), nix::unistd::getegid());
    (["pid", "mnt", "user"].map(namespace), cgroups(Pid::this()), groups)
}
