//! One loop over the input, the children and signals.

use super::backlog::Backlog;
use super::cancel::cancel;
use super::ended::{conclude, count_cancelled};
use super::phase::Phase;
use super::tally::{Tally, Totals};
use crate::bad_gpus::steering::Steering;
use crate::line::child::Child;
use crate::line::failure::Failure;
use crate::line::task::{Order, Task};
use crate::logs::disk_space::DiskSpace;
use crate::logs::journal::is_out_of_room;
use crate::read::intake::Intake;
use crate::settings::BatchSettings;
use anyhow::{Result, anyhow};
use gpu_core::batch_log::Roster;
use gpu_core::ledger::{CancelledLines, OwnBatch};
use gpu_core::model::Ending;
use gpu_core::site::Site;
use gpu_core::sys::signal::Signals;
use gpu_core::sys::wait::Deadline;
use gpu_core::sys::{Signal, process};
use gpu_exec::{After, OUR_FAILURE, Readiness, entry};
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
/// How long a batch that has been told to end waits for somebody to read its output.
const LAST_WORDS: Duration = Duration::from_secs(1);

pub struct BatchEnd {
    pub ending: Ending,
    pub totals: Totals,
    /// Why no line was started, if another job is the cause.
    pub why: Option<String>,
}

pub struct Runner {
    settings: BatchSettings,
    site: Site,
    probe_needed: Deadline,
    intake: Intake,
    backlog: Backlog,
    children: Vec<Child>,
    steering: Steering,
    tally: Tally,
    /// The batch's file in the state folder, through which it is listed and cancelled.
    record: Option<OwnBatch>,
    signals: Signals,
    phase: Phase,
    /// The signal or the cancel that has cut the batch short.
    stopped_by: Option<Ending>,
    /// The jobs that must succeed first, until they have.
    after: Option<After>,
}

impl Runner {
    pub fn new(
        settings: BatchSettings,
        site: Site,
        intake: Intake,
        backlog: Backlog,
        steering: Steering,
        tally: Tally,
        record: Option<OwnBatch>,
    ) -> Result<Self> {
        Ok(Self {
            settings,
            site,
            probe_needed: Deadline::after(PROBE_KEPT_FOR),
            intake,
            backlog,
            children: Vec::new(),
            steering,
            tally,
            record,
            signals: Signals::take(Deadline::Never)?,
            phase: Phase::Launching,
            stopped_by: None,
            after: None,
        })
    }

    pub fn run(mut self, after: Option<After>) -> Result<BatchEnd> {
        self.after = after;
        loop {
            if self.settings.is_out_of_time() {
                self.enter(Phase::Finishing);
            }
            self.steering.review(&self.children, &mut self.tally);
            if self.phase == Phase::Launching {
                self.intake.receive(&mut self.tally);
                self.read_lines(MOST_PENDING);
                self.backlog.check_inherited(&self.site, &mut self.tally)?;
            }
            if self.has_come_after_its_jobs() && self.check_failures() {
                self.launch();
            }
            self.publish();
            self.flush();
            if self.children.is_empty()
                && (self.phase > Phase::Launching || !(self.has_more() || self.after.is_some()))
            {
                return Ok(self.finish());
            }
            if self.probe_needed.passed() {
                self.site.probe.stop();
            }
            if self.after.is_none() {
                self.show_progress();
            }
            self.step();
        }
    }

    fn finish(mut self) -> BatchEnd {
        // Nothing is left to cancel, and nobody would answer while we wait for a reader.
        self.record = None;
        self.enter(Phase::Finishing);
        self.read_lines(usize::MAX);
        self.backlog.give_up_retries(&mut self.tally);
        if let Some(disk) = &mut self.backlog.disk {
            disk.finish(&mut self.tally);
        }
        self.publish();
        // The summary must know whether the output could be written.
        self.drain();
        let totals = self.tally.summarise(self.backlog.len(), &self.steering.findings());
        self.drain();
        let is_incomplete = totals.not_run > 0 || !self.tally.failures.is_empty();
        let ending = match self.stopped_by {
            Some(ending) => ending,
            None if self.intake.is_refused() && totals.lines() == 1 => Ending::Exited(OUR_FAILURE),
            None if is_incomplete && self.settings.is_out_of_time() => Ending::TimedOut,
            None => Ending::Exited(is_incomplete.into()),
        };
        let why = match self.after.map(|after| after.readiness()) {
            Some(Readiness::Doomed(why)) => Some(why),
            _ => None,
        };
        BatchEnd { ending, totals, why }
    }

