//! Taking in lines: from a file that has been checked, from a pipe, and from a followed file.

use super::Runner;
use crate::batch::follow::Change;
use crate::batch::lines::Line;
use crate::batch::tally::Failure;
use crate::batch::task::Task;
use gpu_core::batch_log::LineState;
use gpu_core::model::Fingerprint;
use std::collections::HashSet;

/// A line that takes the place of an earlier one has this added to the number in its ID.
const NEXT_EDITION: usize = 1_000_000;

/// What has been read of a followed file, which may be read again from the top.
#[derive(Default)]
pub struct Seen {
    keys: HashSet<Fingerprint>,
    numbers: HashSet<usize>,
}

impl Runner {
    pub(super) fn read_file(&mut self, most_pending: usize) {
        while self.backlog.pending.len() < most_pending
            && let Some(lines) = self.input.next_stored()
        {
            // These lines were put on the roster when they were checked.
            for line in lines {
                if let Ok(Some(task)) = self.parser.parse(line) {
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
        self.admit(lines);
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
            Change::Gone(why, unfinished) => {
                self.tally.note(format_args!("no longer following {file}: {why:#}"));
                let mut lines = self.input.split(&unfinished);
                lines.extend(self.input.close());
                return self.admit(lines);
            }
        };
        let lines = self.input.split(&bytes);
        self.admit(lines);
    }

    /// Takes in lines that nothing has checked yet.
    fn admit(&mut self, lines: Vec<Line>) {
        for line in lines {
            let place = line.number;
            let text = line.text.as_ref().map_or_else(|_| Vec::new(), Vec::clone);
            match self.parser.parse(line) {
                Ok(Some(task)) => self.admit_task(task),
                Ok(None) => {}
                Err(error) => {
                    let number = self.number_if_new(Fingerprint::of(&text), place).unwrap_or(place);
                    if let Some(roster) = &mut self.roster {
                        let names = &self.common.names;
                        let id = names.id.part(number);
                        roster.add(id.clone(), place, None, names.tag(None, place), &text);
                        roster.mark(id, LineState::Failed, 0, None);
                    }
                    return self.refuse(format!("line {place}"), &error);
                }
            }
        }
        if !self.input.is_open_ended() {
            match self.parser.finish() {
                Ok(notes) => notes.into_iter().for_each(|note| self.tally.note(note)),
                Err(error) => self.refuse("the end of the batch".into(), &error),
            }
        }
    }

    /// Ends the input at a bad line, since those below it may count on it.
    fn refuse(&mut self, what: String, error: &anyhow::Error) {
        self.input.close();
        self.is_refused = true;
        self.tally.outlet.warn(format_args!("reading no further: {error:#}"));
        self.tally.failures.push(Failure::to_start(what, error));
    }

    fn admit_task(&mut self, mut task: Task) {
        let Some(number) = self.number_if_new(task.key, task.line) else { return };
        task.number = number;
        if let Some(roster) = &mut self.roster {
            self.common.names.enrol(&task, roster);
        }
        self.backlog.admit(task, &mut self.tally);
    }

    /// Returns the number for a line's ID, or `None` if a followed file has had the line before.
    fn number_if_new(&mut self, key: Fingerprint, line: usize) -> Option<usize> {
        if !self.input.was_followed {
            return Some(line);
        }
        if !self.seen.keys.insert(key) {
            return None;
        }
        (line..).step_by(NEXT_EDITION).find(|number| self.seen.numbers.insert(*number))
    }
}
