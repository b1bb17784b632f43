//! How long a job or a lease may last, by the host's settings. Neither maximum binds root.
//!
//! A job that names no limit gets `default_timeout`. For a nested job, `stay` counts that from the
//! end of the claim around it, which answers for the devices until then. `max_timeout` binds nested jobs too,
//! since one can outlive that claim. A pre-emptible job keeps no ordinary request waiting, so it
//! gets neither, but must yield within `max_grace`.

use crate::config::Config;
use crate::model::{Cap, Claim, Grace, Terms, Timing, Uid, after, between, show_duration};
use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use std::time::Duration;

const DEFAULT_GRACE: Duration = Duration::from_secs(30);

/// What a job's flags say. A span of zero asks for no limit, as it does of timeout(1).
#[derive(Default)]
pub struct AskedLimits {
    pub owner: Uid,
    pub timeout: Option<Duration>,
    pub deadline: Option<Duration>,
    pub kill_after: Option<Duration>,
    pub preemptible: bool,
    pub is_detached: bool,
}

/// How long a job may run, and take to end.
pub struct Limits {
    /// This is `None` for no limit.
    pub limit: Option<Duration>,
    /// The time from the limit's signal to KILL. This is `None` for never.
    pub grace: Option<Duration>,
    /// What to tell the owner of a job that reaches a limit which they did not ask for.
    pub explanation: Option<String>,
}

impl Limits {
    /// Fails for a `-t` or a `-k` that is more than the host allows.
    pub fn of(asked: &AskedLimits, config: &Config, is_nested: bool) -> Result<Self> {
        let most = longest_run(asked.owner, asked.preemptible, config);
        if let (Some(timeout), Some(most)) = (asked.timeout, most)
            && (timeout.is_zero() || timeout > most)
        {
            let asked = unless_zero(timeout).map_or("no limit".into(), show_duration);
            let most = show_duration(most);
            bail!(
                "asked for {asked}, but this host's max_timeout is {most}; \
                 give -t {most} or less, or run the job with --preemptible"
            );
        }

        let deadline = asked.deadline.and_then(unless_zero);
        let takes_default =
            asked.timeout.is_none() && deadline.is_none() && !is_nested && !asked.preemptible;
        let mut limit = asked.timeout.and_then(unless_zero);
        let mut explanation = None;
        if takes_default
            && let Some(default) = config.default_timeout
            && most.is_none_or(|most| default < most)
        {
            limit = Some(default);
            let default = show_duration(default);
            explanation =
                Some(format!("this host's default_timeout is {default}; give -t for more"));
        } else if limit.is_none()
            && let Some(most) = most
            && deadline.is_none_or(|deadline| deadline > most)
        {
            limit = Some(most);
            explanation = Some(format!(
                "this host's max_timeout is {}; a job with --preemptible may run longer",
                show_duration(most)
            ));
        }
        Ok(Self { limit, grace: grace(asked, config, limit)?, explanation })
    }
}

fn grace(
    asked: &AskedLimits,
    config: &Config,
    limit: Option<Duration>,
) -> Result<Option<Duration>> {
    let grace = unless_zero(asked.kill_after.unwrap_or(DEFAULT_GRACE));
    let most = longest_run(asked.owner, asked.preemptible, config);
    let longest = match most.zip(limit.or(asked.deadline)) {
        // A job that ignores its signal could otherwise run past `max_timeout` for as long as it liked.
        Some((most, run)) => most.saturating_sub(run).saturating_add(config.max_grace),
        None if asked.preemptible => config.max_grace,
        None => return Ok(grace),
    };
    if grace.is_some_and(|grace| grace <= longest) {
        return Ok(grace);
    }
    // A job that counts on more time would be killed in the middle of its checkpoint.
    ensure!(
        asked.kill_after.is_none(),
        "-k asks for more than this host's max_grace of {}{}; give -k {} or less",
        show_duration(config.max_grace),
        if asked.preemptible { "" } else { " beyond its max_timeout" },
        show_duration(longest)
    );
    Ok(Some(longest))
}

fn unless_zero(span: Duration) -> Option<Duration> {
    if span.is_zero() { None } else { Some(span) }
}

/// The `max_timeout` that binds what this user does to a job.
pub fn longest_run(user: Uid, preemptible: bool, config: &Config) -> Option<Duration> {
    if preemptible || user.is_root() { None } else { config.max_timeout }
}

/// Fails if `user` may not move a running job's limit to `until`. `max_timeout` bounds the whole
/// run, with any grace beyond `max_grace`. A limit can always be lowered.
pub fn check_new_limit(job: &Claim, until: Timestamp, user: Uid, config: &Config) -> Result<()> {
    if let Some(most) = longest_run(user, job.timing.preemptible, config)
        && job.end().is_some_and(|end| until > end)
    {
        let overtime = job.timing.grace.unwrap_or_default().saturating_sub(config.max_grace);
        let run = between(job.started, until).saturating_add(overtime);
        // A job's limit counts from a moment after its claim began, so only whole seconds count.
        ensure!(
            run.as_secs() <= most.as_secs(),
            "the job would run for {}, but this host's max_timeout is {}; ask for less, or ask root",
            show_duration(run),
            show_duration(most)
        );
    }
    Ok(())
}

/// Puts `max_gpus_per_user` into a request, in place of any earlier value.
pub(crate) fn bind_devices(terms: &mut Terms, config: &Config) {
    terms.caps.retain(|cap| cap.group.is_some());
    if let Some(devices) = config.max_gpus_per_user.filter(|_| !terms.owner.is_root()) {
        terms.caps.insert(0, Cap { devices, group: None });
    }
}

/// Holds a job that has yet to start to `max_timeout`, which may have been set since it arrived.
pub(crate) fn bind_job(
    timing: &mut Timing,
    user: Uid,
    config: &Config,
    now: Timestamp,
) -> Result<()> {
    let Some(most) = longest_run(user, timing.preemptible, config) else { return Ok(()) };
    if timing.end(now).is_some_and(|end| end <= after(now, most)) {
        return Ok(());
    }
    if let Some(limit) = timing.limit {
        bail!(
            "the job's limit is {}, but this host's max_timeout is now {}; submit it again",
            show_duration(limit),
            show_duration(most)
        );
    }
    timing.limit = Some(most);
    timing.grace = Grace::Of(timing.grace.span().unwrap_or(Duration::MAX).min(config.max_grace));
    Ok(())
}

/// A claim that lasts as long as a process does lapses at `max_lease`, like any other of gpu-claim's.
pub(crate) fn bind_process(timing: &mut Timing, user: Uid, config: &Config) {
    if !user.is_root() && config.max_lease.is_some() {
        timing.limit = config.max_lease;
        timing.grace = Grace::Lease;
    }
}

/// How long a lease that `user` takes or renews is to last.
pub fn lease_length(asked: Option<Duration>, user: Uid, config: &Config) -> Result<Duration> {
    let most = config.max_lease.filter(|_| !user.is_root()).unwrap_or(Duration::MAX);
    let span = asked.unwrap_or(config.startup_time.min(most));
    ensure!(
        span <= most,
        "asked for {}, but this host's max_lease is {}; ask for less, or use gpu-exec",
        show_duration(span),
        show_duration(most)
    );
    Ok(span)
}
