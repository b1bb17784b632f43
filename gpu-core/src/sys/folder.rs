//! A sticky, world-writable folder, used only through its descriptor.
//!
//! Any user can put anything in such a folder. So names are opened relative to the folder's
//! descriptor, without following links or blocking, and what was opened is checked afterwards. A
//! new file is written under a private draft name, locked, and only then renamed. Others therefore
//! see it whole and locked, or not at all.

use super::{Uid, file, lock};
use crate::model::Location;
use anyhow::{Result, anyhow};
use jiff::Timestamp;
use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, open, openat, renameat};
use nix::sys::stat::{Mode, fstatat, umask};
use nix::unistd::{UnlinkatFlags, mkdir, unlinkat};
use rustix::fs::RawDir;
use std::fs::File;
use std::io::{self, ErrorKind, Seek, Write};
use std::mem::MaybeUninit;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The prefix of a file that is still being written.
pub(crate) const DRAFT: &str = "new.";
/// How often a file is written before we conclude that its folder has gone.
const MOST_DRAFTS: usize = 8;
pub(super) const PRIVATE: Mode = Mode::from_bits_retain(0o600);

pub(crate) struct Folder {
    pub path: PathBuf,
    pub handle: File,
}

impl Location {
    /// Returns the folders that exist, the one to write in first.
    pub(crate) fn existing(&self) -> Result<Vec<Folder>> {
        match self {
            Self::Given(path) => Ok(Folder::open(path, true)?.into_iter().collect()),
            Self::Default { system, public } => {
                let system = Folder::of_root(system)?;
                // Anybody can spoil the public path, which must not matter once root's folder is there.
                let public = match Folder::open(public.as_ref(), false) {
                    Err(_) if system.is_some() => None,
                    opened => opened?,
                };
                Ok(system.into_iter().chain(public).collect())
            }
        }
    }

    /// The path of the folder to write in, which need not exist yet.
    pub fn path(&self) -> PathBuf {
        match self {
            Self::Given(path) => path.clone(),
            Self::Default { system, .. } if matches!(Folder::of_root(system), Ok(Some(_))) => {
                system.into()
            }
            Self::Default { public, .. } => public.into(),
        }
    }

    /// Returns the folder to write in, and makes it if need be.
    pub(crate) fn home(&self) -> Result<Folder> {
        match self {
            Self::Given(path) => Folder::make(path, true),
            Self::Default { system, public } => {
                Folder::of_root(system)?.map_or_else(|| Folder::make(public.as_ref(), false), Ok)
            }
        }
    }
}

impl Folder {
    /// Returns `None` if there is no such folder. A link is followed only where a person named the
    /// path: anybody could plant one in /tmp.
    pub(crate) fn open(path: &Path, follow: bool) -> Result<Option<Self>> {
        let flags = OFlag::O_DIRECTORY
            | OFlag::O_CLOEXEC
            | if follow { OFlag::empty() } else { OFlag::O_NOFOLLOW };
        match open(path, flags, Mode::empty()) {
            Ok(fd) => Ok(Some(Self { path: path.into(), handle: fd.into() })),
            Err(Errno::ENOENT) => Ok(None),
            Err(errno) => Err(trouble(path, &errno.into())),
        }
    }

    fn of_root(path: &str) -> Result<Option<Self>> {
        Ok(Self::open(path.as_ref(), true)?.filter(|folder| folder.owner().is_root()))
    }

    pub(crate) fn make(path: &Path, follow: bool) -> Result<Self> {
        if let Some(folder) = Self::open(path, follow)? {
            return Ok(folder);
        }
        // With mkdir and then chmod, a kill in between would lock everybody else out.
        let usual = umask(Mode::empty());
        let made = mkdir(path, Mode::from_bits_retain(0o1777));
        umask(usual);
        Self::open(path, follow)?
            .ok_or_else(|| trouble(path, &made.err().unwrap_or(Errno::ENOENT).into()))
    }

    pub(crate) fn owner(&self) -> Uid {
        self.handle.metadata().map(|metadata| Uid(metadata.uid())).unwrap_or_default()
    }

    pub(crate) fn names(&self) -> Result<Vec<String>> {
        self.names_starting("")
    }

    pub(crate) fn names_starting(&self, prefix: &str) -> Result<Vec<String>> {
        let mut names = Vec::new();
        self.each_name(|name| names.extend(name.starts_with(prefix).then(|| name.into())))?;
        Ok(names)
    }

    /// Visits each name that is not hidden. It allocates nothing, since a waiter would keep the
    /// heap that one long listing made it grow.
    pub(crate) fn each_name(&self, mut visit: impl FnMut(&str)) -> Result<()> {
        (&self.handle).rewind().map_err(|error| self.trouble(&error))?;
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut entries = RawDir::new(&self.handle, &mut buffer);
        loop {
            let entry = match entries.next() {
                // The error means that the folder has been removed.
                None | Some(Err(rustix::io::Errno::NOENT)) => return Ok(()),
                Some(entry) => entry.map_err(|errno| self.trouble(&errno.into()))?,
            };
            if let Ok(name) = entry.file_name().to_str()
                && !name.starts_with('.')
            {
                visit(name);
            }
        }
    }

