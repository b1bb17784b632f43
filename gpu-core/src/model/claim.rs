//! A claim on devices.

use super::device::Device;
use super::ids::{ClaimId, Fingerprint, Index, Note, Tag, Uuid};
use super::prior::PriorUse;
use super::process::{ProcessId, Uid};
use super::text::{join, name_gpus};
use super::timing::{ClaimTiming, after};
use super::units::{Fraction, Mib};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// The format of claims and tickets. Adding a field that old readers may ignore does not raise it.
pub(crate) const VERSION: u32 = 1;

/// A job that is still there this long after it should have been killed has nobody to kill it.
const OVERDUE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct Claim {
    pub id: ClaimId,
    pub lifetime: Lifetime,
    pub origin: Origin,
    pub extent: Extent,
    pub devices: Vec<Slot>,
    pub started: Timestamp,
    pub waited_ms: u64,
    /// A stack that asked for no memory counts as filling its devices until then.
    pub filling_until: Option<Timestamp>,
    /// The claims that this one divides, outermost first.
    pub ancestors: Vec<ClaimId>,
    pub label: Label,
    /// The top of the job's process tree. It never decides whether the claim is live.
    pub process: Option<ProcessId>,
    /// The fingerprint of a tagged request, by which a repeat of it is recognised.
    pub request: Option<Fingerprint>,
    /// Claims of one group share a cap on the devices that they take.
    pub group: Option<Fingerprint>,
    pub timing: ClaimTiming,
    /// For a share, what was on each of its devices when it was granted.
    pub prior_use: Vec<PriorUse>,

    /// The file's owner.
    pub owner: Uid,
    /// The claim is published but not yet verified. It keeps others out, but may yet be withdrawn.
    pub tentative: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Label {
    pub tag: Option<Tag>,
    pub note: Option<Note>,
    /// The command's name. Its arguments may hold secrets, and these files are world-readable.
    pub command: Option<String>,
}

impl Label {
    /// The tag, if it names one claim of its owner. gpu-exec's tags are only labels.
    pub(crate) fn name(&self, origin: Origin) -> Option<&Tag> {
        self.tag.as_ref().filter(|_| origin.is_gpu_claim())
    }

    /// The one thing to call a claim by.
    pub(crate) fn shortest(&self) -> &str {
        let (tag, note) =
            (self.tag.as_ref().map(Tag::as_str), self.note.as_ref().map(Note::as_str));
        self.command.as_deref().or(tag).or(note).unwrap_or("a claim")
    }
}

/// What keeps a claim alive. Until it is verified, any claim lives by its file's lock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lifetime {
    /// It is live while its file is locked.
    Lock {
        /// When its job will be told to end.
        limit: Option<Timestamp>,
        /// When it was last known to be locked.
        seen: Timestamp,
    },
    Lease {
        expires: Timestamp,
    },
    /// A lease that begins at the claim's `started`, which may be in the future.
    Booking {
        expires: Timestamp,
        made: Timestamp,
    },
}

/// What files and tables call a lifetime. To them, a booking is a lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Lock,
    Lease,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Lock => "lock",
            Self::Lease => "lease",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    Exec,
    Claim,
    /// A scheduler's prolog took the claim.
    Job,
    /// The guard of a renewal. Its file says `exec`, so only the renewal itself sees this.
    #[serde(rename(serialize = "exec"))]
    Renewal,
    /// getgpu or a later release made the claim. It is honoured, but never changed.
    #[serde(other)]
    Foreign,
}

impl Origin {
    /// Whether gpu-claim made the claim. Such a claim is named by its tag, and can be released from outside.
    pub fn is_gpu_claim(self) -> bool {
        matches!(self, Self::Claim | Self::Job)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Extent {
    Whole,
    Share,
    /// A share that admits only its owner's other shares.
    Stack,
}

/// A claim's part of one device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Slot {
    pub uuid: Uuid,
    /// The index as the claimant saw it. A survey replaces it with ours if we can read the device.
    pub index: Index,
    /// The memory set aside for the claim. `None` is the whole device, or in a stack nothing.
    pub mem_mib: Option<Mib>,
    pub capacity_mib: Option<Mib>,
}

impl Slot {
    pub(crate) fn on(device: &Device, mem_mib: Option<Mib>) -> Self {
        Self {
            uuid: device.uuid.clone(),
            index: device.index,
            mem_mib,
            capacity_mib: device.capacity(),
        }
    }