    fn has_come_after_its_jobs(&mut self) -> bool {
        let Some(after) = self.after.as_mut().filter(|_| self.phase == Phase::Launching) else {
            return true;
        };
        after.sleep(&self.site, Deadline::after(Duration::ZERO), None);
        match after.readiness() {
            // Nothing tells whether the old lines or the new ones are meant.
            Readiness::Ready if self.intake.has_changed(&self.settings.file) => {
                let file = self.settings.file.display();
                self.tally.output.warn(format_args!(
                    "the batch does not run: {file} has changed while it waited; to read it only \
                     then, use `gpu-exec --after NAME -n 0 gpu-exec --batch {file}`"
                ));
                self.stopped_by = Some(Ending::Exited(OUR_FAILURE));
                self.enter(Phase::Finishing);
            }
            Readiness::Ready => self.after = None,
            Readiness::Waiting(jobs) => self.tally.show(0, self.to_come(), true, Some(&jobs)),
            Readiness::Doomed(why) => {
                self.tally.output.warn(format_args!("the batch does not run: {why}"));
                self.stopped_by = Some(Ending::Cancelled);
                self.enter(Phase::Finishing);
            }
        }
        self.after.is_none()
    }

    /// Moves on to a phase in which no line starts, unless the batch is beyond it.
    fn enter(&mut self, phase: Phase) {
        self.phase = self.phase.max(phase);
        self.backlog.call_off(&mut self.children, |_| true);
    }

    fn read_lines(&mut self, most_pending: usize) {
        while self.backlog.pending.len() < most_pending
            && let Some(tasks) = self.intake.next_tasks(&mut self.tally)
        {
            for task in tasks {
                self.backlog.admit(task, &mut self.tally);
            }
        }
    }

    fn has_more(&self) -> bool {
        self.backlog.len() + self.intake.checked > 0 || self.intake.is_open_ended()
    }

    fn running(&self) -> usize {
        self.children.iter().filter(|child| child.has_started()).count()
    }

    fn to_come(&self) -> usize {
        self.children.len() - self.running() + self.backlog.pending.len() + self.intake.checked
    }

    /// Brings what others can read up to date.
    fn publish(&mut self) {
        let pending = if self.phase == Phase::Launching { self.to_come() } else { 0 };
        self.record.iter_mut().for_each(|record| record.set_pending(pending));
        self.tally.roster.iter_mut().for_each(Roster::flush);
        self.tally.record.borrow_mut().flush();
    }

    fn show_progress(&mut self) {
        let reason = self.children.iter().find_map(|child| child.waiting_for.as_deref());
        let reason = reason.or(self.backlog.disk.as_ref().and_then(DiskSpace::awaited));
        let running = self.running() + self.backlog.inherited.len();
        self.tally.show(running, self.to_come(), self.intake.is_open_ended(), reason);
    }

    /// Returns whether lines may start now.
    ///
    /// The next line is already waiting in the queue, and would take a failed line's devices before
    /// we had heard of the failure. So with `--halt`, a wrapper whose job has failed keeps its claim
    /// until we have had the chance to take the waiting lines back.
    fn check_failures(&mut self) -> bool {
        let most = self.settings.halt.map_or(usize::MAX, |most| most.get() as usize);
        let failed = self.tally.failures.len();
        if self.phase == Phase::Launching && failed >= most {
            self.enter(Phase::Finishing);
            self.tally.output.warn(format_args!(
                "starting no more jobs, since {failed} failed; {} still running",
                self.children.len()
            ));
        }
        // These may yet be tried again, so they only hold the others back.
        let failing = self.children.iter().filter(|child| child.is_failing).count();
        if failed + failing >= most {
            self.backlog.call_off(&mut self.children, |_| true);
        }
        self.children.iter().filter(|child| child.is_failing).for_each(Child::let_release);
        self.phase == Phase::Launching && failed + failing < most
    }

