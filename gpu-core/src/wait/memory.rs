//! What a waiter remembers from one look to the next. It counts in the schedule only once it is in
//! the waiter's ticket, as a `WaiterReport`.

use crate::model::{Claim, Device, Host, Terms, TicketBody, Uuid, WaiterReport};
use crate::policy::asking::Asking;
use crate::policy::state::{has_lingering_memory, has_unclaimed_use};
use crate::probe::readings::POLL;
use crate::sys::wait::Deadline;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// How long a driver may take to clear up after a job.
const WIND_DOWN: Duration = Duration::from_secs(5);
/// How long a nested request waits for memory that belongs to no running process.
const LINGER: Duration = Duration::from_secs(10);
/// A waiter that could not start where it was told to stands aside for a time between these.
const SHORTEST_DECLINE: Duration = Duration::from_millis(20);
const LONGEST_DECLINE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct WaiterMemory {
    settle: Option<Duration>,
    first_reading: Option<Instant>,
    free_since: BTreeMap<Uuid, Instant>,
    lingering_since: BTreeMap<Uuid, Instant>,
    last_claimed: BTreeMap<Uuid, Instant>,
    /// When it last began to stand aside, and for how long.
    declined: Option<(Instant, Duration)>,
    pub asking: Asking,
}

impl WaiterMemory {
    pub(super) fn new(settle: Option<Duration>) -> Self {
        Self { settle, ..Self::default() }
    }

    /// Takes in a survey, and brings the ticket's report up to date. The devices that `is_read`
    /// accepts have been read, and the rest are only taken to be idle.
    pub(super) fn take_in(
        &mut self,
        host: &Host,
        body: &mut TicketBody,
        is_read: impl Fn(&Device) -> bool,
    ) {
        self.asking.take_in(host, body, &is_read);
        let TicketBody { request, report, .. } = body;
        report.holds.clone_from(&host.holds);
        report.recently_claimed.clear();
        report.unsettled.clear();
        for device in request.candidates.iter().filter_map(|uuid| host.gpus.device(uuid)) {
            let uuid = &device.uuid;
            if host.claims_on(device).any(|claim| !claim.is_booking()) {
                self.last_claimed.insert(uuid.clone(), Instant::now());
            }
            if self.last_claimed.get(uuid).is_some_and(|last| last.elapsed() < WIND_DOWN) {
                report.recently_claimed.push(uuid.clone());
            }
            let is_settled = match request.ancestors.last() {
                None => self.has_settled(host, device, &request.terms, is_read(device)),
                Some(parent) => host.claim(parent).is_none_or(|parent| {
                    self.has_stopped_lingering(
                        host,
                        device,
                        parent,
                        &request.terms,
                        is_read(device),
                    )
                }),
            };
            if !is_settled {
                report.unsettled.push(uuid.clone());
            }
        }
    }

    fn has_settled(&mut self, host: &Host, device: &Device, terms: &Terms, is_read: bool) -> bool {
        let Some(settle) = self.settle else { return true };
        let now = Instant::now();
        // A claim accounts for whatever is on its device. Any other that we do not watch may be in use.
        let is_watched = is_read || host.is_claimed(device);
        let is_held = host.hold_on(device).is_some() && !terms.passes_holds;
        if is_held || has_unclaimed_use(host, device, terms.max_used) {
            self.free_since.remove(&device.uuid);
        } else if is_watched {
            self.free_since.entry(device.uuid.clone()).or_insert(now);
        }
        if is_read {
            self.first_reading.get_or_insert(now);
        }
        self.free_since.get(&device.uuid).is_some_and(|since| now - *since >= settle)
    }

    fn has_stopped_lingering(
        &mut self,
        host: &Host,
        device: &Device,
        parent: &Claim,
        terms: &Terms,
        is_read: bool,
    ) -> bool {
        let uuid = &device.uuid;
        let is_taken = terms.mem.is_none()
            && host.claims_on(device).any(|claim| claim.ancestors.contains(&parent.id));
        if is_read && !is_taken && has_lingering_memory(device, parent, terms.mem, terms.max_used) {
            self.lingering_since.entry(uuid.clone()).or_insert_with(Instant::now);
        } else if is_read || is_taken {
            self.lingering_since.remove(uuid);
        }
        self.lingering_since.get(uuid).is_none_or(|since| since.elapsed() >= LINGER)
    }

    /// The devices whose memory a nested request is waiting for.
    pub(super) fn lingering(&self) -> impl Iterator<Item = &Uuid> {
        let recent =
            self.lingering_since.iter().filter(|(_, since)| since.elapsed() < LINGER + POLL);
        recent.map(|(uuid, _)| uuid)
    }

    /// Lets others have these devices for a while, and for longer each time in a row.
    /// A while that has begun is never prolonged, so that no stream of offers can starve us.
    pub(super) fn decline(&mut self, devices: Vec<Uuid>, report: &mut WaiterReport) {
        if report.declined.is_empty() && !devices.is_empty() {
            let span = match self.declined {
                Some((since, span)) if since.elapsed() < LONGEST_DECLINE * 3 => span * 2,
                _ => SHORTEST_DECLINE,
            };
            self.declined = Some((Instant::now(), span.min(LONGEST_DECLINE)));
        }
        report.declined.extend(devices);
        report.declined.sort();
        report.declined.dedup();
    }

    pub(super) fn declined_until(&self, report: &WaiterReport) -> Deadline {
        match self.declined {
            Some((since, span)) if !report.declined.is_empty() => Deadline::At(since + span),
            _ => Deadline::Never,
        }
    }

    /// Even a single try watches for the time that `--settle` names, and waits out lingering memory.
    pub(super) fn may_still_settle(&self) -> bool {
        let watches = |(first, settle): (Instant, Duration)| first.elapsed() < settle + POLL / 4;
        self.lingering().next().is_some()
            || self.first_reading.zip(self.settle).is_some_and(watches)
    }

    /// How soon the waiter must read its devices again, if it is watching them for itself.
    pub(super) fn next_reading(&self) -> Option<Duration> {
        let lingers = self.lingering_since.values().map(Instant::elapsed).min();
        if let Some(time) = lingers.filter(|_| self.lingering().next().is_some()) {
            return Some((time / 5).clamp(POLL / 100, POLL / 4));
        }
        let settle = self.settle?;
        let left = self.free_since.values().filter_map(|since| settle.checked_sub(since.elapsed()));
        left.chain([(settle / 4).clamp(POLL / 100, POLL)]).min()
    }
}
