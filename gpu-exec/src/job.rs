//! One job from start to end: wait, claim, run, release.
//!
//! The wrapper waits for a claim, starts the command with a copy of the claim's lock, and
//! supervises it. If nothing of the job is left when the command exits, the wrapper releases the
//! claim. Otherwise, if a caller is waiting, it leaves the job with a keeper, so that the caller
//! gets the command's status at once.

use crate::after::After;
use crate::command::{WarnBeforeWaiting, warn_of_a_bad_script};
use crate::flags::JobFlags;
use crate::limits;
use crate::log::JobLog;
use crate::relay::Relay;
use crate::spawn::Descriptors;
use crate::supervise::{Countdown, Supervisor, Tree, deadline_at, see_command_out};
use crate::{environment, shell, spawn};
use anyhow::{Result, bail};
use gpu_core::claim::{self, OwnClaim};
use gpu_core::cli;
use gpu_core::jobs::{End, Submission};
use gpu_core::model::{Claim, ClaimId, Ending, Host, Label, Mib, Origin, between, show_duration};
use gpu_core::policy::limits::Limits;
use gpu_core::site::Site;
use gpu_core::sys::process::ProcessId;
use gpu_core::sys::signal::Signals;
use gpu_core::sys::wait::Deadline;
use gpu_core::sys::{Pid, user};
use gpu_core::wait::{ClaimSpec, Granted, Listener, Outcome, WaitSpec, acquire};
use gpu_core::{reason, remote};
use jiff::Timestamp;
use nix::unistd::{Whence, lseek};
use std::io;
use std::time::Duration;

/// A published limit that is further off than this was worked out before the clock was set.
const CLOCK_STEP: Duration = Duration::from_secs(1);

/// One run of a command.
pub struct JobRun<'a> {
    pub id: ClaimId,
    /// What others see of the command.
    pub name: Option<String>,
    pub ask: &'a WaitSpec,
    pub limits: &'a Limits,
    pub flags: &'a JobFlags,
    /// Where the command's output goes, if not where ours does.
    pub log: Option<&'a JobLog>,
    /// The command is a shell that runs a line of a batch, and no caller waits for it.
    pub is_a_line: bool,
}

/// Whoever runs a job is told of its two ends.
pub trait Observer {
    /// The claim is ours. An error calls the job off.
    fn begin(&mut self, claim: &Claim) -> Result<()>;

    /// The job has ended, and still has its claim.
    fn end(&mut self, _: Ending) {}
}

/// What became of a job.
pub struct Report {
    pub ending: Ending,
    /// Somebody asked the wrapper to end the job, so it must not be tried again.
    pub was_told_to_end: bool,
    /// The most memory that it was seen to use on any one device.
    pub peak: Option<Mib>,
    /// What there is to say beyond the ending.
    pub why: Option<String>,
}

impl Report {
    pub(crate) fn of_unstarted(ending: Ending, why: Option<String>) -> Self {
        Self { ending, was_told_to_end: ending == Ending::Cancelled, peak: None, why }
    }

    /// As a record and a log have it. `not_obtained` is the status for an ending that has none.
    pub fn end(&self, not_obtained: u8) -> End {
        let why = self.why.clone().or_else(|| match self.ending {
            Ending::Signalled(number) => Some(format!("it was killed by signal {number}")),
            Ending::Preempted(asker) => Some(format!("it was pre-empted by {}", user::name(asker))),
            Ending::Cancelled => Some("it was cancelled".into()),
            Ending::OverShare => Some("it used more memory than its share".into()),
            Ending::StrayDevice => Some("it used a GPU that it had not claimed".into()),
            _ => None,
        });
        End { peak_mem_mib: self.peak, why, ..End::of(self.ending, not_obtained) }
    }
}

/// A job's first run has its plain ID. The second has `-2` added, and so on.
pub fn run_id(job: &ClaimId, earlier_runs: usize) -> ClaimId {
    if earlier_runs == 0 { job.clone() } else { job.part(earlier_runs + 1) }
}

