//! Seeing a job out, from the command's start until its claim ends.
//!
//! One [`Supervisor`] does this. It runs in the wrapper, and goes on in a *keeper* if the wrapper
//! cannot stay. That is a detached copy of the wrapper, which takes over at one of two moments:
//!
//! - At once, if the command has left processes that keep the claim (see `leftovers`), and a caller
//!   is waiting for the command's status.
//! - When the wrapper is killed. Until then this keeper is called the standby (see `standby`).
//!
//! Wherever it runs, the supervisor relays signals, keeps the claim's file in place, and watches the
//! GPUs. It ends the whole job for a time limit, a cancel, a request to yield or a violation (see
//! `termination`), and for TERM. A wrapper first gives TERM to a command that is running, which may
//! take as long as it likes.

mod countdown;
mod family;
mod leftovers;
mod meter;
mod standby;
mod supervisor;
mod termination;
mod tree;
mod wrapper;

pub use countdown::{Countdown, deadline_at};
pub use supervisor::Supervisor;
pub use tree::{Tree, stop_adopting_orphans};
pub use wrapper::see_command_out;
