//! A time to come, as people write it: when a booking begins, or how far a plan goes.

use crate::config::positive_long_duration;
use anyhow::{Context, Error, Result, bail};
use jiff::civil::{Date, DateTime, Time, Weekday};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{Timestamp, ZonedDateTime};
use std::str::FromStr;
use std::time::Duration;

#[derive(Clone, Copy)]
pub enum When {
    /// This long from now.
    In(Duration),
    Local(Day, Time),
    Utc(Day, Time),
    /// A date and time that was given with its offset from UTC.
    At(Timestamp),
}

#[derive(Clone, Copy)]
pub enum Day {
    /// Today if the time is still to come, and tomorrow otherwise.
    Next,
    Today,
    Tomorrow,
    /// The first such day on which the time is still to come.
    Weekday(Weekday),
    On(Date),
}

impl FromStr for When {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        if let Some(span) = text.strip_prefix('+') {
            return positive_long_duration(span).map(Self::In);
        }
        let when = text.parse().ok().map(Self::At).or_else(|| local(text));
        when.context("not a time; give one such as 09:00, friday 9am, 2027-03-01 09:00 or +2h")
    }
}

/// Reads `[DAY] TIME [am|pm] [UTC]`.
fn local(text: &str) -> Option<When> {
    let text = text.to_lowercase();
    let in_utc = text.strip_suffix("utc").map(str::trim_end);
    let text = in_utc.unwrap_or(&text).replace(" am", "am").replace(" pm", "pm");
    // A `t` parts a date from its time too, but the names of the days have one of their own.
    let with_date = text.split_once('t').filter(|_| text.starts_with(|c: char| c.is_ascii_digit()));
    let (day, time) = text.rsplit_once(' ').or(with_date).unwrap_or(("", &text));
    let weekday = |format, name| BrokenDownTime::parse(format, name).ok()?.weekday();
    let day = match day.trim_end() {
        "" => Day::Next,
        "today" => Day::Today,
        "tomorrow" => Day::Tomorrow,
        other => match weekday("%A", other).or_else(|| weekday("%a", other)) {
            Some(weekday) => Day::Weekday(weekday),
            None => Day::On(Date::strptime("%Y-%m-%d", other).ok()?),
        },
    };
    let formats = ["%H:%M", "%H:%M:%S", "%I%p", "%I:%M%p"];
    let time = formats.iter().find_map(|format| Time::strptime(format, time).ok())?;
    Some(if in_utc.is_some() { When::Utc(day, time) } else { When::Local(day, time) })
}

impl When {
    /// The moment that is meant at `now`, in that time zone. It may be in the past.
    pub fn resolve(self, now: &ZonedDateTime) -> Result<Timestamp> {
        let (day, time) = match self {
            Self::In(span) => return Ok(now.timestamp() + span),
            Self::At(moment) => return Ok(moment),
            Self::Utc(day, time) => {
                return Self::Local(day, time).resolve(&now.with_time_zone(TimeZone::UTC));
            }
            Self::Local(day, time) => (day, time),
        };
        let (zone, today) = (now.time_zone(), now.date());
        let latest_today = zone.to_ambiguous_timestamp(today.to_datetime(time)).later()?;
        let is_to_come = latest_today > now.timestamp();
        let date = match day {
            Day::Today => today,
            Day::Next if is_to_come => today,
            Day::Weekday(weekday) if is_to_come && weekday == today.weekday() => today,
            Day::Weekday(weekday) => today.nth_weekday(1, weekday)?,
            Day::Next | Day::Tomorrow => today.tomorrow()?,
            Day::On(date) => date,
        };
        only_moment(date.to_datetime(time), zone)
    }
}

/// Where the clocks change, a guess could be an hour out, so the user has to say what they mean.
fn only_moment(local: DateTime, zone: &TimeZone) -> Result<Timestamp> {
    let (moment, shown) = (zone.to_ambiguous_timestamp(local), local.strftime("%F %H:%M"));
    match moment.offset() {
        AmbiguousOffset::Unambiguous { .. } => moment
            .unambiguous()
            .ok()
            .with_context(|| format!("{shown} is too far off; check the year")),
        AmbiguousOffset::Gap { .. } => {
            bail!("{shown} is skipped when the clocks go forward; give a time before or after")
        }
        AmbiguousOffset::Fold { before, after } => bail!(
            "{shown} comes twice when the clocks go back; give {local}{before} for the first, \
             or {local}{after} for the second"
        ),
    }
}