    /// Keeps one child in the queue for each kind of request, so that other users get their turn.
    fn launch(&mut self) {
        let is_full = self.backlog.disk.as_mut().is_some_and(|disk| disk.is_full(&mut self.tally));
        // A child's request is fixed, so one that should now avoid other devices starts afresh.
        self.backlog.call_off(&mut self.children, |child| {
            is_full || child.avoid != self.steering.avoid(&child.task)
        });
        if is_full || self.tally.output.is_backed_up() {
            return;
        }
        let queued = self.children.iter().filter(|child| child.waiting_for.is_some()).count();
        while self.children.len() - self.running() < MOST_WAITERS.min(queued + MOST_ARRIVING)
            && let Some(task) = self.backlog.next_due(&self.children, &mut self.tally)
        {
            let log = self.backlog.journal.as_mut().map(|journal| journal.log(&task)).transpose();
            let avoid = self.steering.avoid(&task);
            match log.and_then(|log| Child::start(&task, avoid, log, &self.settings)) {
                Ok(child) => {
                    self.probe_needed = Deadline::after(PROBE_KEPT_FOR);
                    self.children.push(child);
                }
                Err(error) if is_out_of_room(&error) => {
                    self.backlog.disk.iter_mut().for_each(DiskSpace::note_full);
                    return self.backlog.pending.push_front(task);
                }
                // We may be out of processes or descriptors, so we try again once a job has ended.
                Err(_) if !self.children.is_empty() => {
                    return self.backlog.pending.push_front(task);
                }
                Err(error) => {
                    let failure = Failure::to_start(task.title(), &error);
                    self.tally.fail(&task, task.tries.runs, failure);
                    self.end_script_at(&task);
                    if !self.check_failures() {
                        return;
                    }
                }
            }
        }
    }

    /// Sleeps until something happens, and takes it in.
    fn step(&mut self) {
        // A job that has to end must not be kept waiting in a write.
        let takes_output = !self.tally.output.is_backed_up()
            || self.phase == Phase::Ending
            || self.settings.is_out_of_time();
        let mut fds = vec![self.signals.fd()];
        if self.phase == Phase::Launching && self.backlog.pending.len() < MOST_PENDING {
            fds.extend(self.intake.fd());
        }
        fds.extend(self.record.as_ref().and_then(OwnBatch::fd));
        fds.extend(self.children.iter().flat_map(|child| child.inbox.fds()));
        if takes_output {
            fds.extend(self.children.iter().flat_map(|child| child.output.fds()));
        }
        self.tally.output.sleep(&fds, TICK);
        self.take_signals();
        for child in &mut self.children {
            child.listen(&mut self.tally, false);
            if takes_output {
                child.pass_on_output(&mut self.tally.output, false);
            }
        }
        while let Some((pid, event)) = process::next_child_event() {
            if let process::ChildEvent::Ended(ending) = event
                && let Some(position) = self.children.iter().position(|child| child.pid == pid)
            {
                let child = self.children.remove(position);
                self.see_off(child, ending.status().unwrap_or(1));
            }
        }
        for request in self.record.iter().flat_map(|record| record.requests()).collect::<Vec<_>>() {
            let cancelled = self.cancel(&request.name);
            // Whoever asked may look at the batch next.
            self.publish();
            if let Some(record) = &self.record {
                record.answer(request, cancelled);
            }
        }
    }

