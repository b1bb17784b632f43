//! `--cancel`: ends jobs, takes requests out of the queue, and releases leases and bookings.
//!
//! A request may become a claim while we work, and a pre-empted job may queue again. Both keep
//! their ID. So we go on looking for that ID and cancelling what we find, until nothing is left or
//! the job has had a moment to go.

use crate::batches;
use crate::invocation::Invocation;
use crate::mode::Target;
use crate::named::{self, all_claims};
use anyhow::Result;
use gpu_core::claim;
use gpu_core::jobs::{self, Job, JobList, Waking};
use gpu_core::ledger::{self, Batch};
use gpu_core::model::{Claim, ClaimId, Named, Origin, Ticket};
use gpu_core::remote::{self, Found, Note};
use gpu_core::site::{Gpus, Site};
use gpu_core::sys::Uid;
use gpu_core::sys::wait::Deadline;
use std::collections::BTreeSet;
use std::time::Duration;

/// Most jobs go at once, and a script can then count on their devices being free.
const GOES_WITHIN: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_millis(20);

struct Jobs {
    tickets: Vec<Ticket>,
    claims: Vec<Claim>,
    /// Our own single jobs that have yet to end. One that waits for other jobs has only this.
    records: Vec<Job>,
}

impl Jobs {
    /// The claims are read after the tickets, so that a request that is granted is in one or both.
    fn read(site: &mut Site, list: Option<&mut JobList>) -> Result<Self> {
        let mut records = Vec::new();
        if let Some(list) = list {
            list.refresh(site, None);
            let is_single = |job: &&Job| !job.about.is_batch && !job.is_a_line();
            records.extend(list.all().filter(is_single).filter(|job| job.end.is_none()).cloned());
        }
        let tickets = site.survey(Gpus::Skip)?.tickets;
        let claims = all_claims(&site.survey(Gpus::Skip)?).cloned().collect();
        Ok(Self { tickets, claims, records })
    }

    fn names(&self) -> Vec<Named> {
        let claims = self.claims.iter().map(Named::of_claim);
        let mut names: Vec<_> = claims.chain(self.tickets.iter().map(Named::of_ticket)).collect();
        let known: BTreeSet<ClaimId> = names.iter().map(|it| it.id.root()).collect();
        names.extend(self.records.iter().filter(|job| !known.contains(&job.id)).map(Job::named));
        names
    }

    /// Keeps the later runs of a doomed job too, and whatever runs in a doomed lease. The jobs inside
    /// a job are its processes, and are ended with it.
    fn keep_only(&mut self, doomed: &[Named], leases: &[Named]) {
        let is_doomed = |job: Named, ancestors: &[ClaimId]| {
            doomed.iter().any(|it| it.owner == job.owner && job.id.is_named_by(it.id.as_str()))
                || leases.iter().any(|it| it.owner == job.owner && ancestors.contains(&it.id))
        };
        self.tickets.retain(|it| is_doomed(Named::of_ticket(it), &it.body.request.ancestors));
        self.records.retain(|it| is_doomed(it.named(), &[]));
        self.claims.retain(|it| is_doomed(Named::of_claim(it), &it.ancestors));
    }
}

/// Returns false if a target names nothing. All are looked up before any job is told to end, or one
/// that waits could start in another's place.
pub fn cancel(run: &mut Invocation, targets: &[Target]) -> Result<bool> {
    // Trouble with the history's folder must not keep anybody from ending a job.
    let mut list = JobList::read(&run.site, &[], Waking::Cheaply).ok();
    let jobs = Jobs::read(&mut run.site, list.as_mut())?;
    let live = ledger::batches::live(&run.site.ledger)?;
    let mut known = jobs.names();
    known.extend(live.iter().map(batches::named));
    let mut doomed = Vec::new();
    let found_all = named::for_each(targets, |target| {
        batches::refuse_ambiguous(target, run.owner, &live, &jobs.claims)?;
        if let (Some(list), Target::Name(name) | Target::Tag(name)) = (&list, target)
            && run.owner == Uid::effective()
        {
            // They must not count against whatever is next submitted under that name.
            let round = jobs::named(list, std::slice::from_ref(name), false).unwrap_or_default();
            round.iter().for_each(|id| list.note_reported(id));
        }
        let Some(found) = choose(run, target, &known, &jobs.claims, &live)? else {
            // A caller with several hosts sees for itself whether any of them knows the name.
            if remote::caller().is_some() {
                return Ok(true);
            }
            let why = named::nothing_matches(target, run.owner, &known);
            run.say(format_args!("nothing cancelled: {why}"));
            return Ok(false);
        };
        if let (Some(caller), Target::Name(name) | Target::Tag(name)) = (remote::caller(), target) {
            let is_tag = !found.iter().any(|it| it.id.is_named_by(name.as_str()));
            caller.tell(&Note::Found(Found { name: name.clone(), is_tag }));
        }
        doomed.extend(found);
        Ok(true)
    });
    if !doomed.is_empty() {
        end(run, jobs, list, &doomed)?;
    }
    found_all
}

