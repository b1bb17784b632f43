//! Claims whose files somebody has deleted, as with `rm -rf` of the state folder.
//!
//! Their jobs look unreserved, so before anything is called an offence three traces are checked:
//!
//! - A lock claim's file is still open and locked, until its keeper puts it back.
//! - History has a lease that nobody released, and that has no file.
//! - The state folder is younger than the process, so its claim may have been in the old one.
//!
//! The first two are slow to find. They are looked for when a process first seems to offend, and
//! again just before a signal. What cannot be read is no trace, or anybody who can spoil the
//! history folder could switch enforcement off.

use anyhow::Result;
use gpu_core::history::Record;
use gpu_core::ledger::recovery;
use gpu_core::model::{Claim, Host};
use gpu_core::site::Site;
use gpu_core::sys::process::{Identity, ProcessId};
use gpu_core::sys::wait::Deadline;
use jiff::Timestamp;
use std::collections::BTreeSet;
use std::time::Duration;

/// A lease's file goes just before its release is written, so one that is being released can pass
/// for deleted. History is read again after this long, and then after twice as long each time.
const FIRST_RECHECK: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Traces {
    pub folder_made: Option<Timestamp>,
    /// These leases have no file. Some of them may have expired.
    pub leases: Vec<Record>,
}

#[derive(Default)]
pub struct TraceFinder {
    /// The processes that seemed to offend at the last look.
    suspects: BTreeSet<ProcessId>,
    leases: Vec<Record>,
    /// When to check that `leases` are still unreleased, and how long that was put off for.
    recheck: Option<(Deadline, Duration)>,
    found_locks: bool,
}

impl TraceFinder {
    /// Returns `None` if nothing seems to offend. Call it at every look all the same, since a
    /// process that offends again after a break may have had a lease in between. With `kill`, it
    /// also adds to the host the lock claims whose files were deleted.
    pub fn search(
        &mut self,
        site: &Site,
        host: &mut Host,
        suspects: BTreeSet<ProcessId>,
        afresh: bool,
        kill: bool,
    ) -> Result<Option<Traces>> {
        if suspects.is_empty() {
            self.suspects.clear();
            return Ok(None);
        }
        let is_new = afresh || !suspects.is_subset(&self.suspects);
        if kill {
            // A lock that was found may end at any moment, so it is looked for at every pass.
            let mut found = Vec::new();
            if is_new || self.found_locks {
                found = recovery::deleted_locks(&site.ledger);
                self.found_locks = !found.is_empty();
            }
            // A keeper may have put its file back since the survey, and closed the deleted one.
            found.extend(site.ledger.snapshot_of_claims(host.now)?.claims);
            for claim in found {
                if !host.claims.iter().any(|it| it.id == claim.id && it.owner == claim.owner) {
                    host.claims.push(claim);
                }
            }
        }
        let folder_made = recovery::folder_made(&site.ledger);
        let next_pause = match self.recheck {
            _ if is_new => Some(FIRST_RECHECK),
            Some((due, pause)) if due.passed() => Some(pause * 2),
            _ => None,
        };
        if let Some(pause) = next_pause {
            self.leases = leases_with_no_file(site, host, &suspects, folder_made);
            self.recheck = (!self.leases.is_empty()).then(|| (Deadline::after(pause), pause));
        }
        self.suspects = suspects;
        Ok(Some(Traces { folder_made, leases: self.leases.clone() }))
    }
}

/// Keeps only the leases that could excuse a suspect, since history may hold any number of others.
fn leases_with_no_file(
    site: &Site,
    host: &Host,
    suspects: &BTreeSet<ProcessId>,
    folder_made: Option<Timestamp>,
) -> Vec<Record> {
    let processes = host.gpus.devices.iter().flat_map(|device| &device.processes);
    let identified = processes.filter_map(|process| process.identity.as_ref());
    let suspects: Vec<&Identity> = identified.filter(|who| suspects.contains(&who.id)).collect();
    let mut leases = Vec::new();
    let _ = site.history.unreleased_leases(folder_made, |lease| {
        let expiry = lease.expiry(host);
        let began_under_it = |who: &&Identity| who.owner == lease.uid && who.started <= expiry;
        let is_it = |claim: &Claim| claim.id == lease.id && claim.owner == lease.uid;
        if (expiry > host.now || suspects.iter().any(began_under_it))
            && !host.claims.iter().chain(&host.bookings).chain(&host.ended).any(is_it)
        {
            leases.push(lease);
        }
    });
    leases
}
