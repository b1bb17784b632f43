//! History: for each writer and month, an append-only file of JSON Lines.
//!
//! All of a claim's records go to the month in which it started. Reading goes from `file` to `merge`,
//! which puts the files' records in order, to `replay`, which makes claims of them.

mod ending;
mod file;
mod merge;
mod record;
mod replay;
mod usage;

pub use record::Record;

use crate::config::Config;
use crate::ledger::{Ledger, may_remove};
use crate::model::{ClockSetting, Kind, Location, between};
use crate::sys::file::{append_line, modified};
use crate::sys::folder::Folder;
use crate::sys::{Uid, rlimit};
use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use merge::{Merge, Months, month_of, months};
use replay::{ClaimEvent, Present, replay};
use std::fs::FileTimes;
use std::time::{Duration, SystemTime};
use usage::{Charge, Nesting};

pub struct History {
    location: Location,
    keep: Option<Duration>,
}

impl History {
    pub(crate) fn new(config: &Config) -> Self {
        Self { location: config.history.clone(), keep: config.keeps_history_for() }
    }

    pub(crate) fn append(&self, record: &Record) -> Result<()> {
        let folder = self.location.home()?;
        let month = day_of(record.started);
        let stem = format!("{}.{:04}-{:02}", Uid::effective(), month.year(), month.month());
        // Anybody can take our name first, so we try others. The last is one that nobody can guess.
        let random = format!(".{}", fastrand::u32(3..));
        let file = ["", ".1", ".2", &random]
            .into_iter()
            .find_map(|suffix| folder.open_own(&format!("{stem}{suffix}.jsonl")));
        let file = file.with_context(|| format!("cannot write in {}", folder.path.display()))?;
        let line = serde_json::to_vec(record)?;
        let before = file.metadata()?;
        let length = before.len() + line.len() as u64 + 2;
        ensure!(rlimit::allows_file_of(length), "the history is larger than `ulimit -f` allows");
        append_line(&file, &line).map_err(|error| folder.trouble(&error))?;
        if before.len() == 0 || day_of(modified(&before)) != day_of(record.at) {
            keep_fresh(&folder)?;
        }
        if let Some(keep) = self.keep {
            prune(&folder, keep)?;
        }
        Ok(())
    }

    /// Gives each claim's last record once, oldest month first, leaving out months after `until`
    /// and bookings that have not begun.
    /// `ledger` tells what has become of the claims whose end was not written.
    pub fn read(
        &self,
        until: Timestamp,
        ledger: &Ledger,
        mut visit: impl FnMut(Record) -> Result<()>,
    ) -> Result<Vec<String>> {
        let present = Present::of(ledger)?;
        let folders = self.location.existing()?;
        let mut skipped = Vec::new();
        for month in months(&folders, until)? {
            let mut records = Merge::new(Months::from([month]), "");
            replay(&mut records, |event| {
                let ClaimEvent::Closed(record) = event else { return Ok(()) };
                let record = present.conclude(record);
                if record.has_not_begun() { Ok(()) } else { visit(record) }
            })?;
            skipped.append(&mut records.skipped);
        }
        Ok(skipped)
    }

    /// Gives the charges in no particular order, leaving out months after `until`.
    pub fn charges(
        &self,
        until: Timestamp,
        ledger: &Ledger,
        visit: impl FnMut(Charge),
    ) -> Result<Vec<String>> {
        let present = Present::of(ledger)?;
        let folders = self.location.existing()?;
        let mut records = Merge::new(months(&folders, until)?, "");
        let mut nesting = Nesting::new(visit);
        replay(&mut records, |event| {
            match event {
                ClaimEvent::Opened(record) => nesting.open(record),
                ClaimEvent::Closed(record) => nesting.close(&present.conclude(record)),
            }
            Ok(())
        })?;
        nesting.finish();
        Ok(records.skipped)
    }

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
        replay(&mut Merge::new(months, "\"lease\""), |event| {
            let ClaimEvent::Closed(record) = event else { return Ok(()) };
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

fn day_of(time: Timestamp) -> Date {
    Offset::UTC.to_datetime(time).date()
}

/// Marks our files as read. systemd removes those in /var/tmp that nobody has touched for 30 days.
fn keep_fresh(folder: &Folder) -> Result<()> {
    for name in folder.names_starting(&format!("{}.", Uid::effective()))? {
        if let Some(file) = folder.file(&name)? {
            let _ = file.set_times(FileTimes::new().set_accessed(SystemTime::now()));
        }
    }
    Ok(())
}

/// Removes the files that we may, once their month and their last record are older than `keep`.
fn prune(folder: &Folder, keep: Duration) -> Result<()> {
    let is_old = |time| between(time, Timestamp::now()) > keep;
    folder.each_name(|name| {
        let end = month_of(name).and_then(|month| {
            Offset::UTC.to_timestamp(month.last_of_month().tomorrow().ok()?.into()).ok()
        });
        if end.is_some_and(is_old)
            && folder
                .stat(name)
                .is_some_and(|(owner, written)| may_remove(owner) && is_old(written))
        {
            folder.remove(name);
        }
    })
}