    pub fn fraction(&self) -> Fraction {
        match (self.mem_mib, self.capacity_mib) {
            (Some(size), Some(capacity)) => Fraction::ratio(size, capacity),
            _ => Fraction::WHOLE,
        }
    }
}

pub fn show_uuids(slots: &[Slot]) -> String {
    join(slots.iter().map(|slot| &slot.uuid), ",")
}

impl Claim {
    /// A claim on whole devices, with nothing optional filled in.
    pub(crate) fn bare(id: ClaimId, owner: Uid, devices: Vec<Slot>, started: Timestamp) -> Self {
        Self {
            id,
            lifetime: Lifetime::Lock { limit: None, seen: started },
            origin: Origin::Foreign,
            extent: Extent::Whole,
            devices,
            started,
            waited_ms: 0,
            filling_until: None,
            ancestors: Vec::new(),
            label: Label::default(),
            process: None,
            request: None,
            group: None,
            timing: ClaimTiming::default(),
            prior_use: Vec::new(),
            owner,
            tentative: false,
        }
    }

    pub fn slot(&self, device: &Device) -> Option<&Slot> {
        self.devices.iter().find(|slot| device.is(&slot.uuid))
    }

    pub fn name(&self) -> Option<&Tag> {
        self.label.name(self.origin)
    }

    pub fn kind(&self) -> Kind {
        if self.expires().is_some() { Kind::Lease } else { Kind::Lock }
    }

    pub fn is_booking(&self) -> bool {
        matches!(self.lifetime, Lifetime::Booking { .. })
    }

    /// When a booking was made.
    pub fn booked_at(&self) -> Option<Timestamp> {
        if let Lifetime::Booking { made, .. } = self.lifetime { Some(made) } else { None }
    }

    pub fn expires(&self) -> Option<Timestamp> {
        match self.lifetime {
            Lifetime::Lock { .. } => None,
            Lifetime::Lease { expires } | Lifetime::Booking { expires, .. } => Some(expires),
        }
    }

    /// Until when it is known to be live. For a dead claim, that is as near to its end as can be told.
    pub fn live_until(&self) -> Timestamp {
        let (Lifetime::Lock { seen: time, .. }
        | Lifetime::Lease { expires: time }
        | Lifetime::Booking { expires: time, .. }) = self.lifetime;
        time
    }

    /// A lease's expiry, or a job's limit.
    pub fn end(&self) -> Option<Timestamp> {
        if let Lifetime::Lock { limit, .. } = self.lifetime { limit } else { self.expires() }
    }

    pub(crate) fn set_end(&mut self, end: Timestamp) {
        match &mut self.lifetime {
            Lifetime::Lock { limit, .. } => *limit = Some(end),
            Lifetime::Lease { expires } | Lifetime::Booking { expires, .. } => *expires = end,
        }
    }

    /// When it will have gone at the latest, if that can be relied on.
    pub(crate) fn expected_end(&self, now: Timestamp) -> Option<Timestamp> {
        if self.is_booking() || (self.kind() == Kind::Lease && !self.tentative) {
            return self.expires();
        }
        let killed = after(self.end()?, self.timing.grace?);
        (now <= after(killed, OVERDUE)).then_some(killed)
    }

    /// Whether a dead lock had been kept until its limit, with no job that could be told to end.
    pub fn has_lapsed(&self) -> bool {
        self.origin == Origin::Claim && self.end().is_some_and(|end| end <= self.live_until())
    }

    /// Whether it stands for a job of `gpu-exec -n 0`. That has a file only so that it can be
    /// supervised, cancelled and renewed like any other.
    pub fn is_deviceless(&self) -> bool {
        self.origin == Origin::Exec && self.devices.is_empty()
    }

    pub fn has_device(&self, uuid: &Uuid) -> bool {
        self.devices.iter().any(|slot| slot.uuid == *uuid)
    }

    /// The size of a share on each device, or the largest where the devices differ.
    pub fn mem_mib(&self) -> Option<Mib> {
        self.devices.iter().filter_map(|slot| slot.mem_mib).max()
    }

    /// How many devices it amounts to, a share counting as its fraction.
    pub fn gpus(&self) -> f64 {
        self.devices.iter().map(|slot| slot.fraction().as_f64()).sum()
    }

    pub fn indices(&self) -> String {
        join(self.devices.iter().map(|slot| slot.index), ",")
    }

    /// Gives `GPU 0` or `GPUs 0,1`.
    pub fn name_gpus(&self) -> String {
        name_gpus(&self.devices.iter().map(|slot| slot.index).collect::<Vec<_>>())
    }

    /// The ancestors of a request that divides this claim.
    pub fn lineage(&self) -> Vec<ClaimId> {
        self.ancestors.iter().chain([&self.id]).cloned().collect()
    }
}
