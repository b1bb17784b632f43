//! The tasks that are still to run, and what earlier runs have made of them.

use crate::line::child::Child;
use crate::line::task::{Class, Order, Task};
use crate::logs::disk_space::DiskSpace;
use crate::logs::inputs;
use crate::logs::journal::Journal;
use crate::run::tally::Tally;
use anyhow::Result;
use gpu_core::batch_log::LineState;
use gpu_core::site::Site;
use gpu_core::sys::wait::Deadline;
use jiff::Timestamp;
use std::collections::{BTreeMap, VecDeque};
use std::sync::LazyLock;
use std::time::Duration;

/// A line that asks for less may pass this many that must wait.
const LOOK_AHEAD: usize = 256;
const CHECK_EVERY: Duration = Duration::from_millis(500);

/// No queue holds back the lines with `-n 0`, of which a list may have thousands.
fn most_deviceless() -> usize {
    static CORES: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(0, usize::from));
    CORES.max(8)
}

pub struct Backlog {
    pub journal: Option<Journal>,
    pub disk: Option<DiskSpace>,
    resume: bool,
    pub pending: VecDeque<Task>,
    /// Tasks that an earlier run started, and that may still be running.
    pub inherited: Vec<Task>,
    has_told_of_inherited: bool,
    next_check: Deadline,
    /// When a script's job last succeeded, for each stage from which on the lines come after it.
    /// Their own results must be newer, as in make(1).
    results: BTreeMap<usize, Timestamp>,
}

impl Backlog {
    pub fn new(journal: Option<Journal>, resume: bool) -> Self {
        Self {
            disk: journal.as_ref().map(|journal| DiskSpace::new(&journal.folder)),
            journal,
            resume,
            pending: VecDeque::new(),
            inherited: Vec::new(),
            has_told_of_inherited: false,
            next_check: Deadline::after(Duration::ZERO),
            results: BTreeMap::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.pending.len() + self.inherited.len()
    }

    pub fn admit(&mut self, task: Task, tally: &mut Tally) {
        let last = self.journal.as_ref().and_then(|journal| journal.last(&task));
        if last.is_some_and(|known| known.status.is_none()) {
            self.inherited.push(task);
        } else if task.order != Order::Any || !self.skip(&task, tally) {
            // A script's line is judged only in its turn, when the lines above it have run.
            self.pending.push_back(task);
        }
    }

    /// Counts the task as done, if `--resume` allows that.
    fn skip(&mut self, task: &Task, tally: &mut Tally) -> bool {
        let last = self.journal.as_ref().and_then(|journal| journal.last(task));
        let Some(done) = last.filter(|last| self.resume && last.status == Some(0)) else {
            return false;
        };
        let mut change = done.inputs.as_ref().and_then(|it| inputs::change(task, it));
        if self.results.range(..=task.stage).any(|(_, time)| *time > done.time) {
            change = Some("the result of a job above it".into());
        }
        if self.journal.as_ref().is_some_and(|journal| journal.was_replaced(task)) {
            change = Some("the line".into());
        }
        if let Some(change) = change {
            tally.warn_once(&format!(
                "running again what has succeeded, since {change} has changed"
            ));
            tally.record(task, 0, LineState::Pending, None);
            return false;
        }
        // A run that recorded no inputs kept no order either.
        if done.inputs.is_some() {
            self.note_result(task, done.time);
        }
        tally.skip(task);
        true
    }

    /// Takes note that a task has succeeded.
    pub fn note_result(&mut self, task: &Task, time: Timestamp) {
        let stage = match task.order {
            Order::Foreground if task.needs_claim => task.stage,
            Order::Background if task.needs_claim => task.stage + 1,
            _ => return,
        };
        let latest = self.results.entry(stage).or_insert(time);
        *latest = time.max(*latest);
    }

    /// Takes out the first task that is to run now, and is unlike those of the children that wait.
    pub fn next_due(&mut self, children: &[Child], tally: &mut Tally) -> Option<Task> {
        loop {
            let task = self.pending.remove(self.first_due(children)?)?;
            if task.tries.runs > 0 || !self.skip(&task, tally) {
                return Some(task);
            }
        }
    }

    fn first_due(&self, children: &[Child]) -> Option<usize> {
        let waiting = children.iter().filter(|child| !child.has_started());
        let classes: Vec<Class> = waiting.map(|child| child.task.class).collect();
        let under_way = children.iter().map(|child| (&child.task, child.has_started()));
        let pending = self.pending.iter().map(|task| (task, false));
        let inherited = self.inherited.iter().map(|task| (task, true));
        let mut stage = usize::MAX;
        // In a script, all wait for the end of a job without `&`, and that waits for the start of
        // those above it.
        let mut foreground = usize::MAX;
        let mut unstarted = usize::MAX;
        for (task, has_started) in pending.chain(inherited).chain(under_way) {
            stage = stage.min(task.stage);
            match task.order {
                Order::Foreground => foreground = foreground.min(task.line),
                Order::Background if !has_started && task.tries.runs == 0 => {
                    unstarted = unstarted.min(task.line)
                }
                _ => {}
            }
        }
        let last_line = if unstarted < foreground { foreground - 1 } else { foreground };
        let pending = self.pending.iter().enumerate();
        let due = pending.filter(|(_, task)| task.stage == stage && task.line <= last_line);
        let deviceless = children.iter().filter(|child| child.task.takes_no_gpu).count();
        let must_wait = |task: &Task| {
            classes.contains(&task.class)
                || (task.takes_no_gpu
                    && task.order == Order::Any
                    && deviceless >= most_deviceless())
        };
        let (position, _) = due.take(LOOK_AHEAD).find(|(_, task)| !must_wait(task))?;
        Some(position)
    }

    /// Takes back the tasks of these children, if they still wait.
    pub fn call_off(&mut self, children: &mut Vec<Child>, which: impl Fn(&Child) -> bool) {
        let called_off = children
            .extract_if(.., |child| !child.has_started() && which(child) && child.call_off());
        for child in called_off.collect::<Vec<_>>().into_iter().rev() {
            self.pending.push_front(child.task);
        }
    }

    /// A line whose next try never came has failed. It is not one of those that did not run.
    pub fn give_up_retries(&mut self, tally: &mut Tally) {
        self.pending.retain(|task| {
            let Some(failure) = task.tries.last_failure.as_deref() else { return true };
            tally.record(task, task.tries.runs, LineState::Failed, failure.status);
            tally.failures.push(failure.clone());
            false
        });
    }

    /// Takes back the tasks whose earlier copy has ended.
    pub fn check_inherited(&mut self, site: &Site, tally: &mut Tally) -> Result<()> {
        if self.inherited.is_empty() || !self.next_check.passed() {
            return Ok(());
        }
        let Some(journal) = &mut self.journal else { return Ok(()) };
        self.next_check = Deadline::after(CHECK_EVERY);
        let claims = site.ledger.snapshot_of_claims(Timestamp::now())?.claims;
        let runs = |task: &Task| journal.last(task).is_some_and(|known| known.is_running(&claims));
        let (running, ended): (Vec<Task>, Vec<Task>) = self.inherited.drain(..).partition(runs);
        self.inherited = running;
        journal.catch_up()?;
        for task in ended.into_iter().rev() {
            self.pending.push_front(task);
        }
        if !self.inherited.is_empty() && !std::mem::replace(&mut self.has_told_of_inherited, true) {
            let jobs = self.inherited.len();
            tally.note(format_args!(
                "{jobs} of an earlier run's jobs are still running, and will be waited for"
            ));
        }
        Ok(())
    }
}
