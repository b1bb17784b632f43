//! Reading one file of the state folder, and telling whether it is live.

use super::folder::Folder;
use super::{CLAIM, LARGEST_FILE, TICKET, TURN};
use crate::model::claim::{Claim, Kind, Slot, VERSION};
use crate::model::ids::{ClaimId, Index};
use crate::model::ticket::{Place, Plea, Ticket, Turn};
use crate::sys::clock::ClockSetting;
use crate::sys::{Uid, file, lock};
use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeSet;
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Seek};
use std::os::unix::fs::MetadataExt;

pub(super) enum Found<T> {
    Live(T),
    /// With its content, if that could be read.
    Dead(Option<T>),
    /// Gone, not a regular file, or perhaps live but not understood.
    Unreadable,
}

struct Inspected {
    locked: bool,
    metadata: Metadata,
    content: Vec<u8>,
}

/// What a claim's file holds.
#[derive(Serialize, Deserialize)]
pub(super) struct ClaimFile {
    #[serde(flatten)]
    pub claim: Claim,
    /// The setting by which the file's mtime is to be read. The first release wrote none.
    pub clock: Option<ClockSetting>,
}

fn inspect(mut file: &File) -> io::Result<Inspected> {
    // The lock first: a lease is stamped before it is unlocked, so it is never missed in between.
    let locked = lock::is_held(file)?;
    let metadata = file.metadata()?;
    file.rewind()?;
    let content = match file::read_capped(file, LARGEST_FILE) {
        Err(error) if error.kind() == ErrorKind::FileTooLarge => Vec::new(),
        content => content?,
    };
    Ok(Inspected { locked, metadata, content })
}

pub(super) fn is_deleted(file: &File) -> bool {
    file.metadata().is_ok_and(|metadata| metadata.nlink() == 0)
}

pub(super) fn clock_of(file: &File) -> io::Result<Option<ClockSetting>> {
    let stored = serde_json::from_slice::<ClaimFile>(&inspect(file)?.content);
    Ok(stored.ok().and_then(|stored| stored.clock))
}

pub(super) fn is_live_lease(file: &File, id: &ClaimId) -> io::Result<bool> {
    let found = open_claim(file, &super::claim_name(id), Timestamp::MAX)?;
    Ok(matches!(found, Found::Live(claim) if claim.kind == Kind::Lease && !claim.tentative))
}

/// A claim's file is read-only until it is verified, and again once it is being released.
pub(super) fn is_confirmed(metadata: &Metadata) -> bool {
    metadata.mode() & 0o200 != 0
}

pub(super) fn claim(folder: &Folder, name: &str, now: Timestamp) -> Result<Found<Claim>> {
    let Some(file) = folder.file(name)? else { return Ok(Found::Unreadable) };
    open_claim(&file, name, now).map_err(|error| folder.trouble(&error))
}

/// Judges a lease as of `now`, or of the present if that is earlier, as after a step back.
/// The claim's times come out as on today's clock, however that has been set since.
pub(super) fn open_claim(file: &File, name: &str, now: Timestamp) -> io::Result<Found<Claim>> {
    let (clock, present) = ClockSetting::with_time();
    let now = now.min(present);
    let Inspected { locked, metadata, content } = inspect(file)?;
    let (owner, stamp, confirmed) =
        (Uid(metadata.uid()), file::modified(&metadata), is_confirmed(&metadata));
    let id = name.strip_prefix(CLAIM).unwrap_or_default();
    let stored = serde_json::from_slice::<ClaimFile>(&content).ok();
    let is_current = |stored: &ClaimFile| stored.claim.version == VERSION;
    let stored = stored.filter(is_current);
    if stored.as_ref().is_some_and(|stored| stored.claim.id.as_str() != id) {
        return Ok(if locked || stamp > now { Found::Unreadable } else { Found::Dead(None) });
    }
    let Some(ClaimFile { mut claim, clock: written }) = stored else {
        let newer = id.parse().ok().zip(newer_devices(&content));
        return Ok(match (newer, locked || stamp > now) {
            (Some((id, devices)), true) => {
                let kind = if locked { Kind::Lock } else { Kind::Lease };
                Found::Live(Claim {
                    kind,
                    stamp,
                    ..Claim::bare(id, owner, devices, stamp.min(now))
                })
            }
            (None, false) => Found::Dead(None),
            // A later release sweeps its own.
            _ => Found::Unreadable,
        });
    };
    let today = |time| written.map_or(time, |written| written.convert(time, clock));
    let stamp = today(stamp);
    claim.filling_until = claim.filling_until.map(today);
    let live = if claim.kind == Kind::Lease && confirmed { stamp > now } else { locked };
    let claim = Claim { owner, stamp, tentative: !confirmed, ..claim };
    Ok(match (claim.devices.is_empty(), live) {
        (true, _) => Found::Unreadable,
        (false, true) => Found::Live(claim),
        (false, false) => Found::Dead(Some(claim)),
    })
}

