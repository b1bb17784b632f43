//! The set-up lines of a batch, which every later line runs again in its own shell.
//!
//! A script has one shell, so `cd runs` or `LR=0.1` holds for the lines below it. In a batch each
//! line has a shell of its own. So set-up is collected here as steps, and a later line's shell runs
//! those before its command. A check follows each step. It ends the shell if the step has failed,
//! and undoes any change to the variables that keep the job on its claim.
//!
//! An assignment is dropped once a later one has replaced it and no remaining step reads it. After
//! `LR=1`, `train`, `LR=2`, the set-up is only `LR=2`. So a sweep of any length fits in a command
//! line, and a job keeps its key in the journal when another setting is put in above it.

use super::lines::LONGEST_LINE;
use super::variables::PlainAssignments;
use crate::shell::Prelude;
use crate::status::OUR_FAILURE;
use anyhow::{Result, ensure};
use gpu_core::{Fingerprint, Inventory, Spelling, Variables, Vendor};
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

/// Linux takes an argument of 128 KiB. The line has half of that, less what is added to it.
const LONGEST_SET_UP: usize = LONGEST_LINE - 1024;

/// A part of a set-up line that succeeds or fails as one, such as `cd a || cd b`.
struct Step {
    line: usize,
    text: Vec<u8>,
    /// `None` for a step that could read or do anything.
    assignments: Option<PlainAssignments>,
}

/// The set-up as it stands at one place in the batch.
#[derive(Clone)]
pub struct Prepared {
    pub prelude: Rc<Prelude>,
    /// This depends on the steps alone, and not on the lines where they stand.
    pub key: Fingerprint,
}

pub struct SetUp {
    batch_file: PathBuf,
    /// The variables that a job is given or denied in order to keep it on its claim.
    guarded: Variables,
    steps: Vec<Step>,
    /// The lines between two set-up lines share this.
    prepared: Option<Prepared>,
}

impl SetUp {
    pub fn new(batch_file: &Path, vendor: &Vendor) -> Self {
        let guarded = vendor.variables(&[], &Inventory::default(), Spelling::Safest);
        Self { batch_file: batch_file.into(), guarded, steps: Vec::new(), prepared: None }
    }

    pub fn add(&mut self, line: usize, step: &[u8]) {
        self.steps.push(Step { line, text: step.into(), assignments: PlainAssignments::of(step) });
        self.prepared = None;
    }

    /// Returns what the next job has to run first, or `None` if there has been no set-up.
    pub fn prepare(&mut self) -> Result<Option<Prepared>> {
        if self.prepared.is_none() && !self.steps.is_empty() {
            self.drop_replaced_assignments();
            let texts: Vec<&[u8]> = self.steps.iter().map(|step| &step.text[..]).collect();
            let key = Fingerprint::of(&texts.join(&b'\n'));
            self.prepared = Some(Prepared { prelude: Rc::new(self.prelude()?), key });
        }
        Ok(self.prepared.clone())
    }

    /// Goes through the steps backwards, with the variables that are set again before any use.
    fn drop_replaced_assignments(&mut self) {
        let (mut replaced, mut exported) = (BTreeSet::new(), BTreeSet::new());
        self.steps.reverse();
        self.steps.retain(|step| {
            let Some(PlainAssignments { sets, reads, exports }) = &step.assignments else {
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

    fn prelude(&self) -> Result<Prelude> {
        let (mut save, mut restore) = (String::new(), String::new());
        for (name, _) in &self.guarded.set {
            save += &format!("gpu_exec_{name}=${name}; ");
            restore += &format!("export {name}=\"$gpu_exec_{name}\"; ");
        }
        for name in &self.guarded.unset {
            restore += &format!("unset {name}; ");
        }
        let mut script = format!(
            "{save}gpu_exec_check() {{ [ \"$1\" = 0 ] || \
             {{ echo \"gpu-exec: not run, since the set-up on line $2 failed\" >&2; \
             exit {OUR_FAILURE}; }}; {restore}}}\n"
        )
        .into_bytes();
        for Step { line, text, .. } in &self.steps {
            // Joining these with `||` would switch `set -e` off inside a sourced file.
            script.extend(text);
            script.extend(format!("; gpu_exec_check \"$?\" {line}\n").bytes());
        }
        ensure!(
            script.len() <= LONGEST_SET_UP,
            "the set-up above it comes to more than {} KiB; move that to a file and source it, \
             or start each line with its own set-up and `&&`",
            LONGEST_SET_UP >> 10
        );
        // The shell also puts `$0` in its messages, with line numbers that are not the file's.
        // So it is given the file's name only for set-up such as `cd "$(dirname "$0")"`.
        let text = String::from_utf8_lossy(&script);
        let wants_name = text.contains("$0") || text.contains("${0");
        let script_name = wants_name.then(|| self.batch_file.clone());
        Ok(Prelude { script: OsString::from_vec(script), script_name })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn remaining(steps: &str) -> String {
        let mut set_up = SetUp::new("jobs".as_ref(), &Vendor::default());
        for step in steps.split("; ") {
            set_up.add(1, step.as_bytes());
        }
        set_up.prepare().unwrap();
        let texts: Vec<_> = set_up.steps.iter().map(|step| step.text.clone()).collect();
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
