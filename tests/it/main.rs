//! The real binaries, driven through the real nvml-wrapper against the fake NVML.

mod rig;
pub mod terminal;

mod batch;
mod bookings;
mod broken;
mod claim;
mod clusters;
mod driver;
mod examples;
mod exec;
mod fake_driver;
mod formats;
mod gates;
mod history;
mod idle;
mod junk;
mod limits;
mod lookout;
mod ls;
mod manuals;
mod metrics;
mod nesting;
mod notices;
mod overlaps;
mod queue;
mod races;
mod reap;
mod renewals;
mod schedulers;
mod shares;
mod sharing;
mod signals;
mod soak;
mod tree;
mod upgrade;
mod users;