/// Puts the job's limits into its request. `--deadline` runs from this call.
pub fn plan(site: &mut Site, ask: &mut WaitSpec, flags: &JobFlags) -> Result<Limits> {
    let limits = ask.set_limits(site, &limits::asked(flags))?;
    let timing = &mut ask.selection.terms.timing;
    // A batch has put its own deadline there.
    timing.deadline = timing.deadline.into_iter().chain(limits::deadline_from_now(flags)).min();
    timing.first = flags.first;
    ask.deadline = limits::end_of(flags.deadline).min(ask.deadline);
    ask.quiet = flags.quiet;
    Ok(limits)
}

/// What the record of a job, or of a batch, says by its flags.
pub fn submission(flags: &JobFlags, limits: &Limits, after: Option<&After>) -> Submission {
    Submission {
        tag: flags.tag.clone(),
        is_detached: flags.detach,
        is_one_of_several: remote::caller().is_some(),
        after: after.map(|after| after.ids.clone()).unwrap_or_default(),
        limit: limits.limit,
        has_deadline: limits::end_of(flags.deadline) != Deadline::Never,
        is_unbounded: flags.preemptible || flags.select.wants_no_gpu(),
        ..Submission::default()
    }
}

/// Runs a job that has been planned. `listener` hears of the wait in place of stderr.
pub fn run(
    site: &mut Site,
    job: &JobRun,
    listener: Option<&mut dyn Listener>,
    observer: &mut dyn Observer,
) -> Result<Report> {
    let JobRun { limits, flags, .. } = *job;
    let ask = &mut job.ask.clone();
    ask.take_in_renewals(&job.id, &site.config);
    let purpose = ClaimSpec {
        origin: Origin::Exec,
        lease: None,
        label: Label {
            tag: flags.tag.clone(),
            note: flags.note.clone(),
            command: job.name.clone(),
        },
        process: ProcessId::of(Pid::this()),
        startup_time: flags.startup_time(&site.config),
    };
    let tree = Tree::before_the_job(&site.probe);
    let id = job.id.clone();
    let outcome = match listener {
        Some(listener) => acquire(site, id, ask, &purpose, listener),
        None => acquire(site, id, ask, &purpose, &mut WarnBeforeWaiting::new(flags)),
    };
    let (mut own, host) = match outcome? {
        Outcome::Cancelled => return Ok(Report::of_unstarted(Ending::Cancelled, None)),
        Outcome::Obtained(Granted::New(own), host) => (own, host),
        Outcome::Obtained(Granted::Existing(claim), _) => {
            bail!("claim {} already exists; choose another tag", claim.id)
        }
        Outcome::Refused(reason) => {
            if !flags.quiet {
                cli::warn(format_args!("not obtained: {reason}"));
            }
            return Ok(Report::of_unstarted(
                Ending::NotObtained,
                Some(format!("not obtained: {reason}")),
            ));
        }
    };
    // The waiter had a copy of the request.
    ask.take_in_renewals(&job.id, &site.config);
    correct_limit(site, &mut own, ask);
    let first_limit = own.limit();
    let input_began_at = lseek(io::stdin(), 0, Whence::SeekCur);
    let mut report = observer
        .begin(&own.claim)
        .and_then(|()| start_and_supervise(site, &mut own, &host, tree, job, observer))
        .inspect_err(|_| claim::finish(site, &own))?;
    // The next run would otherwise take the rest of an input file for the whole of it.
    if flags.requeue
        && matches!(report.ending, Ending::Preempted(_))
        && let Ok(offset) = input_began_at
    {
        let _ = lseek(io::stdin(), offset, Whence::SeekSet);
    }
    if report.ending == Ending::TimedOut {
        let is_first_limit = own.claim.end() == first_limit
            && ask.selection.terms.timing.limit == limits.limit
            && !ask.deadline.passed();
        let why = match (&own.cut, &limits.explanation) {
            (Some(cut), _) => reason::of_due(cut.due),
            (_, Some(why)) if is_first_limit => why.clone(),
            _ => format!(
                "it reached the limit of {}",
                show_duration(time_allowed(&own.claim, flags, ask))
            ),
        };
        cli::warn(report.why.insert(format!("the time limit ended the job: {why}")));
    }
    Ok(report)
}

