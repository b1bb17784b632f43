//! What the gpuutils tools have in common. It serves those tools, and is not published on its own.
//!
//! Data flows one way. The probe (NVML and /proc) and the ledger (claim files) give one `Host`;
//! the pure `schedule` says what each request is to do; the tool acts. `acquire` repeats this
//! until a claim has been published and verified. docs/architecture.md explains the parts, and
//! gives the order in which they may import each other.
#![warn(unreachable_pub)]

pub mod batch_log;
pub mod claim;
pub mod cli;
pub mod config;
pub mod history;
pub mod jobs;
pub mod ledger;
pub mod model;
pub mod policy;
pub mod probe;
pub mod reason;
pub mod remote;
pub mod scheduler;
pub mod site;
pub mod sys;
pub mod table;
pub mod vendor;
pub mod wait;
