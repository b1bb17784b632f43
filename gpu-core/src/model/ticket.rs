//! A waiter's place in the queue.

use super::claim::{Label, Origin};
use super::hold::Hold;
use super::ids::{ClaimId, Fingerprint, Uuid};
use super::process::{Pid, ProcessId, Uid};
use super::request::Request;
use super::time::ClockSetting;
use super::timing::after;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::time::Duration;

/// A ticket's file name, so that the queue can be counted without opening anything.
/// They sort in order of arrival, unless the clock was set in between.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct TicketId {
    pub arrival: Timestamp,
    pub owner: Uid,
    /// The same for one user's like requests.
    pub class: Fingerprint,
    pub(crate) nonce: u32,
}

impl TicketId {
    pub fn parse(text: &str) -> Option<Self> {
        // Each look parses the whole queue's names, and this is quicker than a search for `'.'`.
        let mut fields = text.split(['.']);
        let id = Self {
            arrival: Timestamp::from_microsecond(fields.next()?.parse().ok()?).ok()?,
            owner: Uid(fields.next()?.parse().ok()?),
            class: fields.next()?.parse().ok()?,
            nonce: fields.next()?.parse().ok()?,
        };
        fields.next().is_none().then_some(id)
    }

    pub(crate) fn is_like(&self, other: &Self) -> bool {
        (self.owner, self.class) == (other.owner, other.class)
    }
}

impl fmt::Display for TicketId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}.{}", self.arrival.as_microsecond(), self.owner, self.class, self.nonce)
    }
}

impl From<TicketId> for String {
    fn from(id: TicketId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for TicketId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text).ok_or("no ticket's name")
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
    pub(crate) origin: Origin,
    /// The ID that its claim will have.
    pub id: ClaimId,
    pub(crate) report: WaiterReport,
    /// It is in no file, as for a single try or gpu-idle. So it goes by the reader's holds.
    pub(crate) is_trial: bool,
    /// The setting of the clock that its times go by. Earlier releases wrote none.
    pub(crate) clock: Option<ClockSetting>,
}

/// What only the waiter can know, and must say if it is to count in the schedule. It is stored as
/// it is here, but for the skipped fields, which are stored with the request.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct WaiterReport {
    pub process: Option<ProcessId>,
    /// It is reading its devices or asking its gates, and will be done by then.
    pub busy_until: Option<Timestamp>,
    /// The holds beside the waiter's own config.
    pub holds: Vec<Hold>,
    /// Not yet seen free of unclaimed use for long enough.
    #[serde(skip)]
    pub unsettled: Vec<Uuid>,
    /// The waiter was told to start on these, and found that it could not.
    pub declined: Vec<Uuid>,
    /// Claimed a moment ago, so any use is probably that job on its way out.
    #[serde(skip)]
    pub recently_claimed: Vec<Uuid>,
    /// When devices were first kept for it, which shows that others have passed it.
    pub kept_since: Option<Timestamp>,
    /// Since when those devices have idled behind a claim that has no end.
    pub collecting_since: Option<Timestamp>,
    /// When it last gave up its kept devices and its turn, and how often it has.
    pub let_go: Option<(Timestamp, u32)>,
    /// The pre-emptible claims that it has asked to yield, and when it first did.
    pub asked: Vec<(ClaimId, Timestamp)>,
    /// Claims on these devices have yielded to it in vain, so it asks no more there for now.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub spared: Vec<Uuid>,
}

/// What a waiter is told when devices are kept for it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Keeping {
    pub turn: Timestamp,
    /// Some of them idle, and the rest are behind a claim that has no end.
    pub idles_without_end: bool,
}

impl WaiterReport {
    pub(crate) fn asked_at(&self, claim: &ClaimId) -> Option<Timestamp> {
        self.asked.iter().find(|(id, _)| id == claim).map(|(_, time)| *time)
    }

    pub(crate) fn note_asked(&mut self, claims: &[ClaimId], now: Timestamp) {
        for claim in claims {
            if self.asked_at(claim).is_none() {
                self.asked.push((claim.clone(), now));
            }
        }
    }

