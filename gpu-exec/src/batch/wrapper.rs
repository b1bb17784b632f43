//! What a child does: it takes one task through the path of a single job.
//!
//! The runner may want a waiting child back, after Ctrl-C for example, just as the child is granted
//! its claim. A token settles that race. It is an eventfd that can be read once. The child takes it
//! before it starts the job, and the runner before it kills the child. So a job that has started is
//! never killed as a waiter, and one that was called off never starts.

use super::avoid::Avoid;
use super::events::{Event, Reporter};
use super::journal::{Log, is_out_of_room};
use super::task::Task;
use crate::args::Args;
use crate::job;
use crate::status::Ending;
use anyhow::{Result, ensure};
use gpu_core::config::Config;
use gpu_core::sys::wait::Deadline;
use gpu_core::sys::{Uid, outlive_parent};
use gpu_core::{Cap, Claim, Site};
use jiff::Timestamp;
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::unistd::{dup2_stderr, dup2_stdout};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

/// What all of a batch's tasks have in common.
pub struct Common {
    pub config: Config,
    pub cap: Option<Cap>,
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

pub struct Wrapper<'a> {
    pub task: &'a Task,
    pub avoid: &'a Avoid,
    pub common: &'a Common,
    pub log: Option<&'a Log>,
    pub token: &'a Token,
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
        fds
    }

    /// Returns the line's status.
    pub fn run(&self) -> Result<u8> {
        let command = vec![self.task.command.clone()];
        let prelude = self.task.prelude.clone();
        let mut args = Args { command, prelude, shell: true, quiet: false, ..self.task.args()? };
        (args.requeue, args.restarts) = (args.preemptible, self.task.restarts);
        let mut site = Site::new(self.common.config.clone());
        let mut ask = args.select.ask(&site.config, Uid::effective())?;
        ask.selection.terms.caps.extend(self.common.cap);
        ask.deadline = self.common.deadline;
        ask.selection.terms.timing.deadline = self.common.public_deadline;
        let allowance = job::plan(&mut site, &mut ask, &args)?;
        site.probe.share();
        self.avoid.narrow(&mut ask, &mut site)?;
        let mut claim = None;
        let listener = &mut self.reporter.clone();
        let job = job::Job {
            id: gpu_core::sys::new_id(),
            ask: &ask,
            allowance: &allowance,
            args: &args,
            log: None,
        };
        let report = job::run(&mut site, &job, Some(listener), |granted| {
            self.begin(granted)?;
            claim = Some(granted.id.clone());
            Ok(())
        })?;
        if report.was_told_to_end {
            self.reporter.send(&Event::ToldToEnd);
        }
        if let Ending::Preempted(asker) = report.ending {
            self.reporter.send(&Event::Preempted(asker));
        }
        let status = report.ending.code(args.conflict_exit_code);
        if let (Some(log), Some(claim)) = (self.log, claim) {
            let line = log.line(self.task, &claim, Some(status));
            // On a full disk the job's status still stands, and the runner writes the line later.
            if line.append_to(&log.journal).is_err() {
                self.reporter.send(&Event::Unrecorded(line));
            }
        }
        Ok(status)
    }

    fn begin(&self, claim: &Claim) -> Result<()> {
        ensure!(self.token.take(), "called off");
        // The journal comes first, because the job may then outlive the runner.
        if let Some(log) = self.log
            && let Err(error) = log.line(self.task, &claim.id, None).append_to(&log.journal)
        {
            if is_out_of_room(&error) {
                self.reporter.send(&Event::NoRoom);
            }
            return Err(error);
        }
        let devices = claim.devices.iter().map(|slot| slot.uuid.clone()).collect();
        self.reporter.send(&Event::Started(devices));
        outlive_parent();
        dup2_stdout(&self.stdout)?;
        Ok(dup2_stderr(&self.stderr)?)
    }
}
