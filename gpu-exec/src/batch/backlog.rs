//! The tasks that are still to run, and what earlier runs have made of them.

use super::inputs;
use super::journal::Journal;
use super::tally::Tally;
use super::task::{Class, Task};
use anyhow::Result;
use gpu_core::site::Site;
use gpu_core::sys::wait::Deadline;
use jiff::Timestamp;
use std::collections::VecDeque;
use std::time::Duration;

/// A line that asks for less may pass this many that must wait.
const LOOK_AHEAD: usize = 256;
const CHECK_EVERY: Duration = Duration::from_millis(500);

pub struct Backlog {
    pub journal: Option<Journal>,
    resume: bool,
    pub pending: VecDeque<Task>,
    /// Tasks that an earlier run started, and that may still be running.
    pub inherited: Vec<Task>,
    next_check: Deadline,
}

impl Backlog {
    pub fn new(journal: Option<Journal>, resume: bool) -> Self {
        Self {
            journal,
            resume,
            pending: VecDeque::new(),
            inherited: Vec::new(),
            next_check: Deadline::after(Duration::ZERO),
        }
    }

    pub fn len(&self) -> usize {
        self.pending.len() + self.inherited.len()
    }

    /// Returns whether the task will run though the journal says that it has succeeded.
    pub fn admit(&mut self, task: Task, tally: &mut Tally) -> bool {
        let last = self.journal.as_ref().and_then(|journal| journal.last(&task));
        let status = last.map(|known| known.status);
        if status == Some(None) {
            self.inherited.push(task);
        } else if !self.skip(&task, tally) {
            self.pending.push_back(task);
            return status == Some(Some(0));
        }
        false
    }

    /// Counts the task as done, if `--resume` allows that.
    fn skip(&self, task: &Task, tally: &mut Tally) -> bool {
        let last = self.journal.as_ref().and_then(|journal| journal.last(task));
        let Some(done) = last.filter(|last| self.resume && last.status == Some(0)) else {
            return false;
        };
        if let Some(change) = done.inputs.as_ref().and_then(|it| inputs::change(task, it)) {
            tally.warn_once(&format!(
                "running again what has succeeded, since {change} has changed"
            ));
            return false;
        }
        tally.skipped += 1;
        true
    }

    /// Takes out the first task that is of none of these classes, and that no other holds back.
    /// `under_way` has the tasks that have been taken out, and whether each has started.
    pub fn next_unlike(&mut self, classes: &[Class], under_way: &[(&Task, bool)]) -> Option<Task> {
        let pending = self.pending.iter().map(|task| (task, false));
        let inherited = self.inherited.iter().map(|task| (task, true));
        let mut stage = usize::MAX;
        let mut last_line = usize::MAX;
        for (task, has_started) in pending.chain(inherited).chain(under_way.iter().copied()) {
            stage = stage.min(task.stage);
            if task.holds_the_script(has_started) {
                last_line = last_line.min(task.line);
            }
        }
        let pending = self.pending.iter().enumerate();
        let due = pending.filter(|(_, task)| task.stage == stage && task.line <= last_line);
        let (position, _) =
            due.take(LOOK_AHEAD).find(|(_, task)| !classes.contains(&task.class))?;
        self.pending.remove(position)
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
            if !self.skip(&task, tally) {
                self.pending.push_front(task);
            }
        }
        if !self.inherited.is_empty() {
            tally.await_earlier_run(self.inherited.len());
        }
        Ok(())
    }
}
