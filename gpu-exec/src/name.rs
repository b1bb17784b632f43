//! The command's name, for files that everybody can read.

use crate::args::Args;
use gpu_core::sys::text;
use std::ffi::OsString;
use std::path::Path;

/// Returns what others see of the command. That is a program or script's name, and never an
/// argument.
pub fn command_name(args: &Args) -> Option<String> {
    let lossy = |word: &OsString| word.to_string_lossy().into_owned();
    let mut words: Vec<String> = args.command.iter().take(16).map(lossy).collect();
    if args.shell {
        // An assignment's value may be quoted, and then we cannot tell where it ends.
        let line = words.join(" ");
        let assigns =
            |word: &&str| word.contains('=') && !word.contains(['"', '\'', '\\', '$', '`']);
        let first_command = line.split([';', '&', '|', '<', '>', '(', ')', '#']).next()?;
        words = first_command
            .split_whitespace()
            .skip_while(assigns)
            .take(2)
            .map(String::from)
            .collect();
        words.resize(words.len().max(1), "sh".into());
    } else if words[0].contains(char::is_whitespace) && !Path::new(&args.command[0]).exists() {
        // This is a whole command line that was given without --shell.
        words = words[0].split_whitespace().take(2).map(String::from).collect();
    }
    let base = |word: &String| word.rsplit('/').next().and_then(text::first_line);
    let first = words.first()?;
    let program = if first.contains('=') { "sh".into() } else { base(first)? };
    let script = words
        .get(1)
        .filter(|word| !word.starts_with('-') && (word.ends_with(".py") || word.ends_with(".sh")));
    let interprets =
        program.starts_with("python") || ["sh", "bash", "torchrun"].contains(&program.as_str());
    if interprets && let Some(script) = script.and_then(base) {
        return Some(script);
    }
    Some(program)
}
