//! The mark by which a job is cancelled.
//!
//! It is the owner's execute bit on the job's ticket or claim. The kernel lets only the owner and
//! root set that, so nobody else can forge it, and it needs no room on a full disk. The waiter or
//! wrapper finds the mark on its own file, and ends its own job.
//!
//! A waiter may be granted its claim at any moment. So whoever cancels marks the ticket first and
//! looks for a claim afterwards, and the waiter confirms its claim first and looks at its ticket
//! afterwards. At least one of them sees what the other did.

use super::claims::CONFIRMED;
use crate::sys::file;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;

const MARK: u32 = 0o100;

pub(crate) fn set(file: &File) -> io::Result<()> {
    // A ticket has the same mode as a claim that counts.
    file::set_mode(file, CONFIRMED | MARK)
}

pub(crate) fn is_set(file: &File) -> bool {
    file.metadata().is_ok_and(|metadata| metadata.mode() & MARK != 0)
}
