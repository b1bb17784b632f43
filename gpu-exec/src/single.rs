//! A single command: its ID, its log and its record, its runs, and the notice of its end.
//!
//! With `--requeue` the command waits again each time that it is pre-empted. Its second run has the
//! ID with `-2` added, and so on, and the plain ID names them all.

use crate::after::{After, Readiness};
use crate::detach::{self, Caller, Side};
use crate::flags::JobFlags;
use crate::job::{self, JobRun, Observer, Report};
use crate::log::{self, JobLog};
use crate::name::command_name;
use crate::notify::EndNotice;
use crate::status::{OUR_FAILURE, exit_like};
use crate::{command, entry, supervise};
use anyhow::Result;
use gpu_core::cli;
use gpu_core::cli::progress::WaitingLine;
use gpu_core::config::Config;
use gpu_core::jobs::{End, OwnRecord, Submission};
use gpu_core::model::{Claim, ClaimId, Ending, Label, between};
use gpu_core::policy::limits::Limits;
use gpu_core::policy::resolve;
use gpu_core::remote::{self, CallerLink, Note, Offer};
use gpu_core::site::{Gpus, Site};
use gpu_core::sys::signal::Signals;
use gpu_core::sys::{Signal, Uid, new_id, user};
use gpu_core::wait::{Listener, WaitEvent, WaitSpec};
use jiff::Timestamp;
use serde_json::json;
use std::time::Duration;

struct Single {
    id: ClaimId,
    flags: JobFlags,
    ask: WaitSpec,
    limits: Limits,
    site: Site,
    log: Option<JobLog>,
    record: OwnRecord,
    after: Option<After>,
    /// Whoever gave `--detach`.
    caller: Option<Caller>,
    /// The claim of the latest run.
    claim: Option<Claim>,
}

pub fn run(flags: JobFlags, config: Config) -> Result<u8> {
    flags.check()?;
    let mut site = Site::new(config);
    command::check_words(&flags, site.probe.vendor())?;
    // Nobody would be there to see a warning, or the failure at the end of the wait.
    // But an earlier job may yet make the command.
    if flags.detach
        && flags.after.is_empty()
        && let Some(fault) = command::check(&flags)
    {
        cli::warn(&fault);
        if let Some(status) = fault.status() {
            return Ok(status);
        }
    }
    let mut ask = flags.select.ask(&site, Uid::effective())?;
    // The deadline is fixed here, so that it covers all of the runs.
    let limits = job::plan(&mut site, &mut ask, &flags)?;
    let after = After::of(&site, &flags)?;
    let sent = remote::caller().and_then(|caller| caller.call.job.as_ref());
    let id = sent.map_or_else(new_id, |job| job.id.clone());
    let log = match &flags.log_dir {
        Some(folder) => Some(JobLog::create(folder, &id)?),
        None if flags.detach => Some(JobLog::create(&log::default_folder()?, &id)?),
        None => None,
    };
    let mut caller = None;
    if flags.detach
        && let Some(log) = &log
    {
        let note = format!("its output goes to {}", log.describe());
        match detach::fork(&id, (!flags.quiet).then_some(&note))? {
            Side::Caller(status) => return Ok(status),
            Side::Job(waiting) => caller = Some(waiting),
        }
    }
    if after.is_none() && !flags.select.wants_no_gpu() {
        site.start_driver_early();
    }
    let about = Submission {
        command: log::command_line(&flags),
        log: log.as_ref().map(|log| log.stdout_path().display().to_string()),
        ..job::submission(&flags, &limits, after.as_ref())
    };
    let record = match OwnRecord::create(&site.config, &id, about) {
        Ok(record) => record,
        Err(error) => {
            log.into_iter().for_each(JobLog::remove);
            return Err(error);
        }
    };
    ask.renewals = record.renewals();
    Single { id, flags, ask, limits, site, log, record, after, caller, claim: None }.finish()
}

