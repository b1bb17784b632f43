//! One loop over the input, the children and signals.

mod ended;
mod stopping;

use super::backlog::Backlog;
use super::child::Child;
use super::input::Input;
use super::journal::{Journal, is_out_of_room};
use super::lines::Line;
use super::room::Room;
use super::steering::Steering;
use super::tally::{Failure, Tally};
use super::task::{Parsed, Parser};
use super::wrapper::Common;
use crate::args::Args;
use crate::status::Ending;
use anyhow::Result;
use gpu_core::sys::signal::Signals;
use gpu_core::sys::wait::{Deadline, is_readable};
use gpu_core::sys::{Signal, process};
use gpu_core::{Inventory, Site};
use std::time::Duration;

/// So many different requests may be in the queue at once.
const MOST_WAITERS: usize = 200;
/// So many of them may be on their way there. The rest are started only once these have had to
/// wait, since that is when a later line could use a device that they cannot.
const MOST_ARRIVING: usize = 8;
/// The runner keeps the probe for this long after starting a line, for the next line to use.
const PROBE_KEPT_FOR: Duration = Duration::from_secs(10);
/// The input is read no further ahead than this many lines.
const MOST_PENDING: usize = 256;
const TICK: Duration = Duration::from_millis(500);

pub struct Runner {
    common: Common,
    site: Site,
    probe_needed: Deadline,
    input: Input,
    parser: Parser,
    backlog: Backlog,
    room: Option<Room>,
    steering: Steering,
    signals: Signals,
    children: Vec<Child>,
    tally: Tally,
    launching: bool,
    /// The running jobs have been told to end.
    ending: bool,
    output_failed: bool,
    stopped_by: Option<Signal>,
}

impl Runner {
    pub fn new(
        args: &Args,
        common: Common,
        site: Site,
        gpus: Inventory,
        input: Input,
        journal: Option<Journal>,
    ) -> Result<Self> {
        Ok(Self {
            steering: Steering::new(gpus, args.startup_time.unwrap_or(common.config.startup_time)),
            common,
            site,
            probe_needed: Deadline::after(PROBE_KEPT_FOR),
            input,
            parser: Parser::new(args.clone()),
            room: journal.as_ref().map(|journal| Room::new(&journal.folder)),
            backlog: Backlog::new(journal, args.resume),
            signals: Signals::take(Deadline::Never)?,
            children: Vec::new(),
            tally: Tally::new(args.quiet),
            launching: true,
            ending: false,
            output_failed: false,
            stopped_by: None,
        })
    }

    pub fn run(mut self) -> Result<u8> {
        loop {
            if self.common.deadline.passed() {
                self.stop_launching();
            }
            self.steering.review(&self.children, &mut self.tally);
            if self.launching {
                self.read_file(MOST_PENDING);
                self.backlog.check_inherited(&self.site, &mut self.tally)?;
                self.launch();
            }
            self.flush();
            let more = self.backlog.len() + self.input.jobs_stored > 0 || self.input.fd().is_some();
            if self.children.is_empty() && (!self.launching || !more) {
                return Ok(self.finish());
            }
            if self.probe_needed.passed() {
                self.site.probe.stop();
            }
            self.show_progress();
            self.step();
        }
    }

    fn finish(mut self) -> u8 {
        self.launching = false;
        self.read_file(usize::MAX);
        if let Some(room) = &mut self.room {
            room.finish(&mut self.tally);
        }
        // The summary must know whether the output could be written.
        self.drain();
        let not_run = self.backlog.len();
        self.tally.summarise(not_run, &self.steering.findings());
        self.drain();
        let incomplete = not_run > 0 || !self.tally.failures.is_empty();
        match self.stopped_by {
            Some(signal) => Ending::Signalled(signal).exit_like(1),
            None if incomplete && self.common.deadline.passed() => Ending::TimedOut.code(1),
            None => incomplete.into(),
        }
    }

    fn show_progress(&mut self) {
        let running = self.children.iter().filter(|child| child.has_started()).count();
        let to_come =
            self.children.len() - running + self.backlog.pending.len() + self.input.jobs_stored;
        let reason = self.children.iter().find_map(|child| child.waiting_for.as_deref());
        let reason = reason.or(self.room.as_ref().and_then(Room::awaited));
        let running = running + self.backlog.inherited.len();
        self.tally.show(running, to_come, self.input.fd().is_some(), reason);
    }

