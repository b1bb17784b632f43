//! The command as it was typed: its variables, its program, and what would keep it from running.

mod fault;

pub use fault::{CommandFault, WarnBeforeWaiting, check, warn_of_a_bad_script};

use crate::flags::JobFlags;
use crate::words::{self, split_name};
use anyhow::{Result, bail, ensure};
use nix::unistd::{AccessFlags, access};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Where execvp(3) looks when PATH is not set.
const DEFAULT_PATH: &str = "/bin:/usr/bin";

pub struct TypedCommand<'a> {
    /// These come from the leading `NAME=VALUE` words, as with env(1).
    pub variables: Vec<(&'a OsStr, &'a OsStr)>,
    /// The program and its arguments.
    pub words: &'a [OsString],
}

impl<'a> TypedCommand<'a> {
    pub fn of(words: &'a [OsString]) -> Self {
        let mut command = Self { variables: Vec::new(), words };
        while let Some((word, rest)) = command.words.split_first()
            && let Some(variable) = assignment(word)
            // A program's path can look like an assignment, as `lr=0.1/run.sh` does.
            && !command.find(word).is_some_and(|file| is_executable(&file))
        {
            command.variables.push(variable);
            command.words = rest;
        }
        command
    }

    fn variable(&self, name: &str) -> Option<&'a OsStr> {
        self.variables.iter().rev().find(|(known, _)| *known == name).map(|(_, value)| *value)
    }

    /// What to give execvpe(3), which would search our own PATH rather than the command's.
    pub fn file_to_execute(&self) -> Option<OsString> {
        let program = self.words.first()?;
        if self.variable("PATH").is_none() {
            return Some(program.clone());
        }
        self.find(program).map(OsString::from)
    }

    /// Returns the file that a program's name stands for. One that cannot be executed is returned
    /// only if there is no other.
    fn find(&self, program: &OsStr) -> Option<PathBuf> {
        if program.as_bytes().contains(&b'/') {
            // Behind a folder that we may not enter, the file may well be there.
            let may_exist = Path::new(program).try_exists().unwrap_or(true);
            return may_exist.then(|| program.into());
        }
        let path = self.variable("PATH").map(OsString::from).or_else(|| std::env::var_os("PATH"));
        let files: Vec<PathBuf> = std::env::split_paths(&path.unwrap_or(DEFAULT_PATH.into()))
            .map(|folder| Path::new(".").join(folder).join(program))
            .filter(|file| file.is_file())
            .collect();
        files.iter().find(|file| is_executable(file)).or(files.first()).cloned()
    }
}

fn assignment(word: &OsStr) -> Option<(&OsStr, &OsStr)> {
    let (name, rest) = split_name(word.as_bytes());
    let value = rest.strip_prefix(b"=")?;
    let is_name = name.starts_with(|first: char| !first.is_ascii_digit());
    is_name.then(|| (OsStr::from_bytes(&word.as_bytes()[..name.len()]), OsStr::from_bytes(value)))
}

pub fn is_executable(file: &Path) -> bool {
    file.is_file() && access(file, AccessFlags::X_OK).is_ok()
}

/// Refuses words that no wait could make into a command that runs on its claim.
pub fn check_words(flags: &JobFlags, vendor: &gpu_core::vendor::Vendor) -> Result<()> {
    let choosing = vendor.choosing_variables();
    let line = flags.command.join(OsStr::new(" "));
    let mut names = Vec::new();
    let words = if flags.shell {
        let commands = words::commands(line.as_bytes()).unwrap_or_default();
        commands.into_iter().next().unwrap_or_default().words
    } else {
        let command = TypedCommand::of(&flags.command);
        ensure!(!command.words.is_empty(), "no command after the variables; add one");
        names.extend(command.variables.iter().map(|(name, _)| name.to_string_lossy().into_owned()));
        command.words.iter().map(|word| word.as_bytes()).collect()
    };
    names.extend(
        words::device_choices(&words, &choosing).into_iter().filter_map(words::assigned_by),
    );
    if let Some(name) = names.iter().find(|name| choosing.contains(&name.as_str())) {
        bail!(
            "setting {name} would take the job off the GPUs that it claims; choose them with -d LIST"
        );
    }
    Ok(())
}
