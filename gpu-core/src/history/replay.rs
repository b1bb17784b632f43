//! From records to claims, in memory that depends only on how many claims were open at once.
//!
//! A claim is open from its first record until one gives its fate. Nobody is there to write that
//! a lease has expired, so a lease also closes once the reading has passed its end. What is still
//! open after the last record is either running or was lost, and the state folder tells which.

use super::ending::Fate;
use super::merge::Merge;
use super::record::{ClaimKey, Record};
use crate::ledger::{Ledger, Snapshot};
use crate::model::{Claim, Kind};
use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use std::collections::{BTreeSet, HashMap};

/// How long after a lease's old end its renewal may be written.
const LATE: SignedDuration = SignedDuration::from_secs(5);

#[allow(clippy::large_enum_variant, reason = "an event is never stored")]
pub(super) enum ClaimEvent<'a> {
    /// A claim's first record.
    Opened(&'a Record),
    /// A claim's last record, which has no fate if its end was never written.
    Closed(Record),
}

/// Tells of each claim twice: as it opens, and as it closes.
pub(super) fn replay(
    records: &mut Merge,
    mut visit: impl FnMut(ClaimEvent) -> Result<()>,
) -> Result<()> {
    let mut open = HashMap::<ClaimKey, Record>::new();
    let mut expiries = BTreeSet::<(Timestamp, ClaimKey)>::new();
    while let Some(mut record) = records.next_record()? {
        while expiries.first().is_some_and(|(expiry, _)| record.at.duration_since(*expiry) > LATE) {
            if let Some(lease) = expiries.pop_first().and_then(|(_, key)| open.remove(&key)) {
                visit(ClaimEvent::Closed(lease))?;
            }
        }
        let key = record.key();
        let earlier = open.remove(&key);
        match &earlier {
            // Long leases that are released early would otherwise pile up here until their ends.
            Some(earlier) => _ = expiries.remove(&(earlier.until, key.clone())),
            None => visit(ClaimEvent::Opened(&record))?,
        }
        if record.fate.is_some() {
            // Whoever ends a claim from outside knows nothing of its peak.
            let earlier_peak = earlier.and_then(|earlier| earlier.peak_mem_mib);
            record.peak_mem_mib = record.peak_mem_mib.or(earlier_peak);
            visit(ClaimEvent::Closed(record))?;
        } else {
            if record.kind == Kind::Lease {
                expiries.insert((record.until, key.clone()));
            }
            open.insert(key, record);
        }
    }
    let mut rest: Vec<Record> = open.into_values().collect();
    rest.sort_by_key(|record| record.started);
    rest.into_iter().try_for_each(|record| visit(ClaimEvent::Closed(record)))
}

/// The claims as they were before any history was read.
pub(super) struct Present {
    time: Timestamp,
    snapshot: Snapshot,
}

impl Present {
    pub(super) fn of(ledger: &Ledger) -> Result<Self> {
        let time = Timestamp::now();
        Ok(Self { time, snapshot: ledger.snapshot_of_claims(time)? })
    }

    /// Fills in the fate and the end of a claim whose end was never written.
    pub(super) fn conclude(&self, mut record: Record) -> Record {
        if record.fate.is_some() {
            return record;
        }
        let now = Timestamp::now();
        let is_it = |claim: &Claim| claim.id == record.id && claim.owner == record.uid;
        // A claim that was granted while we read is not in the snapshot.
        let is_new = (self.time..=now).contains(&record.at);
        if is_new || self.snapshot.claims.iter().any(is_it) {
            record.until = now;
            return record;
        }
        let (fate, until) = match record.kind {
            Kind::Lease if record.until <= now => (Fate::Expired, record.until),
            Kind::Lease if record.booking && record.started <= now => {
                (Fate::Lost, record.at.max(record.started))
            }
            Kind::Lease => (Fate::Lost, record.at),
            Kind::Lock => {
                let dead = self.snapshot.ended.iter().find(|claim| is_it(claim));
                let fate =
                    if dead.is_some_and(Claim::has_lapsed) { Fate::Expired } else { Fate::Lost };
                (fate, dead.map_or(record.until, |dead| dead.live_until().max(record.until)))
            }
        };
        record.fate = Some(fate);
        record.until = until;
        record
    }
}
