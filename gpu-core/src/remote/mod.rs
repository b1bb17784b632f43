//! `--hosts`: running one of the tools on other hosts, over the system's own ssh. There is no
//! scheduler here, and nothing is shared: each host's queue decides for itself.
//!
//! ssh joins its words and hands them to a shell, gives the command no signal, and mixes its own
//! status with the command's. So it is only ever told to run `TOOL --over-ssh`, and all else goes
//! over the connection as data:
//!
//! 1. The caller (`ssh`) starts one ssh for each host.
//! 2. On each host the tool becomes an `agent`. That forks, and carries the child's streams, signals
//!    and status.
//! 3. The child goes on as the tool would have, with the caller's words. Through its `link` it can
//!    speak to the caller, and learns when that has gone.
//!
//! A job waits on every host. One that can start it says so, and starts nothing until it is told to
//! go. The caller tells the first, and hangs up on the others, which then leave their queues.

mod agent;
mod call;
#[cfg(fuzzing)]
mod fuzzing;
mod link;
mod ssh;
mod wire;

pub(crate) use agent::{is_called, serve};
pub use call::{our_call, our_job};
#[cfg(fuzzing)]
pub use fuzzing::replay_messages;
pub use link::{CallerLink, caller, words};
pub use ssh::{Heard, HostLine, HostName, Hosts, HostsArgs};
pub use wire::{Found, Note, Offer, ToAgent};
