//! Claims that hold memory on devices which do no work, as a forgotten notebook's does.
//!
//! The driver says only how busy a device is now, so a claim counts as idle for as long as every
//! look of this run has found it so. One that works, or cannot be read, starts again from nothing.
//! Such a claim is only ever reported: it is within its rights, and may hold unsaved work.

use crate::grace::Streaks;
use crate::outlets::Outlets;
use crate::reaper::Pass;
use crate::report::{self, Action, Row, RowSubject};
use gpu_core::sys::process;
use gpu_core::sys::wait::Deadline;
use gpu_core::{Claim, ClaimId, Device, Extent, Fraction, GpuProcess, Host, Mib, show_duration};
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

pub struct IdleClaim {
    pub claim: Claim,
    /// The memory that its processes hold, if the driver says.
    pub held: Option<Mib>,
}

/// Finds the claims that are idle at this moment.
pub fn find(host: &Host) -> Vec<IdleClaim> {
    host.claims.iter().filter_map(|claim| if_idle(host, claim)).collect()
}

fn if_idle(host: &Host, claim: &Claim) -> Option<IdleClaim> {
    let devices: Vec<&Device> =
        claim.devices.iter().map(|slot| host.gpus.device(&slot.uuid)).collect::<Option<_>>()?;
    let rests = devices.iter().all(|device| device.utilization == Some(Fraction(0)));
    if claim.tentative || !rests || gpu_core::in_use(host, claim) != Some(true) {
        return None;
    }
    let mut own = Vec::new();
    for device in devices {
        own.extend(device.workers().filter(|worker| runs_under(host, claim, device, worker)));
    }
    // Memory that has no visible process can be put down only to a claim of the whole device.
    if own.is_empty() && claim.extent != Extent::Whole {
        return None;
    }
    let held = own.iter().filter_map(|worker| worker.memory).reduce(|sum, size| sum + size);
    Some(IdleClaim { claim: claim.clone(), held })
}

fn runs_under(host: &Host, claim: &Claim, device: &Device, worker: &GpuProcess) -> bool {
    if claim.extent == Extent::Whole {
        return true;
    }
    let Some(owner) = worker.owner() else { return false };
    let lineage: Vec<_> = process::lineage(worker.pid).collect();
    gpu_core::covering(host, device, owner, &lineage)
        .is_some_and(|nearest| nearest.lineage().contains(&claim.id))
}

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
    /// owners. `live` is every claim that the look found.
    pub fn report(
        &mut self,
        mut idle: Vec<IdleClaim>,
        live: &BTreeSet<ClaimId>,
        pass: &mut Pass,
        outlets: &Outlets,
        now: Instant,
    ) {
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
