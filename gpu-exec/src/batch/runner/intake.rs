//! Taking in lines: from a file that has been checked, from a pipe, and from a followed file.

use super::Runner;
use crate::batch::follow::Change;
use crate::batch::lines::Line;
use crate::batch::tally::Failure;
use crate::batch::task::{Parsed, Task};
use gpu_core::Fingerprint;
use gpu_core::journal::LineState;
use std::collections::HashSet;

/// A line that takes the place of an earlier one has this added to the number in its ID.
const NEXT_EDITION: usize = 1_000_000;

/// What has been read of a followed file, which may be read again from the top.
#[derive(Default)]
pub struct Seen {
    /// The keys of its jobs, and the text of its bad lines.
    lines: HashSet<Fingerprint>,
    numbers: HashSet<usize>,
}

impl Runner {
    pub(super) fn read_file(&mut self, most_pending: usize) {
        while self.backlog.pending.len() < most_pending
            && let Some(lines) = self.input.next_stored()
        {
            // These lines were given their advice, and put on the roster, when they were checked.
            for line in lines {
                if let Ok(Parsed { task: Some(task), .. }) = self.parser.parse(line) {
                    self.input.jobs_stored -= 1;
                    self.number_if_new(task.key, task.line);
                    self.backlog.admit(task, &mut self.tally);
                }
            }
        }
    }

    pub(super) fn read_pipe(&mut self) {
        let lines = self.input.read().unwrap_or_else(|error| {
            self.tally.failures.push(Failure::to_start("the rest of the batch".into(), &error));
            Vec::new()
        });
        lines.into_iter().for_each(|line| self.admit(line));
        if self.input.fd().is_none()
            && let Some(advice) = self.parser.finish()
        {
            self.tally.outlet.warn(advice);
        }
    }

    pub(super) fn follow(&mut self) {
        let Some(follower) = &mut self.input.follower else { return };
        let Some(change) = follower.look() else { return };
        let file = follower.path.display().to_string();
        // The parser must have had all that comes before the new lines.
        self.read_file(usize::MAX);
        let bytes = match change {
            Change::Appended(bytes) => bytes,
            Change::Rewritten(bytes) => {
                self.tally.note(format_args!(
                    "{file} has been rewritten; its new lines will run, and none is withdrawn"
                ));
                self.parser = self.parser.fresh();
                self.input.rewind();
                bytes
            }
            Change::Unfinished => {
                return self
                    .tally
                    .note(format_args!("the last line of {file} waits for its newline"));
            }
            Change::Gone(why) => {
                self.input.follower = None;
                return self.tally.note(format_args!("no longer following {file}: {why:#}"));
            }
        };
        self.input.split(&bytes).into_iter().for_each(|line| self.admit(line));
    }

    /// Takes in a line that nothing has checked yet.
    fn admit(&mut self, line: Line) {
        let place = line.number;
        let text = line.text.as_ref().map_or_else(|_| Vec::new(), Vec::clone);
        match self.parser.parse(line) {
            Ok(Parsed { task, advice }) => {
                advice.inspect(|advice| self.tally.warn_once(advice));
                if let Some(task) = task {
                    self.admit_task(task);
                }
            }
            Err(error) => {
                let Some(number) = self.number_if_new(Fingerprint::of(&text), place) else {
                    return;
                };
                self.tally.outlet.warn(format_args!("{error:#}"));
                self.tally.failures.push(Failure::to_start(format!("line {place}"), &error));
                if let Some(roster) = &mut self.roster {
                    let names = &self.common.names;
                    roster.add(names.id.part(number), place, None, names.tag(None, place), &text);
                    roster.mark(names.id.part(number), LineState::Failed, 0, None);
                }
            }
        }
    }

    fn admit_task(&mut self, mut task: Task) {
        let Some(number) = self.number_if_new(task.key, task.line) else { return };
        task.number = number;
        if let Some(roster) = &mut self.roster {
            task.enrol(roster, &self.common.names);
        }
        self.backlog.admit(task, &mut self.tally);
    }

    /// Returns the number for a line's ID, or `None` if a followed file has had the line before.
    fn number_if_new(&mut self, key: Fingerprint, line: usize) -> Option<usize> {
        if self.input.follower.is_none() {
            return Some(line);
        }
        if !self.seen.lines.insert(key) {
            return None;
        }
        (line..).step_by(NEXT_EDITION).find(|number| self.seen.numbers.insert(*number))
    }
}
