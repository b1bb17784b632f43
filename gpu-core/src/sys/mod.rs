//! The operating system. Nothing here knows of GPUs.

pub(crate) mod clock;
pub mod command;
pub mod file;
pub mod fork;
pub mod lock;
pub mod process;
pub mod text;
pub mod user;
pub mod wait;

use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Pid(pub u32);

impl Pid {
    pub fn this() -> Self {
        Self(std::process::id())
    }

    /// `None` for numbers that `kill` would take to mean a whole group.
    pub fn to_rustix(self) -> Option<rustix::process::Pid> {
        rustix::process::Pid::from_raw(i32::try_from(self.0).ok()?)
    }
}

impl std::str::FromStr for Pid {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self)
    }
}

impl fmt::Display for Pid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Uid(pub u32);

impl Uid {
    pub const ROOT: Self = Self(0);

    pub fn effective() -> Self {
        Self(rustix::process::geteuid().as_raw())
    }

    pub fn is_root(self) -> bool {
        self == Self::ROOT
    }
}

/// No user: an owner that was never filled in must not pass for root.
impl Default for Uid {
    fn default() -> Self {
        Self(u32::MAX)
    }
}

impl fmt::Display for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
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
