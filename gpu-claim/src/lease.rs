//! How long a lease may last.

use anyhow::{Result, ensure};
use gpu_core::config::Config;
use gpu_core::show_duration;
use gpu_core::sys::Uid;
use std::time::Duration;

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
