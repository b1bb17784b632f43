//! Why a command cannot run. The kernel says "no such file" of a script that is plainly there when
//! it is the interpreter that is missing, so we look at the file ourselves.

use super::{Command, is_executable};
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// The kernel reads no more of a `#!` line than this.
const FIRST_LINE: u64 = 256;
const BYTE_ORDER_MARKS: [&[u8]; 3] = [b"\xEF\xBB\xBF", b"\xFF\xFE", b"\xFE\xFF"];

pub struct Fault {
    program: OsString,
    flaw: Flaw,
}

enum Flaw {
    NotFound,
    /// It is in the current folder, which is not on PATH.
    NotOnPath,
    Folder,
    NotExecutable,
    NoInterpreter(OsString),
    CarriageReturn,
    ByteOrderMark,
    /// The file is there, and yet the kernel says that it is not.
    NoLoader,
    Other(String),
}

impl Fault {
    pub(super) fn of(command: &Command) -> Option<Self> {
        let program = command.words.first()?;
        let flaw = match command.find(program) {
            None if Path::new(program).is_file() => Flaw::NotOnPath,
            None => Flaw::NotFound,
            Some(file) if file.is_dir() => Flaw::Folder,
            Some(file) if is_executable(&file) => fault_in_script(&file, command)?,
            Some(file) => match file.metadata() {
                Ok(_) => Flaw::NotExecutable,
                Err(error) => Flaw::Other(error.to_string()),
            },
        };
        Some(Self { program: program.clone(), flaw })
    }

    /// Explains the error with which these words could not be executed.
    pub fn behind(words: &[OsString], error: &io::Error) -> Self {
        let command = Command::of(words);
        Self::of(&command).unwrap_or_else(|| {
            let is_missing = error.kind() == io::ErrorKind::NotFound;
            let flaw = if is_missing { Flaw::NoLoader } else { Flaw::Other(error.to_string()) };
            Self { program: command.words.first().cloned().unwrap_or_default(), flaw }
        })
    }

    /// The status that the command would end with. It is `None` for a script that sh(1) may get through.
    pub fn status(&self) -> Option<u8> {
        match self.flaw {
            Flaw::ByteOrderMark => None,
            Flaw::Folder | Flaw::NotExecutable | Flaw::Other(_) => Some(126),
            _ => Some(127),
        }
    }

    pub(super) fn is_in_a_script(&self) -> bool {
        matches!(self.flaw, Flaw::NoInterpreter(_) | Flaw::CarriageReturn | Flaw::ByteOrderMark)
    }
}

fn fault_in_script(file: &Path, command: &Command) -> Option<Flaw> {
    let mut start = Vec::new();
    File::open(file).ok()?.take(FIRST_LINE).read_to_end(&mut start).ok()?;
    if BYTE_ORDER_MARKS.iter().any(|mark| start.starts_with(mark)) {
        return Some(Flaw::ByteOrderMark);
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
    if missing.as_bytes().ends_with(b"\r") {
        return Some(Flaw::CarriageReturn);
    }
    Some(Flaw::NoInterpreter(missing.into()))
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let program = self.program.display();
        let why = match &self.flaw {
            Flaw::NotFound => {
                let advice = "check its name and PATH, or use --shell for a command line";
                return write!(f, "{program}: not found; {advice}");
            }
            Flaw::NotOnPath => {
                return write!(
                    f,
                    "{program}: not found on PATH; for the one here, give ./{program}"
                );
            }
            Flaw::ByteOrderMark => {
                let advice = "save it as UTF-8 without one";
                return write!(
                    f,
                    "{program} starts with a byte order mark (BOM), which hides any #! line; {advice}"
                );
            }
            Flaw::Folder => "it is a folder; give a program".into(),
            Flaw::NotExecutable => {
                "it is not executable; use `chmod +x`, or put its interpreter before it".into()
            }
            Flaw::NoInterpreter(name) => format!(
                "its interpreter {} is not found; install that, or correct the #! line",
                name.display()
            ),
            Flaw::CarriageReturn => {
                "its #! line has a Windows line ending (CRLF); convert the file with dos2unix"
                    .into()
            }
            Flaw::NoLoader => {
                "a loader that it needs is missing; check that it was built for this system".into()
            }
            Flaw::Other(error) => format!("{error}; check that it is an executable file"),
        };
        write!(f, "cannot run {program}: {why}")
    }
}
