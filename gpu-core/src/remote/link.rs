//! What a tool that runs for a caller on another host knows of that caller.

use super::wire::{Call, Note, Offer};
use crate::sys::wait::{Deadline, is_readable};
use std::ffi::{OsStr, OsString};
use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

/// A caller that is stopped or cut off must not keep a GPU from others for longer.
const ANSWER_WITHIN: Duration = Duration::from_secs(10);

/// These belong to a host or a login, and so stay as that host has them.
const OF_THE_HOST: [&str; 9] = [
    "DISPLAY",
    "XAUTHORITY",
    "HOSTNAME",
    "XDG_RUNTIME_DIR",
    "DBUS_SESSION_BUS_ADDRESS",
    "KRB5CCNAME",
    "TMUX",
    "STY",
    "TMUX_PANE",
];
const PREFIXES_OF_THE_HOST: [&str; 4] = ["GPU_", "SSH_", "XDG_SESSION_", "SLURM_"];

/// Like stdin, it is the process's own, and is there from the start or not at all.
static LINK: OnceLock<CallerLink> = OnceLock::new();

pub struct CallerLink {
    pub call: Call,
    /// The agent writes one byte on it to say go, and shuts it when the caller has gone.
    socket: UnixStream,
    is_chosen: AtomicBool,
    is_let_go: AtomicBool,
}

pub fn caller() -> Option<&'static CallerLink> {
    LINK.get()
}

/// The command line, wherever it was typed.
pub fn words() -> Vec<OsString> {
    caller().map_or_else(|| std::env::args_os().collect(), |link| link.call.words.clone())
}

pub(super) fn establish(call: Call, socket: UnixStream) {
    let _ = LINK.set(CallerLink { call, socket, is_chosen: false.into(), is_let_go: false.into() });
}

pub(super) fn is_of_the_host(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    OF_THE_HOST.contains(&&*name)
        || PREFIXES_OF_THE_HOST.iter().any(|prefix| name.starts_with(prefix))
        || name.ends_with("_VISIBLE_DEVICES")
}

impl CallerLink {
    pub fn tell(&self, note: &Note) {
        if let Ok(line) = serde_json::to_vec(note) {
            let _ = (&self.socket).write_all(&[&line[..], b"\n"].concat());
        }
    }

    /// Whether the job is to be this host's. Once it is, the caller is not asked again.
    pub fn accepts(&self, offer: Offer) -> bool {
        if !self.is_chosen() {
            self.tell(&Note::Offer(offer));
            let says_go = is_readable(self.socket.as_fd(), Deadline::after(ANSWER_WITHIN))
                && matches!((&self.socket).read(&mut [0]), Ok(1));
            if !says_go {
                // A late answer must not be taken for that to another offer.
                let _ = self.socket.shutdown(std::net::Shutdown::Both);
            }
            self.is_chosen.store(says_go, Relaxed);
        }
        self.is_chosen()
    }

    pub fn is_chosen(&self) -> bool {
        self.is_chosen.load(Relaxed)
    }

    /// From now on the job does not depend on its caller.
    pub fn let_go(&self) {
        self.is_let_go.store(true, Relaxed);
    }

    /// Readable once the caller has gone.
    pub fn hang_up(&self) -> Option<BorrowedFd<'_>> {
        (!self.is_let_go.load(Relaxed)).then(|| self.socket.as_fd())
    }

    pub fn has_gone(&self) -> bool {
        self.hang_up().is_some_and(|fd| is_readable(fd, Deadline::after(Duration::ZERO)))
    }

    /// The caller's variables, with this host's in place of those that belong to a host.
    pub fn variables(&self) -> Vec<(OsString, OsString)> {
        let callers = self.call.job.iter().flat_map(|job| job.variables.clone());
        callers.chain(std::env::vars_os().filter(|(name, _)| is_of_the_host(name))).collect()
    }
}
