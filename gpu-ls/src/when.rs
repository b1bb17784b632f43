//! The times that `--since` and `--until` take.

use anyhow::{Context, Result};
use gpu_core::cli::When;
use gpu_core::model::parse_duration;
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

/// A date or time is local unless it has an offset, and a duration counts back from now.
pub fn moment(text: &str) -> Result<Timestamp> {
    let (text, now, zone) = (text.trim(), Timestamp::now(), TimeZone::system());
    let words = text.to_lowercase();
    let local = |text: &str| zone.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let read = text
        .parse()
        .ok()
        .or_else(|| local(text))
        .or_else(|| local(&format!("{text}-01")))
        .or_else(|| zone.to_timestamp(named_day(&words, zone.to_datetime(now).date())?).ok())
        .or_else(|| ago(&words, now));
    read.context(
        "not a time; give one such as 2026-11, 2026-11-01T08:00, today, yesterday or '7d ago'",
    )
}

/// A time as `gpu-claim --from` takes it, the beginning of a day, or a duration from now.
pub fn moment_to_come(text: &str) -> Result<Timestamp> {
    let otherwise = [format!("+{}", text.trim()), format!("{text} 00:00")];
    let has_unit = |text: &&String| !text.starts_with('+') || text.ends_with(char::is_alphabetic);
    let otherwise = otherwise.iter().filter(has_unit).find_map(|text| text.parse().ok());
    let when: When = text.parse().or_else(|error| otherwise.ok_or(error))?;
    when.resolve(&ZonedDateTime::now())
}

/// Reads `today` or `yesterday`, with or without a time of day.
fn named_day(words: &str, today: Date) -> Option<DateTime> {
    let (day, time) = words.split_once(' ').unwrap_or((words, "00:00"));
    let day = match day {
        "today" => today,
        "yesterday" => today.yesterday().ok()?,
        _ => return None,
    };
    Some(day.to_datetime(time.trim().parse::<Time>().ok()?))
}

/// Reads `7d`, `7d ago`, `7 days ago` or `now`.
fn ago(words: &str, now: Timestamp) -> Option<Timestamp> {
    if words == "now" {
        return Some(now);
    }
    let span = words.strip_suffix("ago").unwrap_or(words).trim_end();
    // A bare number such as 2026 is likelier a year than a count of seconds.
    if !span.ends_with(char::is_alphabetic) {
        return None;
    }
    now.checked_sub(parse_duration(span).ok()?).ok()
}
