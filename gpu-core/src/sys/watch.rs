//! Hearing of changes in folders, through inotify.

use super::folder::Folder;
use super::wait;
use nix::sys::inotify::{AddWatchFlags as Flags, InitFlags, Inotify};
use std::os::fd::{AsFd, BorrowedFd};

pub(crate) enum FolderChange {
    Added(String),
    Removed(String),
    /// The file has been written to, or has had its mtime set.
    Content(String),
    /// The last descriptor of a file that was open for writing is being closed. Any lock on it
    /// goes a moment later.
    Closed(String),
    /// Changes were lost, or a folder itself has gone.
    Unknown,
}

pub(crate) struct FolderWatch(Option<Inotify>);

impl FolderWatch {
    /// Returns `None` if the user has no inotify instance left.
    pub(crate) fn new(folders: &[Folder]) -> Option<Self> {
        let inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK).ok()?;
        let flags = Flags::IN_MOVE
            | Flags::IN_CREATE
            | Flags::IN_DELETE
            | Flags::IN_MODIFY
            | Flags::IN_CLOSE_WRITE
            | Flags::IN_MOVE_SELF;
        for folder in folders {
            let path = super::file::path_of(&folder.handle);
            inotify.add_watch(path.as_str(), flags).ok()?;
        }
        Some(Self(Some(inotify)))
    }

    pub(crate) fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.0.as_ref().map(AsFd::as_fd)
    }

    /// Returns what has changed since the last call, or a good part of it if the changes never
    /// stop.
    pub(crate) fn changes(&self) -> Vec<FolderChange> {
        let batches = std::iter::from_fn(|| self.0.as_ref()?.read_events().ok()).take(64);
        let changes = batches.flatten().map(|event| {
            let Some(name) = event.name else { return FolderChange::Unknown };
            let name = name.to_string_lossy().into_owned();
            if event.mask.contains(Flags::IN_MODIFY) {
                FolderChange::Content(name)
            } else if event.mask.contains(Flags::IN_CLOSE_WRITE) {
                FolderChange::Closed(name)
            } else if event.mask.intersects(Flags::IN_CREATE | Flags::IN_MOVED_TO) {
                FolderChange::Added(name)
            } else {
                FolderChange::Removed(name)
            }
        });
        changes.collect()
    }
}

impl Drop for FolderWatch {
    fn drop(&mut self) {
        // Closing an inotify descriptor waits on the kernel for several milliseconds, which must
        // not delay a job.
        let inotify = self.0.take();
        let _ = wait::background(move || drop(inotify));
    }
}
