//! One value of a table, and its exact form in each format.

use crate::sys::text::printable;
use console::{Color, Style};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Serialize, Serializer};

pub(super) const DECIMALS: usize = 3;
/// The width of a bar where there is room for it.
pub(super) const BAR: usize = 16;
pub(super) const UNKNOWN: &str = "-";

#[derive(Clone, Debug)]
pub enum Cell {
    Unknown,
    Text(String),
    Tinted(&'static str, Color),
    Count(u64),
    Decimal(f64),
    Flag(bool),
    Time(Timestamp),
    /// A bar of two parts, each from 0 to 1: what is in use, and what is in use or claimed.
    Bar(f64, f64),
}

impl Cell {
    pub fn text(text: impl ToString) -> Self {
        let text = text.to_string();
        if text.is_empty() { Self::Unknown } else { Self::Text(text) }
    }

    pub fn maybe<T>(value: Option<T>, cell: impl FnOnce(T) -> Self) -> Self {
        value.map_or(Self::Unknown, cell)
    }

    fn plain(&self) -> String {
        match self {
            Self::Unknown | Self::Bar(..) => String::new(),
            Self::Text(text) => printable(text).into_owned(),
            Self::Tinted(text, _) => (*text).into(),
            Self::Count(count) => count.to_string(),
            Self::Decimal(number) => format!("{number:.DECIMALS$}"),
            Self::Flag(flag) => flag.to_string(),
            Self::Time(time) => format!("{time:.0}"),
        }
    }

    pub(super) fn csv(&self) -> String {
        match self {
            // Without the apostrophe, a spreadsheet would run such text as a formula.
            Self::Text(text) if text.trim_start().starts_with(['=', '+', '-', '@']) => {
                format!("'{}", self.plain())
            }
            _ => self.plain(),
        }
    }

    /// The exact value, for an aligned table.
    pub(super) fn aligned(&self, zone: &TimeZone, colour: bool) -> String {
        match self {
            Self::Unknown => UNKNOWN.into(),
            Self::Tinted(text, tint) => paint(text, *tint, colour),
            Self::Time(time) => format!("{:.0}", time.display_with_offset(zone.to_offset(*time))),
            Self::Bar(used, spoken_for) => {
                let [used, spoken_for] = [*used, used.max(*spoken_for)]
                    .map(|part| (part.clamp(0.0, 1.0) * BAR as f64).round() as usize);
                "█".repeat(used) + &"▒".repeat(spoken_for - used) + &"·".repeat(BAR - spoken_for)
            }
            _ => self.plain(),
        }
    }
}

pub(super) fn paint(text: &str, tint: Color, colour: bool) -> String {
    Style::new().fg(tint).force_styling(colour).apply_to(text).to_string()
}

/// A cell as JSON. It is a type of its own so that `Cell` exports no format.
pub(super) struct JsonCell<'a>(pub &'a Cell);

impl Serialize for JsonCell<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Cell::Unknown | Cell::Bar(..) => out.serialize_none(),
            Cell::Text(text) => out.serialize_str(text),
            Cell::Tinted(text, _) => out.serialize_str(text),
            Cell::Count(count) => out.serialize_u64(*count),
            Cell::Decimal(number) => out.serialize_f64(*number),
            Cell::Flag(flag) => out.serialize_bool(*flag),
            Cell::Time(time) => out.collect_str(&format_args!("{time:.0}")),
        }
    }
}
