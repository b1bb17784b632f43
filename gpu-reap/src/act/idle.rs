//! `--idle`: claims that hold memory on devices which do no work, as a forgotten notebook's does.
//!
//! The driver says only how busy a device is now, so a claim counts as idle for as long as every
//! look of this run has found it so. One that works, or cannot be read, starts again from nothing.
//! Such a claim is only ever reported: it is within its rights, and may hold unsaved work.

use super::pass::ReapPass;
use super::streaks::Streaks;
use crate::report::ReportRow;
use gpu_core::cli::Notice;
use gpu_core::model::{
    Claim, ClaimId, Device, Extent, Fraction, GpuProcess, Host, Mib, show_duration,
};
use gpu_core::site::claim_of;
use gpu_core::sys::user;
use std::collections::BTreeSet;
use std::time::Duration;

struct IdleClaim {
    claim: Claim,
    /// The memory that its processes hold, if the driver says.
    held: Option<Mib>,
}

#[derive(Default)]
pub struct IdleWatch {
    pub streaks: Streaks<ClaimId>,
    /// The live claims whose owners have been told.
    told: BTreeSet<ClaimId>,
}

impl IdleWatch {
    /// Reports the claims that have idled long enough, and tells their owners once.
    pub fn report(&mut self, host: &Host, pass: &mut ReapPass) {
        let Some(limit) = pass.settings.idle else { return };
        let span = show_duration(limit);
        let idle = host.claims.iter().filter_map(|claim| if_idle(host, claim)).collect();
        let idle =
            self.streaks.observe(idle, |it: &IdleClaim| &it.claim.id, pass.now, pass.takes_new());
        if pass.is_first && !pass.settings.watching && !idle.is_empty() {
            pass.notifiers.warn(format!("watching for up to {span} to see which claims stay idle"));
        }
        self.told.retain(|id| host.claim(id).is_some());
        let due = idle.iter().filter(|(_, length)| *length >= limit);
        let due: BTreeSet<&ClaimId> = due.map(|(idle, _)| &idle.claim.id).collect();
        for (IdleClaim { claim, held }, length) in &idle {
            if *length < limit {
                pass.look_again_in(limit - *length);
                continue;
            }
            // The report of an enclosing claim covers the claims inside it.
            if claim.ancestors.iter().any(|id| due.contains(id)) {
                continue;
            }
            let size = held.map_or("memory".into(), |size| size.to_string());
            let (id, gpus) = (&claim.id, claim.name_gpus());
            let reason =
                format!("claim {id} on {gpus} has held {size} at 0% utilisation for {span}");
            if self.told.insert(id.clone()) {
                notify(claim, *held, &reason, limit, pass);
            }
            pass.rows.push(ReportRow::of_claim(claim, reason));
        }
    }
}

fn notify(claim: &Claim, held: Option<Mib>, reason: &str, span: Duration, pass: &ReapPass) {
    let owner = user::name(claim.owner);
    let command = claim.label.command.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
    let message = format!(
        "a job of {owner}{command} is idle: {reason}; nothing has been ended, so please end it if it is no longer needed"
    );
    pass.notifiers.tell_user(claim.owner, &message);
    let details = serde_json::json!({
        "claim": claim.id,
        "uid": claim.owner,
        "user": owner,
        "command": claim.label.command,
        "devices": claim.indices(),
        "mem_mib": held,
        "reason": reason,
        "seen_s": span.as_secs(),
    });
    let subject = format!("the claim on {} is idle", claim.name_gpus());
    pass.notifiers.notify(Notice::new("idle", message, details), Some(subject), Some(claim.owner));
}

fn if_idle(host: &Host, claim: &Claim) -> Option<IdleClaim> {
    let devices: Vec<&Device> =
        claim.devices.iter().map(|slot| host.gpus.device(&slot.uuid)).collect::<Option<_>>()?;
    let rests = devices.iter().all(|device| device.utilization == Some(Fraction(0)));
    if claim.tentative || !rests || gpu_core::policy::in_use(host, claim) != Some(true) {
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
    claim.extent == Extent::Whole
        || claim_of(host, device, worker).is_some_and(|it| it.lineage().contains(&claim.id))
}
