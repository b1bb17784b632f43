//! Pure rules: a `Host` in, a decision out. Every tool judges by these.
//!
//! `resolve` turns flags into a request. `schedule` then takes the tickets in `order`, each in its
//! `scope`: `fit` judges one device, `placement` chooses among those that fit, and a ticket that
//! cannot start may `preempt` or `keep`. `stay` says for how long a device can be had.
//! `forecast`, `advice` and `renewal` ask the schedule.
#![forbid(unsafe_code)]

pub(crate) mod advice;
pub(crate) mod asking;
pub(crate) mod booking;
pub(crate) mod coverage;
pub(crate) mod due;
mod fit;
#[cfg(any(test, feature = "simulation"))]
pub(crate) mod fixtures;
pub(crate) mod forecast;
pub(crate) mod keep;
pub mod limits;
mod memory;
pub(crate) mod obstacle;
pub(crate) mod order;
pub(crate) mod placement;
pub(crate) mod preempt;
mod renewal;
pub(crate) mod resolve;
pub(crate) mod schedule;
pub(crate) mod scope;
#[cfg(any(test, feature = "simulation"))]
pub(crate) mod simulation;
pub(crate) mod state;
pub(crate) mod stay;
#[cfg(test)]
mod tests;
mod untraced;
pub(crate) mod verify;

pub use coverage::{covering, in_use};
pub use due::{Cause, Due};
pub use forecast::{Forecast, Span, forecast};
pub use renewal::{Conflict, renewal_conflict};
pub use resolve::{check_named_parent, refusal, resolve};
pub use schedule::{Action, Row, Schedule, explain, schedule};
#[cfg(any(test, feature = "simulation"))]
pub use simulation::week;
pub use state::{State, status};
pub use stay::SHORTEST_CUT;
