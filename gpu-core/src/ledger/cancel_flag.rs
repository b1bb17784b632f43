//! The mark by which a job is cancelled.
//!
//! It is a certain mode of the job's ticket or claim. The kernel lets only the owner and root set
//! that, so nobody else can forge it, and it needs no room on a full disk. The waiter or wrapper
//! finds the mark on its own file, and ends its own job.
//!
//! A waiter may be granted its claim at any moment. So whoever cancels marks the ticket first and
//! looks for a claim afterwards, and the waiter confirms its claim first and looks at its ticket
//! afterwards. At least one of them sees what the other did.

use crate::sys::{Uid, file};
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;

/// Others may execute the file while its group may not. Nobody wants that, so no `chmod -R` that is
/// meant to mend the state folder gives it. Older wrappers go by the owner's execute bit alone.
const MARKED: u32 = 0o745;

/// This is added if the job is not the caller's own, which only root can do.
const BY_ROOT: u32 = 0o1000;

pub(crate) fn set(file: &File) -> io::Result<()> {
    let is_own = file.metadata()?.uid() == Uid::effective().0;
    file::set_mode(file, if is_own { MARKED } else { MARKED | BY_ROOT })
}

pub(crate) fn is_set_by_root(file: &File) -> bool {
    file.metadata().is_ok_and(|metadata| metadata.mode() & 0o7777 == MARKED | BY_ROOT)
}

pub(crate) fn is_set(file: &File) -> bool {
    file.metadata().is_ok_and(|metadata| metadata.mode() & 0o7777 & !BY_ROOT == MARKED)
}
