//! A look into a file that set-up sources, since each later line will read it again.
//!
//! Such files are real scripts, and cannot be understood here. This finds only what is plain to see,
//! on a line that is not indented: a program that is run, or a value that is new each time.

use super::job::is_chore;
use super::syntax::{self, Part};
use anyhow::{Result, ensure};
use gpu_core::sys::file;
use gpu_exec::is_executable;
use gpu_exec::words::{commands, is_among, program};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

const LARGEST: usize = 1 << 20;

/// `word` names the file. One that has to be expanded, or is not there yet, goes unchecked.
pub fn check(word: &[u8]) -> Result<()> {
    let words = shlex::bytes::split(word).unwrap_or_default();
    let Some(path) = words.first().map(|it| Path::new(OsStr::from_bytes(it))) else {
        return Ok(());
    };
    let text = if path.is_file() {
        file::read_text(path, LARGEST).unwrap_or_default()
    } else {
        String::new()
    };
    for (line, number) in text.lines().zip(1..).filter(|(line, _)| !line.starts_with([' ', '\t'])) {
        let parts = syntax::parse(line.as_bytes()).unwrap_or_default();
        let place =
            format!("each later line sources {} again, and its line {number}", path.display());
        ensure!(
            !parts.iter().any(makes_a_new_value),
            "{place} would give each another value; source it before gpu-exec, and export that"
        );
        ensure!(
            !parts.iter().any(runs_a_program),
            "{place} runs a program; if the file is a job, start this line with `-- `"
        );
    }
    Ok(())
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
        && !part.command.is("command conda module")
        && (name.as_bytes().contains(&b'/')
            || std::env::split_paths(&path).any(|it| is_executable(&it.join(name))))
}
