//! One job from start to end: wait, claim, run, release.
//!
//! The wrapper waits for a claim, starts the command with a copy of the claim's lock, and
//! supervises it. If nothing of the job is left when the command exits, the wrapper releases the
//! claim. Otherwise, if a caller is waiting, it forks a keeper. That takes over the claim and the
//! time limit, so that the caller gets the command's status at once.

use crate::allowance;
use crate::args::Args;
use crate::chores::Chores;
use crate::command::{WarnBeforeWaiting, warn_of_a_bad_script};
use crate::countdown::{Countdown, deadline_at};
use crate::descendants::{Descendants, signal_each};
use crate::leftovers::Leftovers;
use crate::limit::limit;
use crate::log::JobLog;
use crate::orphans::Orphans;
use crate::relay::Relay;
use crate::supervise::{Supervisor, Tree};
use crate::{environment, shell, spawn};
use anyhow::{Result, bail};
use gpu_core::claim::{self, OwnClaim, keeper};
use gpu_core::cli;
use gpu_core::model::{Claim, ClaimId, Ending, Host, Label, Mib, Origin, between, show_duration};
use gpu_core::policy::limits::Limits;
use gpu_core::site::{Gpus, Site};
use gpu_core::sys::process::ProcessId;
use gpu_core::sys::signal::Signals;
use gpu_core::sys::wait::Deadline;
use gpu_core::sys::{Pid, Signal};
use gpu_core::wait::{ClaimSpec, Granted, Listener, Outcome, WaitSpec, acquire};
use jiff::Timestamp;
use nix::unistd::{Whence, lseek};
use std::io;
use std::time::Duration;

/// A published limit that is further off than this was worked out before the clock was set.
const CLOCK_STEP: Duration = Duration::from_secs(1);

/// One run of a command.
pub struct Job<'a> {
    pub id: ClaimId,
    /// What others see of the command.
    pub name: Option<String>,
    pub ask: &'a WaitSpec,
    pub allowance: &'a Limits,
    pub args: &'a Args,
    /// Where the command's output goes, if not where ours does.
    pub log: Option<&'a JobLog>,
    /// This is called once the job has ended, while it still has its claim.
    pub before_release: Option<&'a dyn Fn(Ending)>,
}

/// What became of a job.
pub struct Report {
    pub ending: Ending,
    /// Somebody asked the wrapper to end the job, so it must not be tried again.
    pub was_told_to_end: bool,
    /// The most memory that it was seen to use on any one device.
    pub peak: Option<Mib>,
}

impl Report {
    fn of_unstarted(ending: Ending) -> Self {
        Self { ending, was_told_to_end: ending == Ending::Cancelled, peak: None }
    }
}

/// A job's first run has its plain ID. The second has `-2` added, and so on.
pub fn run_id(job: &ClaimId, earlier_runs: usize) -> ClaimId {
    if earlier_runs == 0 { job.clone() } else { job.part(earlier_runs + 1) }
}

/// Puts the job's limits into its request. `--deadline` runs from this call.
pub fn plan(site: &mut Site, ask: &mut WaitSpec, args: &Args) -> Result<Limits> {
    // Only the default depends on nesting, so most launches are spared this look at the claims.
    let is_nested = site.config.default_timeout.is_some() && is_nested(site, ask)?;
    let allowance = allowance::limits(args, &site.config, is_nested)?;
    let timing = &mut ask.selection.terms.timing;
    timing.limit = allowance.limit;
    timing.grace = allowance.grace.into();
    // A batch has put its own deadline there.
    timing.deadline = timing.deadline.into_iter().chain(allowance::deadline_from_now(args)).min();
    timing.preemptible = args.preemptible;
    timing.first = args.first;
    ask.deadline = limit(args.deadline).min(ask.deadline);
    ask.quiet = args.quiet;
    Ok(allowance)
}

/// GPU_CLAIM can outlive its claim in a shell's environment, and then means nothing.
fn is_nested(site: &mut Site, ask: &WaitSpec) -> Result<bool> {
    let selection = &ask.selection;
    if selection.parent.is_none() && selection.parent_tag.is_none() {
        return Ok(false);
    }
    let host = site.survey(Gpus::Skip)?;
    if let Some(name) = &selection.parent_tag {
        return Ok(host.claim_named(name, selection.terms.owner)?.is_some());
    }
    Ok(host.claims.iter().chain(&host.bookings).any(|it| Some(&it.id) == selection.parent.as_ref()))
}

