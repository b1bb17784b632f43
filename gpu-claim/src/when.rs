//! The value of `--from`: when a booking begins.

use anyhow::{Context, Error, Result, bail};
use gpu_core::config::positive_long_duration;
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{Timestamp, ZonedDateTime};
use std::str::FromStr;
use std::time::Duration;

#[derive(Clone, Copy)]
pub enum When {
    /// This long from now.
    In(Duration),
    Local(Day, Time),
    /// A date and time that was given with its offset from UTC.
    At(Timestamp),
}

#[derive(Clone, Copy)]
pub enum Day {
    /// Today if the time is still to come, and tomorrow otherwise.
    Next,
    Today,
    Tomorrow,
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
        when.context("not a time; give one such as 09:00, tomorrow 09:00, 2027-03-01 09:00 or +2h")
    }
}

fn local(text: &str) -> Option<When> {
    let (day, time) = text.rsplit_once([' ', 'T']).unwrap_or(("", text));
    let day = match day.trim_end().to_lowercase().as_str() {
        "" => Day::Next,
        "today" => Day::Today,
        "tomorrow" => Day::Tomorrow,
        date => Day::On(Date::strptime("%Y-%m-%d", date).ok()?),
    };
    let time = Time::strptime("%H:%M", time).or_else(|_| Time::strptime("%H:%M:%S", time)).ok()?;
    Some(When::Local(day, time))
}

impl When {
    /// The moment that is meant at `now`, in that time zone. It may be in the past.
    pub fn resolve(self, now: &ZonedDateTime) -> Result<Timestamp> {
        let (zone, today) = (now.time_zone(), now.date());
        let (day, time) = match self {
            Self::In(span) => return Ok(now.timestamp() + span),
            Self::At(moment) => return Ok(moment),
            Self::Local(day, time) => (day, time),
        };
        let latest_today = zone.to_ambiguous_timestamp(today.to_datetime(time)).later()?;
        let date = match day {
            Day::Today => today,
            Day::Next if latest_today > now.timestamp() => today,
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
