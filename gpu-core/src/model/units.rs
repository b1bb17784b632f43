//! SIZE, PCT and DUR, read and shown.

use anyhow::{Context, Error, Result, bail, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::iter::Sum;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::Duration;

/// Mebibytes. Arithmetic saturates, because the numbers come from other users' files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Mib(pub u64);

impl Mib {
    pub(crate) fn from_bytes(bytes: u64) -> Self {
        Self(bytes >> 20)
    }
}

impl Add for Mib {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Mib {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Sum for Mib {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self(0), Add::add)
    }
}

/// Rounds down, so that what is shown as available can be asked for.
impl fmt::Display for Mib {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.0 / 1024, self.0 % 1024 * 10 / 1024) {
            (0, _) => write!(f, "{}M", self.0),
            (whole, 0) => write!(f, "{whole}G"),
            (whole, tenths) => write!(f, "{whole}.{tenths}G"),
        }
    }
}

/// A part of one device, in millionths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Fraction(pub u32);

impl Fraction {
    pub const WHOLE: Self = Self(1_000_000);

    pub const fn percent(percent: u32) -> Self {
        Self(percent.saturating_mul(10_000))
    }

    pub fn ratio(part: Mib, whole: Mib) -> Self {
        let millionths = u128::from(part.0) * 1_000_000 / u128::from(whole.0.max(1));
        Self(millionths.min(1_000_000) as u32)
    }

    pub fn of(self, whole: Mib) -> Mib {
        Mib(whole.0.saturating_mul(self.0.into()) / 1_000_000)
    }

    pub fn as_f64(self) -> f64 {
        f64::from(self.0) / 1e6
    }
}

impl FromStr for Fraction {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        let percent = text.strip_suffix('%').unwrap_or(text).trim_end().parse::<f64>().ok();
        let percent = percent.filter(|percent| (0.0..=100.0).contains(percent));
        Ok(Self((percent.context("not a percentage; give 0 to 100")? * 1e4).round() as u32))
    }
}

impl fmt::Display for Fraction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", f64::from(self.0 / 1000) / 10.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Size {
    Mib(Mib),
    Millionths(Fraction),
}

impl Size {
    pub fn on(self, capacity: Mib) -> Mib {
        match self {
            Self::Mib(size) => size,
            Self::Millionths(part) => part.of(capacity),
        }
    }
}

impl FromStr for Size {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        if text.ends_with('%') {
            return text.parse().map(Self::Millionths);
        }
        let advice = "not a size; give a number and a unit, such as 512M, 20G or 50%";
        ensure!(text.ends_with(|c: char| c.is_ascii_alphabetic()), advice);
        let bytes =
            parse_size::Config::new().with_binary().parse_size(text).ok().context(advice)?;
        Ok(Self::Mib(Mib(bytes.div_ceil(1 << 20))))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Mib(size) => size.fmt(f),
            Self::Millionths(part) => part.fmt(f),
        }
    }
}

/// Longer spans are cut to this, so that adding one to a time never overflows.
const CENTURY: Duration = Duration::from_secs(36_500 * 86_400);

/// Each unit's length in seconds, and the words that stand for it in either case.
const UNITS: [(u32, &[&str]); 5] = [
    (1, &["s", "sec", "secs", "second", "seconds"]),
    (60, &["m", "min", "mins", "minute", "minutes"]),
    (3600, &["h", "hr", "hrs", "hour", "hours"]),
    (86_400, &["d", "day", "days"]),
    (7 * 86_400, &["w", "wk", "wks", "week", "weeks"]),
];

/// Reads timeout(1)'s grammar, `1h30m`, `2 days`, `HH:MM:SS`, and Slurm's `D-HH[:MM[:SS]]`.
pub fn parse_duration(text: &str) -> Result<Duration> {
    refuse_ambiguous(text)?;
    let span = slurm_span(text)
        .or_else(|| clock_span(text))
        .or_else(|| multiple(text, 1))
        .or_else(|| unit_span(text))
        .context("not a duration; give one such as 90, 1.5h, 1h30m, 2d or 01:30:00")?;
    Ok(span.min(CENTURY))
}

