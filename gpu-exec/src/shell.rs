//! The shell that runs a `--shell` command, or a line of a batch.

use crate::command::is_executable;
use gpu_core::config::Config;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

pub fn chosen(config: &Config) -> PathBuf {
    config.shell.clone().unwrap_or_else(default)
}

/// Returns the program and arguments that run `words` as one command line.
pub fn command(shell: &Path, words: &[OsString]) -> Vec<OsString> {
    let line = words.join(OsStr::new(" "));
    let mut command = vec![shell.into()];
    // Under ssh, bash reads ~/.bashrc even for `-c`, and that could reset the job's devices.
    if shell.ends_with("bash") {
        command.push("--norc".into());
    }
    command.push("-c".into());
    // Not every shell understands `--`, so it is only given where the line looks like an option.
    if matches!(line.as_encoded_bytes().first(), Some(b'-' | b'+')) {
        command.push("--".into());
    }
    command.push(line);
    command
}

/// Returns bash where it is installed, since people write their command lines in it.
pub fn default() -> PathBuf {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).filter(|folder| folder.is_absolute());
    folders
        .chain(["/bin".into()])
        .map(|folder| folder.join("bash"))
        .find(|bash| is_executable(bash))
        .unwrap_or_else(|| "/bin/sh".into())
}
