//! History: for each writer and month, an append-only file of JSON Lines.
//!
//! Each record describes its claim in full, and a later one supersedes it. All of a claim's records
//! go to the month in which it started.

mod read;

use crate::config::Config;
use crate::ledger::folder::{Folder, Location};
use crate::ledger::may_remove;
use crate::model::account::{Account, Fate};
use crate::model::claim::{Claim, Kind};
use crate::model::ids::{ClaimId, Tag};
use crate::model::units::{Mib, between};
use crate::sys::{Uid, file};
use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use rustix::fs::{Mode, OFlags};
use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};
use std::fs::{File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::time::Duration;

const VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    /// When this was written.
    at: Timestamp,
    pub id: ClaimId,
    pub uid: Uid,
    pub kind: Kind,
    pub devices: String,
    /// The number of devices, a share counting as its fraction.
    pub gpus: f64,
    pub started: Timestamp,
    /// When it ended, when a lease expires, or when a lock was last known to be held.
    pub until: Timestamp,
    pub waited_ms: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mem_mib: Option<Mib>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<ClaimId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tag: Option<Tag>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// `None` while the claim lasts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fate: Option<Fate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak_mem_mib: Option<Mib>,
}

impl Record {
    pub(crate) fn of(claim: &Claim, until: Timestamp, account: Account) -> Self {
        Self {
            version: VERSION,
            at: Timestamp::now(),
            id: claim.id.clone(),
            uid: claim.owner,
            kind: claim.kind,
            devices: claim.indices(),
            gpus: claim.gpus(),
            started: claim.started,
            until,
            waited_ms: claim.waited_ms,
            mem_mib: claim.mem_mib(),
            parent: claim.ancestors.last().cloned(),
            tag: claim.label.tag.clone(),
            command: claim.label.command.clone(),
            fate: account.fate,
            status: account.status,
            peak_mem_mib: account.peak,
        }
    }
}

pub struct History {
    location: Location,
    keep: Option<Duration>,
}

/// The month in a file's name, `UID.YYYY-MM[.N].jsonl`, as its first day.
fn month_of(name: &str) -> Option<Date> {
    format!("{}-01", name.strip_suffix(".jsonl")?.split('.').nth(1)?).parse().ok()
}

impl History {
    pub(crate) fn new(config: &Config) -> Self {
        Self { location: config.history.clone(), keep: config.history_keep }
    }

    pub(crate) fn append(&self, record: &Record) -> Result<()> {
        let folder = self.location.home()?;
        let month = Offset::UTC.to_datetime(record.started).date();
        let stem = format!("{}.{:04}-{:02}", Uid::effective(), month.year(), month.month());
        // Anybody can take a name first, so there are others, and in the end one that nobody can guess.
        let suffixes = [None, Some(1), Some(2), Some(fastrand::u32(3..))].into_iter();
        let mut names = suffixes.map(|suffix| {
            suffix
                .map_or_else(|| format!("{stem}.jsonl"), |number| format!("{stem}.{number}.jsonl"))
        });
        let file = names.find_map(|name| open_own(&folder, &name));
        let file = file.with_context(|| format!("cannot write in {}", folder.path.display()))?;
        let line = serde_json::to_vec(record)?;
        // A write past `ulimit -f` would end us with SIGXFSZ.
        let length = file.metadata()?.len() + line.len() as u64 + 2;
        let fits = getrlimit(Resource::Fsize).current.is_none_or(|limit| length <= limit);
        ensure!(fits, "the history is larger than `ulimit -f` allows");
        file::append_line(&file, &line).map_err(|error| folder.trouble(&error))?;
        if let Some(keep) = self.keep {
            prune(&folder, keep)?;
        }
        Ok(())
    }
}

/// Opens or makes a file, unless the name leads to anything but a plain file of our own.
fn open_own(folder: &Folder, name: &str) -> Option<File> {
    let flags =
        OFlags::RDWR | OFlags::APPEND | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let open = |more| {
        rustix::fs::openat(&folder.handle, name, flags | more, Mode::RUSR | Mode::WUSR)
            .map(File::from)
    };
    // O_CREAT alone is refused on another's file under fs.protected_regular, and follows no rule of ours.
    let file = open(OFlags::empty())
        .or_else(|_| open(OFlags::CREATE | OFlags::EXCL))
        .or_else(|_| open(OFlags::empty()))
        .ok()?;
    let found = file.metadata().ok().filter(|found| {
        found.is_file() && found.uid() == Uid::effective().0 && found.nlink() == 1
    })?;
    if found.len() == 0 {
        file.set_permissions(Permissions::from_mode(0o644)).ok()?;
    }
    Some(file)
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
