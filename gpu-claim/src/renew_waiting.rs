//! The part of `--renew` that is for what has no claim yet: a job that waits, and a batch's later lines.

use crate::invocation::Invocation;
use crate::lease::Length;
use crate::mode::Target;
use crate::named::by_name;
use anyhow::{Context, Result, bail, ensure};
use gpu_core::claim;
use gpu_core::jobs::{Job, JobList, JobState, LimitChange, Waking};
use gpu_core::model::{ClaimId, Host, Timing, show_duration};
use gpu_core::policy::limits::longest_run;
use gpu_core::sys::Uid;
use gpu_core::sys::wait::Deadline;
use jiff::Timestamp;

pub struct Waiting {
    list: JobList,
    /// Each change, with the words for its result.
    changes: Vec<(ClaimId, LimitChange, String)>,
}

impl Waiting {
    /// Checks what the target names among the caller's own jobs. `None` if none of those waits.
    pub fn find(run: &Invocation, target: &Target, length: Option<Length>) -> Result<Option<Self>> {
        let Ok(list) = JobList::read(&run.site, &[], Waking::Cheaply) else { return Ok(None) };
        let unfinished =
            list.all().filter(|job| job.end.is_none() && run.owner == Uid::effective());
        let named = by_name(target, run.owner, unfinished.map(Job::named).collect())?;
        let is_named = |id: &ClaimId| named.iter().any(|it| it.id == *id);
        let mut changes = Vec::new();
        for job in named.iter().map(|it| list.job(&it.id)) {
            let is_covered = job.is_a_line() && is_named(&job.id.root());
            let has_waiting = list.with_lines(&job.id).any(|it| it.state() == JobState::Waiting);
            if !is_covered && (has_waiting || job.about.is_batch) {
                let advice =
                    || format!("{} has no lease; move its limit with --for DUR", job.title());
                let (change, words) = change_of(job, &list, length.with_context(advice)?, run)?;
                changes.push((job.id.clone(), change, words));
            }
        }
        Ok((!changes.is_empty()).then_some(Self { list, changes }))
    }

    pub fn renew(self, run: &Invocation, host: &Host) -> Result<()> {
        for (id, change, words) in self.changes {
            self.list.renew(&id, change)?;
            let own = host.tickets.iter().filter(|ticket| ticket.id.owner == run.owner);
            for ticket in own.filter(|ticket| ticket.body.id.is_named_by(id.as_str())) {
                claim::wake(&run.site, ticket);
            }
            run.say(format_args!("{} {words}", self.list.job(&id).title()));
        }
        Ok(())
    }
}

/// `--for DUR` moves the limit, or the deadline of a job that has only that. `+DUR` moves both.
fn change_of(
    job: &Job,
    list: &JobList,
    length: Length,
    run: &Invocation,
) -> Result<(LimitChange, String)> {
    let about = &list.job(&job.id.root()).about;
    let mut timing = Timing { limit: about.limit, ..Timing::default() };
    list.renewals(&job.id).apply(&job.id, &mut timing, &mut Deadline::Never, None);
    let (change, limit) = match (length, timing.limit) {
        (Length::More(_), None) if !about.has_deadline && !about.is_batch => {
            bail!("{} has no limit to add to; leave out the + to set one", job.title())
        }
        (Length::More(span), limit) => (LimitChange::More(span), limit.map(|limit| limit + span)),
        (Length::Exactly(span), None) if about.has_deadline => {
            (LimitChange::Deadline(Timestamp::now().saturating_add(span)?), None)
        }
        (Length::Exactly(span), _) => (LimitChange::Limit(span), Some(span)),
    };
    let most = longest_run(run.owner, about.is_unbounded, &run.site.config);
    let asked = limit.unwrap_or(length.span());
    ensure!(
        most.is_none_or(|most| asked <= most),
        "the job would run for {}, but this host's max_timeout is {}; ask for less",
        show_duration(asked),
        show_duration(most.unwrap_or_default())
    );
    let words = match (limit, length) {
        (Some(limit), _) => format!("now has a limit of {}", show_duration(limit)),
        (None, Length::More(span)) => format!("has {} more", show_duration(span)),
        (None, Length::Exactly(span)) => format!("has {} from now", show_duration(span)),
    };
    Ok((change, words))
}
