//! The operating system. Nothing here knows of GPUs.

pub(crate) mod clock;
pub mod command;
pub(crate) mod detach;
pub(crate) mod fifo;
pub mod file;
pub(crate) mod folder;
pub mod fork;
pub mod lock;
pub mod process;
pub(crate) mod socket;
pub mod user;
pub mod wait;
pub(crate) mod watch;

pub use crate::model::process::{Pid, Uid};
pub use crate::model::text;

impl Pid {
    pub fn this() -> Self {
        Self(std::process::id())
    }

    /// `None` for numbers that `kill` would take to mean a whole group.
    pub fn to_rustix(self) -> Option<rustix::process::Pid> {
        rustix::process::Pid::from_raw(i32::try_from(self.0).ok()?)
    }
}

impl Uid {
    pub fn effective() -> Self {
        Self(rustix::process::geteuid().as_raw())
    }
}

/// The default seed comes from the clock, which another process could share or guess.
pub(crate) fn seed_random_names() {
    let mut seed = [0; 8];
    let _ = rustix::rand::getrandom(&mut seed, rustix::rand::GetRandomFlags::NONBLOCK);
    fastrand::seed(u64::from_ne_bytes(seed) ^ fastrand::u64(..) ^ u64::from(std::process::id()));
}

pub fn host_name() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned()
}

/// Gives freed memory back to the system. A waiter that has once read a long queue would otherwise
/// keep that much heap for as long as it waits.
#[allow(unsafe_code)]
pub(crate) fn return_free_memory() {
    // SAFETY: it touches only memory that the allocator knows to be free.
    unsafe { libc::malloc_trim(0) };
}