/// A wrong guess at these would end a job far too early, or hold its GPUs far too long.
fn refuse_ambiguous(text: &str) -> Result<()> {
    if let Some((large, small)) = text.split_once(':')
        && let (Ok(large), Ok(small @ 0..60)) = (large.parse::<u32>(), small.parse::<u32>())
    {
        let spell = |unit, small_unit| pair(large.into(), unit, small.into(), small_unit);
        bail!("ambiguous, as hours or minutes; give {} or {}", spell('h', 'm'), spell('m', 's'));
    }
    if let Some(number) = text.strip_suffix('M')
        && number.parse::<f64>().is_ok()
    {
        bail!("ambiguous, as minutes or months; give {number}m, or a number of days such as 30d");
    }
    Ok(())
}

fn slurm_span(text: &str) -> Option<Duration> {
    let (days, clock) = text.split_once('-')?;
    let fields = [days].into_iter().chain(clock.split(':'));
    let mut fields: Vec<u64> = fields.map(|field| field.parse().ok()).collect::<Option<_>>()?;
    fields.resize(fields.len().max(4), 0);
    // The bound on the days keeps a year and a month, such as 2027-03, from being read as a span.
    let [days @ 0..1000, hours @ 0..24, minutes @ 0..60, seconds @ 0..60] = fields[..] else {
        return None;
    };
    Some(Duration::from_secs(days * 86_400 + hours * 3600 + minutes * 60 + seconds))
}

fn clock_span(text: &str) -> Option<Duration> {
    let fields: Option<Vec<u32>> = text.split(':').map(|field| field.parse().ok()).collect();
    let [hours, minutes @ 0..60, seconds @ 0..60] = fields?[..] else { return None };
    Some(Duration::from_secs(u64::from(hours) * 3600 + u64::from(minutes * 60 + seconds)))
}

/// Reads `1h30m` or `1 Hour 30 min`. `1h30` is refused, since the 30 could be minutes or seconds.
fn unit_span(mut text: &str) -> Option<Duration> {
    let mut sum = Duration::ZERO;
    loop {
        let (number, rest) = text.split_at(text.find(|c| !"0123456789.+-eE".contains(c))?);
        let rest = rest.trim_start_matches(' ');
        let after = rest.trim_start_matches(char::is_alphabetic);
        let word = rest.strip_suffix(after)?.to_ascii_lowercase();
        let (unit, _) = UNITS.iter().find(|(_, words)| words.contains(&word.as_str()))?;
        sum = sum.saturating_add(multiple(number, *unit)?);
        if after.is_empty() {
            return Some(sum);
        }
        text = after.trim_start_matches(' ');
    }
}

