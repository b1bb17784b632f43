//! The kinds of value that a setting can take, for use in `deserialize_with`.

use super::reader::parse_with;
use crate::model::{Location, parse_duration};
use anyhow::{Context, Error, Result, ensure};
use serde::{Deserialize, Deserializer};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

pub fn positive_duration(text: &str) -> Result<Duration> {
    let span = parse_duration(text)?;
    ensure!(!span.is_zero(), "zero is too short; give a longer time");
    Ok(span)
}

/// For a time that people think of in hours or minutes. Whoever gives `8` there has not meant
/// seconds, and whoever gives `3600` has.
pub fn long_duration(text: &str) -> Result<Duration> {
    let span = parse_duration(text)?;
    if span < Duration::from_secs(60) { duration_with_unit(text) } else { Ok(span) }
}

pub fn positive_long_duration(text: &str) -> Result<Duration> {
    positive_duration(text)?;
    long_duration(text)
}

/// Refuses every bare number but zero, which is the same in any unit.
pub fn duration_with_unit(text: &str) -> Result<Duration> {
    let span = parse_duration(text)?;
    ensure!(
        span.is_zero() || !text.parse().is_ok_and(f64::is_finite),
        "ambiguous without a unit; give {text}h, {text}m or {text}s"
    );
    Ok(span)
}

pub fn absolute_path(text: &str) -> Result<PathBuf> {
    ensure!(text.starts_with('/'), "not an absolute path; start it with /");
    Ok(text.into())
}

pub fn truth(text: &str) -> Result<bool> {
    text.to_lowercase().parse().ok().context("give true or false")
}

pub(super) fn switch<'de, D: Deserializer<'de>>(value: D) -> Result<Option<bool>, D::Error> {
    parse_with(value, truth).map(Some)
}

/// Any type that parses itself, such as a size.
pub(super) fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err = Error>>(
    value: D,
) -> Result<T, D::Error> {
    parse_with(value, str::parse::<T>)
}

/// The same as [`parsed`], for a setting that has no default.
pub(super) fn optional<'de, D: Deserializer<'de>, T: FromStr<Err = Error>>(
    value: D,
) -> Result<Option<T>, D::Error> {
    parsed(value).map(Some)
}

/// A duration above zero.
pub(super) fn time<'de, D: Deserializer<'de>, T: From<Duration>>(value: D) -> Result<T, D::Error> {
    parse_with(value, positive_duration)
}

/// The same, for a setting that people think of in hours or minutes.
pub(super) fn long_time<'de, D: Deserializer<'de>, T: From<Duration>>(
    value: D,
) -> Result<T, D::Error> {
    parse_with(value, positive_long_duration)
}

/// A whole number above zero.
pub(super) fn count<'de, D: Deserializer<'de>, T: From<usize>>(value: D) -> Result<T, D::Error> {
    parse_with(value, |text| {
        text.parse::<usize>().ok().filter(|count| *count > 0).context("not a count; give 1 or more")
    })
}

pub(super) fn path<'de, D: Deserializer<'de>, T: From<PathBuf>>(value: D) -> Result<T, D::Error> {
    parse_with(value, absolute_path)
}

pub(super) fn location<'de, D: Deserializer<'de>>(value: D) -> Result<Location, D::Error> {
    path(value).map(Location::Given)
}

pub(super) fn program<'de, D: Deserializer<'de>, T: From<PathBuf>>(
    value: D,
) -> Result<T, D::Error> {
    parse_with(value, |text| {
        let is_name = !text.is_empty() && !text.contains(['/', ' ']);
        ensure!(
            is_name || text.starts_with('/'),
            "not a program; give a name such as bash or an absolute path, without arguments"
        );
        Ok(PathBuf::from(text))
    })
}

/// A list of `NAME=value`.
pub(super) fn assignments<'de, D: Deserializer<'de>>(
    value: D,
) -> Result<Vec<(String, String)>, D::Error> {
    #[derive(Deserialize)]
    #[serde(transparent)]
    struct Item(#[serde(deserialize_with = "assignment")] (String, String));

    Ok(Vec::<Item>::deserialize(value)?.into_iter().map(|item| item.0).collect())
}

fn assignment<'de, D: Deserializer<'de>>(value: D) -> Result<(String, String), D::Error> {
    parse_with(value, |text| {
        let (name, value) = text.split_once('=').context("not an assignment; write NAME=value")?;
        Ok((name.to_owned(), value.to_owned()))
    })
}
