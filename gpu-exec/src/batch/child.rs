//! The process that takes one task through the path of a single job.

use super::journal::Log;
use super::notes::Notes;
use super::output::{Stream, Tail, prefixed};
use super::task::Task;
use crate::args::Args;
use crate::job;
use crate::status::OUR_FAILURE;
use anyhow::{Result, ensure};
use gpu_core::config::Config;
use gpu_core::sys::wait::Deadline;
use gpu_core::sys::{Pid, Uid, fork};
use gpu_core::{Cap, Claim, Site, cli};
use nix::sys::prctl::set_pdeathsig;
use rustix::event::{EventfdFlags, eventfd};
use rustix::process::Signal;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

/// What all of a batch's tasks have in common.
pub struct Common {
    pub config: Config,
    pub cap: Option<Cap>,
    pub deadline: Deadline,
}

pub struct Child {
    pub task: Task,
    pub pid: Pid,
    /// One token. The child takes it to start its job, and the runner to call the job off, so
    /// exactly one of the two happens.
    token: OwnedFd,
    /// The child closes this when its job starts.
    pub notes: Notes,
    pub output: Output,
}

pub enum Output {
    /// With how long stdout and stderr were at first.
    Files(Log, [u64; 2]),
    Pipes([Stream; 2]),
}

fn take(token: &OwnedFd) -> bool {
    rustix::io::read(token, &mut [0; 8]).is_ok()
}

impl Child {
    pub fn start(task: &Task, log: Option<Log>, common: &Common) -> Result<Self> {
        let token = eventfd(1, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let (notes, notes_end) = Notes::new()?;
        let (output, ends): (Output, [OwnedFd; 2]) = match log {
            Some(log) => {
                let lengths = [log.stdout.metadata()?.len(), log.stderr.metadata()?.len()];
                let ends = [log.stdout.try_clone()?.into(), log.stderr.try_clone()?.into()];
                (Output::Files(log, lengths), ends)
            }
            None => {
                let ((stdout, stdout_end), (stderr, stderr_end)) = (Stream::new()?, Stream::new()?);
                (Output::Pipes([stdout, stderr]), [stdout_end, stderr_end])
            }
        };
        let log = output.log();
        let keep = [&token, &notes_end, &ends[0], &ends[1]].map(AsRawFd::as_raw_fd);
        let keep: Vec<_> = keep.into_iter().chain(log.map(|log| log.journal.as_raw_fd())).collect();
        let runner = rustix::process::getpid();
        let pid = fork::isolated(
            &keep,
            to_status(|| {
                // Out of the terminal's reach: the runner decides what a Ctrl-C means.
                rustix::process::setsid()?;
                // Until its job starts, a waiter is of no use without its runner.
                set_pdeathsig(nix::sys::signal::Signal::SIGKILL)?;
                ensure!(rustix::process::getppid() == Some(runner), "the runner has gone");
                rustix::stdio::dup2_stderr(&notes_end)?;
                drop(notes_end);
                wrap(task, log, &token, &ends, common)
            }),
        )?;
        Ok(Self { task: task.clone(), pid, token, notes, output })
    }

    pub fn has_started(&self) -> bool {
        !gpu_core::sys::wait::is_readable(
            self.token.as_fd(),
            Deadline::after(std::time::Duration::ZERO),
        )
    }

    /// Ends a child that still waits. False if its job has started.
    pub fn call_off(&self) -> bool {
        let in_time = take(&self.token);
        if in_time {
            self.signal(Signal::KILL);
        }
        in_time
    }

    /// The child has not been reaped, so the PID is still its own.
    pub fn signal(&self, signal: Signal) {
        if let Some(pid) = self.pid.to_rustix() {
            let _ = rustix::process::kill_process(pid, signal);
        }
    }

    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let streams = match &self.output {
            Output::Pipes(streams) => &streams[..],
            Output::Files(..) => &[],
        };
        self.notes.fd().into_iter().chain(streams.iter().filter_map(Stream::fd))
    }

    /// Copies the job's whole lines to our own streams. Only a failure of stdout is reported.
    pub fn pass_on_output(&mut self, last: bool) -> io::Result<()> {
        let Output::Pipes([stdout, stderr]) = &mut self.output else { return Ok(()) };
        let (stdout, stderr) = (stdout.read(last), stderr.read(last));
        if stdout.is_empty() && stderr.is_empty() {
            return Ok(());
        }
        cli::progress::clear();
        let name = self.task.name();
        let _ = io::stderr().write_all(&prefixed(&name, &stderr));
        io::stdout().write_all(&prefixed(&name, &stdout))
    }

    /// The ends of the job's stdout and stderr.
    pub fn tails(&self) -> [Tail; 2] {
        match &self.output {
            Output::Files(log, [stdout, stderr]) => {
                [Tail::of_file(&log.stdout, *stdout), Tail::of_file(&log.stderr, *stderr)]
            }
            Output::Pipes([stdout, stderr]) => [stdout.tail.clone(), stderr.tail.clone()],
        }
    }
}

impl Output {
    pub fn log(&self) -> Option<&Log> {
        match self {
            Self::Files(log, _) => Some(log),
            Self::Pipes(_) => None,
        }
    }
}

/// Turns a child's work into its exit status.
fn to_status(work: impl FnOnce() -> Result<u8>) -> impl FnOnce() -> u8 {
    || {
        work().unwrap_or_else(|error| {
            cli::warn(format_args!("{error:#}"));
            OUR_FAILURE
        })
    }
}

fn wrap(
    task: &Task,
    log: Option<&Log>,
    token: &OwnedFd,
    [stdout, stderr]: &[OwnedFd; 2],
    common: &Common,
) -> Result<u8> {
    let args =
        Args { command: vec![task.command.clone()], shell: true, quiet: false, ..task.args()? };
    let mut ask = args.select.ask(&common.config, Uid::effective())?;
    ask.selection.terms.caps.extend(common.cap);
    ask.deadline = common.deadline;
    let mut claim = None;
    let begin = |granted: &Claim| {
        ensure!(take(token), "called off");
        // First the journal: from the next line on, the job may outlive the runner.
        log.map_or(Ok(()), |log| log.note(task, &granted.id, None))?;
        set_pdeathsig(None)?;
        claim = Some(granted.id.clone());
        rustix::stdio::dup2_stdout(stdout)?;
        Ok(rustix::stdio::dup2_stderr(stderr)?)
    };
    let status = job::run(Site::new(common.config.clone()), ask, &args, begin)?
        .ending
        .code(args.conflict_exit_code);
    if let (Some(log), Some(claim)) = (log, claim) {
        log.note(task, &claim, Some(status))?;
    }
    Ok(status)
}
