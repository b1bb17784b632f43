//! A claim's life, from publishing to history.

mod book;
mod cancel;
mod end;
mod give_way;
pub mod keeper;
mod lift;
mod own;
mod publish;
mod renew;
mod upkeep;

pub use book::{Booked, BookingOutcome, book};
pub use cancel::{cancel_job, cancel_request, wake, wake_wrapper};
pub use end::{finish, release, sweep};
pub use give_way::who_needs_the_devices;
pub use lift::lift_limit;
pub use own::{Cut, OwnClaim};
pub(crate) use publish::{MOST_RACES, pause_after_race, take, take_deviceless};
pub use renew::move_end;
pub use upkeep::{Upkeep, keep_up};
