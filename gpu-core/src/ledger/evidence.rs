//! Which dead claims to keep. Their files show gpu-reap that a process overstays a claim, rather
//! than never having asked for one.

use super::claims::UPKEEP;
use crate::model::{Claim, ClaimId, Host, Kind, Slot};
use crate::policy::coverage::has_unseen_use;
use crate::sys::Pid;
use crate::sys::process::{self, Identity};
use jiff::SignedDuration;

/// A job may take this long after its claim ended to show on the device.
const EVIDENCE_FOR: SignedDuration = SignedDuration::from_hours(1);

pub(crate) fn is_evidence(host: &Host, claim: &Claim) -> bool {
    if claim.tentative {
        return false;
    }
    let is_recent = host.now.duration_since(claim.live_until()) < EVIDENCE_FOR;
    let mut slots = claim.devices.iter();
    match claim.kind() {
        // The latest lease for each user and device is enough.
        Kind::Lease => slots.any(|slot| {
            !is_superseded(host, claim, slot) && (is_recent || may_be_in_use(host, claim, slot))
        }),
        // A lock's file is left behind when its wrapper is killed, and a part of the job that had
        // closed the lock may run on.
        Kind::Lock => {
            slots.any(|slot| may_be_in_use(host, claim, slot)) || (is_recent && job_runs_on(claim))
        }
    }
}

fn is_superseded(host: &Host, lease: &Claim, slot: &Slot) -> bool {
    host.ended.iter().any(|other| {
        other.kind() == Kind::Lease
            && !other.tentative
            && other.owner == lease.owner
            && other.live_until() > lease.live_until()
            && other.has_device(&slot.uuid)
    })
}

/// Whether a process of the claim's job may be on the device. Whatever we cannot see may be.
fn may_be_in_use(host: &Host, claim: &Claim, slot: &Slot) -> bool {
    let Some(device) = host.gpus.device(&slot.uuid) else { return true };
    // A lock is stamped only now and then, so it was held a little longer than its file says.
    let slack = if claim.kind() == Kind::Lock { UPKEEP } else { Default::default() };
    let ended = claim.live_until().saturating_add(slack).unwrap_or(claim.live_until());
    let of_the_job = |who: &Identity| {
        who.owner == claim.owner && (who.started <= ended || names_claim(who.id.pid, claim))
    };
    has_unseen_use(device)
        || device.hides_processes
        || device.workers().any(|process| process.identity.as_ref().is_none_or(of_the_job))
}

/// Whether any process was started under the claim. It may yet reach the device. A keeper counts
/// too, since it may be about to record why it has ended the job.
fn job_runs_on(claim: &Claim) -> bool {
    let keeper = claim.id.keeper_name();
    let mut all = process::all().into_iter().filter(|one| !one.has_ended).map(|one| one.id.pid);
    all.any(|pid| names_claim(pid, claim) || process::has_name(pid, keeper.as_bytes()))
}

fn names_claim(pid: Pid, claim: &Claim) -> bool {
    started_under(pid).as_ref() == Some(&claim.id)
}

/// The claim that a process's environment names, if we may read that.
pub fn started_under(pid: Pid) -> Option<ClaimId> {
    let (_, id) = process::environment(pid).into_iter().find(|(name, _)| name == "GPU_CLAIM")?;
    id.to_str()?.parse().ok()
}
