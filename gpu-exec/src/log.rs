//! The files that keep a job's output.

use crate::flags::JobFlags;
use crate::words;
use anyhow::{Context, Result, anyhow};
use gpu_core::jobs::End;
use gpu_core::model::{Claim, ClaimId};
use gpu_core::remote;
use gpu_core::sys::text::{join, printable};
use gpu_core::sys::{file, host_name, new_id};
use jiff::Timestamp;
use std::cell::Cell;
use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

/// A single command's `ID.out` and `ID.err`.
pub struct JobLog {
    /// The path of both files, without its extension.
    stem: PathBuf,
    /// The same until the job is known to be this host's. Other hosts may have the same folder.
    provisional: Cell<Option<PathBuf>>,
    pub stdout: File,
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
pub fn heading(claim: &Claim, command: &[u8]) -> String {
    let id = &claim.id;
    let folder = std::env::current_dir().unwrap_or_default();
    let gpus = if claim.is_deviceless() { "".into() } else { format!(" GPU {}", claim.indices()) };
    let line = format!(
        "gpu-exec: {:.0}: job {id} on {}{gpus} in {}: {}",
        Timestamp::now(),
        host_name(),
        folder.display(),
        String::from_utf8_lossy(&without_values(command))
    );
    printable(&line).into_owned()
}

/// Writes the line that ends each run's stderr in a log. On a full disk it is left out.
pub fn end_run(stderr: &File, id: &ClaimId, end: &End) {
    let line = format!("gpu-exec: {:.0}: job {id} {}", Timestamp::now(), end.describe());
    let _ = file::append_line(stderr, printable(&line).as_bytes());
}

pub fn is_end_of_run(line: &str) -> bool {
    line.starts_with("gpu-exec: ") && line.contains(" has ended with status ")
}

/// Variables are how people keep secrets out of `ps`, so they stay out of logs too.
fn without_values(line: &[u8]) -> Vec<u8> {
    let mut shown = line.to_vec();
    for command in words::commands(line).unwrap_or_default().iter().rev() {
        let keywords = command.words.iter().take_while(|it| words::is_keyword(it)).count();
        for word in words::assignments(&command.words[keywords..]).iter().rev() {
            let name = words::assigned_by(word).unwrap_or_default();
            shown.splice(words::place_of(word, line), format!("{name}=…").into_bytes());
        }
    }
    shown
}

/// The command as one would type it.
pub fn command_line(flags: &JobFlags) -> String {
    let words = flags.command.iter().map(|word| word.to_string_lossy());
    if flags.shell {
        return join(words, " ");
    }
    join(words.map(|word| quoted(&word)), " ")
}

/// An assignment is still one once its value has been quoted.
fn quoted(word: &str) -> String {
    let start = words::assigned_by(word.as_bytes()).map_or(0, |name| name.len() + 1);
    format!("{}{}", &word[..start], shlex::try_quote(&word[start..]).unwrap_or_default())
}

impl JobLog {
    pub fn create(folder: &Path, id: &ClaimId) -> Result<Self> {
        let create = || {
            std::fs::create_dir_all(folder)?;
            let stem = std::path::absolute(folder)?.join(id.as_str());
            let mut options = File::options();
            options.read(true).append(true).create_new(true);
            let provisional =
                remote::caller().map(|_| stem.with_file_name(format!(".{}", new_id())));
            let open =
                |kind| options.open(provisional.as_ref().unwrap_or(&stem).with_extension(kind));
            let (stdout, stderr) = (open("out")?, open("err")?);
            io::Result::Ok(Self { stdout, stderr, stem, provisional: provisional.into() })
        };
        create().map_err(|error| {
            anyhow!("cannot write in {}: {error}; choose another --log-dir", folder.display())
        })
    }

    pub fn stdout_path(&self) -> PathBuf {
        self.stem.with_extension("out")
    }

    pub fn stderr_path(&self) -> PathBuf {
        self.stem.with_extension("err")
    }

    pub fn describe(&self) -> String {
        format!("{} and .err", self.stdout_path().display())
    }

    pub fn begin_run(&self, claim: &Claim, command: &str) -> Result<()> {
        let heading = heading(claim, command.as_bytes());
        let written =
            self.take_its_name().and_then(|()| file::append_line(&self.stderr, heading.as_bytes()));
        written.with_context(|| format!("cannot write {}.err", self.stem.display()))
    }

    pub fn take_its_name(&self) -> io::Result<()> {
        let Some(stem) = self.provisional.take() else { return Ok(()) };
        let rename =
            |kind| std::fs::rename(stem.with_extension(kind), self.stem.with_extension(kind));
        ["out", "err"].into_iter().try_for_each(rename)
    }

    pub fn remove(self) {
        let stem = self.provisional.take().unwrap_or(self.stem);
        for extension in ["out", "err"] {
            let _ = std::fs::remove_file(stem.with_extension(extension));
        }
    }
}
