//! A job's time limits, from its flags. `policy::limits` has the rules.

use crate::flags::JobFlags;
use anyhow::Result;
use gpu_core::config::Config;
use gpu_core::policy::limits::{AskedLimits, Limits};
use gpu_core::sys::Uid;
use gpu_core::sys::wait::Deadline;
use jiff::Timestamp;
use std::time::Duration;

/// Fails for a `-t` or a `-k` that is more than the host allows.
pub fn of(flags: &JobFlags, config: &Config) -> Result<Limits> {
    Limits::of(&asked(flags), config, false)
}

pub(crate) fn asked(flags: &JobFlags) -> AskedLimits {
    let JobFlags { timeout, deadline, kill_after, preemptible, detach: is_detached, .. } = *flags;
    AskedLimits { owner: Uid::effective(), timeout, deadline, kill_after, preemptible, is_detached }
}

/// Returns when a `--deadline` that starts now ends, by the wall clock.
pub fn deadline_from_now(flags: &JobFlags) -> Option<Timestamp> {
    Timestamp::now().checked_add(flags.deadline.filter(|span| !span.is_zero())?).ok()
}

/// Returns the end of a limit that starts now. Zero means no limit, as it does for timeout(1).
pub fn end_of(span: Option<Duration>) -> Deadline {
    Deadline::after(span.filter(|span| !span.is_zero()))
}