/// How long the job was given. Its limit counts from a moment after its claim began.
fn time_allowed(claim: &Claim, flags: &JobFlags, ask: &WaitSpec) -> Duration {
    if let Some(deadline) = flags.deadline.filter(|_| ask.deadline.passed()) {
        return deadline;
    }
    let span = between(claim.started, claim.end().unwrap_or_else(Timestamp::now));
    let asked = ask.selection.terms.timing.limit.filter(|it| it.abs_diff(span) < CLOCK_STEP);
    asked.unwrap_or(Duration::from_secs_f64(span.as_secs_f64().round().max(1.0)))
}

/// The request has its deadline by the wall clock, which may have been set during the wait.
fn correct_limit(site: &Site, own: &mut OwnClaim, ask: &WaitSpec) {
    if ask.deadline == Deadline::Never {
        return;
    }
    let meant = limits::end_of(ask.selection.terms.timing.limit).min(ask.deadline);
    if let (Some(meant), Some(published)) = (meant.left(), deadline_at(own.limit()).left())
        && meant.abs_diff(published) > CLOCK_STEP
        && let Ok(until) = Timestamp::now().checked_add(meant)
        && let Err(error) = claim::move_end(site, &mut own.claim, until)
    {
        cli::warn(format_args!("{error:#}"));
    }
}

/// Unless this fails, the claim has ended or is with a keeper when it returns.
fn start_and_supervise(
    site: &mut Site,
    own: &mut OwnClaim,
    host: &Host,
    mut tree: Tree,
    job: &JobRun,
    observer: &mut dyn Observer,
) -> Result<Report> {
    let flags = job.flags;
    let words = if flags.shell {
        shell::command(&shell::chosen(&site.config), &flags.command)
    } else {
        flags.command.clone()
    };
    if !own.claim.is_deviceless() {
        flags.strictness(&site.config).warn_if_blind(&host.gpus);
    }
    let countdown = Countdown::to(own.claim.end(), job.limits.explanation.is_some());
    let variables = environment::of_job(&own.claim, host, flags, site, &words, countdown.until);
    tree.adopt_orphans()?;
    // Signals are blocked before the command starts, so that none is lost before the supervisor's
    // loop.
    let signals = Signals::take(countdown.until)?;
    let descriptors = Descriptors { lock: own.lock(), log: job.log };
    // Unless others use it, the probe now ends beside the job rather than after it.
    let spawned = site.probe.stop_during(|| spawn::spawn(&words, variables, Some(descriptors)));
    let command = match spawned? {
        Ok(command) => command,
        Err(error) => {
            let ending = crate::status::not_started(&words, &error);
            end_claim(site, own, observer, ending);
            return Ok(Report::of_unstarted(ending, None));
        }
    };
    warn_of_a_bad_script(flags);
    let in_batch = job.is_a_line;
    let relay = Relay::new(command, in_batch);
    let mut supervisor = Supervisor::new(site, own, flags, relay, countdown, tree, signals);
    let (mut ending, mut leftovers) = see_command_out(&mut supervisor);
    // No caller is waiting for these to return.
    if let Some(leftovers) = leftovers.take_if(|_| in_batch || flags.detach) {
        ending = supervisor.see_leftovers_out(leftovers).unwrap_or(ending);
    }
    let was_told_to_end = supervisor.command.was_told_to_end || supervisor.own.is_cancelled();
    let report = Report { ending, was_told_to_end, peak: supervisor.own.account.peak, why: None };
    match leftovers {
        // The standby is ended only after this, since somebody may be waiting for the devices.
        None => end_claim(supervisor.site, supervisor.own, observer, ending),
        Some(leftovers) => {
            if let Err(error) = supervisor.hand_over(leftovers, ending) {
                cli::warn(format_args!("{error:#}"));
            }
        }
    }
    Ok(report)
}

fn end_claim(site: &Site, own: &mut OwnClaim, observer: &mut dyn Observer, ending: Ending) {
    own.account.ending = Some(ending);
    observer.end(ending);
    claim::finish(site, own);
}
