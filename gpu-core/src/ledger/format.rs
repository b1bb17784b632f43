//! What is on disk, apart from the model. gpuutils(5) describes it.
//!
//! Wrappers and waiters of an older release run for days beside newer ones. So a format only ever
//! gains optional fields, never new values of its enums, and an older reader must still come to a
//! safe result when it ignores those fields.

use crate::model::{
    Claim, ClaimId, ClaimTiming, ClockSetting, Extent, Fingerprint, Hold, Index, Kind, Label, Note,
    Origin, Outlook, Pid, PriorUse, ProcessId, Request, Slot, Tag, Terms, TicketBody, Uid, Uuid,
    VERSION, WaiterInfo,
};
use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use std::collections::BTreeSet;
use std::ops::Not;
use std::time::Duration;

/// The largest claim or ticket that is read.
pub(super) const LARGEST_FILE: usize = 64 << 10;

/// A file that readers would pass over could keep nobody out.
pub(crate) fn encode(content: &impl Serialize) -> Result<Vec<u8>> {
    let mut bytes = serde_json::to_vec(content)?;
    bytes.push(b'\n');
    ensure!(
        bytes.len() <= LARGEST_FILE,
        "the request takes more than {} KiB to record; ask for fewer devices",
        LARGEST_FILE >> 10
    );
    Ok(bytes)
}

/// A claim's content. Its owner, mode, mtime and lock say the rest.
#[derive(Serialize, Deserialize)]
pub(crate) struct ClaimFile {
    pub version: u32,
    pub id: ClaimId,
    kind: Kind,
    origin: Origin,
    extent: Extent,
    devices: Vec<Slot>,
    started: Timestamp,
    #[serde(default)]
    waited_ms: u64,
    filling_until: Option<Timestamp>,
    #[serde(default)]
    ancestors: Vec<ClaimId>,
    tag: Option<Tag>,
    note: Option<Note>,
    command: Option<String>,
    process: Option<ProcessId>,
    request: Option<Fingerprint>,
    group: Option<Fingerprint>,
    /// The setting by which the file's times are to be read. The first release wrote none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clock: Option<ClockSetting>,
    #[serde(skip_serializing_if = "Option::is_none")]
    limit_us: Option<StoredLimit>,
    #[serde(skip_serializing_if = "Option::is_none")]
    grace_ms: Option<u64>,
    #[serde(default, skip_serializing_if = "Not::not")]
    preemptible: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    loan: bool,
    /// An older reader takes a booking for a lease that has begun.
    #[serde(default, skip_serializing_if = "Not::not")]
    booking: bool,
    /// An older reader counts all use of unknown owner on top of the share, and so grants less.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    prior_use: Vec<PriorUse>,
}

/// A job's limit in microseconds since 1970, or zero for none. It is text of a fixed width, so that
/// it can be overwritten in place.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub(crate) struct StoredLimit(pub Option<Timestamp>);

impl StoredLimit {
    /// Where its digits begin in a claim's file. In a user's text, the quotes would be escaped.
    pub fn offset_in(content: &[u8]) -> Option<u64> {
        let key = br#""limit_us":""#;
        let start = content.windows(key.len()).position(|window| window == key)?;
        Some((start + key.len()) as u64)
    }
}

impl From<String> for StoredLimit {
    fn from(digits: String) -> Self {
        let microseconds = digits.parse().ok().filter(|count| *count > 0);
        Self(microseconds.and_then(|count| Timestamp::from_microsecond(count).ok()))
    }
}

impl From<StoredLimit> for String {
    fn from(limit: StoredLimit) -> Self {
        format!("{:018}", limit.0.map_or(0, |time| time.as_microsecond().max(1)))
    }
}

impl ClaimFile {
    pub fn of(claim: &Claim, clock: Option<ClockSetting>) -> Self {
        let (claim, timing) = (claim.clone(), claim.timing);
        let can_have_limit = claim.origin == Origin::Exec || timing.limit.is_some();
        Self {
            version: claim.version,
            id: claim.id,
            kind: claim.kind,
            origin: claim.origin,
            extent: claim.extent,
            devices: claim.devices,
            started: claim.started,
            waited_ms: claim.waited_ms,
            filling_until: claim.filling_until,
            ancestors: claim.ancestors,
            tag: claim.label.tag,
            note: claim.label.note,
            command: claim.label.command,
            process: claim.process,
            request: claim.request,
            group: claim.group,
            // A booking is for a time of day, and so goes by the wall clock however that is set.
            clock: clock.filter(|_| !timing.is_booking),
            limit_us: can_have_limit.then_some(StoredLimit(timing.limit)),
            grace_ms: timing.grace.map(|grace| grace.as_millis() as u64),
            preemptible: timing.preemptible,
            loan: timing.is_loan,
            booking: timing.is_booking,
            prior_use: claim.prior_use,
        }
    }

    pub fn limit(&self) -> Option<Timestamp> {
        self.limit_us?.0
    }

