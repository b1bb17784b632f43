//! One value of a table, and its form in each format.

use super::text::paint;
use crate::model::{ClaimId, Mib, Note, Pid, Tag, Uuid, show_duration};
use crate::sys::clock::show_local;
use crate::sys::text::printable;
use console::{Color, Style};
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize, Serializer};
use std::borrow::Cow;
use std::time::Duration;

pub(super) const DECIMALS: usize = 3;
/// The width of a bar where there is room for it.
pub(super) const BAR: usize = 16;
pub(super) const UNKNOWN: &str = "-";

/// Its serialised form is for another host's gpu-ls. Scripts get [`PlainJson`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Cell {
    Unknown,
    Text(String),
    Tinted(String, #[serde(with = "NamedColor")] Color),
    Id(ClaimId),
    Count(u64),
    Size(Mib),
    Percent(u64),
    Span(Duration),
    Decimal(f64),
    Flag(bool),
    Time(Timestamp),
    /// A bar of two parts, each from 0 to 1: what is in use, and what is in use or claimed.
    Bar(f64, f64),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Color")]
enum NamedColor {
    Black,
    Red,
    Green,
    Yellow,
    Blue,
    Magenta,
    Cyan,
    White,
    Color256(u8),
    TrueColor(u8, u8, u8),
}

/// Lets a column give a value of each of these types in place of its cell.
macro_rules! cells_from {
    ($($kind:ty => $cell:expr,)*) => {$(
        impl From<$kind> for Cell {
            fn from(value: $kind) -> Self {
                $cell(value)
            }
        }
    )*};
}

cells_from! {
    String => |text: String| if text.is_empty() { Self::Unknown } else { Self::Text(text) },
    Tag => Self::text,
    Note => Self::text,
    Uuid => Self::text,
    ClaimId => Self::Id,
    u32 => |count: u32| Self::Count(count.into()),
    usize => |count| Self::Count(count as u64),
    Pid => |pid: Pid| Self::from(pid.0),
    Mib => Self::Size,
    Duration => Self::Span,
    bool => Self::Flag,
    Timestamp => Self::Time,
}

impl<T: Into<Cell>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Unknown, Into::into)
    }
}

impl Cell {
    pub fn text(text: impl ToString) -> Self {
        text.to_string().into()
    }

    /// A size is in MiB and a span in seconds, as the end of their column's name says.
    fn whole_number(&self) -> Option<u64> {
        match self {
            Self::Count(number) | Self::Percent(number) | Self::Size(Mib(number)) => Some(*number),
            Self::Span(span) => Some(span.as_secs()),
            _ => None,
        }
    }

    pub(super) fn is_numeric(&self) -> bool {
        self.whole_number().is_some() || matches!(self, Self::Decimal(_))
    }

    fn plain(&self) -> Cow<'_, str> {
        match self {
            Self::Text(text) | Self::Tinted(text, _) => printable(text),
            Self::Id(id) => id.as_str().into(),
            Self::Decimal(number) => format!("{number:.DECIMALS$}").into(),
            Self::Flag(flag) => flag.to_string().into(),
            Self::Time(time) => format!("{time:.0}").into(),
            _ => self.whole_number().map(|number| number.to_string()).unwrap_or_default().into(),
        }
    }

    pub(super) fn csv(&self) -> Cow<'_, str> {
        let text = match self {
            Self::Text(text) | Self::Tinted(text, _) => text,
            Self::Id(id) => id.as_str(),
            _ => "",
        };
        // Without the apostrophe, a spreadsheet would run such text as a formula.
        let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']);
        if is_formula { format!("'{}", self.plain()).into() } else { self.plain() }
    }

    /// It is never empty, since awk and `read` take two tabs in a row for one.
    pub(super) fn tsv(&self) -> String {
        let text = self.plain();
        if text.is_empty() { UNKNOWN.into() } else { text.into() }
    }

    /// The exact value, for an aligned table.
    pub(super) fn aligned(&self, zone: &TimeZone) -> String {
        match self {
            Self::Unknown => UNKNOWN.into(),
            Self::Tinted(_, tint) => paint(&self.plain(), Style::new().fg(*tint)),
            Self::Time(time) => format!("{:.0}", time.display_with_offset(zone.to_offset(*time))),
            Self::Bar(used, spoken_for) => {
                let [used, spoken_for] = [*used, used.max(*spoken_for)]
                    .map(|part| (part.clamp(0.0, 1.0) * BAR as f64).round() as usize);
                "█".repeat(used) + &"▒".repeat(spoken_for - used) + &"·".repeat(BAR - spoken_for)
            }
            _ => self.plain().into(),
        }
    }

    /// The value as people read it.
    pub(super) fn at_a_glance(&self, zone: &TimeZone, today: Date) -> String {
        match self {
            Self::Id(id) => id.short(),
            Self::Size(size) => size.to_string(),
            Self::Percent(part) => format!("{part}%"),
            Self::Span(span) => show_duration(Duration::from_secs(span.as_secs())),
            Self::Decimal(number) if *number >= 1.0 => format!("{number:.1}"),
            Self::Flag(flag) => if *flag { "yes" } else { "no" }.into(),
            Self::Time(time) => show_local(zone.to_datetime(*time), today, true),
            _ => self.aligned(zone),
        }
    }
}

/// A cell as a bare JSON value.
pub(super) struct PlainJson(pub Cell);

impl Serialize for PlainJson {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Cell::Text(text) => out.serialize_str(text),
            Cell::Tinted(..) | Cell::Id(_) => out.serialize_str(&self.0.plain()),
            Cell::Time(time) => out.collect_str(&format_args!("{time:.0}")),
            Cell::Decimal(number) => out.serialize_f64(*number),
            Cell::Flag(flag) => out.serialize_bool(*flag),
            other => other.whole_number().serialize(out),
        }
    }
}
