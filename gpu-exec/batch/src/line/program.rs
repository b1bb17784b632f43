//! What a line's shell is given: the set-up above the line, the line, and checks around both.
//!
//! The text goes in variables, since `ps` would show an argument to everybody, and a batch may hold
//! secrets. The shell reports back by appending lines to a file in memory:
//!
//! - `sourced PATH` before it reads a file, so that `--resume` can tell when that has changed;
//! - `failed STATUS` from a part of a pipe that is not its last. Unlike `pipefail`, that leaves the
//!   line to take the course that it would in bash, and can overlook SIGPIPE. It is
//!   `crashed STATUS` if it is also to stop a script under `set -e`;
//! - `end` once it has come to the end of the line. Bash would have gone on to the next, so a script
//!   stops where this is missing, whether by `set -e`, `|| exit` or a signal.

use crate::grammar::syntax::{self, Block};
use crate::grammar::{job, set_up};
use crate::line::set_up::Step;
use crate::read::lines::LONGEST_LINE;
use anyhow::{Result, ensure};
use gpu_core::model::Inventory;
use gpu_core::sys::file;
use gpu_core::vendor::{Spelling, Vendor};
use gpu_exec::shell;
use gpu_exec::words::{commands, place_of};
use nix::fcntl::{FcntlArg, fcntl};
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::rc::Rc;

/// Linux takes a variable of 128 KiB, which leaves room for what is added here.
const LONGEST_SET_UP: usize = LONGEST_LINE - 1024;
/// This is roughly what the check after a step adds to it.
const CHECK_LENGTH: usize = 48;
const MOST_NUMBERED: usize = 20_000;
pub(super) const FUNCTIONS: &str = include_str!("functions.sh");
pub(super) const RUN: &str = "eval \"$GPU_EXEC_FUNCTIONS\"; \
    eval \"unset GPU_EXEC_FUNCTIONS GPU_EXEC_SET_UP GPU_EXEC_LINE; $GPU_EXEC_SET_UP$GPU_EXEC_LINE\"";
/// Shells leave the descriptors below this to their scripts.
const LOWEST_DESCRIPTOR: RawFd = 10;
/// The shell changes these by itself.
const SHELLS_OWN: &str = "BASH[A-Z_0-9]*|COLUMNS|EPOCH[A-Z]*|FUNCNAME|LINENO|LINES|OPTARG|OPTIND|\
                          PIPESTATUS|S?RANDOM|REPLY|SECONDS|_|gpu_exec_[a-z]*";

pub struct Program {
    pub set_up: Rc<[Rc<Step>]>,
    pub line: usize,
    pub text: Vec<u8>,
    pub reach: Reach,
}

/// What becomes of a change that the line makes to its shell.
pub enum Reach {
    /// No later line depends on this one's shell.
    Nobody,
    /// It runs in `( )`, so that not even `exit` touches the script.
    Enclosed,
    /// In bash, later lines would inherit a change, as by a function from a sourced file. So the
    /// line fails if it changes more than these variables, which no later line may use.
    LaterLines(Vec<String>),
}

/// The file to which a line's shell reports.
pub struct Notes {
    file: File,
    /// The shell inherits this copy.
    descriptor: RawFd,
    /// Where it finds the checksums of `sources`, which it inherits too.
    pub(super) checksums: String,
}

impl Notes {
    pub fn new(checksums: &File) -> Result<Self> {
        let file = file::in_memory("gpuutils")?;
        let descriptor = fcntl(&file, FcntlArg::F_DUPFD(LOWEST_DESCRIPTOR))?;
        let checksums = fcntl(checksums, FcntlArg::F_DUPFD(LOWEST_DESCRIPTOR))?;
        Ok(Self { file, descriptor, checksums: format!("/proc/self/fd/{checksums}") })
    }

    /// Returns the files that the shell has sourced, and whether it came to the end of its line.
    pub fn read(&self) -> (BTreeSet<String>, bool) {
        let bytes = file::read_capped(&self.file, 1 << 20).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        (sourced_in(&text), text.lines().any(|line| line == "end"))
    }
}

pub(super) fn sourced_in(notes: &str) -> BTreeSet<String> {
    notes.lines().filter_map(|line| line.strip_prefix("sourced ")).map(Into::into).collect()
}

impl Program {
    pub fn check_length(&self) -> Result<()> {
        let length: usize = self.set_up.iter().map(|step| step.text.len() + CHECK_LENGTH).sum();
        ensure!(
            length <= LONGEST_SET_UP,
            "the set-up above it comes to more than {} KiB; move that to a file and source it",
            LONGEST_SET_UP >> 10
        );
        Ok(())
    }

