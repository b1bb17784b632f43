//! A set of CPU cores, written as sysfs and `taskset -c` write it: `0-15,32-47`.

use super::text::join;
use anyhow::{Context, Error, Result, ensure};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

/// Linux cannot be built for more.
const MOST_CPUS: u16 = 8192;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Cpus(pub(crate) BTreeSet<u16>);

impl FromStr for Cpus {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        let mut cpus = BTreeSet::new();
        for range in text.trim().split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let ends = first.parse::<u16>().ok().zip(last.parse::<u16>().ok());
            let (first, last) = ends.context("not a list of CPUs; give one such as 0-15,32-47")?;
            ensure!(first <= last && last < MOST_CPUS, "`{range}` is no range of CPUs");
            cpus.extend(first..=last);
        }
        Ok(Self(cpus))
    }
}

impl fmt::Display for Cpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpus: Vec<u16> = self.0.iter().copied().collect();
        let ranges = cpus.chunk_by(|cpu, next| cpu + 1 == *next).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => join(run, ""),
        });
        join(ranges, ",").fmt(f)
    }
}

impl TryFrom<String> for Cpus {
    type Error = Error;
    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Cpus> for String {
    fn from(cpus: Cpus) -> Self {
        cpus.to_string()
    }
}
