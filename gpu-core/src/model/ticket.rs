//! A waiter's place in the queue.

use super::Hold;
use super::claim::Label;
use super::ids::{Fingerprint, Uuid};
use super::process::{Pid, ProcessId, Uid};
use super::request::Request;
use jiff::Timestamp;
use std::fmt;

/// A ticket's file name, so that the queue can be counted without opening anything.
/// They sort in order of arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TicketId {
    pub arrival: Timestamp,
    pub owner: Uid,
    /// The same for one user's like requests.
    pub chain: Fingerprint,
    pub(crate) nonce: u32,
}

impl TicketId {
    pub fn parse(text: &str) -> Option<Self> {
        let mut fields = text.split('.');
        let id = Self {
            arrival: Timestamp::from_microsecond(fields.next()?.parse().ok()?).ok()?,
            owner: Uid(fields.next()?.parse().ok()?),
            chain: fields.next()?.parse().ok()?,
            nonce: fields.next()?.parse().ok()?,
        };
        fields.next().is_none().then_some(id)
    }

    pub(crate) fn is_like(&self, other: &Self) -> bool {
        (self.owner, self.chain) == (other.owner, other.chain)
    }
}

impl fmt::Display for TicketId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}.{}", self.arrival.as_microsecond(), self.owner, self.chain, self.nonce)
    }
}

/// What a waiter says in its ticket.
#[derive(Clone, Debug, PartialEq)]
pub struct TicketBody {
    pub request: Request,
    /// An obstacle that keeps the waiter off every device, such as its gate.
    pub kept_out: Option<String>,
    pub pid: Pid,
    pub label: Label,
    pub(crate) outlook: Outlook,
    /// `None` for a waiter of the first release, which cannot be rung.
    pub(crate) waiter: Option<WaiterInfo>,
}

/// What only the waiter can know, and must say if it is to count in the schedule.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Outlook {
    /// The holds beside the waiter's own config. `None` stands for those beside the reader's.
    pub holds: Option<Vec<Hold>>,
    /// Not yet seen free of unclaimed use for long enough.
    pub unsettled: Vec<Uuid>,
    /// The waiter was told to start on these, and found that it could not.
    pub declined: Vec<Uuid>,
    /// Claimed a moment ago, so any use is probably that job on its way out.
    pub recently_claimed: Vec<Uuid>,
    /// When devices were first kept for it, which shows that others have passed it.
    pub kept_since: Option<Timestamp>,
}

/// What tells whether a waiter would answer a ring.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct WaiterInfo {
    pub process: Option<ProcessId>,
    /// It is reading its devices or asking its gates, and will be done by then.
    pub busy_until: Option<Timestamp>,
}

#[derive(Clone, Debug)]
pub struct Ticket {
    pub place: TicketId,
    pub plea: TicketBody,
    /// Its waiter is not stopped, and so has a say in the schedule.
    pub fresh: bool,
}

impl Ticket {
    /// A ticket that is in no file, for asking what a request would get if it arrived now.
    pub(crate) fn trial(request: Request) -> Self {
        let (owner, chain) = (request.terms.owner, Fingerprint::of(b"trial"));
        let place = TicketId { arrival: Timestamp::MAX, owner, chain, nonce: 0 };
        let (label, outlook) = Default::default();
        let plea =
            TicketBody { request, kept_out: None, pid: Pid(0), label, outlook, waiter: None };
        Self { place, plea, fresh: true }
    }

    pub(crate) fn id(&self) -> TicketId {
        self.place
    }

    pub(crate) fn body(&self) -> &TicketBody {
        &self.plea
    }

    pub(crate) fn request(&self) -> &Request {
        &self.plea.request
    }
}

/// A grant to a user's ticket. It sends that user's later tickets to the back among equals.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Turn {
    pub served: TicketId,
    pub at: Timestamp,
}
