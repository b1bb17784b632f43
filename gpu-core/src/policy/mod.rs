//! Pure rules: a `Host` in, a decision out. Every tool judges by these.
#![forbid(unsafe_code)]

pub mod advice;
pub mod booking;
pub mod coverage;
mod fit;
#[cfg(any(test, feature = "simulation"))]
pub(crate) mod fixtures;
pub mod forecast;
pub mod keep;
mod memory;
pub mod nesting;
pub mod order;
pub mod placement;
pub mod preempt;
pub mod reason;
pub mod renewal;
pub mod resolve;
pub mod schedule;
#[cfg(any(test, feature = "simulation"))]
pub mod simulation;
mod size;
pub mod state;
#[cfg(test)]
mod tests;
pub mod trial;
mod untraced;
pub mod verify;
