//! What a waiter remembers from one look to the next. It counts in the schedule only once it is in
//! the waiter's ticket, as an `WaiterReport`.

use crate::model::{Device, Host, Request, Uuid, WaiterReport};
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

pub(super) struct Observations {
    settle: Option<Duration>,
    first_reading: Option<Instant>,
    free_since: BTreeMap<Uuid, Instant>,
    lingering_since: BTreeMap<Uuid, Instant>,
    last_claimed: BTreeMap<Uuid, Instant>,
    declined: Vec<Uuid>,
    last_declined: Option<Instant>,
    declined_for: Duration,
    declined_until: Deadline,
    /// The part of the report that comes from its rows: what is kept for it, and whom it has asked.
    pub standing: WaiterReport,
}

impl Observations {
    pub fn new(settle: Option<Duration>) -> Self {
        Self {
            settle,
            first_reading: None,
            free_since: BTreeMap::new(),
            lingering_since: BTreeMap::new(),
            last_claimed: BTreeMap::new(),
            declined: Vec::new(),
            last_declined: None,
            declined_for: Duration::ZERO,
            declined_until: Deadline::Never,
            standing: WaiterReport::default(),
        }
    }

    /// Takes in a survey, in which the devices that `is_read` accepts are no guesses.
    pub fn take_in(
        &mut self,
        host: &Host,
        request: &Request,
        is_read: impl Fn(&Device) -> bool,
    ) -> WaiterReport {
        let now = Instant::now();
        if self.declined_until.passed() {
            (self.declined, self.declined_until) = (Vec::new(), Deadline::Never);
        }
        self.standing.asked.retain(|(id, _)| host.claim(id).is_some());
        let mut report = WaiterReport {
            holds: host.holds.clone(),
            declined: self.declined.clone(),
            ..self.standing.clone()
        };
        for device in request.candidates.iter().filter_map(|uuid| host.gpus.device(uuid)) {
            let uuid = &device.uuid;
            if host.is_claimed(device) {
                self.last_claimed.insert(uuid.clone(), now);
            }
            if self.last_claimed.get(uuid).is_some_and(|last| now - *last < WIND_DOWN) {
                report.recently_claimed.push(uuid.clone());
            }
            let is_settled = if request.ancestors.is_empty() {
                self.has_settled(host, device, request, is_read(device))
            } else {
                self.has_stopped_lingering(host, device, request, is_read(device))
            };
            report.unsettled.extend((!is_settled).then(|| uuid.clone()));
        }
        report
    }

    fn has_settled(
        &mut self,
        host: &Host,
        device: &Device,
        request: &Request,
        is_read: bool,
    ) -> bool {
        let Some(settle) = self.settle else { return true };
        let (uuid, now) = (&device.uuid, Instant::now());
        // A claim accounts for whatever is on its device. Any other that we do not watch may be in use.
        let is_watched = is_read || host.is_claimed(device);
        if host.hold_on(device).is_some() && !request.terms.passes_holds
            || has_unclaimed_use(host, device, request.terms.max_used)
        {
            self.free_since.remove(uuid);
        } else if is_watched {
            self.free_since.entry(uuid.clone()).or_insert(now);
        }
        if is_read {
            self.first_reading.get_or_insert(now);
        }
        self.free_since.get(uuid).is_some_and(|since| now - *since >= settle)
    }

    fn has_stopped_lingering(
        &mut self,
        host: &Host,
        device: &Device,
        request: &Request,
        is_read: bool,
    ) -> bool {
        let Some(parent) = request.ancestors.last().and_then(|id| host.claim(id)) else {
            return true;
        };
        let (uuid, terms) = (&device.uuid, &request.terms);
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
    pub fn lingering(&self) -> impl Iterator<Item = &Uuid> {
        let recent =
            self.lingering_since.iter().filter(|(_, since)| since.elapsed() < LINGER + POLL);
        recent.map(|(uuid, _)| uuid)
    }

    /// Lets others have these devices for a while, and for longer each time in a row.
    /// A while that has begun is never prolonged, so that no stream of rings can starve us.
    pub fn decline(&mut self, devices: Vec<Uuid>) -> &[Uuid] {
        if self.declined.is_empty() && !devices.is_empty() {
            let is_in_a_row =
                self.last_declined.is_some_and(|last| last.elapsed() < LONGEST_DECLINE * 3);
            let span = if is_in_a_row { self.declined_for * 2 } else { Duration::ZERO };
            self.declined_for = span.clamp(SHORTEST_DECLINE, LONGEST_DECLINE);
            self.declined_until = Deadline::after(self.declined_for);
            self.last_declined = Some(Instant::now());
        }
        self.declined.extend(devices);
        self.declined.sort();
        self.declined.dedup();
        &self.declined
    }

    pub fn declined_until(&self) -> Deadline {
        self.declined_until
    }

    /// Even a single try watches for the time that `--settle` names, and waits out lingering memory.
    pub fn may_still_settle(&self) -> bool {
        let watches = |(first, settle): (Instant, Duration)| first.elapsed() < settle + POLL / 4;
        self.lingering().next().is_some()
            || self.first_reading.zip(self.settle).is_some_and(watches)
    }

    /// How soon the waiter must read its devices again, if it is watching them for itself.
    pub fn next_reading(&self) -> Option<Duration> {
        let lingers = self.lingering_since.values().map(Instant::elapsed).min();
        if let Some(time) = lingers.filter(|_| self.lingering().next().is_some()) {
            return Some((time / 5).clamp(POLL / 100, POLL / 4));
        }
        let settle = self.settle?;
        let left = self.free_since.values().filter_map(|since| settle.checked_sub(since.elapsed()));
        left.chain([(settle / 4).clamp(POLL / 100, POLL)]).min()
    }
}
