//! The real binaries, driven through the real nvml-wrapper against the fake NVML.

mod rig;
pub mod terminal;

mod batch;
mod claim;
mod docs;
mod exec;
mod formats;
mod hardware;
mod hosts;
mod idle;
mod ls;
mod queue;
mod reap;
mod soak;
mod wait;
