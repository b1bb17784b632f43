//! Finding the process to signal in order to end a claim's job.
//!
//! A claim's file always names the gpu-exec that took it. When that process has
//! gone, another has charge of the job, and says so in its name, which every user can read.

use crate::ledger::format::CLAIM;
use crate::model::{Claim, ClaimId, Origin};
use crate::sys::Pid;
use crate::sys::process::{self, Identity, ProcessId};

/// The name of a keeper that waits for a job's supervisor to be killed.
pub const STANDBY: &str = "gpu-standby";

/// Whether the process has taken or inherited the claim's lock. It is false if we may not look.
pub fn has_lock(pid: Pid, claim: &ClaimId) -> bool {
    process::has_locked(pid, claim.as_str())
}

/// Gives up our part in the locks of the jobs around us, so that we do not prolong their claims.
/// We must have opened no claim of our own yet.
pub fn drop_inherited_locks() {
    process::close_inherited(CLAIM);
}

/// Returns the running process that stands for the claim's job, if one can be seen.
pub fn pid_in_charge(claim: &Claim) -> Option<Pid> {
    let first = claim.process?;
    if claim.origin != Origin::Exec || first.is_running() {
        return Some(first.pid);
    }
    // With nobody in charge, the oldest process that has the lock is the top of the job.
    supervisor_of(claim).or_else(|| holders_of(claim).into_iter().next()).map(|id| id.pid)
}

/// Returns the job's wrapper, or the keeper that has taken over from it or is about to.
pub fn supervisor_of(claim: &Claim) -> Option<ProcessId> {
    if let Some(wrapper) = claim.process.filter(|wrapper| wrapper.is_running()) {
        return Some(wrapper);
    }
    owners_processes(claim).into_iter().find(|who| supervises(who, &claim.id)).map(|who| who.id)
}

fn supervises(who: &Identity, claim: &ClaimId) -> bool {
    let pid = who.id.pid;
    if who.is_named(STANDBY) {
        return process::open_file_names(pid).iter().any(|name| name.ends_with(claim.as_str()));
    }
    // A wrapper in a container has another PID here than the one that it wrote.
    who.is_named(&claim.keeper_name()) || (who.is_named("gpu-exec") && has_lock(pid, claim))
}

/// Returns the owner's processes that have the claim's lock, oldest first.
pub(crate) fn holders_of(claim: &Claim) -> Vec<ProcessId> {
    let all = owners_processes(claim).into_iter().map(|who| who.id);
    all.filter(|id| has_lock(id.pid, &claim.id)).collect()
}

/// Returns the owner's processes that are no older than the wrapper, oldest first.
fn owners_processes(claim: &Claim) -> Vec<Identity> {
    let earliest = claim.process.map_or(0, |wrapper| wrapper.start_ticks);
    let mut owners: Vec<Identity> = process::all()
        .into_iter()
        .filter(|listed| listed.id.start_ticks >= earliest)
        .filter_map(|listed| process::identify(listed.id.pid))
        .filter(|who| who.owner == claim.owner)
        .collect();
    owners.sort_by_key(|who| (who.id.start_ticks, who.id.pid));
    owners
}
