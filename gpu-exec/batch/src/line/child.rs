//! What the runner knows of the process that wraps one task.

use crate::bad_gpus::avoid::Avoid;
use crate::line::events::{Inbox, LineEvent, RunReport};
use crate::line::output::{LinePipe, Tail, prefixed};
use crate::line::task::Task;
use crate::line::wrapper::{GoAhead, Token, Wrapper};
use crate::logs::journal::Log;
use crate::run::output_queue::{Channel, OutputQueue};
use crate::run::tally::Tally;
use crate::settings::BatchSettings;
use anyhow::{Result, ensure};
use gpu_core::cli;
use gpu_core::model::Uuid;
use gpu_core::sys::{Leaves, Pid, Signal, die_with_parent, fork, leave};
use gpu_exec::OUR_FAILURE;
use nix::unistd::dup2_stderr;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

pub struct Child {
    pub task: Task,
    pub pid: Pid,
    /// The devices that it was told to keep off.
    pub avoid: Avoid,
    token: Token,
    /// Only a batch with `--halt` has this.
    go_ahead: Option<GoAhead>,
    startup_time: Duration,
    pub inbox: Inbox,
    pub output: Output,
    // The fields below are what the child's events have told us.
    pub waiting_for: Option<String>,
    pub run: Option<Run>,
    pub is_failing: bool,
    pub report: RunReport,
    /// The runner has cancelled it, whatever it may report.
    pub is_cancelled: bool,
}

/// A job that has started.
pub struct Run {
    pub devices: Vec<Uuid>,
    pub began: Instant,
    startup_time: Duration,
}

impl Run {
    pub fn is_past_start_up(&self) -> bool {
        self.began.elapsed() > self.startup_time
    }
}

pub enum Output {
    /// Output goes to log files. The numbers are how long stdout and stderr were before this try.
    Files(Log, [u64; 2]),
    Pipes([LinePipe; 2]),
}

impl Child {
    #[allow(unsafe_code)]
    pub fn start(
        task: &Task,
        avoid: Avoid,
        log: Option<Log>,
        settings: &BatchSettings,
    ) -> Result<Self> {
        let startup_time = task.flags()?.startup_time(&settings.config);
        let token = Token::new()?;
        let go_ahead = settings.halt.map(|_| GoAhead::new()).transpose()?;
        let (inbox, reporter, early_stderr) = Inbox::new()?;
        let (output, [stdout, stderr]) = Output::new(log)?;
        let log = output.log();
        let wrapper = Wrapper {
            task,
            avoid: &avoid,
            settings,
            log,
            token: &token,
            go_ahead: go_ahead.as_ref(),
            reporter,
            stdout,
            stderr,
            start_line: None,
        };
        let keep = [wrapper.fds(), vec![early_stderr.as_raw_fd()]].concat();
        let runner = Pid::this();
        let work = move || {
            // The child leaves the terminal's session, because the runner decides what a Ctrl-C
            // means.
            leave(Leaves::Session)?;
            // Until its job starts, a waiter is of no use without its runner.
            die_with_parent();
            ensure!(Pid::parent() == Some(runner), "the runner has gone");
            dup2_stderr(&early_stderr)?;
            drop(early_stderr);
            wrapper.run()
        };
        let work = || {
            work().unwrap_or_else(|error| {
                cli::warn(format_args!("{error:#}"));
                OUR_FAILURE
            })
        };
        // SAFETY: the runner has no thread that takes a lock, and `keep` has every descriptor that
        // the wrapper uses.
        let pid = unsafe { fork::run_isolated(&keep, work) }?;
        Ok(Self {
            task: task.clone(),
            pid,
            avoid,
            token,
            go_ahead,
            startup_time,
            inbox,
            output,
            waiting_for: None,
            run: None,
            is_failing: false,
            report: RunReport::default(),
            is_cancelled: false,
        })
    }

    pub fn has_started(&self) -> bool {
        self.run.is_some()
    }

    /// Ends a child that still waits. Returns false if its job has already started.
    pub fn call_off(&self) -> bool {
        let in_time = self.token.take();
        if in_time {
            self.signal(Signal::KILL);
        }
        in_time
    }

    /// Lets a child whose job has failed release its claim.
    pub fn let_release(&self) {
        self.go_ahead.iter().for_each(GoAhead::give);
    }

    /// This is safe because the child has not been reaped, so the PID is still its own.
    pub fn signal(&self, signal: Signal) {
        self.pid.signal_child(signal);
    }

    /// Takes in the child's events. `last` says that the child has ended.
    pub fn listen(&mut self, tally: &mut Tally, last: bool) {
        for event in self.inbox.read(last) {
            match event {
                LineEvent::Waiting(reason) => self.waiting_for = Some(reason),
                LineEvent::Started { devices, indices, stderr_from } => {
                    tally.note_start(&self.task, indices, self.output.log());
                    let startup_time = self.startup_time;
                    self.run = Some(Run { devices, began: Instant::now(), startup_time });
                    self.waiting_for = None;
                    if let Output::Files(_, [_, stderr]) = &mut self.output {
                        *stderr = stderr_from;
                    }
                }
                LineEvent::Failing => self.is_failing = true,
                LineEvent::Ended(report) => self.report = *report,
            }
        }
        // The warnings of a child that never starts go into the summary instead.
        if self.has_started() {
            self.inbox.warnings.drain(..).for_each(|warning| tally.warn_once(&warning));
        }
    }

    /// Moves the job's whole lines to our own streams.
    pub fn pass_on_output(&mut self, outlet: &mut OutputQueue, last: bool) {
        let Output::Pipes([stdout, stderr]) = &mut self.output else { return };
        for (pipe, channel) in [(stderr, Channel::JobStderr), (stdout, Channel::JobStdout)] {
            let lines = pipe.read(last);
            if !lines.is_empty() {
                outlet.push(channel, prefixed(&self.task.name(), &lines));
            }
        }
    }
}

impl Output {
    /// Also returns the descriptors that become the job's stdout and stderr.
    fn new(log: Option<Log>) -> Result<(Self, [OwnedFd; 2])> {
        let Some(log) = log else {
            let ((stdout, stdout_end), (stderr, stderr_end)) = (LinePipe::new()?, LinePipe::new()?);
            return Ok((Self::Pipes([stdout, stderr]), [stdout_end, stderr_end]));
        };
        let lengths = [log.stdout.metadata()?.len(), log.stderr.metadata()?.len()];
        let ends = [log.stdout.try_clone()?.into(), log.stderr.try_clone()?.into()];
        Ok((Self::Files(log, lengths), ends))
    }

    pub fn log(&self) -> Option<&Log> {
        match self {
            Self::Files(log, _) => Some(log),
            Self::Pipes(_) => None,
        }
    }

    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let pipes = match self {
            Self::Pipes(pipes) => &pipes[..],
            Self::Files(..) => &[],
        };
        pipes.iter().filter_map(LinePipe::fd)
    }

    /// Returns the last of what the job wrote to stdout and to stderr.
    pub fn tails(&self) -> [Tail; 2] {
        match self {
            Self::Files(log, [stdout, stderr]) => {
                [Tail::of_file(&log.stdout, *stdout), Tail::of_file(&log.stderr, *stderr)]
            }
            Self::Pipes([stdout, stderr]) => [stdout.tail.clone(), stderr.tail.clone()],
        }
    }
}
