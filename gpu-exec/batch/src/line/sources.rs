//! Keeping track of the files that set-up sources, under whatever name.
//!
//! Bash would have read such a file once, where here each line reads it again. So all lines share a
//! file in memory, to which the first shell that sources a path appends that path and its checksum.
//! A shell that finds another checksum does not run its line. A file could be edited while the first
//! line waits, so before that a rehearsal of the set-up notes the files that it can name.
//! The folder that set-up ends in is checked in the same way, by its real path.

use super::program::{FUNCTIONS, Notes, Program, RUN, sourced_in};
use crate::grammar::{set_up, sourced, syntax};
use anyhow::Result;
use gpu_exec::shell;
use std::ffi::OsString;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::process::Command;

/// Fails if a file that has been noted so far is not fit to be sourced again and again.
pub fn check(checksums: &File) -> Result<()> {
    // Opening it anew leaves alone the offset that other lines share.
    let noted = std::fs::read(format!("/proc/self/fd/{}", checksums.as_raw_fd()))?;
    let paths = sourced_in(&String::from_utf8_lossy(&noted));
    paths.iter().try_for_each(|path| sourced::check(path.as_ref()))
}

pub fn rehearse(program: &Program, shell: &Path, notes: &Notes, batch_file: &Path) {
    let steps: Vec<_> = program.set_up.iter().map(|step| rehearsed(&step.text)).collect();
    let script = steps.join(&b" || exit\n"[..]);
    if !String::from_utf8_lossy(&script).contains("gpu_exec_source") {
        return;
    }
    // `conda info` is slow, and what it names is no file of the user's.
    let functions = format!(
        "gpu_exec_notes=/dev/null gpu_exec_sums={}; conda() {{ :; }}\n{FUNCTIONS}",
        notes.checksums
    );
    let words = shell::command(shell, &[RUN.into()]);
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).arg(batch_file).env("GPU_EXEC_FUNCTIONS", functions);
    command.env("GPU_EXEC_SET_UP", OsString::from_vec(script)).env_remove("BASH_ENV");
    // Whatever goes wrong in it will go wrong again in the line's own shell, which says so.
    let _ = command.output();
}

/// A step that still changes its folder and variables, but only names the files that it sources.
/// What those would have set is missing, so from then on an unset variable ends the rehearsal.
fn rehearsed(step: &[u8]) -> Vec<u8> {
    let mut text = step.to_vec();
    let parts = if set_up::function(step).is_some() { None } else { syntax::parse(step).ok() };
    for syntax::Part { command, start, .. } in parts.iter().flatten().rev() {
        let instead = match command.words[..] {
            [b"source" | b".", file, ..] if !file.starts_with(b"<(") => {
                [b" gpu_exec_source ", file, b" && set -u"].concat()
            }
            _ if command.is(". conda deactivate eval mamba micromamba module source") => {
                b" set -u".into()
            }
            _ => continue,
        };
        text.splice(*start..command.span.end, instead);
    }
    text
}
