//! The state that we were started in, captured before Rust's runtime changes it.
//! That runtime ignores SIGPIPE, and opens /dev/null over any of descriptors 0 to 2 that are
//! closed.
#![allow(unsafe_code)]

use gpu_core::sys::Signal;
use std::mem::zeroed;
use std::sync::OnceLock;

pub struct Entry {
    /// Bit n − 1 is set if signal n was ignored.
    ignored: u64,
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
            let ignores = |signal: &i32| {
                let mut action: libc::sigaction = zeroed();
                libc::sigaction(*signal, std::ptr::null(), &mut action) == 0
                    && action.sa_sigaction == libc::SIG_IGN
            };
            let mut blocked = zeroed();
            libc::sigprocmask(libc::SIG_BLOCK, std::ptr::null(), &mut blocked);
            Entry {
                ignored: (1..=64).filter(ignores).map(|signal| 1 << (signal - 1)).sum(),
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
        (1..=64).contains(&signal.number()) && self.ignored >> (signal.number() - 1) & 1 == 1
    }
}
