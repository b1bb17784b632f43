//! The real binaries, driven through the real nvml-wrapper against the fake NVML.

mod rig;
pub mod terminal;

mod claim;
mod clusters;
mod driver;
mod exec;
mod gates;
mod idle;
mod junk;
mod ls;
mod nesting;
mod notices;
mod queue;
mod races;
mod reap;
mod schedulers;
mod shares;
mod signals;
mod users;
