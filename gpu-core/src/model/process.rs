//! Processes and users.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Pid(pub u32);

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

    pub fn is_root(self) -> bool {
        self == Self::ROOT
    }
}

/// The default is no user at all, so that an owner that was never filled in cannot pass for root.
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

/// A PID and its start time in clock ticks since boot. No two processes share both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ProcessId {
    pub pid: Pid,
    pub start_ticks: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub id: ProcessId,
    /// The real uid, which a setuid program does not change.
    pub owner: Uid,
    /// The kernel's name for it, at most 15 bytes.
    pub name: String,
    pub started: Timestamp,
}

impl Identity {
    /// The kernel keeps only the start of a program's name, and none of its folder.
    pub fn is_named(&self, name: &str) -> bool {
        let names = [name, name.rsplit('/').next().unwrap_or(name)];
        names.iter().any(|name| self.name.as_bytes() == &name.as_bytes()[..name.len().min(15)])
    }
}
