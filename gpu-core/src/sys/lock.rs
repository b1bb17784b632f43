//! flock(2) locks that last as long as the open file, in whichever processes share it.

use fd_lock::RwLock;
use std::fs::File;
use std::{io, mem};

/// Takes the exclusive lock, or fails with `WouldBlock`.
pub fn take(file: &File) -> io::Result<()> {
    // Dropping the guard would unlock a child's inherited copy too.
    RwLock::new(file).try_write().map(mem::forget)
}

pub fn take_shared(file: &File) -> io::Result<()> {
    RwLock::new(file).try_read().map(mem::forget)
}

/// Unlocks for every process that shares this open file.
pub fn release(file: &File) {
    drop(RwLock::new(file).try_write());
}

/// Whether anybody has the exclusive lock. The test takes a shared lock, so that two testers never
/// take each other for the owner.
pub fn is_held(file: &File) -> io::Result<bool> {
    match RwLock::new(file).try_read() {
        Ok(_) => Ok(false),
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(true),
        Err(error) => Err(error),
    }
}
