//! What a child does: it takes one task through the path of a single job.
//!
//! The runner may want a waiting child back, after Ctrl-C for example, just as the child is granted
//! its claim. A token settles that race. It is an eventfd that can be read once. The child takes it
//! before it starts the job, and the runner before it kills the child. So a job that has started is
//! never killed as a waiter, and one that was called off never starts.

use super::avoid::Avoid;
use super::events::{Event, Reporter};
use super::journal::{Log, is_out_of_room};
use super::names::Names;
use super::program::Notes;
use super::task::{Order, Task};
use super::{chore, inputs};
use crate::args::Args;
use crate::job::{self, Job, Report};
use crate::name::command_name;
use crate::{log, shell};
use anyhow::{Result, ensure};
use gpu_core::batch_log::JournalLine;
use gpu_core::config::Config;
use gpu_core::model::{Cap, Claim, Ending};
use gpu_core::site::Site;
use gpu_core::sys::wait::{Deadline, is_readable};
use gpu_core::sys::{Uid, file, outlive_parent};
use jiff::Timestamp;
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::unistd::{dup2_stderr, dup2_stdout};
use std::fs::File;
use std::io;
use std::num::NonZeroU32;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

/// A runner that has been killed or suspended delays the release of a failed job by this much.
const GO_AHEAD_WITHIN: Duration = Duration::from_secs(2);

/// What all of a batch's tasks have in common.
pub struct Common {
    pub config: Config,
    pub names: Names,
    pub cap: Option<Cap>,
    pub halt: Option<NonZeroU32>,
    pub deadline: Deadline,
    /// The same by the wall clock. It is worked out once, so that like lines make like requests.
    pub public_deadline: Option<Timestamp>,
}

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
    pub common: &'a Common,
    pub log: Option<&'a Log>,
    pub token: &'a Token,
    pub go_ahead: Option<&'a GoAhead>,
    pub reporter: Reporter,
    pub stdout: OwnedFd,
    pub stderr: OwnedFd,
}

