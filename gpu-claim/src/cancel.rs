//! `--cancel`: ends jobs, takes requests out of the queue, and releases leases and bookings.
//!
//! A request may become a claim while we work, and a pre-empted job may queue again. Both keep
//! their ID. So we go on looking for that ID and cancelling what we find, until nothing is left or
//! the job has had a moment to go.

use crate::mode::Target;
use crate::named::{self, all_claims};
use anyhow::Result;
use gpu_core::sys::Uid;
use gpu_core::sys::wait::Deadline;
use gpu_core::{Claim, ClaimId, Named, Origin, Site, Ticket, cli};
use std::collections::BTreeSet;
use std::time::Duration;

/// Most jobs go at once, and a script can then count on their devices being free.
const GOES_WITHIN: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_millis(20);

/// Another user can put the same ID in a file of their own, so the owner is part of a job's name.
type Key = (Uid, ClaimId);

struct Jobs {
    tickets: Vec<Ticket>,
    claims: Vec<Claim>,
}

impl Jobs {
    /// The claims are read after the tickets, so that a request that is granted is in one or both.
    fn read(site: &mut Site) -> Result<Self> {
        let host = site.survey_claims()?;
        let mut tickets = site.ledger.followers(host.now)?;
        tickets.extend(host.tickets);
        Ok(Self { tickets, claims: all_claims(&site.survey_claims()?).cloned().collect() })
    }

    fn all(&self) -> Vec<&dyn Named> {
        let claims = self.claims.iter().map(|claim| claim as &dyn Named);
        claims.chain(self.tickets.iter().map(|ticket| ticket as &dyn Named)).collect()
    }

    /// Keeps the later runs of a doomed job too, and whatever runs in a doomed lease. The jobs inside
    /// a job are its processes, and are ended with it.
    fn keep_only(&mut self, doomed: &[Key], leases: &[Key]) {
        let is_doomed = |it: &dyn Named, ancestors: &[ClaimId]| {
            let (owner, id) = (it.owner(), it.id());
            doomed.iter().any(|(user, named)| *user == owner && id.is_named_by(named.as_str()))
                || leases.iter().any(|(user, lease)| *user == owner && ancestors.contains(lease))
        };
        self.tickets.retain(|ticket| is_doomed(ticket, &ticket.plea.request.ancestors));
        self.claims.retain(|claim| is_doomed(claim, &claim.ancestors));
    }
}

/// Returns false if the target names nothing.
pub fn cancel(site: &mut Site, target: &Target, owner: Uid, quiet: bool) -> Result<bool> {
    let mut jobs = Jobs::read(site)?;
    let key = |it: &dyn Named| (it.owner(), it.id());
    let doomed: Vec<Key> = match target {
        Target::Devices(_) => {
            named::find(site, target, owner)?.claims.iter().map(|it| key(it)).collect()
        }
        _ => named::by_name(target, owner, jobs.all())?.into_iter().map(key).collect(),
    };
    if doomed.is_empty() {
        if !quiet {
            let why = named::nothing_matches(target, owner, &jobs.all());
            cli::warn(format_args!("nothing cancelled: {why}"));
        }
        return Ok(false);
    }
    let leases = jobs.claims.iter().filter(|claim| claim.origin.is_gpu_claim());
    let leases: Vec<Key> = leases.map(|it| key(it)).filter(|it| doomed.contains(it)).collect();
    let patience = Deadline::after(GOES_WITHIN);
    let (mut told_waiters, mut told_jobs) = (BTreeSet::new(), BTreeSet::new());
    jobs.keep_only(&doomed, &leases);
    loop {
        // The last in line goes first, so that none of them is served in another's place.
        jobs.tickets.sort_by_key(|ticket| std::cmp::Reverse(ticket.place));
        for ticket in jobs.tickets.iter().filter(|ticket| told_waiters.insert(ticket.place)) {
            site.cancel_request(ticket)?;
        }
        for claim in jobs.claims.iter().filter(|claim| told_jobs.insert(key(*claim))) {
            match claim.origin {
                Origin::Exec => site.cancel_job(claim)?,
                Origin::Claim | Origin::Job => site.release(claim)?,
                Origin::Foreign => return Err(named::foreign(claim)),
            }
        }
        if patience.passed() && !told_jobs.is_empty() {
            break;
        }
        std::thread::sleep(LOOK_EVERY);
        jobs = Jobs::read(site)?;
        jobs.keep_only(&doomed, &leases);
        if jobs.claims.is_empty() && (jobs.tickets.is_empty() || patience.passed()) {
            break;
        }
    }
    for one in jobs.all().into_iter().filter(|_| !quiet) {
        cli::warn(format_args!("{} has been told to end, and has not gone yet", one.id()));
    }
    Ok(true)
}
