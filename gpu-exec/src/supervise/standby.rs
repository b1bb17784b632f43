//! The link to the keeper that takes over if its supervisor is killed.
//!
//! The standby is forked with all that the supervisor knows at that moment. It then sleeps on a
//! pipe, down which comes what it must know of later events. The pipe closes only when the
//! supervisor is killed, since one that ends in the usual way kills its standby first.
//!
//! A signal is noted before it is sent. So a standby that takes over in the middle of an ending
//! never sends a process a second one, which could break off its checkpoint.

use super::termination::SignalTurn;
use crate::enforce::Arrivals;
use gpu_core::model::{Ending, Mib};
use gpu_core::sys::process::{self, ProcessId};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use serde::{Deserialize, Serialize};
use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Write};
use std::time::Duration;

#[derive(Serialize, Deserialize)]
pub enum StandbyNote {
    /// The GPUs have been read.
    Reading { peak: Option<Mib>, arrivals: Arrivals },
    /// The job is being ended.
    Termination { ending: Ending, grace: Option<Duration> },
    /// This process is about to get the signal.
    Signalled(ProcessId, SignalTurn),
}

/// Dropping this kills the standby.
pub struct Standby {
    pub id: ProcessId,
    /// We keep the end for reading too, so that a standby that has died costs us no SIGPIPE.
    pub pipe: (PipeReader, PipeWriter),
}

impl Standby {
    pub fn tell(&self, news: &StandbyNote) {
        let _ = (&self.pipe.1).write_all(format!("{}\n", serde_json::json!(news)).as_bytes());
    }
}

impl Drop for Standby {
    fn drop(&mut self) {
        // If somebody else killed it, its PID may be another child's by now.
        if self.id.is_running() {
            process::kill_child(self.id.pid);
        }
    }
}

/// Makes a pipe that does not hold up the supervisor if its standby is stopped.
pub fn pipe() -> io::Result<(PipeReader, PipeWriter)> {
    let (reader, writer) = io::pipe()?;
    fcntl(&writer, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok((reader, writer))
}

/// Gives the news as it comes, until the supervisor has died.
pub fn listen(pipe: &PipeReader) -> impl Iterator<Item = StandbyNote> {
    let lines = BufReader::new(pipe).lines().map_while(Result::ok);
    lines.filter_map(|line| serde_json::from_str(&line).ok())
}
