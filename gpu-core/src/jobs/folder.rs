//! The private folder in which a user's records lie, and removing the old ones.

use crate::config::Config;
use crate::model::between;
use crate::sys::folder::Folder;
use crate::sys::{Uid, lock};
use anyhow::{Context, Result};
use jiff::Timestamp;
use nix::sys::stat::{Mode, mkdirat};
use std::time::Duration;

const DAY: Duration = Duration::from_secs(24 * 3600);
const KEPT_FOR: Duration = DAY.saturating_mul(30);
/// A tag is looked for in every record. So beyond this many, the oldest go after two days.
const MANY: usize = 10_000;

fn usual_name() -> String {
    format!("jobs.{}", Uid::effective())
}

/// Anybody can take a name in the history's folder, so only the owner shows which is ours.
fn open_own(home: &Folder, name: &str) -> Option<Folder> {
    Folder::open(&home.path.join(name), false).ok()?.filter(|it| it.owner() == Uid::effective())
}

fn all_in(home: &Folder) -> Result<Vec<Folder>> {
    let names = home.names_starting(&usual_name())?;
    Ok(names.iter().filter_map(|name| open_own(home, name)).collect())
}

/// There is more than one only if the history has moved, or somebody had taken our name.
pub(super) fn existing(config: &Config) -> Result<Vec<Folder>> {
    let mut folders = Vec::new();
    for home in config.history.existing()? {
        folders.extend(all_in(&home)?);
    }
    Ok(folders)
}

/// The folder to write in, which is made if need be.
pub(super) fn home(config: &Config) -> Result<Folder> {
    let home = config.history.home()?;
    let make = |name: &str| {
        let _ = mkdirat(&home.handle, name, Mode::S_IRWXU);
        open_own(&home, name)
    };
    open_own(&home, &usual_name())
        .or_else(|| make(&usual_name()))
        .or_else(|| all_in(&home).ok()?.pop())
        .or_else(|| make(&format!("{}.{}", usual_name(), fastrand::u32(..))))
        .with_context(|| format!("cannot make a folder in {}", home.path.display()))
}

/// Removes our old records, but never that of a job which still waits or runs.
pub fn prune(config: &Config) {
    for folder in existing(config).unwrap_or_default() {
        let names = folder.names().unwrap_or_default().into_iter();
        let mut files: Vec<_> =
            names.filter_map(|name| Some((folder.stat(&name)?.1, name))).collect();
        files.sort_unstable_by(|a, b| b.cmp(a));
        for (newer, (written, name)) in files.iter().enumerate() {
            let kept_for = if newer < MANY { KEPT_FOR } else { 2 * DAY };
            // Its renewals stay as long as a record does.
            let record = name.split('.').next().unwrap_or_default();
            let is_live = || {
                let file = folder.file(record).ok().flatten();
                file.is_some_and(|file| lock::is_held(&file).unwrap_or(true))
            };
            if between(*written, Timestamp::now()) > kept_for && !is_live() {
                folder.remove(name);
            }
        }
    }
}
