//! The rules of time, where bookings, loans, nesting, yielding and the clock meet.

mod clock;
mod cuts;
mod outliving;
mod seniority;
mod yielding;

use crate::rig::*;
use jiff::Timestamp;

/// When the claim with this tag ends, in seconds since 1970.
#[track_caller]
fn end_of(rig: &Rig, tag: &str) -> Option<i64> {
    time_of(rig, tag, "expires")
}

#[track_caller]
fn time_of(rig: &Rig, tag: &str, column: &str) -> Option<i64> {
    let rows = rig.ls(&format!("claims --tag {tag}"));
    Some(rows[0][column].as_str()?.parse::<Timestamp>().unwrap().as_second())
}
