//! The files that a process has open.

use super::status::live_folder;
use crate::sys::Pid;
use std::ffi::OsString;
use std::os::fd::RawFd;
use std::{fs, io};

/// Lists each descriptor's number, and the name of its file without the folder.
fn open_files(pid: Pid) -> io::Result<impl Iterator<Item = (OsString, String)>> {
    Ok(fs::read_dir(format!("/proc/{}/fd", live_folder(pid)))?.flatten().filter_map(|fd| {
        let name = fs::read_link(fd.path()).ok()?.file_name()?.to_string_lossy().into_owned();
        Some((fd.file_name(), name))
    }))
}

/// Lists the names of the files that the process has open, or none if we may not look.
pub fn open_file_names(pid: Pid) -> Vec<String> {
    open_files(pid).into_iter().flatten().map(|(_, name)| name).collect()
}

/// Whether the process has a file open whose name starts with `prefix`.
pub fn has_open(pid: Pid, prefix: &str) -> io::Result<bool> {
    Ok(open_files(pid)?.any(|(_, name)| name.starts_with(prefix)))
}

/// Closes those of our own descriptors whose files have names that start with `prefix`. They must
/// all be inherited ones, which no value in this program owns.
pub(crate) fn close_inherited(prefix: &str) {
    let files: Vec<_> = open_files(Pid::this()).into_iter().flatten().collect();
    for (fd, _) in files.iter().filter(|(_, name)| name.starts_with(prefix)) {
        if let Some(fd) = fd.to_str().and_then(|fd| fd.parse::<RawFd>().ok()).filter(|fd| *fd > 2) {
            let _ = nix::unistd::close(fd);
        }
    }
}

/// Returns the inode of the pipe that is this descriptor of the process, if it is a pipe.
pub fn pipe_at(pid: Pid, fd: u8) -> Option<u64> {
    let target = fs::read_link(format!("/proc/{pid}/fd/{fd}")).ok()?;
    target.to_str()?.strip_prefix("pipe:[")?.strip_suffix(']')?.parse().ok()
}

/// Whether the process shares an exclusive lock on a file whose name ends with `suffix`.
/// The kernel shows a lock only for the descriptors that carry it.
pub(crate) fn has_locked(pid: Pid, suffix: &str) -> bool {
    open_files(pid).into_iter().flatten().any(|(fd, name)| {
        name.ends_with(suffix)
            && fs::read_to_string(format!("/proc/{}/fdinfo/{}", live_folder(pid), fd.display()))
                .is_ok_and(|info| info.contains(" WRITE "))
    })
}

/// Opens the file that is the stdin of one of our own user's processes.
pub(crate) fn stdin_of(pid: Pid) -> io::Result<fs::File> {
    use std::os::unix::fs::OpenOptionsExt;
    fs::File::options().read(true).custom_flags(libc::O_NONBLOCK).open(format!("/proc/{pid}/fd/0"))
}
