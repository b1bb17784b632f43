//! What every kind of file in the state folder has in common.

use super::format::LARGEST_FILE;
use crate::sys::folder::Folder;
use crate::sys::{Uid, fifo, file, lock};
use jiff::Timestamp;
use std::fs::{File, Metadata};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;

/// What one file turned out to be.
pub(crate) enum FileState<T> {
    Live(T),
    /// With its content, if that could be read.
    Dead(Option<T>),
    /// Gone, not a regular file, or perhaps live but not understood.
    Unreadable,
}

pub(super) struct Inspected {
    pub locked: bool,
    pub metadata: Metadata,
    /// Empty if the file is too large to be one of ours.
    pub content: Vec<u8>,
}

/// Leaves alone the file's offset, which a job's processes share.
pub(super) fn inspect(file: &File) -> io::Result<Inspected> {
    // The lock comes first: a lease is stamped before it is unlocked, so it is never missed.
    let locked = lock::is_held(file)?;
    let metadata = file.metadata()?;
    // A ticket may grow meanwhile, and one call must still get all of it.
    let mut content = vec![0; (metadata.len() as usize).min(LARGEST_FILE) + 4096];
    let length = file.read_at(&mut content, 0)?;
    content.truncate(if length <= LARGEST_FILE { length } else { 0 });
    Ok(Inspected { locked, metadata, content })
}

pub(super) fn is_unlocked(folder: &Folder, name: &str) -> bool {
    folder.file(name).ok().flatten().is_some_and(|file| matches!(lock::is_held(&file), Ok(false)))
}

pub(crate) fn may_remove(owner: Uid) -> bool {
    let us = Uid::effective();
    us == owner || us.is_root()
}

/// A named pipe that this process has made, and has open at both ends. Dropping it removes it.
pub(crate) struct OwnPipe {
    file: File,
    folder: Folder,
    name: String,
}

impl OwnPipe {
    pub(super) fn make(folder: Folder, name: String, owner: Uid, mode: u32) -> Option<Self> {
        let file = fifo::make(&folder, &name, owner, mode)?;
        Some(Self { file, folder, name })
    }

    pub(crate) fn fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    pub(crate) fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        [self.fd(), self.folder.handle.as_fd()]
    }

    pub(crate) fn is_deleted(&self) -> bool {
        file::is_deleted(&self.file)
    }

    pub(crate) fn stamp(&self) {
        let _ = file::set_times(&self.file, Timestamp::now());
    }

    pub(super) fn take_unread(&self) -> Vec<u8> {
        fifo::take_unread(&self.file)
    }
}

impl Drop for OwnPipe {
    fn drop(&mut self) {
        // Once somebody has deleted it, its name may be that of its successor.
        if !self.is_deleted() {
            self.folder.remove(&self.name);
        }
    }
}
