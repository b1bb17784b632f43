//! One loop over the input, the children and signals.

use super::backlog::Backlog;
use super::child::{Child, Common};
use super::input::Input;
use super::journal::Journal;
use super::lines::Line;
use super::tally::{Failure, Tally};
use super::task::Parser;
use crate::args::Args;
use crate::entry;
use crate::signals::{self, Signals};
use crate::status::Ending;
use anyhow::Result;
use gpu_core::sys::wait::{Deadline, readable};
use gpu_core::{Site, cli};
use rustix::process::{Signal, WaitOptions};
use std::io;
use std::time::Duration;

/// So many different requests wait in the queue at once.
const MOST_WAITERS: usize = 8;
/// The input is read no further ahead than this many lines.
const MOST_PENDING: usize = 256;
const TICK: Duration = Duration::from_millis(500);

pub struct Runner {
    common: Common,
    site: Site,
    input: Input,
    parser: Parser,
    backlog: Backlog,
    signals: Signals,
    children: Vec<Child>,
    waiting_for: Option<String>,
    tally: Tally,
    launching: bool,
    /// Acted on between steps, since calling children off moves the others.
    output_failed: bool,
    stopped_by: Option<Signal>,
}

impl Runner {
    pub fn new(
        args: &Args,
        common: Common,
        site: Site,
        input: Input,
        parser: Parser,
        journal: Option<Journal>,
    ) -> Result<Self> {
        Ok(Self {
            common,
            site,
            input,
            parser,
            backlog: Backlog::new(journal, args.resume),
            signals: Signals::take(Deadline::Never)?,
            children: Vec::new(),
            waiting_for: None,
            tally: Tally::new(args.quiet),
            launching: true,
            output_failed: false,
            stopped_by: None,
        })
    }

    pub fn run(mut self) -> Result<u8> {
        loop {
            if self.common.deadline.passed() || self.output_failed {
                self.stop_launching();
            }
            if self.launching {
                self.read_file(MOST_PENDING);
                self.backlog.check_inherited(&self.site, &mut self.tally)?;
                self.launch();
            }
            let more =
                self.backlog.len() + self.input.lines_stored > 0 || self.input.fd().is_some();
            if self.children.is_empty() && (!self.launching || !more) {
                break;
            }
            let running = self.children.iter().filter(|child| child.has_started()).count();
            let to_come = self.children.len() - running
                + self.backlog.pending.len()
                + self.input.lines_stored;
            self.tally.show(
                running + self.backlog.inherited.len(),
                to_come,
                self.input.fd().is_some(),
                self.waiting_for.as_deref(),
            );
            self.step();
        }
        self.read_file(usize::MAX);
        let not_run = self.backlog.len();
        self.tally.summarise(not_run);
        let incomplete = not_run > 0 || !self.tally.failures.is_empty();
        Ok(match self.stopped_by {
            Some(signal) => Ending::Signalled(signal).imitate(1),
            None if incomplete && self.common.deadline.passed() => Ending::TimedOut.code(1),
            None => incomplete.into(),
        })
    }

    /// Keeps one child in the queue for each kind of request, so that other users get their turn.
    fn launch(&mut self) {
        let mut waiting: Vec<_> = self
            .children
            .iter()
            .filter(|child| !child.has_started())
            .map(|child| child.task.class)
            .collect();
        while waiting.len() < MOST_WAITERS {
            let Some(task) = self.backlog.next_unlike(&waiting) else { return };
            let log = self.backlog.journal.as_mut().map(|journal| journal.log(&task)).transpose();
            match log.and_then(|log| Child::start(&task, log, &self.common)) {
                Ok(child) => {
                    waiting.push(task.class);
                    self.children.push(child);
                }
                // Out of processes or descriptors, perhaps: try again once a job has ended.
                Err(_) if !self.children.is_empty() => {
                    return self.backlog.pending.push_front(task);
                }
                Err(error) => self.tally.failures.push(Failure::to_start(task.title(), &error)),
            }
        }
    }

