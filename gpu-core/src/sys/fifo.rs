//! Named pipes in a shared folder. No call here blocks, whatever somebody has put there.

use super::Uid;
use super::folder::{Folder, PRIVATE};
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{FileTypeExt, MetadataExt};

fn open(folder: &Folder, name: &str, access: OFlag, owner: Uid) -> Option<File> {
    let flags = access | OFlag::O_NONBLOCK | OFlag::O_NOFOLLOW | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
    let file = File::from(openat(&folder.handle, name, flags, Mode::empty()).ok()?);
    let found = file.metadata().ok()?;
    // A second link could lead to a pipe that its owner made for another purpose.
    (found.file_type().is_fifo() && found.uid() == owner.0 && found.nlink() == 1).then_some(file)
}

/// Makes a pipe for `owner`, and opens both of its ends.
pub(crate) fn make(folder: &Folder, name: &str, owner: Uid, mode: u32) -> Option<File> {
    nix::unistd::mkfifoat(&folder.handle, name, PRIVATE).ok()?;
    let file = open(folder, name, OFlag::O_RDWR, Uid::effective())?;
    super::file::hand_over(&file, owner, mode).ok()?;
    Some(file)
}

/// Returns `None` unless it is a pipe of `owner` that somebody has open for reading.
pub(crate) fn open_to_write(folder: &Folder, name: &str, owner: Uid) -> Option<File> {
    open(folder, name, OFlag::O_WRONLY, owner)
}

/// Returns `None` unless it is an empty pipe of `owner` that somebody has open for writing. It
/// becomes readable when the last writer closes it.
pub(crate) fn open_while_written(folder: &Folder, name: &str, owner: Uid) -> Option<File> {
    let mut file = open(folder, name, OFlag::O_RDONLY, owner)?;
    let is_written = file.read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
    is_written.then_some(file)
}

/// Takes what lies in the pipe, up to as much as one holds.
pub(crate) fn take_unread(pipe: &File) -> Vec<u8> {
    let mut bytes = Vec::new();
    // The read ends with an error once the pipe is empty.
    let _ = pipe.take(1 << 16).read_to_end(&mut bytes);
    bytes
}

/// Whether anything lies in the pipe, at either of whose ends `file` may be.
pub fn has_unread(file: &File) -> io::Result<bool> {
    Ok(rustix::io::ioctl_fionread(file)? > 0)
}