impl Single {
    fn finish(mut self) -> Result<u8> {
        let report =
            self.wait_for_earlier_jobs().transpose().unwrap_or_else(|| self.run_until_done());
        let end = match &report {
            Ok(report) => report.end(self.flags.conflict_exit_code),
            Err(error) => End::new("failed", OUR_FAILURE).because(format_args!("{error:#}")),
        };
        // Either the caller is told why and was never told the ID, or another host has the job.
        let is_refused = match remote::caller() {
            Some(caller) => {
                let ending = report.as_ref().ok().map(|report| report.ending);
                !caller.accepts(Offer::Never { ending, why: end.why.clone().unwrap_or_default() })
            }
            None => self.caller.as_ref().is_some_and(Caller::is_waiting),
        };
        if is_refused {
            self.log.take().into_iter().for_each(JobLog::remove);
            self.record.remove();
        }
        if let Some(log) = &self.log {
            let _ = log.take_its_name();
            if self.caller.is_none() && self.claim.is_some() && !end.is_success() {
                let log = log.stderr_path();
                cli::warn(format_args!(
                    "the job has failed with status {}; see {}",
                    end.status,
                    log.display()
                ));
            }
            // A detached job's error goes to its log only here.
            log::end_run(&log.stderr, self.claim.as_ref().map_or(&self.id, |it| &it.id), &end);
        }
        self.record.end(&self.site.config, end);
        if !is_refused && let Some(command) = &self.flags.notify_command {
            self.site.probe.stop();
            self.notify(command, &report);
        }
        if report.is_err() && self.caller.is_some() && !is_refused {
            return Ok(OUR_FAILURE);
        }
        Ok(exit_like(report?.ending, self.flags.conflict_exit_code))
    }

    /// Returns a report if the job is not to run.
    fn wait_for_earlier_jobs(&mut self) -> Result<Option<Report>> {
        let Some(mut after) = self.after.take() else { return Ok(None) };
        // Whoever cancels us wakes us with this signal.
        let signals = Signals::take_only(&[Signal::CONT])?;
        let mut line = WaitingLine::new(self.flags.quiet);
        let mut is_checked = self.flags.select.wants_no_gpu();
        let report = loop {
            self.ask.take_in_renewals(&self.id, &self.site.config);
            let (ending, why) = match after.readiness() {
                _ if self.record.is_cancelled() => (Ending::Cancelled, "it was cancelled".into()),
                Readiness::Ready => break None,
                Readiness::Doomed(why) => (Ending::Cancelled, why),
                Readiness::Waiting(jobs) if self.ask.deadline.passed() => {
                    (Ending::NotObtained, format!("its deadline passed while it waited for {jobs}"))
                }
                Readiness::Waiting(jobs) => {
                    if !std::mem::replace(&mut is_checked, true) {
                        self.check_request()?;
                    }
                    match self.caller.as_ref().zip(self.log.as_ref()) {
                        Some((caller, log)) => caller.let_go(&log.stderr)?,
                        None => line.hear(WaitEvent::Waiting(jobs)),
                    }
                    after.sleep(&self.site, self.ask.deadline, Some(signals.fd()));
                    while signals.next().is_some() {}
                    continue;
                }
            };
            // It gets its ID and its record however soon the other job has failed.
            if self.caller.as_ref().is_none_or(Caller::is_waiting) {
                cli::warn(format_args!("the job does not run: {why}"));
            }
            if let Some((caller, log)) = self.caller.as_ref().zip(self.log.as_ref()) {
                caller.let_go(&log.stderr)?;
            }
            break Some(Report::of_unstarted(ending, Some(why)));
        };
        entry::state().restore_signal_mask();
        Ok(report)
    }

    /// A request that this host can never meet is refused now, and not when its turn comes.
    fn check_request(&mut self) -> Result<()> {
        if !self.site.is_on_hold_for(&self.ask.selection)? {
            self.site.probe.share();
            let host = self.site.survey(Gpus::Read(self.ask.deadline))?;
            self.site.probe.stop();
            resolve(&self.ask.selection, &host)?;
        }
        Ok(())
    }

    fn run_until_done(&mut self) -> Result<Report> {
        let mut preempted = None;
        loop {
            let report = self.run_once()?;
            let asker = match report.ending {
                Ending::Preempted(asker) => user::name(asker),
                // The status for "not obtained" would say that nothing has run.
                Ending::NotObtained => return Ok(preempted.unwrap_or(report)),
                Ending::Cancelled => {
                    cli::warn("the job was cancelled");
                    return Ok(report);
                }
                _ => return Ok(report),
            };
            if !self.flags.requeue || report.was_told_to_end || self.ask.deadline.passed() {
                cli::warn(format_args!("the job was pre-empted by {asker}"));
                return Ok(report);
            }
            if !self.flags.quiet {
                cli::warn(format_args!("the job was pre-empted by {asker}, and waits again"));
            }
            if let Some((log, claim)) = self.log.as_ref().zip(self.claim.as_ref()) {
                log::end_run(&log.stderr, &claim.id, &report.end(self.flags.conflict_exit_code));
            }
            self.record.note_wait(&self.id);
            self.record.flush();
            preempted = Some(report);
            self.flags.restarts += 1;
            // It may have outlived the claim that `--claim` named, and is then an ordinary job.
            if let Some(parent) = self.claim.as_ref().and_then(|claim| claim.ancestors.last()) {
                let selection = &mut self.ask.selection;
                (selection.parent, selection.parent_tag) = (Some(parent.clone()), None);
            }
            // As in the first wait, Ctrl-C must end us, and what a gate leaves is no part of the job.
            supervise::stop_adopting_orphans()?;
            entry::state().restore_signal_mask();
        }
    }