    /// Keeps one child in the queue for each kind of request, so that other users get their turn.
    fn launch(&mut self) {
        if self.room.as_mut().is_some_and(|room| room.is_full(&mut self.tally)) {
            return self.call_off(|_, _| true);
        }
        // A child's request is fixed, so one that should now avoid other devices starts afresh.
        self.call_off(|child, steering| child.avoid != steering.avoid(&child.task));
        if self.tally.outlet.is_backed_up() {
            return;
        }
        let waiters = self.children.iter().filter(|child| !child.has_started());
        let mut waiting: Vec<_> = waiters.map(|child| child.task.class).collect();
        let queued = self.children.iter().filter(|child| child.waiting_for.is_some()).count();
        while waiting.len() < MOST_WAITERS.min(queued + MOST_ARRIVING) {
            let stage = self.children.iter().map(|child| child.task.stage).min();
            let Some(task) = self.backlog.next_unlike(&waiting, stage) else { return };
            let log = self.backlog.journal.as_mut().map(|journal| journal.log(&task)).transpose();
            let avoid = self.steering.avoid(&task);
            match log.and_then(|log| Child::start(&task, avoid, log, &self.common)) {
                Ok(child) => {
                    waiting.push(task.class);
                    self.probe_needed = Deadline::after(PROBE_KEPT_FOR);
                    self.children.push(child);
                }
                Err(error) if is_out_of_room(&error) => {
                    self.room.iter_mut().for_each(Room::note_full);
                    return self.backlog.pending.push_front(task);
                }
                // We may be out of processes or descriptors, so we try again once a job has ended.
                Err(_) if !self.children.is_empty() => {
                    return self.backlog.pending.push_front(task);
                }
                Err(error) => self.tally.failures.push(Failure::to_start(task.title(), &error)),
            }
        }
    }

    /// Takes back the tasks of these children, if they still wait.
    fn call_off(&mut self, which: impl Fn(&Child, &Steering) -> bool) {
        let called_off = self.children.extract_if(.., |child| {
            !child.has_started() && which(child, &self.steering) && child.call_off()
        });
        for child in called_off.collect::<Vec<_>>().into_iter().rev() {
            self.backlog.pending.push_front(child.task);
        }
    }

    /// Sleeps until something happens, and takes it in.
    fn step(&mut self) {
        // A job that has to end must not be kept waiting in a write.
        let takes_output =
            !self.tally.outlet.is_backed_up() || self.ending || self.common.deadline.passed();
        let takes_lines = self.launching && self.backlog.pending.len() < MOST_PENDING;
        let input = if takes_lines { self.input.fd() } else { None };
        let mut fds: Vec<_> = input.into_iter().chain([self.signals.fd()]).collect();
        fds.extend(self.children.iter().flat_map(|child| child.inbox.fds()));
        if takes_output {
            fds.extend(self.children.iter().flat_map(|child| child.output.fds()));
        }
        self.tally.outlet.sleep(&fds, TICK);
        if input.is_some_and(|input| is_readable(input, Deadline::after(Duration::ZERO))) {
            self.read_pipe();
        }
        self.take_signals();
        for child in &mut self.children {
            hear(child, &mut self.tally, false);
            if takes_output {
                child.pass_on_output(&mut self.tally.outlet, false);
            }
        }
        while let Some((pid, event)) = process::next_child_event() {
            if let Some(ending) = Ending::of(event)
                && let Some(position) = self.children.iter().position(|child| child.pid == pid)
            {
                let mut child = self.children.remove(position);
                hear(&mut child, &mut self.tally, true);
                child.pass_on_output(&mut self.tally.outlet, true);
                self.conclude(child, ending.code(1));
            }
        }
    }

    fn read_pipe(&mut self) {
        let lines = self.input.read().unwrap_or_else(|error| {
            self.tally.failures.push(Failure::to_start("the rest of the batch".into(), &error));
            Vec::new()
        });
        for line in lines {
            if let Some(advice) = self.admit(line) {
                self.tally.outlet.warn(advice);
            }
        }
        if self.input.fd().is_none()
            && let Some(advice) = self.parser.finish()
        {
            self.tally.outlet.warn(advice);
        }
    }

    fn read_file(&mut self, most_pending: usize) {
        while self.backlog.pending.len() < most_pending
            && let Some(lines) = self.input.next_stored()
        {
            // The advice on a file's lines was given when it was checked.
            lines.into_iter().for_each(|line| drop(self.admit(line)));
        }
    }

    /// Adds the line to the backlog if it is a job, and returns any warning about it.
    fn admit(&mut self, line: Line) -> Option<String> {
        let number = line.number;
        match self.parser.parse(line) {
            Ok(Parsed { task, advice }) => {
                if let Some(task) = task {
                    self.input.jobs_stored = self.input.jobs_stored.saturating_sub(1);
                    self.backlog.admit(task, &mut self.tally);
                }
                advice
            }
            Err(error) => {
                self.tally.failures.push(Failure::to_start(format!("line {number}"), &error));
                Some(format!("{error:#}"))
            }
        }
    }
}

fn hear(child: &mut Child, tally: &mut Tally, last: bool) {
    child.listen(last);
    // The warnings of a child that never starts go into the summary instead.
    if child.has_started() {
        child.inbox.warnings.drain(..).for_each(|warning| tally.warn_once(&warning));
    }
}
