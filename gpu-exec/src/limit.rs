//! Time limits.

use gpu_core::sys::wait::Deadline;
use std::time::Duration;

/// Returns the end of a limit that starts now. Zero means no limit, as it does for timeout(1).
pub fn limit(span: impl Into<Option<Duration>>) -> Deadline {
    Deadline::after(span.into().filter(|span| !span.is_zero()))
}
