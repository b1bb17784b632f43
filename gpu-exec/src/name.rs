//! The command's name, for files that everybody can read.

use crate::args::Args;
use gpu_core::sys::text;
use std::ffi::OsString;
use std::path::Path;

/// What others see of the command: a program or script's name, and never an argument.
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
        // A whole command line, given without --shell.
        words = words[0].split_whitespace().take(2).map(String::from).collect();
    }
    let base = |word: &String| word.rsplit('/').next().and_then(text::first_line);
    let program = words
        .first()
        .map(|word| if word.contains('=') { Some("sh".into()) } else { base(word) })??;
    let script = words
        .get(1)
        .filter(|word| !word.starts_with('-') && (word.ends_with(".py") || word.ends_with(".sh")));
    let interprets =
        program.starts_with("python") || ["sh", "bash", "torchrun"].contains(&program.as_str());
    script.filter(|_| interprets).and_then(base).or(Some(program))
}
