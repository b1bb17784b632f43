//! From records to claims, in memory that depends only on how many claims were open at once.
//!
//! A claim is open from its first record until one gives its fate. Nobody is there to write that
//! a lease has expired, so a lease also closes once the reading has passed its end. What is still
//! open after the last record is either running or was lost, and the state folder tells which.

use super::ending::Fate;
use super::merge::{Merge, Months, months};
use super::{History, Key, Record};
use crate::ledger::{Ledger, Snapshot};
use crate::model::{Claim, Kind};
use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use std::collections::{BTreeSet, HashMap};

/// How long after a lease's old end its renewal may be written.
const LATE: SignedDuration = SignedDuration::from_secs(5);

impl History {
    /// Gives each claim's last record once, oldest month first, leaving out months after `until`
    /// and bookings that have not begun.
    /// `ledger` tells what has become of the claims whose end was not written.
    pub fn read(
        &self,
        until: Timestamp,
        ledger: &Ledger,
        mut visit: impl FnMut(Record) -> Result<()>,
    ) -> Result<Vec<String>> {
        let present = Present::of(ledger)?;
        let folders = self.location.existing()?;
        let mut skipped = Vec::new();
        for month in months(&folders, until)? {
            let mut records = Merge::new(Months::from([month]));
            replay(&mut records, |event| {
                let Event::Closed(record) = event else { return Ok(()) };
                let record = present.conclude(record);
                if record.has_not_begun() { Ok(()) } else { visit(record) }
            })?;
            skipped.append(&mut records.skipped);
        }
        Ok(skipped)
    }
}

#[allow(clippy::large_enum_variant, reason = "an event is never stored")]
pub(super) enum Event<'a> {
    /// A claim's first record.
    Opened(&'a Record),
    /// A claim's last record, which has no fate if its end was never written.
    Closed(Record),
}

/// Tells of each claim twice: as it opens, and as it closes.
pub(super) fn replay(
    records: &mut Merge,
    mut visit: impl FnMut(Event) -> Result<()>,
) -> Result<()> {
    let mut open = HashMap::<Key, Record>::new();
    let mut expiries = BTreeSet::<(Timestamp, Key)>::new();
    while let Some(mut record) = records.next_record()? {
        while expiries.first().is_some_and(|(expiry, _)| record.at.duration_since(*expiry) > LATE) {
            if let Some(lease) = expiries.pop_first().and_then(|(_, key)| open.remove(&key)) {
                visit(Event::Closed(lease))?;
            }
        }
        let key = record.key();
        let earlier = open.remove(&key);
        match &earlier {
            // Long leases that are released early would otherwise pile up here until their ends.
            Some(earlier) => _ = expiries.remove(&(earlier.until, key.clone())),
            None => visit(Event::Opened(&record))?,
        }
        if record.fate.is_some() {
            // Whoever ends a claim from outside knows nothing of its peak.
            let earlier_peak = earlier.and_then(|earlier| earlier.peak_mem_mib);
            record.peak_mem_mib = record.peak_mem_mib.or(earlier_peak);
            visit(Event::Closed(record))?;
        } else {
            if record.kind == Kind::Lease {
                expiries.insert((record.until, key.clone()));
            }
            open.insert(key, record);
        }
    }
    let mut rest: Vec<Record> = open.into_values().collect();
    rest.sort_by_key(|record| record.started);
    rest.into_iter().try_for_each(|record| visit(Event::Closed(record)))
}

/// The claims as they were before any history was read.
pub(super) struct Present {
    time: Timestamp,
    snapshot: Snapshot,
}

impl Present {
    pub fn of(ledger: &Ledger) -> Result<Self> {
        let time = Timestamp::now();
        Ok(Self { time, snapshot: ledger.snapshot_of_claims(time)? })
    }

    /// Fills in the fate and the end of a claim whose end was never written.
    pub fn conclude(&self, record: Record) -> Record {
        if record.fate.is_some() {
            return record;
        }
        let now = Timestamp::now();
        let is_it = |claim: &Claim| claim.id == record.id && claim.owner == record.uid;
        // A claim that was granted while we read is not in the snapshot.
        let is_new = (self.time..=now).contains(&record.at);
        if is_new || self.snapshot.claims.iter().any(is_it) {
            return Record { until: now, ..record };
        }
        let (fate, until) = match record.kind {
            Kind::Lease if record.until <= now => (Fate::Expired, record.until),
            Kind::Lease if record.booking && record.started <= now => {
                (Fate::Lost, record.at.max(record.started))
            }
            Kind::Lease => (Fate::Lost, record.at),
            Kind::Lock => {
                let dead = self.snapshot.ended.iter().find(|claim| is_it(claim));
                (Fate::Lost, dead.map_or(record.until, |dead| dead.live_until().max(record.until)))
            }
        };
        Record { fate: Some(fate), until, ..record }
    }
}
