//! The operating system. Nothing here knows of GPUs.
//!
//! Calls go through nix. rustix is used only here, and only for what nix lacks: pidfds, real-time
//! signals, a few ioctls, getrandom, memfds, the thread's name, and listing a folder without
//! allocating.

pub mod clock;
pub mod command;
pub(crate) mod detach;
pub(crate) mod fifo;
pub mod file;
pub(crate) mod folder;
pub mod fork;
pub(crate) mod json_lines;
mod last_words;
pub mod lock;
mod pid;
pub mod process;
pub(crate) mod rlimit;
pub mod screen;
pub mod signal;
pub(crate) mod socket;
pub mod terminal;
pub mod user;
pub mod wait;
pub(crate) mod watch;

pub use crate::model::{Pid, Uid, text};
pub use detach::{Leaves, die_with_parent, leave, outlive_parent};
pub use fifo::has_unread;
pub use last_words::LastWords;
pub use signal::Signal;

use std::sync::OnceLock;

// With the unwinder linked in, no launch has to find, map and start libgcc_s.
#[cfg(target_env = "gnu")]
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
#[link(name = "gcc", kind = "static", modifiers = "-bundle")]
#[allow(unsafe_code, clippy::duplicated_attributes)]
unsafe extern "C" {}

impl Uid {
    pub fn effective() -> Self {
        // No tool changes its user.
        static OURS: OnceLock<Uid> = OnceLock::new();
        *OURS.get_or_init(|| Self(nix::unistd::geteuid().as_raw()))
    }
}

/// Seeds the generator of names from the kernel. Its default seed comes from the clock, which
/// another process could share or guess.
pub(crate) fn seed_random_names() {
    let mut seed = [0; 8];
    let _ = rustix::rand::getrandom(&mut seed, rustix::rand::GetRandomFlags::NONBLOCK);
    fastrand::seed(u64::from_ne_bytes(seed) ^ fastrand::u64(..) ^ u64::from(std::process::id()));
}

pub fn host_name() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned()
}

/// The cores that this process may run on. `None` on a host that has more than a mask can hold.
pub(crate) fn allowed_cpus() -> Option<crate::model::Cpus> {
    use nix::sched::{CpuSet, sched_getaffinity};
    let mask = sched_getaffinity(nix::unistd::Pid::from_raw(0)).ok()?;
    let cpus = (0..CpuSet::count()).filter(|cpu| mask.is_set(*cpu) == Ok(true));
    Some(crate::model::Cpus(cpus.map(|cpu| cpu as u16).collect()))
}

/// Gives freed memory back to the system. A waiter that has once read a long queue would otherwise
/// keep that much heap for as long as it waits.
#[allow(unsafe_code)]
pub(crate) fn return_free_memory() {
    // SAFETY: it touches only memory that the allocator knows to be free.
    unsafe { libc::malloc_trim(0) };
}

/// Draws the ID of a new request or claim.
pub fn new_id() -> crate::model::ClaimId {
    crate::model::ClaimId::from_random(fastrand::u64(..))
}
