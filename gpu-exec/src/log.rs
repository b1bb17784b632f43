//! The files that keep a job's output.

use crate::args::Args;
use anyhow::{Context, Result, anyhow};
use gpu_core::sys::text::{join, printable};
use gpu_core::sys::{file, host_name};
use gpu_core::{Claim, ClaimId};
use jiff::Timestamp;
use nix::unistd::{dup2_stderr, dup2_stdout};
use std::fs::{DirBuilder, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

/// A single command's `ID.out` and `ID.err`.
pub struct JobLog {
    /// The path of both files, without its extension.
    stem: PathBuf,
    stdout: File,
    pub stderr: File,
}

/// Makes the folder for a detached job that names none. A log shows the command's arguments, so
/// the folder is private.
pub fn default_folder() -> Result<PathBuf> {
    let chosen = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from);
    let usual = || Some(std::env::home_dir()?.join(".local/state"));
    let state = chosen.filter(|path| path.is_absolute()).or_else(usual);
    let folder =
        state.context("you have no home folder for the log; give --log-dir DIR")?.join("gpuutils");
    let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
    made.map_err(|error| anyhow!("cannot make {}: {error}; give --log-dir DIR", folder.display()))?;
    Ok(folder)
}

/// The line that starts each run's stderr in a log: what ran, where and when. Stdout gets none,
/// since programs read that.
pub fn heading(claim: &Claim, command: &str) -> String {
    let folder = std::env::current_dir().unwrap_or_default();
    let line = format!(
        "gpu-exec: {:.0}: job {} on {} GPU {} in {}: {command}",
        Timestamp::now(),
        claim.id,
        host_name(),
        claim.indices(),
        folder.display()
    );
    printable(&line).into_owned()
}

/// The command as one would type it.
pub fn command_line(args: &Args) -> String {
    let words = args.command.iter().map(|word| word.to_string_lossy());
    if args.shell {
        return join(words, " ");
    }
    join(words.map(|word| shlex::try_quote(&word).unwrap_or_default().into_owned()), " ")
}

impl JobLog {
    pub fn create(folder: &Path, id: &ClaimId) -> Result<Self> {
        let create = || {
            std::fs::create_dir_all(folder)?;
            let stem = std::path::absolute(folder)?.join(id.as_str());
            let mut options = File::options();
            options.read(true).append(true).create_new(true);
            let stdout = options.open(stem.with_extension("out"))?;
            io::Result::Ok(Self { stdout, stderr: options.open(stem.with_extension("err"))?, stem })
        };
        create().map_err(|error| {
            anyhow!("cannot write in {}: {error}; choose another --log-dir", folder.display())
        })
    }

    pub fn stdout_path(&self) -> PathBuf {
        self.stem.with_extension("out")
    }

    pub fn describe(&self) -> String {
        format!("{} and .err", self.stdout_path().display())
    }

    pub fn begin_run(&self, claim: &Claim, command: &str) -> Result<()> {
        let written = file::append_line(&self.stderr, heading(claim, command).as_bytes());
        written.with_context(|| format!("cannot write {}.err", self.stem.display()))
    }

    /// Makes the files our stdout and stderr until the result is dropped, for a command to inherit.
    pub fn redirect_for_now(&self) -> Result<Redirected> {
        let stdout = io::stdout().as_fd().try_clone_to_owned()?;
        let earlier = Redirected { stdout, stderr: io::stderr().as_fd().try_clone_to_owned()? };
        dup2_stdout(&self.stdout)?;
        dup2_stderr(&self.stderr)?;
        Ok(earlier)
    }

    pub fn remove(self) {
        for extension in ["out", "err"] {
            let _ = std::fs::remove_file(self.stem.with_extension(extension));
        }
    }
}

/// The streams to go back to.
pub struct Redirected {
    stdout: OwnedFd,
    stderr: OwnedFd,
}

impl Drop for Redirected {
    fn drop(&mut self) {
        let _ = dup2_stdout(&self.stdout).and_then(|()| dup2_stderr(&self.stderr));
    }
}
