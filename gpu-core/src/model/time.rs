//! The boot clock, and how the wall clock is set against it. `sys::clock` tells why both are needed.

use super::ids::Fingerprint;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use std::ops::{Add, Sub};
use std::time::Duration;

/// The two clocks cannot be read at the same instant, so a difference this small is no step.
pub(crate) const NOISE: SignedDuration = SignedDuration::from_millis(2);

/// A time on the boot clock, which cannot be set and which all processes of a host share.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BootTime(pub Duration);

impl BootTime {
    /// The time from `earlier` to this, and zero if they are the other way round.
    pub fn since(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}

impl Add<Duration> for BootTime {
    type Output = Self;
    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span))
    }
}

impl Sub<Duration> for BootTime {
    type Output = Self;
    fn sub(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(span))
    }
}

/// How the wall clock is set, measured against the boot clock.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ClockSetting {
    /// Names the boot clock, which starts again at a reboot and may be shifted in a container.
    pub boot: Fingerprint,
    pub booted: Timestamp,
}

impl ClockSetting {
    /// How far the clock was stepped to get from this setting to `other`, if it was. The settings
    /// of different boots cannot be compared.
    pub(crate) fn step_to(self, other: Self) -> Option<SignedDuration> {
        let step = other.booted.duration_since(self.booted);
        (self.boot == other.boot && step.abs() > NOISE).then_some(step)
    }

    /// Returns the same moment as `time`, which is by this setting, on a clock that is set as `other`.
    pub(crate) fn convert(self, time: Timestamp, other: Self) -> Timestamp {
        self.step_to(other).map_or(time, |step| time.saturating_add(step).unwrap_or(time))
    }
}
