//! What a waiter remembers from one look at the host to the next, and when to look again.

use super::attempt::Blocked;
use crate::model::Host;
use crate::model::ids::{ClaimId, Uuid};
use crate::model::request::Request;
use crate::model::ticket::Place;
use crate::model::units::between;
use crate::policy::reason::{Obstacle, Shortfall};
use crate::policy::state::{has_lingering_memory, has_unclaimed_use};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// Nothing wakes us when unclaimed use ends or a hold is lifted.
const POLL: Duration = Duration::from_secs(1);
/// How long a driver may take to clear up after a job.
const WIND_DOWN: Duration = Duration::from_secs(5);
/// How long a nested request waits for memory that belongs to no running process.
const LINGER: Duration = Duration::from_secs(10);
const FIRST_REPROBE: Duration = Duration::from_millis(2);
/// A waiter that leaves a free device for this long sees something that we do not, and is passed.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Observed {
    settle: Option<Duration>,
    first_look: Option<Instant>,
    free_since: BTreeMap<Uuid, Instant>,
    last_claimed: BTreeMap<Uuid, Instant>,
    lingering_since: BTreeMap<Uuid, Instant>,
    claims: Vec<ClaimId>,
    reprobe: Option<Duration>,
    deferring_since: BTreeMap<Place, Instant>,
}

impl Observed {
    pub fn new(settle: Option<Duration>) -> Self {
        Self { settle, ..Self::default() }
    }

    /// Takes in a new survey, and adds what only a history can tell.
    pub fn apply(&mut self, host: &mut Host, request: &mut Request) {
        let now = Instant::now();
        self.first_look.get_or_insert(now);
        for device in request.candidates.iter().filter_map(|uuid| host.gpus.device(uuid)) {
            let uuid = &device.uuid;
            if host.is_claimed(device) {
                self.last_claimed.insert(uuid.clone(), now);
            }
            if self.last_claimed.get(uuid).is_some_and(|last| now - *last < WIND_DOWN) {
                request.recently_claimed.push(uuid.clone());
            }
            if let Some(parent) = request.ancestors.last().and_then(|id| host.claim(id)) {
                let terms = &request.terms;
                let in_use =
                    host.claims_on(device).any(|claim| claim.ancestors.contains(&parent.id));
                let lingers = has_lingering_memory(device, parent, terms.mem, terms.max_used);
                if !lingers || (in_use && terms.mem.is_none()) {
                    self.lingering_since.remove(uuid);
                } else if now - *self.lingering_since.entry(uuid.clone()).or_insert(now) < LINGER {
                    request.unsettled.push(uuid.clone());
                }
                continue;
            }
            let Some(settle) = self.settle else { continue };
            if has_unclaimed_use(host, device, request.terms.max_used) {
                self.free_since.remove(uuid);
            } else if now - *self.free_since.entry(uuid.clone()).or_insert(now) >= settle {
                continue;
            }
            request.unsettled.push(uuid.clone());
        }
        if self.claims.iter().any(|id| host.claim(id).is_none()) {
            self.reprobe = Some(FIRST_REPROBE);
        }
        self.claims = host.claims.iter().map(|claim| claim.id.clone()).collect();
        host.tickets.retain(|ticket| {
            self.deferring_since.get(&ticket.place).is_none_or(|since| now - *since < PATIENCE)
        });
    }

    /// A device that nobody watched may have been in use meanwhile.
    pub fn restart_settling(&mut self) {
        self.free_since.clear();
    }

    pub fn note_deferrals(&mut self, shortfall: &Shortfall) {
        let places: Vec<Place> = shortfall.deferring_to().collect();
        self.deferring_since
            .retain(|place, since| places.contains(place) || since.elapsed() >= PATIENCE);
        for place in places {
            self.deferring_since.entry(place).or_insert_with(Instant::now);
        }
    }

    /// Even a single try watches for the time that `--settle` names.
    pub fn may_still_settle(&self) -> bool {
        self.lingering_since.values().any(|since| since.elapsed() < LINGER + POLL)
            || self
                .first_look
                .zip(self.settle)
                .is_some_and(|(first, settle)| first.elapsed() < settle + POLL / 4)
    }

    /// How long to sleep if no claim ends.
    pub fn nap(&mut self, host: &Host, blocked: &Blocked) -> Duration {
        // Every head reads every other head's ticket, so a crowd of them slows down.
        let mut nap = POLL * (1 + host.tickets.len() as u32 / 16).min(30);
        let ends =
            host.claims.iter().flat_map(|claim| [claim.expires(), claim.filling_until]).flatten();
        if let Some(end) = ends.filter(|end| *end > host.now).min() {
            nap = nap.min(between(jiff::Timestamp::now(), end));
        }
        if let Some(settle) = self.settle {
            let left =
                self.free_since.values().filter_map(|since| settle.checked_sub(since.elapsed()));
            nap = left.chain([nap, (settle / 4).max(POLL / 100)]).min().unwrap_or(nap);
        }
        // A device that has just been released may still show its last job.
        let sharing = blocked.request.as_ref().is_some_and(|request| request.terms.mem.is_some());
        let lingering = |obstacle: &Obstacle| match obstacle {
            Obstacle::Process(_)
            | Obstacle::Used(_)
            | Obstacle::Memory(_)
            | Obstacle::Unsettled
            | Obstacle::Utilization(_) => true,
            Obstacle::Claimed(_) => sharing,
            _ => false,
        };
        let lingers = blocked
            .shortfall
            .iter()
            .flat_map(|shortfall| &shortfall.obstacles)
            .any(|(_, obstacle)| lingering(obstacle));
        let reprobe = self.reprobe.filter(|pause| lingers && *pause < POLL);
        self.reprobe = reprobe.map(|pause| pause * 2);
        reprobe.map_or(nap, |pause| pause.min(nap))
    }
}