fn end(
    run: &mut Invocation,
    mut jobs: Jobs,
    mut list: Option<JobList>,
    doomed: &[Named],
) -> Result<()> {
    let leases = jobs.claims.iter().filter(|claim| claim.origin.is_gpu_claim());
    let leases: Vec<Named> = leases.map(Named::of_claim).filter(|it| doomed.contains(it)).collect();
    let patience = Deadline::after(GOES_WITHIN);
    let mut told_waiters = BTreeSet::new();
    let mut told_jobs = BTreeSet::new();
    jobs.keep_only(doomed, &leases);
    for (job, list) in jobs.records.iter().zip(list.iter().cycle()) {
        if job.runs == 0 && !job.about.after.is_empty() {
            list.cancel(&job.id)?;
            job.about.process.into_iter().for_each(claim::wake_wrapper);
        }
    }
    loop {
        // The last in line goes first, so that none of them is served in another's place.
        jobs.tickets.sort_by_key(|ticket| std::cmp::Reverse(ticket.id));
        for ticket in jobs.tickets.iter().filter(|ticket| told_waiters.insert(ticket.id)) {
            claim::cancel_request(&run.site, ticket)?;
        }
        for claim in jobs.claims.iter().filter(|claim| told_jobs.insert(Named::of_claim(claim))) {
            match claim.origin {
                Origin::Exec => claim::cancel_job(&run.site, claim)?,
                Origin::Claim | Origin::Job => claim::release(&run.site, claim)?,
                Origin::Renewal | Origin::Foreign => return Err(named::foreign(claim)),
            }
        }
        if patience.passed() && !told_jobs.is_empty() {
            break;
        }
        std::thread::sleep(LOOK_EVERY);
        jobs = Jobs::read(&mut run.site, list.as_mut())?;
        jobs.keep_only(doomed, &leases);
        let waits = !jobs.tickets.is_empty() || !jobs.records.is_empty();
        if jobs.claims.is_empty() && (!waits || patience.passed()) {
            break;
        }
    }
    for job in jobs.names() {
        run.say(format_args!("{} has been told to end, and has not gone yet", job.id));
    }
    Ok(())
}

/// Has the `live` batches cancel what the target names in them, and returns the jobs that are to go.
/// It returns `None` if the target names nothing.
fn choose(
    run: &mut Invocation,
    target: &Target,
    known: &[Named],
    claims: &[Claim],
    live: &[Batch],
) -> Result<Option<Vec<Named>>> {
    let owner = run.owner;
    let (Target::Name(name) | Target::Tag(name)) = target else {
        let found = named::find(run, target)?.claims;
        return Ok((!found.is_empty()).then(|| found.iter().map(Named::of_claim).collect()));
    };

    // As for any job, a tag counts after a whole ID and before a prefix.
    let root = name.as_str().split('-').next();
    let is_whole_id = known.iter().any(|it| root == Some(it.id.root().as_str()));
    if matches!(target, Target::Tag(_)) || !is_whole_id {
        let own = live.iter().filter(|batch| batch.owner == owner);
        let answers = batches::ask(&run.site, own.map(|it| (it, name.to_string())).collect())?;
        let mut doomed = named::by_name(&Target::Tag(name.clone()), owner, known.to_vec())?;
        let own = claims.iter().filter(|claim| claim.owner == owner);
        doomed.extend(own.filter_map(|claim| batches::killed_batch(claim, name, live)));
        if answers.has_cancelled || !doomed.is_empty() {
            doomed.extend(answers.whole);
            return Ok(Some(doomed));
        }
    }

    let lines = live.iter().filter_map(|batch| batches::named_line(batch, name));
    let doomed = named::by_name(target, owner, known.iter().cloned().chain(lines).collect())?;
    let mut requests = Vec::new();
    for batch in live {
        let parts = [batches::named(batch)].into_iter().chain(batches::named_line(batch, name));
        requests
            .extend(parts.filter(|it| doomed.contains(it)).map(|it| (batch, it.id.to_string())));
    }
    let answers = batches::ask(&run.site, requests)?;
    Ok((answers.has_cancelled || known.iter().any(|it| doomed.contains(it))).then_some(doomed))
}
