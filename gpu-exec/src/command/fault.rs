//! Why a command cannot run. The kernel says "no such file" of a script that is plainly there when
//! it is the interpreter that is missing, so we look at the file ourselves.
//!
//! A command that starts at once is not looked at beforehand, so that a launch costs no more. It is
//! looked at when its request begins to wait, and when it could not be executed.

use super::{TypedCommand, is_executable};
use crate::flags::JobFlags;
use gpu_core::cli;
use gpu_core::cli::progress::WaitingLine;
use gpu_core::wait::{Listener, WaitEvent};
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

/// The kernel reads no more of a `#!` line than this.
const FIRST_LINE: u64 = 256;
const BYTE_ORDER_MARKS: [&[u8]; 3] = [b"\xEF\xBB\xBF", b"\xFF\xFE", b"\xFE\xFF"];

pub struct CommandFault {
    message: String,
    /// What the command would end with. It is `None` for a script that sh(1) may get through.
    status: Option<u8>,
}

impl CommandFault {
    fn new(status: u8, message: String) -> Self {
        Self { message, status: Some(status) }
    }

    fn cannot_run(command: &TypedCommand, status: u8, why: &str) -> Self {
        let program = command.words.first().cloned().unwrap_or_default();
        Self::new(status, format!("cannot run {}: {why}", program.display()))
    }

    fn of_error(command: &TypedCommand, error: &io::Error) -> Self {
        Self::cannot_run(command, 126, &format!("{error}; check that it is an executable file"))
    }

    fn of(command: &TypedCommand) -> Option<Self> {
        let program = command.words.first()?;
        let name = program.display();
        let Some(file) = command.find(program) else {
            let why = if Path::new(program).is_file() {
                format!("not found on PATH; for the one here, give ./{name}")
            } else {
                "not found; check its name and PATH, or use --shell for a command line".into()
            };
            return Some(Self::new(127, format!("{name}: {why}")));
        };
        let why = match file.metadata() {
            Err(error) => return Some(Self::of_error(command, &error)),
            Ok(found) if found.is_dir() => "it is a folder; give a program",
            Ok(_) if is_executable(&file) => return fault_in_script(&file, command),
            Ok(_) => "it is not executable; use `chmod +x`, or put its interpreter before it",
        };
        Some(Self::cannot_run(command, 126, why))
    }

    /// Explains the error with which these words could not be executed.
    pub fn behind(words: &[OsString], error: &io::Error) -> Self {
        let command = TypedCommand::of(words);
        let no_loader =
            "a loader that it needs is missing; check that it was built for this system";
        match Self::of(&command) {
            Some(fault) => fault,
            None if error.kind() == io::ErrorKind::NotFound => {
                Self::cannot_run(&command, 127, no_loader)
            }
            None => Self::of_error(&command, error),
        }
    }

    pub fn status(&self) -> Option<u8> {
        self.status
    }
}

fn fault_in_script(file: &Path, command: &TypedCommand) -> Option<CommandFault> {
    let mut start = Vec::new();
    File::open(file).ok()?.take(FIRST_LINE).read_to_end(&mut start).ok()?;
    if BYTE_ORDER_MARKS.iter().any(|mark| start.starts_with(mark)) {
        let message = format!(
            "{} starts with a byte order mark (BOM), which hides any #! line; \
             save it as UTF-8 without one",
            command.words.first()?.display()
        );
        return Some(CommandFault { message, status: None });
    }
    let line = start.strip_prefix(b"#!")?.split(|byte| *byte == b'\n').next()?;
    let words = line.split(|byte| b" \t".contains(byte)).filter(|word| !word.is_empty());
    let missing = match words.map(OsStr::from_bytes).collect::<Vec<_>>()[..] {
        [interpreter, ..] if !Path::new(interpreter).exists() => interpreter,
        [env, name] if Path::new(env).ends_with("env") && !name.as_bytes().starts_with(b"-") => {
            command.find(name).is_none().then_some(name)?
        }
        // Perl and Ruby put up with a carriage return after their options.
        [interpreter, option] if option.as_bytes().ends_with(b"\r") => {
            let name = Path::new(interpreter).file_name()?.as_bytes();
            (name.ends_with(b"sh") || name.starts_with(b"python")).then_some(option)?
        }
        _ => return None,
    };
    let why = if missing.as_bytes().ends_with(b"\r") {
        "its #! line has a Windows line ending (CRLF); convert the file with dos2unix".into()
    } else {
        let name = missing.display();
        format!("its interpreter {name} is not found; install that, or correct the #! line")
    };
    Some(CommandFault::cannot_run(command, 127, &why))
}

impl fmt::Display for CommandFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// Returns what would keep the command from running now. Only a shell can tell that of a line.
pub fn check(flags: &JobFlags) -> Option<CommandFault> {
    if flags.shell { None } else { CommandFault::of(&TypedCommand::of(&flags.command)) }
}

/// Explains a script that has been executed but is about to go wrong, as one does whose first line
/// is `#!/usr/bin/env python` and a carriage return. Programs on PATH are spared the search.
pub fn warn_of_a_bad_script(flags: &JobFlags) {
    let command = TypedCommand::of(&flags.command);
    if let Some(program) = command.words.first().filter(|_| !flags.shell)
        && program.as_bytes().contains(&b'/')
        && is_executable(Path::new(program))
        && let Some(fault) = fault_in_script(Path::new(program), &command)
    {
        cli::warn(fault);
    }
}

/// Shows a wait as usual, after a warning if the command is faulty. The request still waits, since
/// the command may be built or installed meanwhile.
pub struct WarnBeforeWaiting<'a> {
    unchecked: Option<&'a JobFlags>,
    listener: WaitingLine,
}

impl<'a> WarnBeforeWaiting<'a> {
    pub fn new(flags: &'a JobFlags) -> Self {
        Self { unchecked: Some(flags), listener: WaitingLine::new(flags.quiet) }
    }
}

impl Listener for WarnBeforeWaiting<'_> {
    fn hear(&mut self, event: WaitEvent) {
        if matches!(event, WaitEvent::Waiting(_))
            && let Some(fault) = self.unchecked.take().and_then(check)
        {
            cli::warn(format_args!("{fault} (waiting anyway, in case that changes)"));
        }
        self.listener.hear(event);
    }

    fn wants_place(&self) -> bool {
        self.listener.wants_place()
    }

    fn wants_news_in(&self) -> Option<Duration> {
        self.listener.wants_news_in()
    }
}
