//! The set-up that stands above a line, and that the line's shell runs again.
//!
//! An assignment is dropped once a later one has replaced it and no remaining step reads it. After
//! `LR=1`, `train`, `LR=2`, the set-up is only `LR=2`. So a sweep of any length fits in a command
//! line, and a job keeps its key in the journal when another setting is put in above it. Journals
//! store a hash of the steps that remain, so which ones are dropped must never change.

use gpu_core::model::Fingerprint;
use gpu_exec::words::{commands, is_in_name, split_name};
use std::collections::BTreeSet;
use std::rc::Rc;

/// A part of a set-up line that succeeds or fails as one, such as `cd a || cd b`.
pub struct Step {
    pub line: usize,
    pub text: Vec<u8>,
    /// `None` for a step that could read or do anything.
    assignments: Option<Assignments>,
}

/// A command such as `A=1 B=$C` or `export A=1`, which has no other effect and cannot fail.
struct Assignments {
    sets: BTreeSet<String>,
    /// This may have more names than are really read.
    reads: BTreeSet<String>,
    exports: bool,
}

#[derive(Default)]
pub struct SetUp {
    steps: Vec<Rc<Step>>,
    /// The lines between two set-up lines share this.
    remaining: Option<Rc<[Rc<Step>]>>,
}

impl SetUp {
    pub fn add(&mut self, line: usize, text: &[u8]) {
        self.steps.push(Rc::new(Step { line, text: text.into(), assignments: assignments(text) }));
        self.remaining = None;
    }

    pub fn ends_with(&self, text: &[u8]) -> bool {
        self.steps.last().is_some_and(|step| step.text == text)
    }

    /// Returns what the next job has to run first.
    pub fn steps(&mut self) -> Rc<[Rc<Step>]> {
        if self.remaining.is_none() {
            self.drop_replaced_assignments();
        }
        Rc::clone(self.remaining.get_or_insert_with(|| self.steps[..].into()))
    }

    /// This depends on the steps alone, and not on the lines where they stand.
    pub fn key(&mut self) -> Option<Fingerprint> {
        let steps = self.steps();
        let texts: Vec<&[u8]> = steps.iter().map(|step| &step.text[..]).collect();
        (!texts.is_empty()).then(|| Fingerprint::of(&texts.join(&b'\n')))
    }

    /// Goes through the steps backwards, with the variables that are set again before any use.
    fn drop_replaced_assignments(&mut self) {
        let (mut replaced, mut exported) = (BTreeSet::new(), BTreeSet::new());
        self.steps.reverse();
        self.steps.retain(|step| {
            let Some(Assignments { sets, reads, exports }) = &step.assignments else {
                replaced.clear();
                exported.clear();
                return true;
            };
            if sets.is_subset(&replaced) && (!exports || sets.is_subset(&exported)) {
                return false;
            }
            replaced.extend(sets.iter().cloned());
            replaced.retain(|name| !reads.contains(name));
            if *exports {
                exported.extend(sets.iter().cloned());
            }
            true
        });
        self.steps.reverse();
    }
}

fn assignments(text: &[u8]) -> Option<Assignments> {
    let [command] = &commands(text)?[..] else { return None };
    let exports = command.is("export");
    let mut found = Assignments { sets: BTreeSet::new(), reads: BTreeSet::new(), exports };
    for word in &command.words[usize::from(exports)..] {
        let (name, rest) = split_name(word);
        let value = rest.strip_prefix(b"=")?;
        // Commands, arithmetic, `${A?}`, `${!A}`, `${A=1}` and `~` reach beyond the word.
        let special: &[u8] = if value.contains(&b'{') { b"`([~?!=" } else { b"`([~" };
        if value.iter().any(|byte| special.contains(byte)) {
            return None;
        }
        found.sets.insert(name);
        if value.contains(&b'$') {
            let names = value.split(|byte| !is_in_name(byte));
            found.reads.extend(names.map(|name| String::from_utf8_lossy(name).into()));
        }
    }
    Some(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn remaining(steps: &str) -> String {
        let mut set_up = SetUp::default();
        for step in steps.split("; ") {
            set_up.add(1, step.as_bytes());
        }
        let texts: Vec<_> = set_up.steps().iter().map(|step| step.text.clone()).collect();
        String::from_utf8(texts.join(&b"; "[..])).unwrap()
    }

    #[test]
    fn an_assignment_that_has_been_replaced_is_dropped() {
        assert_eq!(remaining("cd x; A=1; B=o/$A; A=2; B=o/$A"), "cd x; A=2; B=o/$A");
        assert_eq!(remaining("export A=1 B=1; export A=2; export B=2"), "export A=2; export B=2");
        assert_eq!(remaining("export A=1; A=2; A=3"), "export A=1; A=3");
    }

    #[test]
    fn an_assignment_that_may_still_matter_stays() {
        for steps in [
            "A=1; B=${A}x; A=2",
            "A=1; A=$A:2",
            "A=1; A+=2",
            "A=1 B=1; A=2",
            "A=1; . env.sh; A=2",
            "A=1; B=$(printenv A); A=2",
            "A=$(mkdir x); A=2",
            "A=${B:=1}; A=2",
            "A=1; B=$((A + 1)); A=2",
            "A=1 && cd x; A=2",
            "HOME=a; B=~; HOME=b",
        ] {
            assert_eq!(remaining(steps), steps);
        }
    }
}
