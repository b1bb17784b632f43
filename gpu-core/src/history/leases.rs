//! What history knows of leases, for when their files have been deleted.

use super::merge::{Merge, months};
use super::read::{Event, replay};
use super::{History, Record};
use crate::model::{ClockSetting, Device, Host, Kind};
use anyhow::Result;
use jiff::Timestamp;

impl History {
    /// Gives the last record of each lease that nobody released. A reboot that wipes the state
    /// folder rightly ends its leases, so those of earlier boots are left out unless the folder was
    /// made before this one.
    pub fn unreleased_leases(
        &self,
        folder_made: Option<Timestamp>,
        mut visit: impl FnMut(Record),
    ) -> Result<()> {
        let (clock, now) = ClockSetting::with_time();
        let since = folder_made.map_or(clock.booted, |made| made.min(clock.booted));
        let folders = self.location.existing()?;
        let mut months = months(&folders, Timestamp::MAX)?;
        for files in months.values_mut() {
            files.retain(|(folder, name)| {
                folder.stat(name).is_some_and(|(_, written)| written >= since)
            });
        }
        replay(&mut Merge::of_lines_with("\"lease\"", months), |event| {
            let Event::Closed(record) = event else { return Ok(()) };
            let today = |time| record.clock.map_or(time, |written| written.convert(time, clock));
            // A booking that is still to come entitles nobody to a device.
            let has_begun = today(record.started) <= now;
            let is_unreleased = record.kind == Kind::Lease && record.fate.is_none();
            if is_unreleased && has_begun && today(record.at) >= since {
                visit(record);
            }
            Ok(())
        })
    }
}

impl Record {
    /// When a lease expires or did, by the clock that the host's times go by.
    pub fn expiry(&self, host: &Host) -> Timestamp {
        let clocks = self.clock.zip(host.clock);
        clocks.map_or(self.until, |(written, hosts)| written.convert(self.until, hosts))
    }

    /// Whether the claim was on this device. A record without UUIDs is matched by index, which
    /// is wrong if its writer was in a container that numbers the devices differently.
    pub fn is_on(&self, device: &Device) -> bool {
        if self.uuids.is_empty() {
            let names = [device.index.to_string(), device.index.gpu.to_string()];
            self.devices.split(',').any(|index| names.iter().any(|name| name == index))
        } else {
            self.uuids.iter().any(|uuid| device.is(uuid))
        }
    }
}
