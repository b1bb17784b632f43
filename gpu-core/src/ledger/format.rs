//! What is on disk, apart from the model. gpuutils(5) describes it.
//!
//! Wrappers and waiters of an older release run for days beside newer ones. So a format only ever
//! gains optional fields, never new values of its enums, and an older reader must still come to a
//! safe result when it ignores those fields.

use crate::model::{
    Claim, ClaimId, ClaimTiming, ClockSetting, Extent, Fingerprint, Index, Keeping, Kind, Label,
    Lifetime, Note, Origin, Pid, PriorUse, ProcessId, Request, Slot, Tag, Terms, TicketBody,
    TicketId, Uid, Uuid, VERSION, WaiterReport,
};
use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use std::collections::BTreeSet;
use std::ops::Not;
use std::path::PathBuf;
use std::time::Duration;

// What the names in the state folder begin with.
pub(crate) const CLAIM: &str = "claim.";
pub(super) const TICKET: &str = "ticket.";
pub(super) const TURN: &str = "turn.";
pub(super) const LEADER_PIPE: &str = "lookout.";
pub(super) const BATCH: &str = "batch.";
pub(super) const BATCH_PIPE: &str = "batch.pipe.";
/// The subfolder with the wake pipes, whose changes are no news to the leader.
pub(super) const QUEUE: &str = "queue";
pub(super) const WAKE_PIPE: &str = "bell.";
/// The subfolder of the history's folder with the copies of bookings.
pub(super) const BOOKINGS: &str = "bookings";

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
    /// An older reader takes the job to end with the job around it.
    #[serde(default, skip_serializing_if = "Not::not")]
    detached: bool,
    /// Without this, a booking binds every request.
    #[serde(skip_serializing_if = "Option::is_none")]
    booked: Option<BookedAt>,
}

#[derive(Serialize, Deserialize)]
struct BookedAt {
    at: Timestamp,
    clock: ClockSetting,
}

/// A job's limit in microseconds since 1970, or zero for none. It is text of a fixed width, so that
/// it can be overwritten in place.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub(crate) struct StoredLimit(pub Option<Timestamp>);

impl StoredLimit {
    /// Where its digits begin in a claim's file. In a user's text, the quotes would be escaped.
    pub(crate) fn offset_in(content: &[u8]) -> Option<u64> {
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
    pub(crate) fn of(claim: &Claim, clock: Option<ClockSetting>) -> Self {
        let timing = claim.timing;
        let booking = claim.is_booking();
        let is_guard = claim.origin == Origin::Renewal;
        // A lease's end is its file's mtime. Until that is set, `limit_us` tells it, if it is known.
        let is_for_start_up =
            matches!(claim.lifetime, Lifetime::Lease { .. }) && timing.grace.is_none();
        let limit = claim.end().filter(|_| !is_for_start_up);
        let can_have_limit = claim.origin == Origin::Exec || is_guard || limit.is_some();
        let kind = if is_guard { Kind::Lock } else { claim.kind() };
        let booked = claim.booked_at().zip(clock).map(|(at, clock)| BookedAt { at, clock });
        let claim = claim.clone();
        Self {
            version: VERSION,
            id: claim.id,
            kind,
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
            clock: clock.filter(|_| !booking),
            limit_us: can_have_limit.then_some(StoredLimit(limit)),
            grace_ms: timing.grace.map(|grace| grace.as_millis() as u64),
            preemptible: timing.preemptible,
            loan: timing.is_loan,
            booking,
            prior_use: claim.prior_use,
            detached: timing.is_detached,
            booked,
        }
    }

    pub(crate) fn limit(&self) -> Option<Timestamp> {
        self.limit_us?.0
    }

    /// The times come out as on a clock that is set as `clock`.
    pub(crate) fn into_claim(
        self,
        owner: Uid,
        mtime: Timestamp,
        tentative: bool,
        clock: ClockSetting,
    ) -> Claim {
        let today = |time| self.clock.map_or(time, |written| written.convert(time, clock));
        // No request that waits now can have arrived before the last reboot.
        let booked = self.booked.as_ref().filter(|it| it.clock.boot == clock.boot);
        let made = booked.map_or(Timestamp::UNIX_EPOCH, |it| it.clock.convert(it.at, clock));
        let limit = self.limit().map(today);
        let mtime = today(mtime);
        let expires = limit.filter(|_| tentative).unwrap_or(mtime);
        let lifetime = match self.kind {
            _ if self.booking && tentative => Lifetime::Booking { expires, made },
            Kind::Lease if self.booking => Lifetime::Booking { expires, made },
            Kind::Lease => Lifetime::Lease { expires },
            Kind::Lock => Lifetime::Lock { limit, seen: mtime },
        };
        Claim {
            timing: ClaimTiming {
                grace: self.grace_ms.map(Duration::from_millis),
                preemptible: self.preemptible,
                is_loan: self.loan,
                is_detached: self.detached,
            },
            id: self.id,
            lifetime,
            origin: self.origin,
            extent: self.extent,
            devices: self.devices,
            started: today(self.started),
            waited_ms: self.waited_ms,
            filling_until: self.filling_until.map(today),
            ancestors: self.ancestors,
            label: Label { tag: self.tag, note: self.note, command: self.command },
            process: self.process,
            request: self.request,
            group: self.group,
            prior_use: self.prior_use,
            owner,
            tentative,
        }
    }
}

/// A file by itself, for the fuzzer.
impl<'de> Deserialize<'de> for Claim {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let file = ClaimFile::deserialize(deserializer)?;
        let mtime = file.limit().unwrap_or(file.started);
        Ok(file.into_claim(Uid::default(), mtime, false, ClockSetting::now()))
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
    id: ClaimId,
    waiter: WaiterReport,
    #[serde(flatten)]
    times: TicketTimes,
}

/// What is needed to put the times of a ticket, or of the turn that it becomes, on today's clock.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct TicketTimes {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clock: Option<ClockSetting>,
    /// The name has this too, but by the clock as it was set at the arrival.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arrived: Option<Timestamp>,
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

impl From<TicketBody> for TicketFile {
    fn from(body: TicketBody) -> Self {
        let Request { min, max, candidates, ordered, ancestors, terms, arrived } = body.request;
        let times = TicketTimes { clock: body.clock, arrived: Some(arrived) };
        let Label { tag, note, command } = body.label;
        let request = StoredRequest {
            min,
            max,
            candidates,
            ordered,
            ancestors,
            terms,
            unsettled: body.report.unsettled.clone(),
            recently_claimed: body.report.recently_claimed.clone(),
        };
        let TicketBody { kept_out, pid, id, report: waiter, .. } = body;
        Self { version: VERSION, request, kept_out, pid, tag, note, command, id, waiter, times }
    }
}

impl From<TicketFile> for TicketBody {
    fn from(file: TicketFile) -> Self {
        let StoredRequest { unsettled, recently_claimed, .. } = file.request;
        let StoredRequest { min, max, mut candidates, ordered, ancestors, terms, .. } =
            file.request;
        let arrived = file.times.arrived.unwrap_or(Timestamp::MAX);
        // Repeats would pass for more devices, and multiply every reader's work.
        let mut seen = BTreeSet::new();
        candidates.retain(|uuid| seen.insert(uuid.clone()));
        Self {
            request: Request { min, max, candidates, ordered, ancestors, terms, arrived },
            clock: file.times.clock,
            kept_out: file.kept_out,
            pid: file.pid,
            // The file does not say who made it, but only gpu-exec names a command.
            origin: if file.command.is_some() { Origin::Exec } else { Origin::Claim },
            label: Label { tag: file.tag, note: file.note, command: file.command },
            id: file.id,
            report: WaiterReport { unsettled, recently_claimed, ..file.waiter },
            is_trial: false,
        }
    }
}

impl<'de> Deserialize<'de> for TicketBody {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        TicketFile::deserialize(deserializer).map(Self::from)
    }
}