    fn run_once(&mut self) -> Result<Report> {
        let (flags, ask, limits) = (&self.flags, &self.ask, &self.limits);
        let (log, caller) = (self.log.as_ref(), self.caller.as_ref());
        let id = job::run_id(&self.id, flags.restarts as usize);
        let mut detached = caller.zip(log).map(|(caller, log)| Detached {
            caller,
            log,
            has_said_why: flags.quiet,
        });
        let mut elsewhere = remote::caller().filter(|it| !it.is_chosen()).map(TellsItsCaller);
        let listener = match &mut elsewhere {
            Some(elsewhere) => Some(elsewhere as &mut dyn Listener),
            None => detached.as_mut().map(|it| it as &mut dyn Listener),
        };
        let job =
            JobRun { id, name: command_name(flags), ask, limits, flags, log, is_a_line: false };
        let mut start = Start {
            id: &self.id,
            flags,
            log,
            caller,
            record: &mut self.record,
            claim: &mut self.claim,
        };
        job::run(&mut self.site, &job, listener, &mut start)
    }

    fn notify(&self, command: &str, report: &Result<Report>) {
        let flags = &self.flags;
        let label = Label {
            tag: flags.tag.clone(),
            note: flags.note.clone(),
            command: command_name(flags),
        };
        let claim = self.claim.as_ref();
        let details = json!({
            "devices": claim.map(Claim::indices),
            "waited_s": claim.map(|it| Duration::from_millis(it.waited_ms).as_secs()),
            "ran_s": claim.map(|it| between(it.started, Timestamp::now()).as_secs()),
            "peak_mem_mib": report.as_ref().ok().and_then(|report| report.peak),
            "log": self.log.as_ref().map(|log| log.stdout_path().display().to_string()),
        });
        let ending = report.as_ref().map(|report| report.ending);
        let notice = EndNotice { what: "job", id: &self.id, label: &label, ending, summary: None };
        notice.send(command, flags.conflict_exit_code, details);
    }
}

/// What is to be done as a run starts.
struct Start<'a> {
    id: &'a ClaimId,
    record: &'a mut OwnRecord,
    flags: &'a JobFlags,
    log: Option<&'a JobLog>,
    caller: Option<&'a Caller>,
    claim: &'a mut Option<Claim>,
}

impl Observer for Start<'_> {
    fn begin(&mut self, claim: &Claim) -> Result<()> {
        *self.claim = Some(claim.clone());
        self.record.note_start(self.id, claim.indices(), None);
        self.record.flush();
        let Some(log) = self.log else { return Ok(()) };
        log.begin_run(claim, &log::command_line(self.flags))?;
        let Some(caller) = self.caller else { return Ok(()) };
        remote::caller().into_iter().for_each(CallerLink::let_go);
        caller.let_go(&log.stderr)
    }
}

/// Hears of the wait of a job that its caller has sent to several hosts.
struct TellsItsCaller(&'static CallerLink);

impl Listener for TellsItsCaller {
    fn hear(&mut self, event: WaitEvent) {
        match event {
            WaitEvent::Waiting(reason) => self.0.tell(&Note::Waiting(reason)),
            WaitEvent::Warning(warning) => cli::warn(warning),
            WaitEvent::Place(_) => {}
        }
    }
}

/// Hears of a detached job's wait. A request that has had to wait has been checked, and is in the
/// queue for `gpu-ls` and `--cancel` to find.
struct Detached<'a> {
    caller: &'a Caller,
    log: &'a JobLog,
    has_said_why: bool,
}

impl Listener for Detached<'_> {
    fn hear(&mut self, event: WaitEvent) {
        match event {
            WaitEvent::Waiting(reason) => {
                // The log is to start with the run's heading, so only the caller is told.
                if self.caller.is_waiting() && !std::mem::replace(&mut self.has_said_why, true) {
                    cli::warn(format_args!("waiting for {reason}"));
                }
                if let Err(error) = self.caller.let_go(&self.log.stderr) {
                    cli::warn(format_args!("{error:#}"));
                }
            }
            WaitEvent::Warning(warning) => cli::warn(warning),
            _ => {}
        }
    }

    fn needs_ticket(&self) -> bool {
        self.caller.is_waiting()
    }
}
