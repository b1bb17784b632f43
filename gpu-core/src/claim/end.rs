//! The three ways in which a claim ends: by its keeper, from outside, or by being found dead.

use super::own::{OwnClaim, record};
use crate::ledger::cancel_flag;
use crate::ledger::claims::{self, UNCONFIRMED};
use crate::model::{Account, Claim, Ending, Host, Kind, Origin, Uid};
use crate::site::Site;
use crate::sys::file;
use anyhow::Result;
use jiff::Timestamp;

/// Ends a claim that this process has taken.
pub fn finish(site: &Site, own: &OwnClaim) {
    if own.claim.timing.preemptible || own.account.ending.is_some_and(Ending::is_forced) {
        release_leases_inside(site, &own.claim);
    }
    let ended_by = cancel_flag::is_set_by_root(&own.file).then_some(Uid::ROOT);
    // The devices go first, since somebody may be waiting for them.
    if own.release() {
        let ending = own.account.ending.or(Some(Ending::Released));
        record(site, &own.claim, Timestamp::now(), Account { ending, ended_by, ..own.account });
    }
}

/// Leases inside a job would keep the devices that it has been made to give up, or would have had to
/// on request. Those in a job that was detached from it are that job's.
fn release_leases_inside(site: &Site, job: &Claim) {
    let claims = site.ledger.snapshot_of_claims(Timestamp::now()).unwrap_or_default().claims;
    let is_inside = |it: &&Claim| it.owner == job.owner && it.ancestors.contains(&job.id);
    let inside: Vec<&Claim> = claims.iter().filter(is_inside).collect();
    let is_detached = |claim: &Claim| {
        inside.iter().any(|it| it.timing.is_detached && claim.ancestors.contains(&it.id))
    };
    for lease in inside.iter().filter(|it| it.origin == Origin::Claim && !is_detached(it)) {
        let _ = release(site, lease);
    }
}

/// Ends a claim from outside. Ending one that has already gone succeeds.
pub fn release(site: &Site, claim: &Claim) -> Result<()> {
    let mut removed = false;
    // A booking's copy goes first, since it would count without its original.
    for (file, folder) in site.ledger.open_with_copies(claim)?.iter().rev() {
        // The mode tells the claim's keeper that the file's going is no accident.
        file::set_mode(file, UNCONFIRMED).map_err(|error| folder.trouble(&error))?;
        removed |= folder.remove(&claims::name_of(&claim.id));
        // A booking may have been marked as begun in between.
        let _ = file::set_mode(file, UNCONFIRMED);
    }
    if removed {
        // A scheduler's epilog always runs as root.
        let ended_by =
            Some(Uid::effective()).filter(|us| *us != claim.owner && claim.origin != Origin::Job);
        record(site, claim, Timestamp::now(), Account { ended_by, ..ended(Ending::Released) });
    }
    Ok(())
}

/// Removes the dead files that we may, of those that the survey of `host` found.
pub fn sweep(site: &mut Site, host: &Host) {
    for claim in crate::ledger::sweep::sweep(&site.ledger, host, &mut site.listing) {
        if claim.kind() == Kind::Lock && !claim.tentative {
            let ending = if claim.has_lapsed() { Ending::Expired } else { Ending::Lost };
            record(site, claim, claim.live_until().max(claim.started), ended(ending));
        }
    }
}

fn ended(ending: Ending) -> Account {
    Account { ending: Some(ending), ..Account::default() }
}
