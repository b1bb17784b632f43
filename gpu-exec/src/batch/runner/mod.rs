//! One loop over the input, the children and signals.

mod cancel;
mod ended;
mod halt;
mod intake;
mod stopping;

use super::backlog::Backlog;
use super::child::Child;
use super::input::Input;
use super::journal::{Journal, is_out_of_room};
use super::parser::Parser;
use super::room::Room;
use super::steering::Steering;
use super::tally::{Failure, Tally, Totals};
use super::task::Task;
use super::wrapper::Common;
use crate::args::Args;
use crate::status::OUR_FAILURE;
use anyhow::Result;
use gpu_core::batch_log::{LineState, Roster};
use gpu_core::ledger::OwnBatch;
use gpu_core::model::{Ending, Inventory};
use gpu_core::site::Site;
use gpu_core::sys::signal::Signals;
use gpu_core::sys::wait::{Deadline, is_readable};
use gpu_core::sys::{Signal, process};
use intake::Seen;
use std::collections::HashMap;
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

/// Where the batch is written down for others to read.
pub struct Books {
    pub journal: Option<Journal>,
    pub roster: Option<Roster>,
    pub record: Option<OwnBatch>,
}

pub struct Outcome {
    pub ending: Ending,
    pub totals: Totals,
}

pub struct Runner {
    common: Common,
    site: Site,
    probe_needed: Deadline,
    input: Input,
    parser: Parser,
    seen: Seen,
    backlog: Backlog,
    /// The last failure of each line that waits for another try, by the number in its ID.
    to_retry: HashMap<usize, Failure>,
    roster: Option<Roster>,
    record: Option<OwnBatch>,
    room: Option<Room>,
    steering: Steering,
    signals: Signals,
    children: Vec<Child>,
    tally: Tally,
    launching: bool,
    /// The running jobs have been told to end.
    ending: bool,
    is_cancelled: bool,
    output_failed: bool,
    /// A bad line has ended the input.
    is_refused: bool,
    stopped_by: Option<Signal>,
}

impl Runner {
    pub fn new(
        args: &Args,
        common: Common,
        site: Site,
        gpus: Inventory,
        input: Input,
        Books { journal, roster, record }: Books,
    ) -> Result<Self> {
        let vendor = site.probe.vendor().clone();
        Ok(Self {
            steering: Steering::new(gpus, args.startup_time(&common.config)),
            common,
            site,
            probe_needed: Deadline::after(PROBE_KEPT_FOR),
            input,
            parser: Parser::new(args.clone(), vendor),
            seen: Seen::default(),
            to_retry: HashMap::new(),
            roster,
            record,
            room: journal.as_ref().map(|journal| Room::new(&journal.folder)),
            backlog: Backlog::new(journal, args.resume),
            signals: Signals::take(Deadline::Never)?,
            children: Vec::new(),
            tally: Tally::new(args.quiet),
            launching: true,
            ending: false,
            is_cancelled: false,
            output_failed: false,
            is_refused: false,
            stopped_by: None,
        })
    }

    pub fn run(mut self) -> Result<Outcome> {
        loop {
            if self.common.deadline.passed() {
                self.stop_launching();
            }
            self.steering.review(&self.children, &mut self.tally);
            if self.launching {
                self.read_file(MOST_PENDING);
                self.follow();
                self.backlog.check_inherited(&self.site, &mut self.tally)?;
            }
            if self.check_failures() && self.launching {
                self.launch();
            }
            self.publish();
            self.flush();
            let more =
                self.backlog.len() + self.input.jobs_stored > 0 || self.input.is_open_ended();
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

    fn finish(mut self) -> Outcome {
        // Nothing is left to cancel, and nobody would answer while we wait for a reader.
        self.record = None;
        self.launching = false;
        self.read_file(usize::MAX);
        self.give_up_retries();
        if let Some(room) = &mut self.room {
            room.finish(&mut self.tally);
        }
        self.publish();
        // The summary must know whether the output could be written.
        self.drain();
        let not_run = self.backlog.len();
        let totals = self.tally.summarise(not_run, &self.steering.findings());
        self.drain();
        let incomplete = not_run > 0 || !self.tally.failures.is_empty();
        let ending = match self.stopped_by {
            Some(signal) => signal.ending(),
            None if self.is_cancelled => Ending::Cancelled,
            None if self.is_refused && totals.lines() == 1 => Ending::Exited(OUR_FAILURE),
            None if incomplete && self.common.deadline.passed() => Ending::TimedOut,
            None => Ending::Exited(incomplete.into()),
        };
        Outcome { ending, totals }
    }

    /// Tells `gpu-ls batch` what has become of a task that has started `runs` times.
    fn mark(&mut self, task: &Task, state: LineState, runs: usize, status: Option<u8>) {
        if let Some(roster) = &mut self.roster {
            roster.mark(self.common.names.line_id(task), state, runs, status);
        }
    }

    /// Brings what others can read up to date.
    fn publish(&mut self) {
        let pending = if self.launching { self.to_come() } else { 0 };
        self.record.iter_mut().for_each(|record| record.set_pending(pending));
        self.roster.iter_mut().for_each(Roster::flush);
    }

    fn to_come(&self) -> usize {
        let waiting = self.children.iter().filter(|child| !child.has_started()).count();
        waiting + self.backlog.pending.len() + self.input.jobs_stored
    }

    fn show_progress(&mut self) {
        let running = self.children.iter().filter(|child| child.has_started()).count();
        let to_come = self.to_come();
        let reason = self.children.iter().find_map(|child| child.waiting_for.as_deref());
        let reason = reason.or(self.room.as_ref().and_then(Room::awaited));
        let running = running + self.backlog.inherited.len();
        self.tally.show(running, to_come, self.input.is_open_ended(), reason);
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
            let under_way: Vec<_> =
                self.children.iter().map(|it| (&it.task, it.has_started())).collect();
            let Some(task) = self.backlog.next_unlike(&waiting, &under_way, &mut self.tally) else {
                return;
            };
            // The journal may still say that it has succeeded.
            self.mark(&task, LineState::Pending, task.earlier_runs(), None);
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
                Err(error) => {
                    self.mark(&task, LineState::Failed, task.earlier_runs(), None);
                    self.tally.fail(Failure::to_start(task.title(), &error));
                    self.end_script_at(&task);
                    if !self.check_failures() || !self.launching {
                        return;
                    }
                }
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
        fds.extend(self.record.as_ref().and_then(OwnBatch::fd));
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
            if let process::ChildEvent::Ended(ending) = event
                && let Some(position) = self.children.iter().position(|child| child.pid == pid)
            {
                let mut child = self.children.remove(position);
                hear(&mut child, &mut self.tally, true);
                child.pass_on_output(&mut self.tally.outlet, true);
                let last = (!child.reached_end).then(|| child.task.clone());
                self.conclude(child, ending.status().unwrap_or(1));
                last.inspect(|task| self.end_script_at(task));
            }
        }
        self.answer_requests();
    }
}

fn hear(child: &mut Child, tally: &mut Tally, last: bool) {
    child.listen(last);
    // The warnings of a child that never starts go into the summary instead.
    if child.has_started() {
        child.inbox.warnings.drain(..).for_each(|warning| tally.warn_once(&warning));
    }
}
