//! The time that each claim is charged for.
//!
//! A nested claim divides its parent's devices, so it is charged only for the time after all of
//! its ancestors have ended. If a lease from 9:00 to 10:00 contains a job from 9:30 to 12:00, the
//! lease is charged one hour and the job two.
//!
//! A record names only its direct parent, and ends are not written in order: a killed parent's
//! may come long after its children's. So claims are followed in one pass over all months:
//!
//! 1. As a claim opens, it is put under its parent.
//! 2. As it closes, its charge waits with the claim above it, whose end is not known yet.
//! 3. Whatever was under it is then charged only from its end on, and moves up one level.
//! 4. A charge with no claim above it is final.
//!
//! Memory stays flat because a grant inside a claim proves that the claim had lasted until then.
//! Waiting charges that ended earlier come to nothing, and are dropped.

use super::record::{ClaimKey, Record};
use crate::model::ClaimId;
use crate::sys::Uid;
use jiff::Timestamp;
use std::collections::{BTreeSet, HashMap, VecDeque};
use std::time::Duration;

/// How many claims are remembered in case a parent and its child were never open together. That
/// happens when the parent ends while the child waits, or when a full disk loses a first record.
const REMEMBERED: usize = 256;

/// A span of time for which a user held some GPUs. No other charge counts the same use.
#[derive(Debug)]
pub struct Charge {
    pub uid: Uid,
    pub gpus: f64,
    pub from: Timestamp,
    pub until: Timestamp,
    /// How long the claim waited before `from`. A nested claim is no job of its own, and has none.
    pub waited: Option<Duration>,
}

/// Where a claim stands among its ancestors.
#[derive(Clone)]
struct Position {
    /// The nearest ancestor that is not known to have ended.
    above: Option<ClaimKey>,
    /// The last end of the ancestors that are nearer than that.
    covered_until: Timestamp,
}

struct OpenClaim {
    position: Position,
    /// The open claims that have this one above them.
    below: BTreeSet<ClaimKey>,
    /// The charges of closed descendants, which this claim's end will cut short.
    waiting: Vec<Charge>,
}

pub(super) struct Nesting<Visit> {
    open: HashMap<ClaimKey, OpenClaim>,
    /// The claims that closed last, each with the position that a late child would take.
    closed: VecDeque<(ClaimKey, Position)>,
    /// The last charges whose ancestor had not been seen, each with that ancestor.
    orphans: VecDeque<(ClaimKey, Charge)>,
    visit: Visit,
}

impl<Visit: FnMut(Charge)> Nesting<Visit> {
    pub(super) fn new(visit: Visit) -> Self {
        Self { open: HashMap::new(), closed: VecDeque::new(), orphans: VecDeque::new(), visit }
    }

    pub(super) fn finish(self) {
        self.orphans.into_iter().map(|(_, charge)| charge).for_each(self.visit);
    }

    pub(super) fn open(&mut self, record: &Record) {
        let key = record.key();
        let above = record.parent.as_ref().map(|parent| self.key_of_parent(record.uid, parent));
        let position = self.past_closed(Position { above, covered_until: Timestamp::MIN });
        if let Some(above) = position.above.as_ref().and_then(|above| self.open.get_mut(above)) {
            above.below.insert(key.clone());
            above.waiting.retain(|charge| charge.until > record.started);
        }
        let mut waiting = Vec::new();
        while let Some(found) = self.orphans.iter().position(|(above, _)| *above == key) {
            waiting.extend(self.orphans.remove(found).map(|(_, charge)| charge));
        }
        self.open.insert(key, OpenClaim { position, below: BTreeSet::new(), waiting });
    }

    /// Returns the key of the parent, which has the same owner unless the child is root's. Only
    /// root can divide another user's claim.
    fn key_of_parent(&self, child_owner: Uid, parent: &ClaimId) -> ClaimKey {
        let own = (child_owner, parent.clone());
        if !child_owner.is_root() || self.open.contains_key(&own) {
            return own;
        }
        let mut known = self.open.keys().chain(self.closed.iter().map(|(key, _)| key));
        known.find(|(_, id)| id == parent).cloned().unwrap_or(own)
    }

    /// Moves a position up past the ancestors that are remembered to have closed.
    fn past_closed(&self, mut position: Position) -> Position {
        if position.above.as_ref().is_none_or(|above| self.open.contains_key(above)) {
            return position;
        }
        // A claim's entry names an ancestor that closed after it, if at all, so one scan will do.
        for (key, next) in &self.closed {
            if position.above.as_ref() == Some(key) {
                position.above.clone_from(&next.above);
                position.covered_until = position.covered_until.max(next.covered_until);
            }
        }
        position
    }

    pub(super) fn close(&mut self, record: &Record) {
        let key = record.key();
        let Some(OpenClaim { position, below, waiting }) = self.open.remove(&key) else { return };
        let Position { above, covered_until } = self.past_closed(position);
        let charge = Charge {
            uid: record.uid,
            gpus: record.gpus,
            from: record.started.max(covered_until),
            until: record.until,
            waited: record.parent.is_none().then(|| Duration::from_millis(record.waited_ms)),
        };
        if !record.has_not_begun() {
            self.pass_up(charge, above.as_ref());
        }

        let covered_until = covered_until.max(record.until);
        for charge in waiting {
            self.pass_up(Charge { from: charge.from.max(covered_until), ..charge }, above.as_ref());
        }
        for child in &below {
            if let Some(OpenClaim { position, .. }) = self.open.get_mut(child) {
                position.above.clone_from(&above);
                position.covered_until = position.covered_until.max(covered_until);
            }
        }
        if let Some(above) = above.as_ref().and_then(|above| self.open.get_mut(above)) {
            above.below.remove(&key);
            above.below.extend(below);
        }
        self.closed.push_back((key, Position { above, covered_until }));
        if self.closed.len() > REMEMBERED {
            self.closed.pop_front();
        }
    }

    fn pass_up(&mut self, charge: Charge, above: Option<&ClaimKey>) {
        if charge.waited.is_none() && charge.until <= charge.from {
            return;
        }
        let Some(above) = above else { return (self.visit)(charge) };
        if let Some(above) = self.open.get_mut(above) {
            return above.waiting.push(charge);
        }
        self.orphans.push_back((above.clone(), charge));
        // An ancestor that history lacks is not charged, so nothing is counted twice.
        if self.orphans.len() > REMEMBERED
            && let Some((_, oldest)) = self.orphans.pop_front()
        {
            (self.visit)(oldest);
        }
    }
}
