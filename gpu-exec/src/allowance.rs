//! How long a job may run and take to end, from its flags and the host's settings.
//!
//! A job that names no limit gets `default_timeout`, unless it is nested: the claim around it
//! already tells the queue how long the devices are taken. `max_timeout` binds nested jobs too,
//! since one can outlive that claim. It does not bind root. A pre-emptible job keeps no ordinary
//! request waiting, so it gets neither, but must yield within `max_grace`.

use crate::args::Args;
use anyhow::{Result, bail, ensure};
use gpu_core::config::Config;
use gpu_core::model::{Timing, show_duration};
use gpu_core::sys::Uid;
use jiff::Timestamp;
use std::time::Duration;

const DEFAULT_GRACE: Duration = Duration::from_secs(30);

pub struct Allowance {
    /// This is `None` for no limit.
    pub limit: Option<Duration>,
    /// The time from the limit's signal to KILL. This is `None` for never.
    pub grace: Option<Duration>,
    /// What to tell the owner of a job that reaches a limit which they did not ask for.
    pub explanation: Option<String>,
}

/// Returns the `max_timeout` that binds this job.
pub fn longest_run(args: &Args, config: &Config) -> Option<Duration> {
    if args.preemptible || Uid::effective().is_root() { None } else { config.max_timeout }
}

/// Returns when a `--deadline` that starts now ends, by the wall clock.
pub fn deadline_from_now(args: &Args) -> Option<Timestamp> {
    Timestamp::now().checked_add(unless_zero(args.deadline?)?).ok()
}

fn unless_zero(span: Duration) -> Option<Duration> {
    if span.is_zero() { None } else { Some(span) }
}

impl Allowance {
    pub fn of(args: &Args, config: &Config, is_nested: bool) -> Result<Self> {
        check_limit(args, config)?;
        let most = longest_run(args, config);
        let has_deadline = args.deadline.and_then(unless_zero).is_some();
        let takes_default =
            args.timeout.is_none() && !has_deadline && !is_nested && !args.preemptible;
        let (mut limit, mut explanation) = (args.timeout.and_then(unless_zero), None);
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
            && args.deadline.and_then(unless_zero).is_none_or(|deadline| deadline > most)
        {
            limit = Some(most);
            explanation = Some(format!(
                "this host's max_timeout is {}; a job with --preemptible may run longer",
                show_duration(most)
            ));
        }

        let mut grace = unless_zero(args.kill_after.unwrap_or(DEFAULT_GRACE));
        if let Some(longest) = longest_grace(args, config, limit)
            && grace.is_none_or(|grace| grace > longest)
        {
            // A job that counts on more time would be killed in the middle of its checkpoint.
            ensure!(
                args.kill_after.is_none(),
                "-k asks for more than this host's max_grace of {}{}; give -k {} or less",
                show_duration(config.max_grace),
                if args.preemptible { "" } else { " beyond its max_timeout" },
                show_duration(longest)
            );
            grace = Some(longest);
        }
        Ok(Self { limit, grace, explanation })
    }

    /// Writes into a request what the queue needs to know. A batch has put its own deadline there.
    pub fn announce(&self, args: &Args, timing: &mut Timing) {
        (timing.limit, timing.grace) = (self.limit, self.grace);
        timing.deadline = timing.deadline.into_iter().chain(deadline_from_now(args)).min();
        (timing.preemptible, timing.first) = (args.preemptible, args.first);
    }
}

/// Refuses a `-t` or a `-k` that is more than the host allows.
pub fn check(args: &Args, config: &Config) -> Result<()> {
    Allowance::of(args, config, false).map(drop)
}

fn check_limit(args: &Args, config: &Config) -> Result<()> {
    if let (Some(asked), Some(most)) = (args.timeout, longest_run(args, config))
        && (asked.is_zero() || asked > most)
    {
        let asked = if asked.is_zero() { "no limit".into() } else { show_duration(asked) };
        let most = show_duration(most);
        bail!(
            "asked for {asked}, but this host's max_timeout is {most}; \
             give -t {most} or less, or add --preemptible"
        );
    }
    Ok(())
}

fn longest_grace(args: &Args, config: &Config, limit: Option<Duration>) -> Option<Duration> {
    if args.preemptible {
        return Some(config.max_grace);
    }
    // A job that ignores its signal could otherwise run past `max_timeout` for as long as it liked.
    let unused = longest_run(args, config)?.saturating_sub(limit.or(args.deadline)?);
    Some(unused.saturating_add(config.max_grace))
}