    fn step(&mut self) {
        let input =
            self.input.fd().filter(|_| self.launching && self.backlog.pending.len() < MOST_PENDING);
        let mut fds: Vec<_> = input.into_iter().chain([self.signals.fd()]).collect();
        fds.extend(self.children.iter().flat_map(Child::fds));
        if readable(&fds, Deadline::after(TICK))[0] && input.is_some() {
            self.read_input();
        }
        while let Some(received) = self.signals.next() {
            self.react(received.signal);
        }
        for position in 0..self.children.len() {
            self.pass_on(position, false);
        }
        while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
            if let Some(position) =
                self.children.iter().position(|child| child.pid.to_rustix() == Some(pid))
            {
                self.pass_on(position, true);
                let status =
                    status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
                let child = self.children.remove(position);
                self.conclude(child, status.unwrap_or(1) as u8);
            }
        }
    }

    fn read_input(&mut self) {
        let lines = self.input.read().unwrap_or_else(|error| {
            self.tally.failures.push(Failure::to_start("the rest of the batch".into(), &error));
            Vec::new()
        });
        self.admit(lines);
    }

    fn read_file(&mut self, most_pending: usize) {
        while self.backlog.pending.len() < most_pending
            && let Some(lines) = self.input.next_stored()
        {
            self.admit(lines);
        }
    }

    fn admit(&mut self, lines: Vec<Line>) {
        for line in lines {
            let number = line.number;
            match self.parser.task(line) {
                Ok(task) => self.backlog.admit(task, &mut self.tally),
                Err(error) => {
                    cli::warn(format_args!("{error:#}"));
                    self.tally.failures.push(Failure::to_start(format!("line {number}"), &error));
                }
            }
        }
    }

    fn pass_on(&mut self, position: usize, last: bool) {
        let child = &mut self.children[position];
        self.waiting_for = child.notes.read(last).or(self.waiting_for.take()).filter(|_| !last);
        // Those of a child that never starts go into the summary instead.
        if !child.notes.warnings.is_empty() && child.has_started() {
            child.notes.warnings.iter().for_each(|warning| self.tally.warn_once(warning));
        }
        if let Err(error) = child.pass_on_output(last)
            && !std::mem::replace(&mut self.output_failed, true)
        {
            match error.kind() {
                io::ErrorKind::BrokenPipe => self.stopped_by = Some(Signal::PIPE),
                _ => self.tally.failures.push(Failure::to_start(
                    "the rest of the batch".into(),
                    &anyhow::anyhow!("cannot write the output: {error}"),
                )),
            }
        }
    }

    fn conclude(&mut self, child: Child, status: u8) {
        // With `-E 0`, a job that never got its devices ends with 0 too.
        if status == 0 && child.has_started() {
            return self.tally.succeeded += 1;
        }
        // In doubt, start no second copy.
        let lives_on = child.left_its_job_running(&self.site).ok();
        match (self.launching && lives_on == Some(false)).then(|| child.retry(status)).flatten() {
            Some(task) => self.backlog.pending.push_front(task),
            None => self.tally.failures.push(child.failure(status, lives_on == Some(true))),
        }
    }

    fn react(&mut self, signal: Signal) {
        match signal {
            _ if entry::state().ignores(signal) => {}
            Signal::INT if self.launching => {
                self.stopped_by = Some(signal);
                self.stop_launching();
                cli::warn(format_args!(
                    "starting no more jobs; {} still running, which another Ctrl-C ends",
                    self.children.len()
                ));
            }
            Signal::INT | Signal::TERM | Signal::HUP | Signal::QUIT => {
                self.stopped_by = Some(signal);
                self.stop_launching();
                self.children.iter().for_each(|child| child.signal(Signal::TERM));
            }
            Signal::TSTP | Signal::TTIN | Signal::TTOU => signals::suffer(signal),
            // Such as a scheduler's warning to save a checkpoint.
            Signal::USR1 | Signal::USR2 => {
                self.children
                    .iter()
                    .filter(|child| child.has_started())
                    .for_each(|child| child.signal(signal));
            }
            _ => {}
        }
    }

    fn stop_launching(&mut self) {
        if self.launching {
            self.launching = false;
            self.backlog.pending.extend(
                self.children.extract_if(.., |child| child.call_off()).map(|child| child.task),
            );
        }
    }
}
