//! How long a lease may last.

use anyhow::{Error, Result, ensure};
use gpu_core::config::{Config, positive_duration};
use gpu_core::show_duration;
use gpu_core::sys::Uid;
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
            Some(more) => positive_duration(more).map(Self::More),
            None => positive_duration(text).map(Self::Exactly),
        }
    }
}

impl Length {
    /// The length of a new claim, which has nothing left to add to.
    pub fn span(self) -> Duration {
        let (Self::Exactly(span) | Self::More(span)) = self;
        span
    }
}

/// How long a lease is to last from now. `max_lease` binds everybody but root.
pub fn span(asked: Option<Duration>, config: &Config) -> Result<Duration> {
    let most = match config.max_lease {
        Some(most) if !Uid::effective().is_root() => most,
        _ => Duration::MAX,
    };
    let span = asked.unwrap_or(config.startup_time.min(most));
    ensure!(
        span <= most,
        "asked for {}, but this host's max_lease is {}; ask for less, or use gpu-exec",
        show_duration(span),
        show_duration(most)
    );
    Ok(span)
}