    /// Returns the words of the command, which start with the variables that hold its text.
    pub fn command(
        &self,
        shell: &Path,
        vendor: &Vendor,
        notes: &Notes,
        batch_file: &Path,
    ) -> Vec<OsString> {
        let mut script = b"GPU_EXEC_SET_UP=".to_vec();
        let mut reached = 1;
        for step in self.set_up.iter() {
            go_to_line(&mut script, &mut reached, step.line);
            // Joining these with `||` would switch `set -e` off inside a sourced file.
            script.extend(with_reports(&step.text));
            script.extend(
                format!("; {{ gpu_exec_check \"$?\" {}; }} 3>&2 2>/dev/null; ", step.line).bytes(),
            );
        }
        if let Some(step) = self.set_up.iter().rfind(|step| changes_folder(&step.text)) {
            script.extend(
                format!("{{ gpu_exec_entered {}; }} 3>&2 2>/dev/null; ", step.line).bytes(),
            );
        }
        // What the line itself sources is its own affair.
        script.extend(b"{ unset gpu_exec_sums; } 2>/dev/null; ");
        go_to_line(&mut script, &mut reached, self.line);
        let (before, after) = match self.reach {
            Reach::Nobody => ("", ""),
            Reach::Enclosed => ("( ", "\n)"),
            Reach::LaterLines(_) => ("{ gpu_exec_before=$(gpu_exec_state); } 2>/dev/null; ", ""),
        };
        let mut line = format!("GPU_EXEC_LINE={before}").into_bytes();
        line.extend(with_reports(&self.text));
        line.extend(format!("{after}\n{{ gpu_exec_end \"$?\"; }} 3>&2 2>/dev/null").bytes());

        let functions = format!("GPU_EXEC_FUNCTIONS={}", self.functions(vendor, notes));
        let mut words =
            vec![functions.into(), OsString::from_vec(script), OsString::from_vec(line)];
        words.extend(shell::command(shell, &[RUN.into()]));
        // This is `$0`.
        words.push(batch_file.into());
        words
    }

    fn functions(&self, vendor: &Vendor, notes: &Notes) -> String {
        // Set-up must not take a job off its claim, even from a sourced file.
        let guarded = vendor.variables(&[], &Inventory::default(), Spelling::Safest);
        let mut save = format!(
            "gpu_exec_notes=/proc/self/fd/{} gpu_exec_sums={}",
            notes.descriptor, notes.checksums
        );
        let mut restore = String::new();
        for (name, _) in &guarded.set {
            save += &format!(" gpu_exec_{name}=${name}");
            restore += &format!("export {name}=\"$gpu_exec_{name}\"; ");
        }
        for name in &guarded.unset {
            restore += &format!("unset {name}; ");
        }
        let mut ignored = vec![SHELLS_OWN];
        if let Reach::LaterLines(names) = &self.reach {
            ignored.extend(names.iter().map(String::as_str));
        }
        let ignored = ignored.join("|");
        format!("{save} gpu_exec_restore='{restore}' gpu_exec_ignored='{ignored}'\n{FUNCTIONS}")
    }
}

fn changes_folder(step: &[u8]) -> bool {
    commands(step).is_some_and(|all| all.iter().any(|command| command.is("cd popd pushd")))
}

/// Adds newlines, so that the shell's own messages have the file's line numbers.
fn go_to_line(script: &mut Vec<u8>, reached: &mut usize, line: usize) {
    while *reached < line.min(MOST_NUMBERED) {
        script.push(b'\n');
        *reached += 1;
    }
}

/// Has the text report each file that it sources, and each early part of a pipe that fails.
fn with_reports(text: &[u8]) -> Vec<u8> {
    let command = set_up::function(text).map_or(text, |(body, _)| body);
    let parts = syntax::parse(command).unwrap_or_default();
    // A line that ends in `|| true` has said that no failure matters.
    let forgives =
        parts.last().is_some_and(|last| last.follows == "||" && last.command.is(": true"));
    // `set -e` would not stop at a failure that the line tests for, or at one of `ls | wc -l`.
    let is_tested =
        parts.iter().any(|part| part.follows == "||" || part.within.contains(&Block::If));
    let kind = if is_tested || job::is_chore(&parts) { "failed" } else { "crashed" };
    let mut insertions: Vec<(usize, Vec<u8>)> = Vec::new();
    for part in &parts {
        let mut openings = Vec::new();
        if part.command.operator.starts_with('|') && part.command.operator != "||" && !forgives {
            openings.push(
                format!(
                    " {{ {{ trap '{{ gpu_exec_part {kind}; }} 2>/dev/null' EXIT; }} 2>/dev/null; "
                )
                .into_bytes(),
            );
        }
        if let [b"source" | b".", file, ..] = part.command.words[..]
            && !file.starts_with(b"<(")
        {
            openings.push([b" { gpu_exec_source ", file, b"; "].concat());
        }
        for opening in openings {
            insertions.push((part.start, opening));
            insertions.push((part.command.span.end, b"; }".to_vec()));
        }
    }
    insertions.sort_by_key(|(at, _)| *at);
    let offset = place_of(command, text).start;
    let mut reporting = text.to_vec();
    for (at, insertion) in insertions.into_iter().rev() {
        reporting.splice(offset + at..offset + at, insertion);
    }
    reporting
}
