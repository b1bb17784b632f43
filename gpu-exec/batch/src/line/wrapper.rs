//! What a child does: it takes one task through the path of a single job.
//!
//! The runner may want a waiting child back, after Ctrl-C for example, just as the child is granted
//! its claim. A token settles that race. It is an eventfd that can be read once. The child takes it
//! before it starts the job, and the runner before it kills the child. So a job that has started is
//! never killed as a waiter, and one that was called off never starts.

use super::events::{LineEvent, Reporter, RunReport};
use super::program::Notes;
use super::sources;
use super::task::{Order, Task};
use crate::bad_gpus::avoid::Avoid;
use crate::logs::inputs;
use crate::logs::journal::{Log, is_out_of_room};
use crate::settings::BatchSettings;
use anyhow::{Result, ensure};
use gpu_core::batch_log::JournalLine;
use gpu_core::model::{Claim, Count, Ending};
use gpu_core::site::Site;
use gpu_core::sys::wait::{Deadline, is_readable};
use gpu_core::sys::{Uid, file, outlive_parent};
use gpu_exec::{JobFlags, JobRun, Observer, Report, command_name, log, shell};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::unistd::{dup2_stderr, dup2_stdout};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

/// A runner that has been killed or suspended delays the release of a failed job by this much.
const GO_AHEAD_WITHIN: Duration = Duration::from_secs(2);

/// The child takes this to start its job, and the runner to call the job off. Only one of them can.
pub struct Token(EventFd);

impl Token {
    pub fn new() -> io::Result<Self> {
        Ok(Self(EventFd::from_value_and_flags(1, EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?))
    }

    pub fn take(&self) -> bool {
        self.0.read().is_ok()
    }
}

/// The runner gives this to a child whose job has failed, once it has thought about `--halt`.
pub struct GoAhead(EventFd);

impl GoAhead {
    pub fn new() -> io::Result<Self> {
        Ok(Self(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?))
    }

    pub fn give(&self) {
        let _ = self.0.write(1);
    }
}

pub struct Wrapper<'a> {
    pub task: &'a Task,
    pub avoid: &'a Avoid,
    pub settings: &'a BatchSettings,
    pub log: Option<&'a Log>,
    pub token: &'a Token,
    pub go_ahead: Option<&'a GoAhead>,
    pub reporter: Reporter,
    pub stdout: OwnedFd,
    pub stderr: OwnedFd,
    /// What it has put in the journal as the job started.
    pub start_line: Option<JournalLine>,
}

