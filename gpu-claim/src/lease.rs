//! How long a lease may last.

use anyhow::{Error, Result, ensure};
use gpu_core::config::{Config, duration_with_unit, positive_long_duration};
use gpu_core::model::{Claim, between, show_duration};
use gpu_core::policy::limits::lease_length;
use gpu_core::sys::Uid;
use jiff::Timestamp;
use std::str::FromStr;
use std::time::Duration;

/// The value of `--for`.
#[derive(Clone, Copy)]
pub enum Length {
    Exactly(Duration),
    /// This much is added to what is left.
    More(Duration),
}

impl FromStr for Length {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        match text.strip_prefix('+') {
            Some(more) => positive_long_duration(more).map(Self::More),
            None => positive_long_duration(text).map(Self::Exactly),
        }
    }
}

impl Length {
    /// Reads the value of `--time`. Slurm's flag of that name takes a bare number for minutes.
    pub fn with_unit(text: &str) -> Result<Self> {
        duration_with_unit(text.strip_prefix('+').unwrap_or(text))?;
        text.parse()
    }

    /// The length of a new claim, which has nothing left to add to.
    pub fn span(self) -> Duration {
        let (Self::Exactly(span) | Self::More(span)) = self;
        span
    }
}

/// How long a lease is to last from now. `max_lease` binds everybody but root.
pub fn span(asked: Option<Duration>, config: &Config) -> Result<Duration> {
    lease_length(asked, Uid::effective(), config)
}

/// From when the time that is left counts. A booking has all of its time until it begins.
pub fn counts_from(lease: &Claim) -> Timestamp {
    if lease.is_booking() { lease.started.max(Timestamp::now()) } else { Timestamp::now() }
}

pub fn left(lease: &Claim) -> Duration {
    between(counts_from(lease), lease.live_until())
}

/// Repeating a tagged request returns its lease unchanged, of which some has passed. A request for
/// more than the lease ever had is no repeat, and its job would lose the devices too soon.
pub fn check_repeat(lease: &Claim, asked: Duration) -> Result<()> {
    // A small step of the clock moves a lease's end, but not its start.
    let whole = between(lease.started, lease.live_until()) + Duration::from_secs(60);
    ensure!(
        asked <= whole.max(left(lease)),
        "asked for {asked}, but the tag names claim {id}, which has {} left; \
         extend it with `gpu-claim --renew {id} --for {asked}`",
        show_duration(left(lease)),
        asked = show_duration(asked),
        id = lease.id
    );
    Ok(())
}
