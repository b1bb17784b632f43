//! The real binaries, driven through the real nvml-wrapper against the fake NVML.

mod rig;
pub mod terminal;

mod claim;
mod driver;
mod exec;
mod gates;
mod idle;
mod junk;
mod ls;
mod nesting;
mod queue;
mod races;
mod shares;
mod signals;
mod users;