/// Runs a job that has been planned. `listener` hears of the wait in place of stderr. `begin` is
/// called once the claim is ours, and may call the job off with an error.
pub fn run(
    site: &mut Site,
    job: &Job,
    listener: Option<&mut dyn Listener>,
    begin: impl FnOnce(&Claim) -> Result<()>,
) -> Result<Report> {
    let Job { ask, allowance, args, .. } = *job;
    let purpose = ClaimSpec {
        origin: Origin::Exec,
        lease: None,
        label: Label { tag: args.tag.clone(), note: args.note.clone(), command: job.name.clone() },
        process: ProcessId::of(Pid::this()),
        startup_time: args.startup_time(&site.config),
    };
    let descendants = Descendants::before_the_job();
    let id = job.id.clone();
    let outcome = match listener {
        Some(listener) => acquire(site, id, ask, &purpose, listener),
        None => acquire(site, id, ask, &purpose, &mut WarnBeforeWaiting::new(args)),
    };
    let (mut held, host) = match outcome? {
        Outcome::Cancelled => return Ok(Report::of_unstarted(Ending::Cancelled)),
        Outcome::Obtained(Granted::New(held), host) => (held, host),
        Outcome::Obtained(Granted::Existing(claim), _) => {
            bail!("claim {} already exists; choose another tag", claim.id)
        }
        Outcome::Refused(reason) => {
            if !args.quiet {
                cli::warn(format_args!("not obtained: {reason}"));
            }
            return Ok(Report::of_unstarted(Ending::NotObtained));
        }
    };
    correct_limit(site, &mut held, ask);
    let first_limit = held.limit();
    let input_began_at = lseek(io::stdin(), 0, Whence::SeekCur);
    let supervised = begin(&held.claim)
        .and_then(|()| start_and_supervise(site, &mut held, &host, descendants, job));
    let Supervised { report, remains, chores } = match supervised {
        Ok(supervised) => supervised,
        Err(error) => {
            claim::finish(site, held);
            return Err(error);
        }
    };
    // The next run would otherwise take the rest of an input file for the whole of it.
    if args.requeue
        && matches!(report.ending, Ending::Preempted(_))
        && let Ok(offset) = input_began_at
    {
        let _ = lseek(io::stdin(), offset, Whence::SeekSet);
    }
    held.account.ending = Some(report.ending);
    let is_first_limit = held.claim.end() == first_limit && !ask.deadline.passed();
    let allowed = time_allowed(&held.claim, args, ask);
    job.before_release.inspect(|call| call(report.ending));
    match remains {
        None => claim::finish(site, held),
        Some(remains) => {
            if let Err(error) = hand_over(site, held, remains, report.ending, args) {
                cli::warn(format_args!("{error:#}"));
            }
        }
    }
    // The helpers are ended only after the release, because somebody may have been waiting for the
    // devices.
    drop(chores);
    if report.ending == Ending::TimedOut {
        let why = match &allowance.explanation {
            Some(why) if is_first_limit => why.clone(),
            _ => format!("it reached the limit of {}", show_duration(allowed)),
        };
        cli::warn(format_args!("the time limit ended the job: {why}"));
    }
    Ok(report)
}

/// How long the job was given. Its limit counts from a moment after its claim began.
fn time_allowed(claim: &Claim, args: &Args, ask: &WaitSpec) -> Duration {
    if let Some(deadline) = args.deadline.filter(|_| ask.deadline.passed()) {
        return deadline;
    }
    let span = between(claim.started, claim.end().unwrap_or_else(Timestamp::now));
    let asked = ask.selection.terms.timing.limit.filter(|it| it.abs_diff(span) < CLOCK_STEP);
    asked.unwrap_or(Duration::from_secs(span.as_secs().max(1)))
}

/// The request has its deadline by the wall clock, which may have been set during the wait.
fn correct_limit(site: &Site, held: &mut OwnClaim, ask: &WaitSpec) {
    if ask.deadline == Deadline::Never {
        return;
    }
    let meant = limit(ask.selection.terms.timing.limit).min(ask.deadline);
    if let (Some(meant), Some(published)) = (meant.left(), deadline_at(held.limit()).left())
        && meant.abs_diff(published) > CLOCK_STEP
        && let Ok(until) = Timestamp::now().checked_add(meant)
        && let Err(error) = claim::move_end(site, &mut held.claim, until)
    {
        cli::warn(format_args!("{error:#}"));
    }
}

