//! The state that we were started in, which the command is to get too.
#![allow(unsafe_code)]

use gpu_core::sys::Signal;
use std::mem::zeroed;
use std::sync::OnceLock;

pub struct StartState {
    /// We set these two signals' actions for ourselves. The others stay as they were.
    ignores_pipe: bool,
    ignores_chld: bool,
    blocked: libc::sigset_t,
    pub closed: [bool; 3],
}

static ENTRY: OnceLock<StartState> = OnceLock::new();

/// Notes the state, and then changes it as Rust's own start-up would: SIGPIPE is ignored, and
/// /dev/null takes the place of a closed stream, so that no file of ours becomes one.
pub fn begin() {
    for _ in state().closed.iter().filter(|is_closed| **is_closed) {
        // SAFETY: the path is a C string. An open lands on the lowest descriptor that is free.
        unsafe { libc::open(c"/dev/null".as_ptr(), libc::O_RDWR) };
    }
    // SAFETY: this installs no handler.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
}

pub fn state() -> &'static StartState {
    ENTRY.get_or_init(|| {
        // SAFETY: these calls only query, into C structs for which all zeroes are valid.
        unsafe {
            let mut blocked = zeroed();
            libc::sigprocmask(libc::SIG_BLOCK, std::ptr::null(), &mut blocked);
            StartState {
                ignores_pipe: Signal::PIPE.is_ignored(),
                ignores_chld: Signal::CHLD.is_ignored(),
                blocked,
                closed: [0, 1, 2].map(|fd| libc::fcntl(fd, libc::F_GETFD) == -1),
            }
        }
    })
}

impl StartState {
    pub fn restore_signal_mask(&self) {
        // SAFETY: the set is a valid one, and we install no handler that an unblocked signal runs.
        unsafe { libc::sigprocmask(libc::SIG_SETMASK, &self.blocked, std::ptr::null_mut()) };
    }

    pub fn ignores(&self, signal: Signal) -> bool {
        match signal {
            Signal::PIPE => self.ignores_pipe,
            Signal::CHLD => self.ignores_chld,
            other => other.is_ignored(),
        }
    }
}
