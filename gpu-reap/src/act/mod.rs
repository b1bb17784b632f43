//! Dealing with whatever has gone on for long enough. Only `confirm` can send a signal.

mod confirm;
pub mod enforce;
pub mod idle;
pub mod pass;
pub mod pinned;
pub mod streaks;
pub mod unused;
