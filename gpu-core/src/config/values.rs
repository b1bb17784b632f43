//! The kinds of value that settings and flags take.

use crate::model::{Location, parse_duration};
use anyhow::{Context, Result, ensure};
use std::path::PathBuf;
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

pub fn any_text(text: &str) -> Result<String> {
    Ok(text.into())
}

pub(super) fn positive_count(text: &str) -> Result<usize> {
    text.parse().ok().filter(|count| *count > 0).context("not a count; give 1 or more")
}

pub(super) fn location(text: &str) -> Result<Location> {
    absolute_path(text).map(Location::Given)
}

pub(super) fn program(text: &str) -> Result<PathBuf> {
    let is_name = !text.is_empty() && !text.contains(['/', ' ']);
    ensure!(
        is_name || text.starts_with('/'),
        "not a program; give a name such as bash or an absolute path, without arguments"
    );
    Ok(text.into())
}

pub(super) fn assignment(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').context("not an assignment; write NAME=value")?;
    Ok((name.into(), value.into()))
}
