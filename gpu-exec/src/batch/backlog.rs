//! The tasks that are still to run, and what earlier runs have made of them.

use super::journal::Journal;
use super::tally::Tally;
use super::task::{Class, Task};
use anyhow::Result;
use gpu_core::Site;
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

    pub fn admit(&mut self, task: Task, tally: &mut Tally) {
        let last = self.journal.as_ref().and_then(|journal| journal.last(&task));
        match last.map(|known| known.status) {
            Some(None) => self.inherited.push(task),
            Some(Some(0)) if self.resume => tally.skipped += 1,
            _ => self.pending.push_back(task),
        }
    }

    /// Takes out the first task that is of none of these classes, and that no `wait` holds back.
    /// `under_way` is the earliest stage among the tasks that have been taken out and not ended.
    pub fn next_unlike(&mut self, classes: &[Class], under_way: Option<usize>) -> Option<Task> {
        let stages = self.pending.iter().chain(&self.inherited).map(|task| task.stage);
        let stage = stages.chain(under_way).min()?;
        let due = self.pending.iter().enumerate().filter(|(_, task)| task.stage == stage);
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
            match journal.last(&task).and_then(|known| known.status) {
                Some(0) if self.resume => tally.skipped += 1,
                _ => self.pending.push_front(task),
            }
        }
        if !self.inherited.is_empty() {
            tally.await_earlier_run(self.inherited.len());
        }
        Ok(())
    }
}
