//! What the gpuutils tools have in common. It serves those tools, and is not published on its own.
//!
//! Data flows one way. The probe (NVML and /proc) and the ledger (claim files) give one [`Host`];
//! the pure [`schedule`] says what each request is to do; the tool acts. [`acquire`] repeats this
//! until a claim has been published and verified. docs/architecture.md explains the parts, and
//! gives the order in which they may import each other.

pub mod cli;
pub mod config;
mod held;
mod history;
pub mod journal;
mod ledger;
mod model;
mod policy;
mod probe;
pub mod scheduler;
mod site;
mod survey;
pub mod sys;
mod wait;

pub use cli::waiting::{acquire, look};
pub use held::{Booked, OwnClaim, Upkeep, keeper};
pub use history::Record;
pub use ledger::batches::{Batch, CancelledLines, OwnBatch};
pub use model::Host;
pub use model::account::{Cause, Fate};
pub use model::claim::{Claim, Extent, Kind, Label, Origin, Slot, show_uuids};
pub use model::device::{Device, GpuProcess, Inventory, Role};
pub use model::ids::{ClaimId, Fingerprint, Index, Note, Tag, Uuid};
pub use model::list::{List, Selector};
pub use model::name::{Named, named_by};
pub use model::request::{Cap, Count, ExistingUse};
pub use model::ticket::Ticket;
pub use model::timing::Timing;
pub use model::units::{Fraction, Mib, Size, between, parse_duration, show_duration};
pub use policy::coverage::{covering, in_use};
pub use policy::forecast::{Forecast, forecast};
pub use policy::reason::following;
pub use policy::renewal::{Conflict, renewal_conflict};
pub use policy::resolve::{check_named_parent, refusal, resolve};
pub use policy::schedule::{Action, Row, Schedule, schedule};
#[cfg(any(test, feature = "simulation"))]
pub use policy::simulation::week;
pub use policy::state::{State, status};
pub use policy::trial::{Decision, decide, explain, in_order};
pub use probe::Probe;
pub use probe::declared::show_real_uuids;
pub use probe::nvidia::visible::{parse_visible, show_visible};
pub use probe::vendor::{Spelling, Variables, Vendor};
pub use site::Site;
pub use wait::{Ask, Available, Cancelled, Event, Listener, Outcome, Purpose, Taken, acquire_as};
#[cfg(fuzzing)]
pub use {
    model::cpus::Cpus,
    model::declared::Declared,
    model::ticket::{TicketBody, TicketId},
    probe::amd::parse_files as parse_amd_files,
    probe::command::table::parse as parse_probe_table,
    probe::fuzzing::replay_readings,
};
