//! Waiting for devices, and taking them. Nothing here prints: it reports events to a listener.
//!
//! A request goes round one loop, which is in `run`:
//!
//! 1. It looks at the host (`look`), which gives it a row of the schedule, or refuses it (`admit`).
//! 2. If the row says start, it asks its `gates`, and then publishes and verifies its claim.
//! 3. Otherwise it brings its ticket up to date (`entry`) and sleeps (`role`), as the `leader` who
//!    watches the host for all, or as a `follower`. What wakes it is the reason for its next look.

mod admit;
mod draft;
mod entry;
mod follower;
mod gates;
mod leader;
mod line;
mod look;
mod memory;
mod needs;
mod plan;
mod role;
mod run;
mod spec;
mod waiter;

pub use run::{acquire, look};
pub use spec::{Available, ClaimSpec, Granted, Listener, Outcome, WaitEvent, WaitSpec};
