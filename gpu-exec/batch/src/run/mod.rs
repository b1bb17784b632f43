//! The runner.

pub mod backlog;
pub mod cancel;
pub mod ended;
pub mod output_queue;
pub mod phase;
pub mod runner;
pub mod tally;
