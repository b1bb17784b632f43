//! One line of history. It describes its claim in full, and a later one supersedes it.

use super::ending::{self, Fate, StoredCause};
use crate::model::{
    Account, Claim, ClaimId, ClockSetting, Device, Ending, Host, Kind, Mib, Tag, Uid, Uuid,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
/// With more UUIDs than this, a record could outgrow the longest line that is read.
const MOST_UUIDS: usize = 128;

/// Names a claim. The owner is part of it, since anybody can write any ID in their own file.
pub(super) type ClaimKey = (Uid, ClaimId);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    /// When this was written.
    pub(super) at: Timestamp,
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
    pub(super) clock: Option<ClockSetting>,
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
    pub(super) fate: Option<Fate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak_mem_mib: Option<Mib>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preempted_by: Option<Uid>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<StoredCause>,
    /// Who cancelled or released it, if that was not its owner.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_by: Option<Uid>,
    /// A booking is recorded when it is made, before its `started`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) booking: bool,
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
            ended_by: account.ended_by,
            booking: claim.is_booking(),
        }
    }

    /// This is `None` while the claim lasts.
    pub fn ending(&self) -> Option<Ending> {
        Some(ending::load((self.fate?, self.preempted_by, self.cause), self.status.unwrap_or(1)))
    }

    /// Whether this concluded record is of a booking that lies ahead, or was given up while it did.
    pub(super) fn has_not_begun(&self) -> bool {
        self.booking && self.until < self.started
    }

    pub(super) fn key(&self) -> ClaimKey {
        (self.uid, self.id.clone())
    }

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

    /// Whether to believe it. Only root's files may speak of other users.
    pub(super) fn is_credible_from(&self, writer: Uid) -> bool {
        self.version == VERSION
            && (self.uid == writer || writer.is_root())
            && (0.0..=1024.0).contains(&self.gpus)
    }
}
