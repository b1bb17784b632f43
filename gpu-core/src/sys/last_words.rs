//! Text for stdout that is printed only if this process is killed.
//!
//! No handler could do that for SIGKILL, so a child does. It stands outside our process group,
//! which timeout(1) and Ctrl-C signal whole, and waits for the end of a pipe that only we keep open.
//! A shell's `$(…)` waits for the text, since the child has a copy of stdout.

use super::{Pid, detach, process};
use std::fs::File;
use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::{AsFd, AsRawFd};

/// Dropping this takes the text back.
pub struct LastWords {
    child: Pid,
    _while_we_live: PipeWriter,
}

impl LastWords {
    #[allow(unsafe_code)]
    pub fn leave(text: &str) -> io::Result<Self> {
        let (mut pipe, _while_we_live) = io::pipe()?;
        let mut stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let keep = [pipe.as_raw_fd(), stdout.as_raw_fd()];
        let speak = || {
            detach::leave_working_folder();
            let _ = pipe.read(&mut [0]);
            let _ = stdout.write_all(text.as_bytes());
        };
        // SAFETY: the child takes no lock, and uses only the two descriptors that it keeps.
        let child =
            unsafe { detach::start(c"gpu-last-words", detach::Leaves::Session, &keep, speak) }?;
        Ok(Self { child, _while_we_live })
    }
}

impl Drop for LastWords {
    fn drop(&mut self) {
        process::kill_child(self.child);
    }
}
