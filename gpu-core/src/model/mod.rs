//! Plain data. Nothing here does I/O or reads a clock.

mod account;
mod claim;
mod cpus;
mod declared;
mod device;
mod hold;
mod host;
mod ids;
mod list;
mod location;
mod name;
mod prior;
mod process;
mod request;
mod round;
mod sheet;
pub mod text;
mod ticket;
mod time;
mod timing;
mod units;

pub use account::{Account, Ending};
pub(crate) use claim::VERSION;
pub use claim::{Claim, Extent, Kind, Label, Lifetime, Origin, Slot, show_uuids};
pub use cpus::Cpus;
pub use declared::Declared;
pub use device::{
    Aliases, Device, DriverInfo, Fault, GpuPart, GpuProcess, Inventory, Link, Links, Memory,
    PidTrust, Role,
};
pub use hold::Hold;
pub use host::Host;
pub use ids::{ClaimId, Fingerprint, Index, Note, Tag, Uuid};
pub use list::{List, Selector};
pub use location::Location;
pub use name::{Named, named_by};
pub use prior::PriorUse;
pub use process::{Identity, Pid, ProcessId, Uid};
pub use request::{Cap, Count, DeviceSpec, ExistingUse, Request, Terms};
pub use request::{ReadVisible, Visible};
pub use round::JobTimes;
pub(crate) use round::latest_round;
pub use sheet::{SheetRow, read_sheet};
pub(crate) use ticket::{Keeping, Turn, WaiterReport};
pub use ticket::{Ticket, TicketBody, TicketId};
pub use time::BootTime;
pub(crate) use time::{ClockSetting, NOISE};
pub use timing::{ClaimTiming, Grace, Timing};
pub(crate) use timing::{Planning, after};
pub use units::{Fraction, Mib, Size, between, parse_duration, show_duration};

#[cfg(test)]
pub(crate) fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
