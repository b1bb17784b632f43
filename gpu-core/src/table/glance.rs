//! How a column looks at a glance. It goes by the column's name, which means the same in every
//! table and ends with the unit of its numbers.

use super::cell::Cell;
use crate::model::{ClaimId, Mib, show_duration};
use crate::sys::clock::show_local;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use std::time::Duration;

/// What happens to a value that is wider than its column.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Squeeze {
    /// A part of the value would be useless or misleading, so the column is never narrowed.
    Never,
    CutEnd,
    CutMiddle,
    /// It goes on in the lines below. If the column is left out, all of it goes there.
    Wrap,
    /// A bar is drawn at half its width.
    Halve,
}

/// How a column of text is squeezed, and the width below which it becomes hard to read.
pub(super) fn squeeze(column: &str) -> (Squeeze, usize) {
    match column {
        "id" | "claim" | "parent" | "uuid" | "uuids" => (Squeeze::Never, 0),
        "reason" => (Squeeze::Wrap, 24),
        "tag" | "log" => (Squeeze::CutMiddle, 12),
        "name" => (Squeeze::CutEnd, 16),
        _ => (Squeeze::CutEnd, 10),
    }
}

pub(super) fn heading(column: &str) -> &str {
    match column {
        "index" => "gpu",
        "devices" | "count" => "gpus",
        "position" => "#",
        "expires" => "ends",
        "mem_available_mib" => "avail",
        "mem_used_mib" => "used",
        "peak_mem_mib" => "peak",
        "preemptible" => "yields",
        _ => {
            let units = ["_mib", "_pct", "_s"];
            units.iter().find_map(|unit| column.strip_suffix(unit)).unwrap_or(column)
        }
    }
}

/// The value as people read it, if that differs from its exact form.
pub(super) fn value(column: &str, cell: &Cell, zone: &TimeZone, today: Date) -> Option<String> {
    let seconds = |seconds| show_duration(Duration::from_secs(seconds));
    Some(match cell {
        Cell::Count(size) if column.ends_with("_mib") => Mib(*size).to_string(),
        Cell::Count(part) if column.ends_with("_pct") => format!("{part}%"),
        Cell::Count(span) if column.ends_with("_s") => seconds(*span),
        Cell::Decimal(span) if column.ends_with("_s") => seconds(span.round() as u64),
        Cell::Decimal(number) if *number >= 1.0 => format!("{number:.1}"),
        Cell::Flag(flag) => if *flag { "yes" } else { "no" }.into(),
        Cell::Time(time) => show_local(zone.to_datetime(*time), today, true),
        Cell::Text(id) if matches!(column, "id" | "claim" | "parent") => {
            id.parse::<ClaimId>().ok()?.short()
        }
        _ => return None,
    })
}
