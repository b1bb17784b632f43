//! Reading files that somebody else may have put there.

use super::Uid;
use jiff::Timestamp;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl, openat};
use nix::sys::stat::Mode;
use std::fs::{File, Metadata};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

/// Opens a regular file of `folder` without following a link or waiting on a FIFO.
/// `None` means that there is no such file to be had; an error, that we could not find out.
pub fn open_untrusted(folder: impl AsFd, name: &str) -> io::Result<Option<File>> {
    let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
    match openat(folder, name, flags, Mode::empty()) {
        Ok(fd) => {
            let file = File::from(fd);
            Ok(file.metadata()?.is_file().then_some(file))
        }
        Err(Errno::ENOENT | Errno::ELOOP | Errno::EACCES | Errno::ENXIO | Errno::EAGAIN) => {
            Ok(None)
        }
        Err(errno) => Err(errno.into()),
    }
}

/// Reads to the end, or fails with `FileTooLarge` once past `limit` bytes.
pub fn read_capped(source: impl Read, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(2048);
    source.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > limit {
        let message = format!("larger than the limit of {} KiB", limit >> 10);
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
    }
    Ok(bytes)
}

/// Reads a file below /proc. `fs::read` would ask for its size, which is given as 0, and then read
/// it a few bytes at a time.
pub(super) fn read_proc(path: &str) -> Option<Vec<u8>> {
    read_capped(File::open(format!("/proc/{path}")).ok()?, 1 << 30).ok()
}

/// Reads a file that a person wrote. A FIFO without a writer reads as empty, and does not hang.
pub fn read_text(path: &Path, limit: usize) -> io::Result<String> {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    fcntl(&file, FcntlArg::F_SETFL(OFlag::empty()))?;
    Ok(super::text::decode(&read_capped(file, limit)?))
}

pub fn modified(metadata: &Metadata) -> Timestamp {
    let beyond = if metadata.mtime() < 0 { Timestamp::UNIX_EPOCH } else { Timestamp::MAX };
    Timestamp::new(metadata.mtime(), metadata.mtime_nsec() as i32).unwrap_or(beyond)
}

pub fn set_modified(file: &File, time: Timestamp) -> io::Result<()> {
    file.set_modified(time.try_into().map_err(io::Error::other)?)
}

/// Sets both of the times. Unlike [`set_modified`], this wakes nobody who watches the folder for
/// writes.
pub(crate) fn set_times(file: &File, time: Timestamp) -> io::Result<()> {
    let time = time.try_into().map_err(io::Error::other)?;
    file.set_times(std::fs::FileTimes::new().set_accessed(time).set_modified(time))
}

pub(crate) fn set_mode(file: &File, mode: u32) -> io::Result<()> {
    file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(mode))
}

/// Gives a file that we have made its final mode and owner.
pub(super) fn hand_over(file: &File, owner: Uid, mode: u32) -> io::Result<()> {
    set_mode(file, mode)?;
    if owner != Uid::effective() {
        std::os::unix::fs::fchown(file, Some(owner.0), None)?;
    }
    Ok(())
}

/// A path that leads to the same file, whatever has become of its name.
pub(crate) fn path_of(file: impl AsFd) -> String {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd())
}

pub(crate) fn reopen_to_write(file: &File) -> io::Result<File> {
    File::options().write(true).open(path_of(file))
}

/// Opens another process's file, if it is a plain one.
pub(crate) fn reopen_anothers(descriptor: &Path) -> Option<File> {
    // That process can swap the descriptor for a FIFO or a device at any moment. So we take hold
    // of the file without opening it, and open it only once we know what it is.
    let handle = File::options().read(true).custom_flags(libc::O_PATH).open(descriptor).ok()?;
    if !handle.metadata().ok()?.is_file() {
        return None;
    }
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path_of(&handle)).ok()
}

pub(crate) fn is_deleted(file: &File) -> bool {
    file.metadata().is_ok_and(|metadata| metadata.nlink() == 0)
}

/// Makes a file that lies on no disk. Its name shows only in /proc.
pub fn in_memory(name: &str) -> io::Result<File> {
    // nix would call glibc's wrapper, which came only in 2.27.
    Ok(rustix::fs::memfd_create(name, rustix::fs::MemfdFlags::CLOEXEC)?.into())
}

/// Appends a line in one write, so that writers never interleave. If the last writer was cut
/// short, its torn line does not swallow this one. The file must be open to read and append.
pub fn append_line(mut file: &File, line: &[u8]) -> io::Result<()> {
    let mut last = [b'\n'];
    if let Some(offset) = file.metadata()?.len().checked_sub(1) {
        file.read_at(&mut last, offset)?;
    }
    let gap: &[u8] = if last == [b'\n'] { b"" } else { b"\n" };
    file.write_all(&[gap, line, b"\n"].concat())
}
