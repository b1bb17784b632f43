//! A waiter's place in the queue.

use super::claim::Label;
use super::ids::Fingerprint;
use super::request::Request;
use crate::sys::{Pid, Uid};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::fmt;

/// A ticket's file name, which lets a waiter find its predecessor without opening anything.
/// Places sort in order of arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub arrival: Timestamp,
    pub owner: Uid,
    /// The same for one user's identical requests.
    pub chain: Fingerprint,
    pub(crate) nonce: u32,
}

impl Place {
    pub fn parse(text: &str) -> Option<Self> {
        let mut fields = text.split('.');
        let place = Self {
            arrival: Timestamp::from_microsecond(fields.next()?.parse().ok()?).ok()?,
            owner: Uid(fields.next()?.parse().ok()?),
            chain: fields.next()?.parse().ok()?,
            nonce: fields.next()?.parse().ok()?,
        };
        fields.next().is_none().then_some(place)
    }

    pub(crate) fn same_chain(&self, other: &Self) -> bool {
        (self.owner, self.chain) == (other.owner, other.chain)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}.{}", self.arrival.as_microsecond(), self.owner, self.chain, self.nonce)
    }
}

/// What a ticket's file holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plea {
    pub version: u32,
    pub request: Request,
    /// An obstacle that only the waiter can see, such as its gate.
    pub kept_out: Option<String>,
    pub pid: Pid,
    #[serde(flatten)]
    pub label: Label,
}

#[derive(Clone, Debug)]
pub struct Ticket {
    pub place: Place,
    pub plea: Plea,
    /// Its mtime is in the future, so its waiter is awake and leads its chain.
    pub fresh: bool,
}

/// A grant to a user's ticket. It sends that user's later tickets to the back among equals.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Turn {
    pub served: Place,
    pub at: Timestamp,
}
