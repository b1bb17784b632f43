//! Pure rules: a `Host` in, a decision out. Every tool judges by these.
#![forbid(unsafe_code)]

pub(crate) mod advice;
pub(crate) mod booking;
pub(crate) mod coverage;
mod fit;
#[cfg(any(test, feature = "simulation"))]
pub(crate) mod fixtures;
pub(crate) mod forecast;
pub(crate) mod keep;
pub mod limits;
mod memory;
pub(crate) mod nesting;
pub(crate) mod order;
pub(crate) mod placement;
pub(crate) mod preempt;
pub(crate) mod reason;
pub(crate) mod renewal;
pub(crate) mod resolve;
pub(crate) mod schedule;
#[cfg(any(test, feature = "simulation"))]
pub(crate) mod simulation;
mod size;
pub(crate) mod state;
#[cfg(test)]
mod tests;
pub(crate) mod trial;
mod untraced;
pub(crate) mod verify;

pub use coverage::{covering, in_use};
pub use forecast::{Forecast, forecast};
pub use reason::following;
pub use renewal::{Conflict, renewal_conflict};
pub use resolve::{check_named_parent, refusal, resolve};
pub use schedule::{Action, Row, Schedule, schedule};
#[cfg(any(test, feature = "simulation"))]
pub use simulation::week;
pub use state::{State, status};
pub use trial::{Decision, decide, explain, in_order};