/// Reads a number, such as `1.5`, `1e3` or `inf`, of units that are this many seconds long.
fn multiple(number: &str, unit: u32) -> Option<Duration> {
    let count: f64 = number.parse().ok()?;
    let (digits, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    if count.is_nan() || count.is_sign_negative() || exponent.parse::<i16>().is_err() {
        return None;
    }
    let span = Duration::try_from_secs_f64(count * f64::from(unit)).unwrap_or(CENTURY);
    // Zero turns a limit off, so a tiny span must not round down to it.
    let is_positive = digits.contains(|c| ('1'..='9').contains(&c));
    Some(span.max(Duration::from_nanos(is_positive.into())))
}

fn pair(large: u64, unit: char, small: u64, small_unit: char) -> String {
    if small == 0 { format!("{large}{unit}") } else { format!("{large}{unit}{small}{small_unit}") }
}

/// The two largest units: `45s`, `2h14m`, `3d`.
pub fn show_duration(span: Duration) -> String {
    let seconds = span.as_secs();
    match seconds {
        0 => format!("{}s", span.as_millis() as f64 / 1000.0),
        1..60 => format!("{seconds}s"),
        60..3600 => pair(seconds / 60, 'm', seconds % 60, 's'),
        3600..86_400 => pair(seconds / 3600, 'h', seconds / 60 % 60, 'm'),
        _ => pair(seconds / 86_400, 'd', seconds / 3600 % 24, 'h'),
    }
}

/// The time from `earlier` to `later`, and zero if they are the other way round.
pub fn between(earlier: Timestamp, later: Timestamp) -> Duration {
    later.duration_since(earlier).try_into().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn sizes_are_binary_however_they_are_spelt() {
        for (text, mib) in
            [("512M", 512), ("20G", 20480), ("1.5GiB", 1536), ("20gb", 20480), ("1k", 1)]
        {
            assert_eq!(text.parse::<Size>().unwrap(), Size::Mib(Mib(mib)), "{text}");
        }
        assert_eq!("12.5%".parse::<Size>().unwrap().on(Mib(8000)), Mib(1000));
        for text in ["20", "", "G", "-1G", "101%", "nan%", "1,5G", "20 apples"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }

    #[test]
    fn durations_follow_timeout() {
        for (text, millis) in [
            (".1", 100),
            ("10.34", 10_340),
            ("1d", 86_400_000),
            ("0", 0),
            ("1h30m", 5_400_000),
            ("01:30:00", 5_400_000),
        ] {
            assert_eq!(parse_duration(text).unwrap().as_millis(), millis, "{text}");
        }
        assert_eq!(parse_duration("2.34e+5d").unwrap(), CENTURY);
        assert_eq!(parse_duration("1e-10000").unwrap(), Duration::from_nanos(1));
        for text in [
            "invalid",
            "42Y",
            " -0.1",
            "-1e-10000",
            "-0",
            "10€",
            "1 2",
            "1h30",
            "1:30",
            "1:60:00",
            "",
            "h",
            "5ms",
            "nan",
            "inf h",
            "1h ",
            "1e99999",
        ] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations_are_read_as_slurm_and_people_write_them() {
        for (text, same) in [
            ("1-00:00:00", "1d"),
            ("2-12", "60h"),
            ("3-00:30", "3d30m"),
            ("0-1:2:3", "1h2m3s"),
            ("2days", "2d"),
            ("30min", "30m"),
            ("2H", "2h"),
            ("1H30M", "90m"),
            ("1.5w", "252h"),
            ("1 Hour 30 mins", "90m"),
            ("1e-3", "0.001"),
            ("1E2sec", "100"),
            ("inf", "36500d"),
        ] {
            assert_eq!(parse_duration(text).unwrap(), parse_duration(same).unwrap(), "{text}");
        }
        for text in ["1-", "-1", "1-24", "1-0:60", "1-0:0:0:0", "2027-03", "1-2-3", "1h 30", "1mo"]
        {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::model::seeded(512))]

        #[test]
        fn a_size_as_shown_is_never_more_than_the_size(mib in 0u64..1 << 30) {
            let Size::Mib(read) = Mib(mib).to_string().parse().unwrap() else { panic!() };
            prop_assert!(read.0 <= mib && mib - read.0 < 103);
        }

        #[test]
        fn every_spelling_of_a_duration_agrees(h in 0u64..999, m in 0u64..60, s in 0u64..60) {
            let seconds = h * 3600 + m * 60 + s;
            for text in [format!("{h}h{m}m{s}s"), format!("{h}:{m:02}:{s:02}"), seconds.to_string()] {
                prop_assert_eq!(parse_duration(&text).unwrap(), Duration::from_secs(seconds));
            }
        }

        #[test]
        fn whatever_is_accepted_is_bounded(text in "[0-9.eE+:%smhdGMiB -]{0,12}") {
            if let Ok(span) = parse_duration(&text) {
                prop_assert!(span <= CENTURY && text.trim() == text && !text.starts_with('-'));
            }
            if text.parse::<Size>().is_ok() {
                prop_assert!(text.trim().parse::<f64>().is_err());
            }
        }
    }
}
