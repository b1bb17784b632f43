//! Reading the GPUs, and paying for the driver once.
//!
//! A call into the driver can hang where no signal reaches, so only a probe process makes such
//! calls. It holds no lock and none of its client's pipes. Starting the driver is slow, and slower
//! when many start it at once, so the processes of one user that have the same view of the host
//! share a probe. The first to need one binds a socket named after that view and forks the probe;
//! the others connect. The probe ends, and lets go of the driver, when its last client has gone,
//! or two seconds later if that one left a queue behind.
//!
//! Each question names the GPUs to read, and how recently each reading must have begun. The probe
//! answers from a reading that it took for another client if that is recent enough. So when a
//! hundred jobs arrive together, the driver is started once and each GPU is read once.
//!
//! Both sides check that the other is the same user. A probe that is killed or stopped is replaced,
//! and a name that somebody else has taken is passed over. The probe notes which GPU it is reading.
//! If it hangs there, or crashes twice, the client starts another that goes round that GPU, and writes
//! this down for the user's other processes. The GPU is used again once a separate try succeeds.
//! A driver that hangs as it starts is written down and tried again in the same way.

mod cache;
mod client;
mod connection;
#[cfg(fuzzing)]
mod fuzzing;
mod protocol;
pub(crate) mod readings;
mod recheck;
mod server;
mod settings;

pub use client::Probe;
#[cfg(fuzzing)]
pub use fuzzing::replay_readings;
pub use server::PROCESS_NAME;