    pub(crate) fn file(&self, name: &str) -> Result<Option<File>> {
        file::open_untrusted(&self.handle, name).map_err(|error| self.trouble(&error))
    }

    /// Opens or makes a file to append to, unless the name leads to anything but a plain file of our own.
    pub(crate) fn open_own(&self, name: &str) -> Option<File> {
        let flags = OFlag::O_RDWR
            | OFlag::O_APPEND
            | OFlag::O_NOFOLLOW
            | OFlag::O_NONBLOCK
            | OFlag::O_CLOEXEC;
        let open = |more| openat(&self.handle, name, flags | more, PRIVATE).map(File::from);
        // What O_CREAT alone does with another's file depends on fs.protected_regular, so we avoid
        // it. The third try is for when another process of ours has just made the file.
        let file = open(OFlag::empty())
            .or_else(|_| open(OFlag::O_CREAT | OFlag::O_EXCL))
            .or_else(|_| open(OFlag::empty()))
            .ok()?;
        let found = file.metadata().ok()?;
        if !found.is_file() || found.uid() != Uid::effective().0 || found.nlink() != 1 {
            return None;
        }
        if found.len() == 0 {
            file::set_mode(&file, 0o644).ok()?;
        }
        Some(file)
    }

    /// Opens or makes a file to append to, in a folder that only we can write in.
    pub(crate) fn open_private(&self, name: &str) -> io::Result<File> {
        let flags = OFlag::O_RDWR | OFlag::O_APPEND | OFlag::O_CREAT | OFlag::O_CLOEXEC;
        Ok(openat(&self.handle, name, flags | OFlag::O_NOFOLLOW, PRIVATE)?.into())
    }

    /// Returns the owner and mtime of an entry, without opening it.
    pub(crate) fn stat(&self, name: &str) -> Option<(Uid, Timestamp)> {
        let stat = fstatat(&self.handle, name, AtFlags::AT_SYMLINK_NOFOLLOW).ok()?;
        Some((Uid(stat.st_uid), Timestamp::new(stat.st_mtime, stat.st_mtime_nsec as i32).ok()?))
    }

    /// Makes a file appear under `name` whole, locked and with its final owner.
    pub(crate) fn publish(
        &self,
        name: &str,
        content: &[u8],
        owner: Uid,
        mode: u32,
    ) -> Result<File> {
        let mut drafts = 1;
        loop {
            let draft = format!("{DRAFT}{:016x}", fastrand::u64(..));
            let written = self.write_draft(&draft, content, owner, mode);
            let error = match written.and_then(|file| self.rename(&draft, name).map(|()| file)) {
                Ok(file) => return Ok(file),
                Err(error) => error,
            };
            self.remove(&draft);
            // A draft that is not locked yet looks abandoned if we are stopped for long, or if the
            // clock steps forward. A sweep then tests its lock and removes it, so we write another.
            let was_swept = matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::NotFound);
            if !was_swept || drafts == MOST_DRAFTS {
                return Err(self.trouble(&error));
            }
            drafts += 1;
        }
    }

    fn write_draft(&self, draft: &str, content: &[u8], owner: Uid, mode: u32) -> io::Result<File> {
        // The file is private at first, so that nobody else can take the lock before we do.
        let flags = OFlag::O_RDWR | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        let mut file = File::from(openat(&self.handle, draft, flags, PRIVATE)?);
        lock::take(&file)?;
        file.write_all(content)?;
        file::hand_over(&file, owner, mode)?;
        Ok(file)
    }

    pub(crate) fn rename(&self, name: &str, new_name: &str) -> io::Result<()> {
        Ok(renameat(&self.handle, name, &self.handle, new_name)?)
    }

    /// Removes an entry, and returns whether this call was the one that removed it.
    pub(crate) fn remove(&self, name: &str) -> bool {
        unlinkat(&self.handle, name, UnlinkatFlags::NoRemoveDir).is_ok()
    }

    pub(crate) fn trouble(&self, error: &io::Error) -> anyhow::Error {
        trouble(&self.path, error)
    }
}

/// The one trouble with a folder that tends to pass by itself, and so is worth waiting out.
#[derive(Debug)]
pub(crate) struct DiskFull(String);

impl std::fmt::Display for DiskFull {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "cannot write in {}: its disk is full; free some space there", self.0)
    }
}

fn trouble(path: &Path, error: &io::Error) -> anyhow::Error {
    use io::ErrorKind::*;
    let path = path.display();
    match error.kind() {
        PermissionDenied => {
            anyhow!("cannot use {path}: not writable; ask root for `install -d -m 1777 {path}`")
        }
        StorageFull | QuotaExceeded => anyhow!(DiskFull(path.to_string())),
        NotADirectory => {
            anyhow!("cannot use {path}: not a folder; ask its owner or root to remove it")
        }
        NotFound => {
            anyhow!("cannot use {path}: no such folder; make it with `install -d -m 1777 {path}`")
        }
        _ => anyhow!("cannot use {path}: {error}; mend that, or choose another folder"),
    }
}
