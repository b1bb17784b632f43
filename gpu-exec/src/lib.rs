//! gpu-exec: run a command under a claim.
//!
//! This crate knows one job: its [`JobFlags`], [`run_job`] and the [`Report`]. The crate in `batch/`
//! runs many of them, and has the command line that serves both.

mod after;
mod command;
pub mod detach;
mod enforce;
pub mod entry;
mod environment;
mod flags;
mod hosts;
mod job;
pub mod limits;
pub mod log;
mod name;
mod notify;
mod relay;
pub mod shell;
mod single;
mod spawn;
mod status;
mod supervise;
pub mod words;

pub use after::{After, Readiness};
pub use command::is_executable;
pub use flags::JobFlags;
pub use hosts::run as run_on_hosts;
pub use job::{JobRun, Observer, Report, plan, run as run_job, run_id, submission};
pub use name::command_name;
pub use notify::EndNotice;
pub use single::run as run_command;
pub use status::{OUR_FAILURE, exit_like};