impl Wrapper<'_> {
    /// Returns the descriptors that the child has to keep.
    pub fn fds(&self) -> Vec<RawFd> {
        let mut fds = vec![
            self.token.0.as_raw_fd(),
            self.stdout.as_raw_fd(),
            self.stderr.as_raw_fd(),
            self.reporter.as_raw_fd(),
        ];
        fds.extend(self.log.map(|log| log.journal.as_raw_fd()));
        fds.extend(self.go_ahead.map(|go_ahead| go_ahead.0.as_raw_fd()));
        fds
    }

    /// Returns the line's status.
    pub fn run(&self) -> Result<u8> {
        let written =
            Args { command: vec![self.task.command.clone()], shell: true, ..self.task.args()? };
        let name = command_name(&written);
        let mut site = Site::new(self.common.config.clone());
        let notes = Notes::new()?;
        let shell = match self.task.order {
            Order::Any => shell::chosen(&site.config),
            // A script has said what it is written for.
            _ => shell::default(),
        };
        let file = written.batch.clone().unwrap_or_default();
        let command = self.task.program.command(&shell, site.probe.vendor(), &notes, &file);
        let mut args = Args { command, shell: false, quiet: false, ..written };
        (args.requeue, args.restarts) = (args.preemptible, self.task.restarts);
        args.tag = self.common.names.tag(self.task.tag.as_ref(), self.task.line);
        let (report, start) = if self.task.needs_claim {
            self.run_under_claim(&mut site, &args, name)?
        } else {
            let start = self.begin(None)?;
            (chore::run(&args, site.probe.vendor(), self.common.deadline)?, start)
        };
        let (sourced, reached_end) = notes.read();
        if reached_end && matches!(report.ending, Ending::Exited(_)) {
            self.reporter.send(&Event::ReachedEnd);
        }
        if report.was_told_to_end {
            self.reporter.send(&Event::ToldToEnd);
        }
        match report.ending {
            Ending::Preempted(asker) => self.reporter.send(&Event::Preempted(asker)),
            forced if forced.is_forced() => self.reporter.send(&Event::Stopped(forced)),
            _ => {}
        }
        if let Some(peak) = report.peak {
            self.reporter.send(&Event::Peak(peak));
        }
        let status = report.ending.status().unwrap_or(args.conflict_exit_code);
        if let (Some(log), Some(start)) = (self.log, start) {
            let inputs = inputs::of_run(self.task, sourced, start.time);
            let mut line = start.ended(status, report.peak, report.ending == Ending::Cancelled);
            line.inputs = Some(inputs);
            // On a full disk the job's status still stands, and the runner writes the line later.
            if line.append_to(&log.journal).is_err() {
                self.reporter.send(&Event::Unrecorded(line));
            }
        }
        Ok(status)
    }

    fn run_under_claim(
        &self,
        site: &mut Site,
        args: &Args,
        name: Option<String>,
    ) -> Result<(Report, Option<JournalLine>)> {
        let mut ask = args.select.ask(&site.config, Uid::effective())?;
        ask.selection.terms.caps.extend(self.common.cap);
        ask.deadline = self.common.deadline;
        ask.selection.terms.timing.deadline = self.common.public_deadline;
        let allowance = job::plan(site, &mut ask, args)?;
        site.probe.share();
        self.avoid.narrow(&mut ask, site)?;
        let mut start = None;
        let listener = &mut self.reporter.clone();
        let before_release = |ending| self.await_go_ahead(ending);
        let job = Job {
            id: self.common.names.run_id(self.task),
            name,
            ask: &ask,
            allowance: &allowance,
            args,
            log: None,
            before_release: Some(&before_release),
        };
        let report = job::run(site, &job, Some(listener), |granted| {
            start = self.begin(Some(granted))?;
            Ok(())
        })?;
        Ok((report, start))
    }

    /// Returns the line that it has put in the journal, if there is one.
    fn begin(&self, claim: Option<&Claim>) -> Result<Option<JournalLine>> {
        ensure!(self.token.take(), "called off");
        // The journal comes first, because the job may then outlive the runner.
        let start = self.log.map(|log| self.record_start(log, claim)).transpose()?;
        let devices =
            claim.iter().flat_map(|it| &it.devices).map(|slot| slot.uuid.clone()).collect();
        self.reporter.send(&Event::Started(devices));
        outlive_parent();
        dup2_stdout(&self.stdout)?;
        dup2_stderr(&self.stderr)?;
        Ok(start)
    }

    fn record_start(&self, log: &Log, claim: Option<&Claim>) -> Result<JournalLine> {
        let id = self.common.names.run_id(self.task);
        let heading = log::heading(&id, claim, self.task.command.as_bytes());
        let start = JournalLine::start(self.task.key, self.task.line, log.name.clone(), id, claim);
        let stderr = File::from(self.stderr.try_clone()?);
        if let Err(error) = start.append_to(&log.journal) {
            if is_out_of_room(&error) {
                self.reporter.send(&Event::NoRoom);
            }
            return Err(error);
        }
        // The journal says that the job has started, so it does, with its heading or without.
        let _ = file::append_line(&stderr, heading.as_bytes());
        if let Ok(headed) = stderr.metadata() {
            self.reporter.send(&Event::Headed(headed.len()));
        }
        Ok(start)
    }

    /// `runner::halt` explains this.
    fn await_go_ahead(&self, ending: Ending) {
        let is_no_failure =
            matches!(ending, Ending::Exited(0) | Ending::Preempted(_) | Ending::Cancelled);
        if !is_no_failure && let Some(go_ahead) = self.go_ahead {
            self.reporter.send(&Event::Failing);
            is_readable(go_ahead.0.as_fd(), Deadline::after(GO_AHEAD_WITHIN));
        }
    }
}
