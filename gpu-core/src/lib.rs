//! What the gpuutils tools have in common. It serves those tools, and is not published on its own.
//!
//! Data flows one way. The probe (NVML and /proc) and the ledger (claim files) give one [`Host`];
//! a pure policy turns that and a request into a [`Decision`]; the tool acts. [`acquire`] is
//! the loop that repeats this until a claim has been published and verified.

mod acquire;
pub mod cli;
mod conditions;
pub mod config;
mod evidence;
mod history;
pub mod holder;
mod ledger;
mod model;
mod policy;
mod probe;
pub mod scheduler;
mod site;
pub mod sys;

pub use acquire::{Ask, Available, Outcome, Purpose, Taken, acquire, look};
pub use history::Record;
pub use ledger::entry::{Held, Upkeep};
pub use model::Host;
pub use model::account::Fate;
pub use model::claim::{Claim, Extent, Kind, Label, Origin, Slot};
pub use model::device::{Device, GpuProcess, Inventory, Role};
pub use model::ids::{ClaimId, Fingerprint, Index, Note, Tag, Uuid};
pub use model::list::{List, Selector};
pub use model::request::{Cap, Count, ExistingUse};
pub use model::ticket::Ticket;
pub use model::units::{Fraction, Mib, Size, between, parse_duration, show_duration};
pub use model::visible::{parse_visible, show_uuids, show_visible};
pub use policy::queue::in_order;
pub use policy::reason::following;
pub use policy::resolve::{refusal, resolve};
pub use policy::state::{State, covering, in_use, status};
pub use policy::{Decision, decide, explain};
pub use site::Site;
#[cfg(fuzzing)]
pub use {
    model::ticket::{Place, Plea},
    probe::declared::Declared,
};
