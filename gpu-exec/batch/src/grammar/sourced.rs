//! A look into a file that set-up sources, since each later line will read it again.
//!
//! Such files are real scripts, and cannot be understood here. This finds only what is plain to see,
//! on a line that is not indented: a program that is run, a file that is removed or overwritten, or
//! a value that is new each time.

use super::job::{is_chore, is_test};
use super::set_up::redirections_to_files;
use super::syntax::{self, Part};
use anyhow::{Result, ensure};
use gpu_core::sys::file;
use gpu_exec::is_executable;
use gpu_exec::words::{commands, is_among, program};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

const LARGEST: usize = 1 << 20;
/// What follows these in a file is only for a shell with a prompt.
const TESTS_FOR_A_PROMPT: [&str; 2] = ["case $- in", "-z \"$PS1\""];

/// A name that has to be expanded finds no file here. It is checked once its line is due.
pub fn check_named(word: &[u8]) -> Result<()> {
    let words = shlex::bytes::split(word).unwrap_or_default();
    words.first().map_or(Ok(()), |name| check(Path::new(OsStr::from_bytes(name))))
}

pub fn check(path: &Path) -> Result<()> {
    if !path.is_file() {
        return Ok(());
    }
    let text = file::read_text(path, LARGEST).unwrap_or_default();
    let mut is_unfinished = false;
    for (line, number) in text.lines().zip(1..) {
        let first_word = line.split_whitespace().next().unwrap_or("#");
        if first_word.starts_with('#') {
            continue;
        }
        let closes = is_among(first_word.as_bytes(), "} done elif else esac fi");
        let is_outermost = line.starts_with(first_word) && !closes;
        // It is inside a block, a quote or a here-document, whose end cannot be told.
        if (is_outermost && is_unfinished) || TESTS_FOR_A_PROMPT.iter().any(|it| line.contains(it))
        {
            break;
        }
        let parts = syntax::parse(line.as_bytes());
        is_unfinished = line.ends_with('\\') || (parts.is_err() && !closes);
        if is_outermost {
            let place =
                format!("each line sources {} again, and its line {number}", path.display());
            check_line(&parts.unwrap_or_default(), &place)?;
        }
    }
    Ok(())
}

fn check_line(parts: &[Part], place: &str) -> Result<()> {
    ensure!(
        !parts.iter().any(makes_a_new_value),
        "{place} would give each another value; source it before gpu-exec, and export that"
    );
    ensure!(
        !parts.iter().any(runs_a_program),
        "{place} runs a program; source it before gpu-exec, or if it is a job, start its line \
         with `-- `"
    );
    // `[ -e x ] || cp y x` does so only once.
    let mut unguarded = parts.iter().take_while(|part| !is_test(&part.command));
    ensure!(
        !unguarded.any(destroys_a_file),
        "{place} could remove or overwrite what another has written; source it before gpu-exec"
    );
    Ok(())
}

fn destroys_a_file(Part { command, within, .. }: &Part) -> bool {
    let mut opened = redirections_to_files(command).into_iter().map(String::from_utf8_lossy);
    let overwrites = opened.any(|it| it.contains('>') && !it.contains(">>"));
    within.is_empty() && (overwrites || (command.runs("cp mv rm") && !command.has("-n")))
}

fn makes_a_new_value(part: &Part) -> bool {
    let mut inner = part.command.substitutions.iter().filter_map(|text| commands(text)).flatten();
    part.command.sets_up()
        && (inner.any(|command| command.is("date mktemp uuidgen"))
            || part.command.reads.iter().any(|name| is_among(name.as_bytes(), "$ RANDOM")))
}

fn runs_a_program(part: &Part) -> bool {
    let Some(name) = program(&part.command.words).map(OsStr::from_bytes) else { return false };
    let path = std::env::var_os("PATH").unwrap_or_default();
    let is_plain = part.within.is_empty() && part.follows.is_empty() && !part.command.sets_up();
    is_plain
        && !is_chore(std::slice::from_ref(part))
        && !part.command.is("command conda mesg module tty")
        && (name.as_bytes().contains(&b'/')
            || std::env::split_paths(&path).any(|it| is_executable(&it.join(name))))
}
