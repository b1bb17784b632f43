//! The log folder.

pub mod disk_space;
pub mod inputs;
pub mod journal;