/// The devices of a claim that we cannot read in full: one in a later format, or one in ours with
/// a value that we do not know. None at all stands for every device.
fn newer_devices(content: &[u8]) -> Option<Vec<Slot>> {
    let claim: Value = serde_json::from_slice(content).ok()?;
    let version = claim.get("version")?.as_u64().filter(|version| *version >= VERSION.into())?;
    let slot = |device: &Value| {
        let uuid = device.get("uuid").unwrap_or(device).as_str()?.parse().ok()?;
        let index =
            device.get("index").and_then(|index| serde_json::from_value(index.clone()).ok());
        Some(Slot {
            uuid,
            index: index.unwrap_or(Index::of_gpu(0)),
            mem_mib: None,
            capacity_mib: None,
        })
    };
    let devices = claim.get("devices").and_then(Value::as_array);
    let slots: Vec<Slot> =
        devices.and_then(|devices| devices.iter().map(slot).collect()).unwrap_or_default();
    // A file of our own version that names no device is junk, not a claim on all of them.
    (version > VERSION.into() || !slots.is_empty()).then_some(slots)
}

pub(super) fn place(name: &str) -> Option<Place> {
    Place::parse(name.strip_prefix(TICKET)?)
}

pub(super) fn ticket(folder: &Folder, name: &str, now: Timestamp) -> Result<Found<Ticket>> {
    let Some(file) = folder.file(name)? else { return Ok(Found::Unreadable) };
    let Inspected { locked, metadata, content } =
        inspect(&file).map_err(|error| folder.trouble(&error))?;
    if !locked {
        return Ok(Found::Dead(None));
    }
    let owner = Uid(metadata.uid());
    let plea = serde_json::from_slice::<Plea>(&content)
        .ok()
        .filter(|plea| plea.request.terms.owner == owner);
    Ok(match place(name).filter(|place| place.owner == owner).zip(plea) {
        Some((place, mut plea)) => {
            // Repeats would pass for more devices, and multiply every reader's work.
            let mut seen = BTreeSet::new();
            plea.request.candidates.retain(|uuid| seen.insert(uuid.clone()));
            Found::Live(Ticket { place, plea, fresh: file::modified(&metadata) > now })
        }
        None => Found::Unreadable,
    })
}

pub(super) fn turn(folder: &Folder, name: &str) -> Option<Turn> {
    let (at, served) = name.strip_prefix(TURN)?.split_once('.')?;
    let turn = Turn {
        served: Place::parse(served)?,
        at: Timestamp::from_microsecond(at.parse().ok()?).ok()?,
    };
    (folder.stat(name)?.0 == turn.served.owner).then_some(turn)
}

pub(super) fn is_unlocked(folder: &Folder, name: &str) -> bool {
    folder.file(name).ok().flatten().is_some_and(|file| matches!(lock::is_held(&file), Ok(false)))
}