impl Wrapper<'_> {
    /// Returns the descriptors that the child has to keep.
    pub fn fds(&self) -> Vec<RawFd> {
        let mut fds = vec![
            self.token.0.as_raw_fd(),
            self.stdout.as_raw_fd(),
            self.stderr.as_raw_fd(),
            self.reporter.as_raw_fd(),
            self.settings.checksums.as_raw_fd(),
        ];
        fds.extend(
            self.log.iter().flat_map(|log| [&log.journal, &log.stderr]).map(AsRawFd::as_raw_fd),
        );
        fds.extend(self.go_ahead.map(|go_ahead| go_ahead.0.as_raw_fd()));
        fds
    }

    /// Returns the line's status.
    pub fn run(mut self) -> Result<u8> {
        let command = vec![self.task.command.clone()];
        let written = JobFlags { command, shell: true, ..self.task.flags()? };
        let name = command_name(&written);
        let mut site = Site::new(self.settings.config.clone());
        let notes = Notes::new(&self.settings.checksums)?;
        let shell = match self.task.order {
            Order::Any => shell::chosen(&site.config),
            // A script has said what it is written for.
            _ => shell::default(),
        };
        sources::rehearse(&self.task.program, &shell, &notes, &self.settings.file);
        sources::check(&self.settings.checksums)?;
        let mut flags = JobFlags {
            command: self.task.program.command(
                &shell,
                site.probe.vendor(),
                &notes,
                &self.settings.file,
            ),
            shell: false,
            quiet: false,
            requeue: written.preemptible,
            restarts: self.task.tries.restarts,
            tag: self.settings.names.tag(self.task.tag.as_ref(), self.task.line),
            ..written
        };
        if !self.task.needs_claim {
            // The batch's limit is meant for its jobs.
            (flags.select.count, flags.timeout) = (Some(Count::NONE), None);
        }
        let report = self.run_under_claim(&mut site, &flags, name)?;
        let (sourced, reached_end) = notes.read();
        let status = report.ending.status().unwrap_or(flags.conflict_exit_code);
        let end = report.end(flags.conflict_exit_code);
        if let Some(log) = self.log.filter(|_| self.start_line.is_some()) {
            log::end_run(&log.stderr, &self.settings.names.run_id(self.task), &end);
        }
        let mut outcome = RunReport {
            end: Some(end),
            ending: Some(report.ending),
            was_told_to_end: report.was_told_to_end,
            peak: report.peak,
            reached_end: reached_end && matches!(report.ending, Ending::Exited(_)),
            ..RunReport::default()
        };
        if let (Some(log), Some(start)) = (self.log, self.start_line.take()) {
            let inputs = inputs::of_run(self.task, sourced, start.time);
            let is_cancelled = report.ending == Ending::Cancelled;
            let line = start.ended(status, report.peak, is_cancelled, inputs);
            // On a full disk the job's status still stands, and the runner writes the line later.
            outcome.unrecorded = line.append_to(&log.journal).is_err().then_some(line);
        }
        self.reporter.send(&LineEvent::Ended(Box::new(outcome)));
        Ok(status)
    }

    fn run_under_claim(
        &mut self,
        site: &mut Site,
        flags: &JobFlags,
        name: Option<String>,
    ) -> Result<Report> {
        let mut ask = flags.select.ask(site, Uid::effective())?;
        ask.selection.terms.caps.extend(self.settings.cap);
        ask.deadline = self.settings.deadline;
        ask.selection.terms.timing.deadline = self.settings.public_deadline;
        ask.renewals = self.settings.renewals.clone();
        let limits = gpu_exec::plan(site, &mut ask, flags)?;
        if !self.task.takes_no_gpu {
            site.probe.share();
            self.avoid.narrow(&mut ask, site)?;
        }
        let id = self.settings.names.run_id(self.task);
        let job =
            JobRun { id, name, ask: &ask, limits: &limits, flags, log: None, is_a_line: true };
        gpu_exec::run_job(site, &job, Some(&mut self.reporter.clone()), self)
    }

    fn record_start(&self, log: &Log, claim: &Claim) -> Result<JournalLine> {
        let id = self.settings.names.run_id(self.task);
        let heading = log::heading(claim, self.task.command.as_bytes());
        let claim = Some(claim).filter(|claim| !claim.is_deviceless());
        let start = JournalLine::start(self.task.key, self.task.line, log.name.clone(), id, claim);
        if let Err(error) = start.append_to(&log.journal) {
            if is_out_of_room(&error) {
                let report = RunReport { found_no_room: true, ..RunReport::default() };
                self.reporter.send(&LineEvent::Ended(Box::new(report)));
            }
            return Err(error);
        }
        // The journal says that the job has started, so it does, with its heading or without.
        let _ = file::append_line(&File::from(self.stderr.try_clone()?), heading.as_bytes());
        Ok(start)
    }
}

impl Observer for Wrapper<'_> {
    fn begin(&mut self, claim: &Claim) -> Result<()> {
        // An earlier line may have found more of them while we waited.
        sources::check(&self.settings.checksums)?;
        ensure!(self.token.take(), "called off");
        // The journal comes first, because the job may then outlive the runner.
        self.start_line = self.log.map(|log| self.record_start(log, claim)).transpose()?;
        let devices = claim.devices.iter().map(|slot| slot.uuid.clone()).collect();
        let stderr_from = File::from(self.stderr.try_clone()?).metadata()?.len();
        self.reporter.send(&LineEvent::Started { devices, indices: claim.indices(), stderr_from });
        outlive_parent();
        dup2_stdout(&self.stdout)?;
        dup2_stderr(&self.stderr)?;
        Ok(())
    }

    /// `Runner::check_failures` explains this.
    fn end(&mut self, ending: Ending) {
        let is_no_failure =
            matches!(ending, Ending::Exited(0) | Ending::Preempted(_) | Ending::Cancelled);
        if !is_no_failure && let Some(go_ahead) = self.go_ahead {
            self.reporter.send(&LineEvent::Failing);
            is_readable(go_ahead.0.as_fd(), Deadline::after(GO_AHEAD_WITHIN));
        }
    }
}
