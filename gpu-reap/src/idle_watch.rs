//! `--idle`: timing idle claims, and telling their owners once.
//!
//! The driver says only how busy a device is now, so a claim counts as idle for as long as every
//! look of this run has found it so. One that works, or cannot be read, starts again from nothing.
//! Such a claim is only ever reported: it is within its rights, and may hold unsaved work.

use crate::idle::{IdleClaim, Idleness};
use crate::outlets::Outlets;
use crate::report::{self, Action, Pass, Row, RowSubject};
use crate::streaks::Streaks;
use gpu_core::model::{ClaimId, show_duration};
use gpu_core::sys::wait::Deadline;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

pub struct IdleWatch {
    limit: Duration,
    watching: bool,
    has_looked: bool,
    streaks: Streaks<ClaimId>,
    /// The live claims whose owners have been told.
    told: BTreeSet<ClaimId>,
}

impl IdleWatch {
    pub fn new(limit: Duration, watching: bool) -> Self {
        let (streaks, told) = Default::default();
        Self { limit, watching, has_looked: false, streaks, told }
    }

    /// Takes note of a look that failed, during which any device may have worked.
    pub fn interrupt(&mut self) {
        self.streaks = Streaks::default();
    }

    /// Takes in a look, adds the claims that have idled long enough to the pass, and tells their
    /// owners.
    pub fn report(&mut self, found: Idleness, pass: &mut Pass, outlets: &Outlets, now: Instant) {
        let Idleness { mut idle, live } = found;
        if !self.watching {
            self.keep_first_found(&mut idle, outlets, now);
        }
        self.streaks.observe(idle.iter().map(|idle| idle.claim.id.clone()), now);
        self.told.retain(|id| live.contains(id));
        let left = |id: &ClaimId| {
            self.limit.saturating_sub(self.streaks.length(id, now).unwrap_or_default())
        };
        for idle in idle {
            let claim = &idle.claim;
            if !left(&claim.id).is_zero() {
                pass.due = pass.due.min(Deadline::At(now + left(&claim.id)));
                continue;
            }
            // The report of an enclosing claim covers the claims inside it.
            if claim.ancestors.iter().any(|id| left(id).is_zero()) {
                continue;
            }
            let reason = format!(
                "claim {} on {} has held {} at 0% utilisation for {}",
                claim.id,
                claim.name_gpus(),
                idle.held.map_or("memory".into(), |size| size.to_string()),
                show_duration(self.limit)
            );
            if self.told.insert(claim.id.clone()) {
                let notice = report::idle_notice(&idle, &reason, self.limit);
                outlets.tell_user(claim.owner, &notice.message);
                outlets.notify(notice);
            }
            pass.rows.push(Row::new(RowSubject::Claim(idle.claim), Action::Reported, reason));
        }
    }

    /// A run that is not watching follows only the claims that were idle at its first look.
    fn keep_first_found(&mut self, idle: &mut Vec<IdleClaim>, outlets: &Outlets, now: Instant) {
        if self.has_looked {
            idle.retain(|idle| self.streaks.length(&idle.claim.id, now).is_some());
        } else if !idle.is_empty() {
            outlets.warn(format_args!(
                "watching for up to {} to see which claims stay idle",
                show_duration(self.limit)
            ));
        }
        self.has_looked = true;
    }
}
