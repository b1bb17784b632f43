//! History: for each writer and month, an append-only file of JSON Lines.
//!
//! Each record describes its claim in full, and a later one supersedes it. All of a claim's records
//! go to the month in which it started.

mod ending;
mod file;
mod leases;
mod merge;
mod read;
mod usage;

use crate::config::Config;
use crate::ledger::may_remove;
use crate::model::{
    Account, Claim, ClaimId, ClockSetting, Ending, Kind, Location, Mib, Tag, Uuid, between,
};
use crate::sys::file::append_line;
use crate::sys::folder::Folder;
use crate::sys::{Uid, rlimit};
use anyhow::{Context, Result, ensure};
use ending::{Cause, Fate};
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use serde::{Deserialize, Serialize};
use std::time::Duration;

const VERSION: u32 = 1;
/// With more UUIDs than this, a record could outgrow the longest line that is read.
const MOST_UUIDS: usize = 128;

/// Names a claim. The owner is part of it, since anybody can write any ID in their own file.
type Key = (Uid, ClaimId);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    /// When this was written.
    at: Timestamp,
    pub id: ClaimId,
    pub uid: Uid,
    pub kind: Kind,
    pub devices: String,
    /// Only a lease has these, so that it can be honoured if its file is deleted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    uuids: Vec<Uuid>,
    /// The number of devices, a share counting as its fraction.
    pub gpus: f64,
    pub started: Timestamp,
    /// When it ended, when a lease expires, or when a lock was last known to be held.
    pub until: Timestamp,
    /// Only a lease has this, so that its times can be read after a step of the clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    clock: Option<ClockSetting>,
    pub waited_ms: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mem_mib: Option<Mib>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<ClaimId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tag: Option<Tag>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// This is `None` while the claim lasts.
    #[serde(skip_serializing_if = "Option::is_none")]
    fate: Option<Fate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak_mem_mib: Option<Mib>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preempted_by: Option<Uid>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<Cause>,
    /// A booking is recorded when it is made, before its `started`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    booking: bool,
}

impl Record {
    pub(crate) fn of(claim: &Claim, until: Timestamp, account: Account) -> Self {
        let mut uuids = Vec::new();
        if claim.kind() == Kind::Lease && claim.devices.len() <= MOST_UUIDS {
            uuids.extend(claim.devices.iter().map(|slot| slot.uuid.clone()));
        }
        let stored = account.ending.map(ending::store);
        Self {
            version: VERSION,
            at: Timestamp::now(),
            id: claim.id.clone(),
            uid: claim.owner,
            kind: claim.kind(),
            devices: claim.indices(),
            uuids,
            gpus: claim.gpus(),
            started: claim.started,
            until,
            clock: (claim.kind() == Kind::Lease && !claim.is_booking()).then(ClockSetting::now),
            waited_ms: claim.waited_ms,
            mem_mib: claim.mem_mib(),
            parent: claim.ancestors.last().cloned(),
            tag: claim.label.tag.clone(),
            command: claim.label.command.clone(),
            fate: stored.map(|(fate, ..)| fate),
            status: account.ending.and_then(Ending::status),
            peak_mem_mib: account.peak,
            preempted_by: stored.and_then(|(_, asker, _)| asker),
            cause: stored.and_then(|(.., cause)| cause),
            booking: claim.is_booking(),
        }
    }

    /// This is `None` while the claim lasts.
    pub fn ending(&self) -> Option<Ending> {
        Some(ending::load((self.fate?, self.preempted_by, self.cause), self.status.unwrap_or(1)))
    }

    /// Whether this concluded record is of a booking that lies ahead, or was given up while it did.
    fn has_not_begun(&self) -> bool {
        self.booking && self.until < self.started
    }

    fn key(&self) -> Key {
        (self.uid, self.id.clone())
    }
}

pub struct History {
    location: Location,
    keep: Option<Duration>,
}

/// Returns the month in a file's name, `UID.YYYY-MM[.N].jsonl`, as its first day.
fn month_of(name: &str) -> Option<Date> {
    format!("{}-01", name.strip_suffix(".jsonl")?.split('.').nth(1)?).parse().ok()
}

impl History {
    pub(crate) fn new(config: &Config) -> Self {
        Self { location: config.history.clone(), keep: config.keeps_history_for() }
    }

    pub(crate) fn append(&self, record: &Record) -> Result<()> {
        let folder = self.location.home()?;
        let month = Offset::UTC.to_datetime(record.started).date();
        let stem = format!("{}.{:04}-{:02}", Uid::effective(), month.year(), month.month());
        // Anybody can take our name first, so we try others. The last is one that nobody can guess.
        let random = format!(".{}", fastrand::u32(3..));
        let file = ["", ".1", ".2", &random]
            .into_iter()
            .find_map(|suffix| folder.open_own(&format!("{stem}{suffix}.jsonl")));
        let file = file.with_context(|| format!("cannot write in {}", folder.path.display()))?;
        let line = serde_json::to_vec(record)?;
        let length = file.metadata()?.len() + line.len() as u64 + 2;
        ensure!(rlimit::allows_file_of(length), "the history is larger than `ulimit -f` allows");
        append_line(&file, &line).map_err(|error| folder.trouble(&error))?;
        if let Some(keep) = self.keep {
            prune(&folder, keep)?;
        }
        Ok(())
    }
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
