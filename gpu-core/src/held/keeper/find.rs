//! Finding the process to signal in order to end a claim's job.
//!
//! A claim's file names the gpu-exec that took it, and is never rewritten. When that process has
//! gone, another has charge of the job, and says so in its name, which every user can read.

use crate::model::claim::{Claim, Origin};
use crate::model::ids::ClaimId;
use crate::sys::Pid;
use crate::sys::process::{self, Identity};

/// Returns the name of the process in charge: `gpu:` and the start of the claim's ID, in the 15
/// bytes that the kernel keeps.
pub(super) fn name_in_charge(claim: &ClaimId) -> String {
    format!("gpu:{:.11}", claim.as_str())
}

/// Whether the process has taken or inherited the claim's lock. It is false if we may not look.
pub fn has_lock(pid: Pid, claim: &ClaimId) -> bool {
    process::has_locked(pid, claim.as_str())
}

/// Returns the running process that stands for the claim's job, if one can be seen.
pub fn pid_in_charge(claim: &Claim) -> Option<Pid> {
    let first = claim.process?;
    if claim.origin != Origin::Exec || first.is_running() {
        return Some(first.pid);
    }
    let mut owners: Vec<Identity> = process::all_with_parents()
        .into_iter()
        .filter(|(id, _)| id.start_ticks >= first.start_ticks)
        .filter_map(|(id, _)| process::identify(id.pid))
        .filter(|who| who.owner == claim.owner)
        .collect();
    owners.sort_by_key(|who| (who.id.start_ticks, who.id.pid));
    let name = name_in_charge(&claim.id);
    let in_charge = owners.iter().find(|who| who.is_named(&name));
    // With nobody in charge, the oldest process that has the lock is the top of the job.
    let top = || owners.iter().find(|who| has_lock(who.id.pid, &claim.id));
    in_charge.or_else(top).map(|who| who.id.pid)
}