struct Supervised {
    report: Report,
    remains: Option<Remains>,
    chores: Option<Chores>,
}

/// What a keeper needs in order to go on where the wrapper stops.
struct Remains {
    command: Pid,
    leftovers: Leftovers,
    job: Orphans,
}

fn start_and_supervise(
    site: &mut Site,
    held: &mut OwnClaim,
    host: &Host,
    mut descendants: Descendants,
    job: &Job,
) -> Result<Supervised> {
    let args = job.args;
    let words = if args.shell {
        shell::command(&shell::chosen(&site.config), &args.command)
    } else {
        args.command.clone()
    };
    let countdown = Countdown::to(held.claim.end());
    let variables = environment::of_job(&held.claim, host, args, site, &words, countdown.until);
    descendants.adopt_orphans()?;
    // Signals are blocked before the command starts, so that none is lost before the supervisor's
    // loop.
    let signals = Signals::take(countdown.until)?;
    let redirected = job.log.map(JobLog::redirect_for_now).transpose()?;
    // Unless others use it, the probe now ends beside the job rather than after it.
    let spawned = site.probe.stop_during(|| spawn::spawn(&words, variables, Some(held.lock())));
    drop(redirected);
    let command = match spawned? {
        Ok(command) => command,
        Err(error) => {
            let ending = crate::status::not_started(&words, &error);
            let report = Report::of_unstarted(ending);
            return Ok(Supervised { report, remains: None, chores: None });
        }
    };
    warn_of_a_bad_script(args);
    let in_batch = args.batch.is_some();
    let (tree, relay) = (Tree::Below(descendants), Relay::new(command, in_batch));
    let mut supervisor = Supervisor::new(site, held, args, countdown, tree, signals, relay);
    let (mut ending, leftovers) = supervisor.see_command_out();
    let mut remains = None;
    if let Some(leftovers) = leftovers {
        // No caller is waiting for these to return.
        if in_batch || args.detach {
            ending = supervisor.see_leftovers_out(leftovers).unwrap_or(ending);
        } else {
            remains = Some(Remains { command, leftovers, job: supervisor.orphans() });
        }
    }
    let (was_told_to_end, chores) = supervisor.finish();
    let report = Report { ending, was_told_to_end, peak: held.account.peak };
    Ok(Supervised { report, remains, chores: Some(chores) })
}

/// Leaves the claim and the limit with a detached keeper. History gets the command's ending,
/// unless the keeper has to end the job.
#[allow(unsafe_code)]
fn hand_over(
    site: &mut Site,
    held: OwnClaim,
    Remains { command, leftovers, job }: Remains,
    ending: Ending,
    args: &Args,
) -> Result<()> {
    let supervise = |site: &mut Site, mut held: OwnClaim| {
        // On failure we release nothing, so the claim lasts as long as the job's copy of the lock.
        let Ok(signals) = Signals::take(Deadline::Never) else { return };
        let (tree, relay) = (Tree::Orphaned(job), Relay::ended(command, ending));
        let countdown = Countdown::to(held.limit());
        let mut supervisor =
            Supervisor::new(site, &mut held, args, countdown, tree, signals, relay);
        let ending = supervisor.see_leftovers_out(leftovers).unwrap_or(ending);
        let (_, chores) = supervisor.finish();
        held.account.ending = Some(ending);
        claim::finish(site, held);
        site.probe.stop();
        drop(chores);
    };
    // SAFETY: gpu-exec has no thread that takes a lock, and the keeper uses no descriptor of ours
    // but the claim's.
    let keeper = unsafe { keeper::hand_over(site, held, supervise) }?;
    // Until now ours was the pid to kill, and a TERM that came meanwhile is still pending.
    let signals = Signals::take(Deadline::Never)?;
    if std::iter::from_fn(|| signals.next()).any(|received| received.signal == Signal::TERM) {
        signal_each(ProcessId::of(keeper), Signal::TERM);
    }
    Ok(())
}
