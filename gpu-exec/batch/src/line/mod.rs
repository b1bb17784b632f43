//! One line as it runs: its task, what its shell is given, and the child that wraps it.

pub mod child;
pub mod events;
pub mod failure;
pub mod output;
pub mod program;
pub mod set_up;
mod sources;
pub mod task;
pub mod wrapper;
