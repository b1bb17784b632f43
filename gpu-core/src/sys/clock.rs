//! Telling a step of the wall clock from the passing of time.
//!
//! Files store wall-clock times, because people and older releases read them. But the wall clock
//! can be set, and a lease that had expired would then come back to life. The boot clock cannot be
//! set. So a file also stores how the wall clock was set when it was written: at what time, by that
//! clock, the host booted. If the host then seemed to have booted at 08:00:00 and now seems to have
//! booted at 07:59:30, the clock has been put back 30 seconds, and so is every time in the file.

use crate::model::{BootTime, ClockSetting, Fingerprint, NOISE};
use jiff::Timestamp;
use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use nix::time::ClockId;
use std::sync::OnceLock;
use std::time::Duration;

pub(crate) fn since_boot() -> BootTime {
    BootTime(ClockId::CLOCK_BOOTTIME.now().map(Duration::from).unwrap_or_default())
}

/// In local time, as briefly as is clear: `19:26` today, `Sat 09:00` within six days, or in full.
pub fn show_time(time: Timestamp) -> String {
    let zone = TimeZone::system();
    show_local(zone.to_datetime(time), zone.to_datetime(Timestamp::now()).date(), false)
}

/// A weekday stands only for a day to come, so that `Sat` never has two meanings. Where room is
/// short, any other day goes without its year or, if that would mislead, without its time.
pub(crate) fn show_local(time: DateTime, today: Date, is_cramped: bool) -> String {
    let format = match today.duration_until(time.date()).as_hours() / 24 {
        0 => "%H:%M",
        1..=6 => "%a %H:%M",
        _ if !is_cramped => "%Y-%m-%d %H:%M",
        -180..=180 => "%b %d %H:%M",
        _ => "%Y-%m-%d",
    };
    time.strftime(format).to_string()
}

/// Returns a name that is the same for all processes that share a boot clock.
pub(crate) fn this_boot() -> Fingerprint {
    static BOOT: OnceLock<Fingerprint> = OnceLock::new();
    *BOOT.get_or_init(|| {
        let files = ["sys/kernel/random/boot_id", "self/timens_offsets"];
        Fingerprint::of(
            &files.map(|path| super::file::read_proc(path).unwrap_or_default()).concat(),
        )
    })
}

impl ClockSetting {
    pub(crate) fn now() -> Self {
        Self::with_time().0
    }

    /// Returns the present setting, and the time by it.
    pub(crate) fn with_time() -> (Self, Timestamp) {
        loop {
            let (before, time, after) = (since_boot().0, Timestamp::now(), since_boot().0);
            // A process that was descheduled between the readings would see a step that never was.
            if after.abs_diff(before) < NOISE.unsigned_abs() / 2 {
                let booted = time.saturating_sub(before).unwrap_or(time);
                return (Self { boot: this_boot(), booted }, time);
            }
        }
    }
}