    fn see_off(&mut self, mut child: Child, status: u8) {
        child.listen(&mut self.tally, true);
        child.pass_on_output(&mut self.tally.output, true);
        if child.has_started() {
            // The others may have been waiting for this job, and say so again if they still wait.
            self.children.iter_mut().for_each(|other| other.waiting_for = None);
        }
        let cut_short = (!child.report.reached_end).then(|| child.task.clone());
        let Self { site, backlog, steering, tally, .. } = self;
        if let Some(again) = conclude(child, status, self.phase, site, backlog, steering, tally) {
            self.backlog.pending.push_front(again);
        } else if let Some(task) = cut_short {
            self.end_script_at(&task);
        }
    }

    /// Stops a script at a line whose shell did not come to its end.
    fn end_script_at(&mut self, task: &Task) {
        if task.order == Order::Foreground && self.phase == Phase::Launching {
            if self.has_more() {
                self.tally.output.warn(format_args!("the script stops at {}", task.title()));
            }
            self.enter(Phase::Finishing);
        }
    }

    fn cancel(&mut self, name: &str) -> CancelledLines {
        // The line may lie in a part of the file that we have yet to come to.
        if self.phase == Phase::Launching {
            self.intake.hurry();
            self.intake.receive(&mut self.tally);
        }
        self.read_lines(usize::MAX);
        let names = &self.settings.names;
        let whole = names.means_batch(name);
        let is_meant = |task: &Task| whole || names.means_line(name, task);
        let gone = cancel(is_meant, names, &self.site, &mut self.backlog, &mut self.children);
        if whole && self.stopped_by != Some(Ending::Cancelled) {
            self.phase = Phase::Ending;
            self.stopped_by.get_or_insert(Ending::Cancelled);
            self.tally.output.warn("the batch was cancelled");
        }
        for task in &gone.tasks {
            count_cancelled(task, task.tries.runs, self.phase, &mut self.tally);
        }
        let pending = gone.tasks.len() - gone.inherited;
        CancelledLines { whole, pending, running: gone.inherited + gone.told }
    }

    fn take_signals(&mut self) {
        while let Some(signal) = self.signals.next().map(|received| received.signal) {
            match signal {
                _ if entry::state().ignores(signal) => {}
                Signal::INT if self.phase == Phase::Launching => {
                    self.stopped_by = Some(signal.ending());
                    self.enter(Phase::Finishing);
                    self.tally.output.warn(format_args!(
                        "starting no more jobs; {} still running, which another Ctrl-C ends",
                        self.children.len()
                    ));
                }
                Signal::INT | Signal::TERM | Signal::HUP | Signal::QUIT => self.end_jobs(signal),
                Signal::TSTP | Signal::TTIN | Signal::TTOU => signal.raise_with_default_action(),
                // A scheduler may send these to tell jobs to save a checkpoint.
                Signal::USR1 | Signal::USR2 => {
                    for child in self.children.iter().filter(|child| child.has_started()) {
                        child.signal(signal);
                    }
                }
                _ => {}
            }
        }
    }

    fn end_jobs(&mut self, cause: Signal) {
        self.stopped_by = Some(cause.ending());
        self.enter(Phase::Ending);
        self.children.iter().for_each(|child| child.signal(Signal::TERM));
    }

    /// Writes what there is room for.
    fn flush(&mut self) {
        let Err(error) = self.tally.output.flush() else { return };
        if error.kind() != std::io::ErrorKind::BrokenPipe {
            let error = anyhow!("cannot write the output: {error}");
            self.tally.failures.push(Failure::to_start("the rest of the batch".into(), &error));
            self.enter(Phase::Finishing);
        } else if self.phase < Phase::Ending {
            // The jobs are ended, since each would die of SIGPIPE if it ran alone.
            self.end_jobs(Signal::PIPE);
        }
    }

    /// Waits until all output has been read, unless we are told to end.
    fn drain(&mut self) {
        let mut give_up = Deadline::Never;
        self.flush();
        while !self.tally.output.is_empty() {
            if give_up.passed() {
                self.tally.output.drop_stalled();
                give_up = Deadline::Never;
            } else if self.phase == Phase::Ending {
                give_up = give_up.min(Deadline::after(LAST_WORDS));
            }
            self.tally.output.sleep(&[self.signals.fd()], TICK);
            self.take_signals();
            self.flush();
        }
    }
}