    pub fn into_claim(self, owner: Uid, stamp: Timestamp) -> Claim {
        Claim {
            timing: ClaimTiming {
                limit: self.limit(),
                grace: self.grace_ms.map(Duration::from_millis),
                preemptible: self.preemptible,
                is_loan: self.loan,
                is_booking: self.booking,
            },
            version: self.version,
            id: self.id,
            kind: self.kind,
            origin: self.origin,
            extent: self.extent,
            devices: self.devices,
            started: self.started,
            waited_ms: self.waited_ms,
            filling_until: self.filling_until,
            ancestors: self.ancestors,
            label: Label { tag: self.tag, note: self.note, command: self.command },
            process: self.process,
            request: self.request,
            group: self.group,
            prior_use: self.prior_use,
            owner,
            stamp,
            tentative: false,
        }
    }
}

impl Serialize for Claim {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        ClaimFile::of(self, None).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Claim {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let file = ClaimFile::deserialize(deserializer)?;
        Ok(file.into_claim(Uid::default(), Timestamp::default()))
    }
}

/// The devices of a claim that we cannot read in full: one in a later format, or one in ours with
/// a value that we do not know. None at all stands for every device.
pub(super) fn devices_of_unknown_claim(content: &[u8]) -> Option<Vec<Slot>> {
    let claim: Value = serde_json::from_slice(content).ok()?;
    let version = claim.get("version")?.as_u64().filter(|version| *version >= VERSION.into())?;
    let slot = |device: &Value| {
        let uuid = device.get("uuid").unwrap_or(device).as_str()?.parse().ok()?;
        let index = device.get("index").and_then(|index| Index::deserialize(index).ok());
        let index = index.unwrap_or(Index::of_gpu(0));
        Some(Slot { uuid, index, mem_mib: None, capacity_mib: None })
    };
    let devices = claim.get("devices").and_then(Value::as_array);
    let slots: Vec<Slot> =
        devices.and_then(|devices| devices.iter().map(slot).collect()).unwrap_or_default();
    // A file of our own version that names no device is junk, not a claim on all of them.
    (version > VERSION.into() || !slots.is_empty()).then_some(slots)
}

#[derive(Serialize, Deserialize)]
pub(super) struct TicketFile {
    version: u32,
    request: StoredRequest,
    kept_out: Option<String>,
    pid: Pid,
    tag: Option<Tag>,
    note: Option<Note>,
    command: Option<String>,
    /// The first release wrote neither of these.
    id: Option<ClaimId>,
    waiter: Option<StoredWaiter>,
}

#[derive(Serialize, Deserialize)]
struct StoredRequest {
    min: usize,
    max: usize,
    candidates: Vec<Uuid>,
    ordered: bool,
    ancestors: Vec<ClaimId>,
    terms: Terms,
    unsettled: Vec<Uuid>,
    recently_claimed: Vec<Uuid>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct StoredWaiter {
    process: Option<ProcessId>,
    busy_until: Option<Timestamp>,
    holds: Vec<Hold>,
    declined: Vec<Uuid>,
    kept_since: Option<Timestamp>,
    collecting_since: Option<Timestamp>,
    let_go: Option<(Timestamp, u32)>,
    asked: Vec<(ClaimId, Timestamp)>,
}

impl From<TicketBody> for TicketFile {
    fn from(TicketBody { request, kept_out, pid, label, id, outlook, waiter }: TicketBody) -> Self {
        let Request { min, max, candidates, ordered, ancestors, terms } = request;
        let Outlook {
            holds,
            unsettled,
            declined,
            recently_claimed,
            kept_since,
            collecting_since,
            let_go,
            asked,
        } = outlook;
        Self {
            version: VERSION,
            request: StoredRequest {
                min,
                max,
                candidates,
                ordered,
                ancestors,
                terms,
                unsettled,
                recently_claimed,
            },
            kept_out,
            pid,
            tag: label.tag,
            note: label.note,
            command: label.command,
            id,
            waiter: waiter.map(|WaiterInfo { process, busy_until }| StoredWaiter {
                process,
                busy_until,
                holds: holds.unwrap_or_default(),
                declined,
                kept_since,
                collecting_since,
                let_go,
                asked,
            }),
        }
    }
}

impl From<TicketFile> for TicketBody {
    fn from(file: TicketFile) -> Self {
        let StoredRequest {
            min,
            max,
            mut candidates,
            ordered,
            ancestors,
            terms,
            unsettled,
            recently_claimed,
        } = file.request;
        // Repeats would pass for more devices, and multiply every reader's work.
        let mut seen = BTreeSet::new();
        candidates.retain(|uuid| seen.insert(uuid.clone()));
        let mut outlook = Outlook { unsettled, recently_claimed, ..Outlook::default() };
        let waiter = file.waiter.map(|stored| {
            outlook.holds = Some(stored.holds);
            (outlook.declined, outlook.kept_since) = (stored.declined, stored.kept_since);
            (outlook.collecting_since, outlook.let_go) = (stored.collecting_since, stored.let_go);
            outlook.asked = stored.asked;
            WaiterInfo { process: stored.process, busy_until: stored.busy_until }
        });
        Self {
            request: Request { min, max, candidates, ordered, ancestors, terms },
            kept_out: file.kept_out,
            pid: file.pid,
            label: Label { tag: file.tag, note: file.note, command: file.command },
            id: file.id,
            outlook,
            waiter,
        }
    }
}

impl<'de> Deserialize<'de> for TicketBody {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        TicketFile::deserialize(deserializer).map(Self::from)
    }
}
