//! What somebody asks for: a `DeviceSpec` as typed, and a `Request` once resolved on a host.

use super::device::Inventory;
use super::ids::{ClaimId, Fingerprint, Index, Tag, Uuid};
use super::list::List;
use super::process::Uid;
use super::timing::Timing;
use super::units::{Fraction, Size};
use anyhow::{Context, Error, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::str::FromStr;

#[derive(Clone, Debug, Serialize)]
pub struct DeviceSpec {
    /// `None` is one device, or as many as `exactly` names.
    pub count: Option<Count>,
    pub exactly: Option<List>,
    pub among: Option<List>,
    pub exclude: Option<List>,
    /// The inherited value of the main variable by which programs choose their devices.
    pub visible: Option<String>,
    /// The name and value of each such variable that is set.
    pub inherited: Vec<(String, String)>,
    #[serde(skip)]
    pub(crate) read_visible: ReadVisible,
    pub model: Option<String>,
    pub parent: Option<ClaimId>,
    /// The claim to divide is the owner's with this tag, if none has the ID in `parent`.
    pub parent_tag: Option<Tag>,
    pub terms: Terms,
}

/// Each maker's programs read their variables in a way of their own, so the vendor supplies this.
/// It gives `None` if nothing is inherited.
pub type ReadVisible = fn(&DeviceSpec, &Inventory) -> Option<Visible>;

/// The devices that the inherited variables leave, and the variable to name in messages.
pub struct Visible {
    pub devices: Vec<Index>,
    pub variable: String,
    pub value: String,
}

impl DeviceSpec {
    pub(crate) fn visible_among(&self, gpus: &Inventory) -> Option<Visible> {
        (self.read_visible)(self, gpus)
    }
}

/// The part of a request that does not depend on the host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    pub owner: Uid,
    /// A share of this size, instead of whole devices.
    pub mem: Option<Size>,
    /// Share only with oneself, on a device that is less full than this.
    pub stack: Option<Fraction>,
    pub min_free: Option<Size>,
    pub max_util: Option<Fraction>,
    pub max_used: Size,
    pub existing_use: ExistingUse,
    pub passes_holds: bool,
    pub caps: Vec<Cap>,
    #[serde(default)]
    pub timing: Timing,
}

/// What a request for whole devices makes of the processes that are already there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExistingUse {
    Avoid,
    /// The processes must be the requester's own.
    Adopt,
    /// A scheduler has allotted the devices, so only other claims can stand in the way.
    Ignore,
}

/// The most devices that one user, or one group of a user's claims, may have at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cap {
    pub devices: usize,
    pub group: Option<Fingerprint>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub min: usize,
    pub max: usize,
    pub candidates: Vec<Uuid>,
    /// Earlier candidates are preferred, whatever the topology.
    pub ordered: bool,
    /// The claim to divide, after its own ancestors.
    pub ancestors: Vec<ClaimId>,
    pub terms: Terms,
    /// When it was made, by today's clock. `MAX` for one that is only supposed to arrive now.
    pub arrived: Timestamp,
}

impl Request {
    /// Only the bookings that were made by this time bind it. A pre-emptible job gives way to any.
    pub(crate) fn booked_before(&self) -> Timestamp {
        if self.terms.timing.preemptible { Timestamp::MAX } else { self.arrived }
    }
}

impl Terms {
    pub fn group(&self) -> Option<Fingerprint> {
        self.caps.iter().find_map(|cap| cap.group)
    }

    /// The most devices that the owner may have at once.
    pub(crate) fn users_cap(&self) -> Option<usize> {
        self.caps.iter().find(|cap| cap.group.is_none()).map(|cap| cap.devices)
    }

    /// A nested request adds nothing to what its owner has, and a pre-emptible one takes nothing
    /// from others. So only the cap of their own group binds those.
    pub(crate) fn binding_caps(&self, is_nested: bool) -> impl Iterator<Item = &Cap> {
        let is_exempt = is_nested || self.timing.preemptible;
        self.caps.iter().filter(move |cap| cap.group.is_some() || !is_exempt)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Count {
    Between(usize, usize),
    /// The request is for every permitted device, whether it is free or not.
    All,
}

impl Count {
    /// Only a job can ask for this.
    pub const NONE: Self = Self::Between(0, 0);
    pub const AS_MANY_AS_FREE: Self = Self::Between(1, u32::MAX as usize);
}

impl FromStr for Count {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        if text.eq_ignore_ascii_case("all") {
            return Ok(Self::All);
        }
        let (min, max) = text.split_once('-').unwrap_or((text, text));
        let range = min.parse::<u16>().ok().zip(max.parse::<u16>().ok());
        let range = range.filter(|(min, max)| (1..=*max).contains(min) || text == "0");
        let (min, max) =
            range.context("not a count; give 1 or more, a range such as 2-4, or `all`")?;
        Ok(Self::Between(min.into(), max.into()))
    }
}