    /// Notes that devices are being kept, and lets go of them once they have idled for too long.
    pub(crate) fn note_kept(&mut self, keeping: Keeping, now: Timestamp, collect_for: Duration) {
        let Keeping { turn, idles_without_end } = keeping;
        if self.let_go.is_some_and(|(time, _)| turn < time) {
            return;
        }
        if self.kept_since.is_none_or(|since| since < turn) {
            (self.kept_since, self.collecting_since) = (Some(now.max(turn)), None);
        }
        self.collecting_since = idles_without_end.then(|| self.collecting_since.unwrap_or(now));
        if self.lets_go_at(collect_for).is_some_and(|time| time <= now) {
            self.let_go = Some((now, self.times_let_go().saturating_add(1)));
            (self.kept_since, self.collecting_since) = (None, None);
        }
    }

    /// Each try lasts twice as long as the one before, so that it outlasts any job in the end.
    pub(crate) fn lets_go_at(&self, collect_for: Duration) -> Option<Timestamp> {
        let span = collect_for.saturating_mul(2u32.saturating_pow(self.times_let_go()));
        Some(after(self.collecting_since?, span))
    }

    fn times_let_go(&self) -> u32 {
        self.let_go.map_or(0, |(_, times)| times)
    }
}

impl TicketBody {
    /// Puts its times on a clock that is set as `today`, so that a step changes no order and no span.
    pub(crate) fn follow(&mut self, today: ClockSetting) {
        let Some(written) = self.clock.filter(|written| written.step_to(today).is_some()) else {
            return;
        };
        let WaiterReport { busy_until, kept_since, collecting_since, let_go, asked, .. } =
            &mut self.report;
        let notes = [busy_until, kept_since, collecting_since].into_iter().flatten();
        let notes = notes.chain(let_go.iter_mut().map(|(time, _)| time));
        let notes = notes.chain(asked.iter_mut().map(|(_, time)| time));
        for time in notes.chain([&mut self.request.arrived]) {
            *time = written.convert(*time, today);
        }
        self.clock = Some(today);
    }

    /// A victim looks for the ticket that asks it, so a trial can make nobody yield.
    pub(crate) fn can_ask_to_yield(&self) -> bool {
        !self.is_trial && !self.request.terms.timing.preemptible
    }
}

#[derive(Clone, Debug)]
pub struct Ticket {
    pub id: TicketId,
    pub body: TicketBody,
    /// Its waiter is not stopped, and so has a say in the schedule.
    pub is_responsive: bool,
}

impl Ticket {
    /// A ticket that is in no file, for asking what a request would get if it arrived now.
    pub(crate) fn trial(request: Request) -> Self {
        let (owner, class) = (request.terms.owner, Fingerprint::of(b"trial"));
        let id = TicketId { arrival: Timestamp::MAX, owner, class, nonce: 0 };
        let body = TicketBody {
            request,
            kept_out: None,
            pid: Pid(0),
            label: Label::default(),
            origin: Origin::Foreign,
            id: ClaimId::from_random(0),
            report: WaiterReport::default(),
            is_trial: true,
            clock: None,
        };
        Self { id, body, is_responsive: true }
    }

    pub(crate) fn id(&self) -> TicketId {
        self.id
    }

    /// When it joined the queue, by today's clock. A trial stands behind all that have.
    pub fn arrival(&self) -> Timestamp {
        if self.body.is_trial { Timestamp::MAX } else { self.body.request.arrived }
    }

    pub(crate) fn body(&self) -> &TicketBody {
        &self.body
    }

    pub(crate) fn request(&self) -> &Request {
        &self.body.request
    }
}

/// A grant to a user's ticket. It sends that user's later tickets to the back among equals.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Turn {
    pub owner: Uid,
    /// When the ticket that was served had arrived.
    pub arrival: Timestamp,
    pub at: Timestamp,
    /// What its file is called. That says the same, but by the clock as it was then set.
    pub name: (Timestamp, TicketId),
}

impl Turn {
    /// A pre-emptible job costs its owner no turn. One that went `--first` has used the turn of its
    /// owner's oldest ticket, and so sends all of them to the back.
    pub(crate) fn after_serving(ticket: &Ticket, at: Timestamp) -> Option<Self> {
        let (mut id, mut arrival) = (ticket.id(), ticket.arrival());
        let timing = ticket.request().terms.timing;
        if timing.first {
            (id.arrival, arrival) = (Timestamp::UNIX_EPOCH, Timestamp::UNIX_EPOCH);
        }
        (!timing.preemptible).then_some(Self { owner: id.owner, arrival, at, name: (at, id) })
    }
}
