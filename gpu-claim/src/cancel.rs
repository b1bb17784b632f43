//! `--cancel`: ends jobs, takes requests out of the queue, and releases leases and bookings.
//!
//! A request may become a claim while we work, and a pre-empted job may queue again. Both keep
//! their ID. So we go on looking for that ID and cancelling what we find, until nothing is left or
//! the job has had a moment to go.

use crate::batches::{self, Candidate};
use crate::mode::{Cancel, Target};
use crate::named::{self, all_claims};
use anyhow::Result;
use gpu_core::claim;
use gpu_core::cli;
use gpu_core::model::{Claim, ClaimId, Named, Origin, Ticket};
use gpu_core::site::{Gpus, Site};
use gpu_core::sys::Uid;
use gpu_core::sys::wait::Deadline;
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
        let tickets = site.survey(Gpus::Skip)?.tickets;
        Ok(Self { tickets, claims: all_claims(&site.survey(Gpus::Skip)?).cloned().collect() })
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
        self.tickets.retain(|ticket| is_doomed(ticket, &ticket.body.request.ancestors));
        self.claims.retain(|claim| is_doomed(claim, &claim.ancestors));
    }
}

fn key(it: &dyn Named) -> Key {
    (it.owner(), it.id())
}

/// Has batches cancel what the target names in them, and returns the jobs that are to go. It
/// returns `None`, after saying why, if the target names nothing.
fn choose(site: &mut Site, jobs: &Jobs, mode: &Cancel, owner: Uid) -> Result<Option<Vec<Key>>> {
    let Cancel { target, quiet } = mode;
    let live = gpu_core::ledger::batches::live(&site.ledger)?;
    batches::refuse_ambiguous(target, owner, &live, &jobs.claims)?;
    let wholes: Vec<_> = live.iter().map(Candidate::whole).collect();
    let mut known = jobs.all();
    known.extend(wholes.iter().map(|it| it as &dyn Named));
    let nothing = || {
        if !quiet {
            let why = named::nothing_matches(target, owner, &known);
            cli::warn(format_args!("nothing cancelled: {why}"));
        }
        Ok(None)
    };
    let (Target::Name(name) | Target::Tag(name)) = target else {
        let found = named::find(site, target, owner)?.claims;
        return if found.is_empty() {
            nothing()
        } else {
            Ok(Some(found.iter().map(|it| key(it)).collect()))
        };
    };

    // As for any job, a tag counts after a whole ID and before a prefix.
    let is_whole_id =
        |it: &&dyn Named| name.as_str().split('-').next() == Some(it.id().root().as_str());
    if matches!(target, Target::Tag(_)) || !known.iter().any(is_whole_id) {
        let own = live.iter().filter(|batch| batch.owner == owner);
        let answers = batches::ask(site, own.map(|batch| (batch, name.to_string())))?;
        let tagged = named::by_name(&Target::Tag(name.clone()), owner, known.iter().copied())?;
        let own_claims = jobs.claims.iter().filter(|claim| claim.owner == owner);
        let killed = own_claims.filter_map(|claim| batches::killed_batch(claim, name, &live));
        let mut doomed: Vec<Key> = killed.map(|id| (owner, id)).collect();
        doomed.extend(tagged.into_iter().map(key));
        if answers.has_cancelled || !doomed.is_empty() {
            doomed.extend(answers.whole);
            return Ok(Some(doomed));
        }
    }

    let lines: Vec<_> = live.iter().filter_map(|batch| Candidate::line(batch, name)).collect();
    let all = known.iter().copied().chain(lines.iter().map(|it| it as &dyn Named));
    let doomed: Vec<Key> = named::by_name(target, owner, all)?.into_iter().map(key).collect();
    let meant = wholes.iter().chain(&lines).filter(|it| doomed.contains(&key(*it)));
    let answers = batches::ask(site, meant.map(|it| (it.batch, it.id().to_string())))?;
    if !answers.has_cancelled && !known.iter().any(|it| doomed.contains(&key(*it))) {
        return nothing();
    }
    Ok(Some(doomed))
}

/// Returns false if the target names nothing.
pub fn cancel(site: &mut Site, mode: &Cancel, owner: Uid) -> Result<bool> {
    let mut jobs = Jobs::read(site)?;
    let Some(doomed) = choose(site, &jobs, mode, owner)? else { return Ok(false) };
    let leases = jobs.claims.iter().filter(|claim| claim.origin.is_gpu_claim());
    let leases: Vec<Key> = leases.map(|it| key(it)).filter(|it| doomed.contains(it)).collect();
    let patience = Deadline::after(GOES_WITHIN);
    let (mut told_waiters, mut told_jobs) = (BTreeSet::new(), BTreeSet::new());
    jobs.keep_only(&doomed, &leases);
    loop {
        // The last in line goes first, so that none of them is served in another's place.
        jobs.tickets.sort_by_key(|ticket| std::cmp::Reverse(ticket.id));
        for ticket in jobs.tickets.iter().filter(|ticket| told_waiters.insert(ticket.id)) {
            claim::cancel_request(site, ticket)?;
        }
        for claim in jobs.claims.iter().filter(|claim| told_jobs.insert(key(*claim))) {
            match claim.origin {
                Origin::Exec => claim::cancel_job(site, claim)?,
                Origin::Claim | Origin::Job => claim::release(site, claim)?,
                Origin::Renewal | Origin::Foreign => return Err(named::foreign(claim)),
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
    for one in jobs.all().into_iter().filter(|_| !mode.quiet) {
        cli::warn(format_args!("{} has been told to end, and has not gone yet", one.id()));
    }
    Ok(true)
}
