//! What history knows of leases, for when their files have been deleted.

use super::merge::{Merge, months};
use super::read::{Event, replay};
use super::{History, Record};
use crate::model::claim::Kind;
use crate::model::device::Device;
use anyhow::Result;
use jiff::Timestamp;

impl History {
    /// Gives the last record of each lease that was granted or renewed after `since`, and that
    /// nobody released. Its `until` is when it expires, or did.
    pub fn unreleased_leases(&self, since: Timestamp, mut visit: impl FnMut(Record)) -> Result<()> {
        let folders = self.location.existing()?;
        let mut months = months(&folders, Timestamp::MAX)?;
        for files in months.values_mut() {
            files.retain(|(folder, name)| {
                folder.stat(name).is_some_and(|(_, written)| written >= since)
            });
        }
        replay(&mut Merge::of_lines_with("\"lease\"", months), |event| {
            if let Event::Closed(record) = event
                && record.kind == Kind::Lease
                && record.fate.is_none()
                && record.at >= since
            {
                visit(record);
            }
            Ok(())
        })
    }
}

impl Record {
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