/// A message on a wake pipe. It is sent as a line of JSON, after the time of sending.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Wake {
    /// The waiter's row says to start on these devices.
    Start(Vec<Uuid>),
    /// So it does as far as the sender can tell, but the waiter is to read the queue for itself.
    MayStart(Vec<Uuid>),
    /// Devices are kept for the waiter.
    Keep(Keeping),
    /// To a pre-emptible claim: this ticket asks it to yield.
    Yield(TicketId),
    /// Something has changed that the waiter should see for itself.
    Look,
}

impl Wake {
    pub(crate) fn is_to_start(&self) -> bool {
        matches!(self, Self::Start(_) | Self::MayStart(_))
    }
}

/// A batch whose runner lives.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Batch {
    pub(super) version: u32,
    /// This is the [`ClaimId::root`] of its lines' tickets and claims.
    pub id: ClaimId,
    #[serde(skip)]
    pub owner: Uid,
    /// The tag is the batch's `--tag`, or else its file's name. The command is the file's name.
    #[serde(flatten)]
    pub label: Label,
    /// The tag was given with `--tag`, and not made from the file's name.
    #[serde(default)]
    pub has_own_tag: bool,
    /// Stands for the file as it was typed, which others need not know.
    pub(super) path: Option<Fingerprint>,
    pub log_dir: Option<PathBuf>,
    pub process: Option<ProcessId>,
    pub started: Timestamp,
    /// The token of the runner's pipe.
    pub(super) pipe: Fingerprint,
    /// The lines that have yet to start, those with a ticket included.
    #[serde(with = "fixed_width")]
    pub pending: usize,
}

impl Batch {
    /// Whether its runner takes `file` for its own: by the name alone, or as it was typed.
    pub fn runs(&self, file: &str) -> bool {
        self.label.command.as_deref() == Some(file)
            || self.path == Some(Fingerprint::of(file.as_bytes()))
    }
}

/// The count is overwritten in place, so a reader must find the same layout at any moment.
mod fixed_width {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub(super) fn serialize<S: Serializer>(count: &usize, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(&format_args!("{count:010}"))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<usize, D::Error> {
        String::deserialize(from)?.parse().map_err(Error::custom)
    }
}

/// What a runner has cancelled.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct CancelledLines {
    /// The name was that of the batch itself.
    pub whole: bool,
    pub running: usize,
    pub pending: usize,
}

/// A name that somebody wants a runner to cancel, and the token of the pipe for the answer.
#[derive(Serialize, Deserialize)]
pub struct CancelRequest {
    #[serde(rename = "cancel")]
    pub name: String,
    pub(super) token: Fingerprint,
}
