//! The state that we were started in, captured before Rust's runtime changes it.
//! That runtime ignores SIGPIPE, and opens /dev/null over any of descriptors 0 to 2 that are
//! closed.
#![allow(unsafe_code)]

use gpu_core::sys::Signal;
use std::mem::zeroed;
use std::sync::OnceLock;

pub struct Entry {
    /// We set these two signals' actions for ourselves. The others stay as they were.
    ignores_pipe: bool,
    ignores_chld: bool,
    blocked: libc::sigset_t,
    pub closed: [bool; 3],
}

static ENTRY: OnceLock<Entry> = OnceLock::new();

#[used]
// SAFETY: the section holds pointers to C functions, which the loader calls before `main`.
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn capture() {
        state();
    }
    capture
};

pub fn state() -> &'static Entry {
    ENTRY.get_or_init(|| {
        // SAFETY: these calls only query, into C structs for which all zeroes are valid.
        unsafe {
            let mut blocked = zeroed();
            libc::sigprocmask(libc::SIG_BLOCK, std::ptr::null(), &mut blocked);
            Entry {
                ignores_pipe: Signal::PIPE.is_ignored(),
                ignores_chld: Signal::CHLD.is_ignored(),
                blocked,
                closed: [0, 1, 2].map(|fd| libc::fcntl(fd, libc::F_GETFD) == -1),
            }
        }
    })
}

impl Entry {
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
