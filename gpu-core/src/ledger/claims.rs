//! Reading claims, and telling whether each is live.

use super::file::{FileState, Inspected, inspect};
use super::format::{CLAIM, ClaimFile, LARGEST_FILE, devices_of_unknown_claim};
use crate::model::{Claim, ClaimId, ClockSetting, Lifetime, VERSION};
use crate::sys::folder::Folder;
use crate::sys::{Uid, file};
use anyhow::Result;
use jiff::Timestamp;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::Duration;

/// The mode of a claim's file while the claim counts.
pub(crate) const CONFIRMED: u32 = 0o644;
/// Its mode before the claim is verified, and while it is being released.
pub(crate) const UNCONFIRMED: u32 = 0o444;
/// The mode of a booking that has been used, and so stays begun however the clock is set.
pub(crate) const BEGUN: u32 = 0o654;

/// How often the keeper of a lock claim stamps its file, and checks that it is still there.
pub const UPKEEP: Duration = Duration::from_secs(2);

pub(crate) fn name_of(id: &ClaimId) -> String {
    format!("{CLAIM}{id}")
}

pub(crate) fn is_confirmed(metadata: &Metadata) -> bool {
    metadata.mode() & (CONFIRMED & !UNCONFIRMED) != 0
}

/// Returns what to store in a claim's file for a time by today's clock.
pub(crate) fn by_its_clock(file: &File, time: Timestamp) -> io::Result<Timestamp> {
    let stored = serde_json::from_slice::<ClaimFile>(&inspect(file)?.content);
    let clock = stored.ok().and_then(|stored| stored.clock);
    Ok(clock.map_or(time, |clock| ClockSetting::now().convert(time, clock)))
}

/// Leaves alone the file's offset, which a job's processes share.
pub(crate) fn content_of(file: &File) -> io::Result<Vec<u8>> {
    let mut content = vec![0; file.metadata()?.len().min(LARGEST_FILE as u64) as usize];
    file.read_exact_at(&mut content, 0)?;
    Ok(content)
}

pub(super) fn read(folder: &Folder, name: &str, now: Timestamp) -> Result<FileState<Claim>> {
    let Some(file) = folder.file(name)? else { return Ok(FileState::Unreadable) };
    read_open(&file, name, now).map_err(|error| folder.trouble(&error))
}

/// Judges a lease as of `now`, or of the present if that is earlier, as after a step back.
/// The claim's times come out as on today's clock, however that has been set since.
pub(crate) fn read_open(file: &File, name: &str, now: Timestamp) -> io::Result<FileState<Claim>> {
    let (clock, present) = ClockSetting::with_time();
    let now = now.min(present);
    let inspected = inspect(file)?;
    let Inspected { locked, metadata, content } = &inspected;
    let (owner, stamp) = (Uid(metadata.uid()), file::modified(metadata));
    let id = name.strip_prefix(CLAIM).unwrap_or_default();
    let stored = match serde_json::from_slice::<ClaimFile>(content) {
        Ok(stored) if stored.version == VERSION && stored.id.as_str() == id => stored,
        // A copy of a claim under another name is no claim.
        Ok(stored) if stored.version == VERSION => return Ok(of_junk(*locked || stamp > now)),
        _ => return Ok(of_unknown_format(id, &inspected, now)),
    };
    let mut claim = stored.into_claim(owner, stamp, !is_confirmed(metadata), clock);
    if claim.is_booking() && metadata.mode() & 0o7777 == BEGUN {
        claim.started = claim.started.min(now);
    }
    let is_live = claim.expires().filter(|_| !claim.tentative).map_or(*locked, |end| end > now);
    Ok(if claim.devices.is_empty() && (claim.tentative || !claim.is_deviceless()) {
        FileState::Unreadable
    } else if is_live {
        FileState::Live(claim)
    } else {
        FileState::Dead(Some(claim).filter(|claim| !claim.is_deviceless()))
    })
}

fn of_junk(may_be_in_use: bool) -> FileState<Claim> {
    if may_be_in_use { FileState::Unreadable } else { FileState::Dead(None) }
}

/// A live one takes its devices whole. A dead one is left for the release that wrote it to sweep.
fn of_unknown_format(id: &str, inspected: &Inspected, now: Timestamp) -> FileState<Claim> {
    let Inspected { locked, metadata, content } = inspected;
    let (owner, stamp) = (Uid(metadata.uid()), file::modified(metadata));
    let is_live = *locked || stamp > now;
    match id.parse().ok().zip(devices_of_unknown_claim(content)) {
        Some((id, devices)) if is_live => {
            let mut claim = Claim::bare(id, owner, devices, stamp.min(now));
            if !locked {
                claim.lifetime = Lifetime::Lease { expires: stamp };
            }
            FileState::Live(claim)
        }
        Some(_) => FileState::Unreadable,
        None => of_junk(is_live),
    }
}
