//! Which lines are set-up: those that only change their shell, and do so alike each time.

use super::syntax::{Block, Part};
use anyhow::{Result, ensure};
use gpu_exec::words::{Command, commands, is_among, place_of, redirects};

/// These say the same each time, so set-up may use what they print.
const STEADY_COMMANDS: &str = "basename cd dirname pwd";
const DEVICES: [&str; 3] = ["/dev/null", "/dev/std", "/dev/tty"];
const CHANGING_VARIABLES: &str = "$ BASHPID EPOCHREALTIME EPOCHSECONDS PPID RANDOM SECONDS SRANDOM";

/// Returns the body of a line that is one whole function, such as `f() { a; }`, and its whole text.
pub fn function(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let all = commands(line)?;
    let body_start = match &all[..] {
        [name, empty, ..] if name.operator == "(" && empty.operator == ")" => {
            let is_a_name = name.words.len() == 1 + usize::from(name.is("function"));
            (is_a_name && empty.words.is_empty()).then_some(empty.span.end + 1)?
        }
        [head, ..] if head.is("function") => place_of(head.words.get(1)?, line).end,
        _ => return None,
    };
    let last = all.last().filter(|last| ["", ";", ")"].contains(&last.operator))?;
    let end = last.span.end + usize::from(last.operator == ")");
    let body = line.get(body_start..end)?.trim_ascii();
    let parts = super::syntax::parse(body).ok()?;
    // In `f() { a; }; f` the function ends before the line does.
    let (_, inner) = parts.split_last()?;
    let is_one_block = matches!(body, [b'{', .., b'}'] | [b'(', .., b')'])
        && inner.iter().all(|part| !part.within.is_empty() || part.command.operator == "(");
    is_one_block.then_some((body, &line[..end]))
}

/// Counts the parts at the head of a line that only set its shell up.
pub fn length(parts: &[Part]) -> usize {
    // In `cd x && train &` the `cd` goes to the background too, and changes nothing.
    let has_background = parts.iter().any(|part| part.command.operator == "&");
    let mut length = 0;
    let mut has_failed = false;
    for (position, Part { command, within, follows, .. }) in parts.iter().enumerate() {
        // What handles a failure belongs to the set-up, as in `cd x || { echo no; exit 1; }`.
        has_failed |= *follows == "||";
        let handles_failure = has_failed
            && (command.words.is_empty() || command.is(": echo exit printf true"))
            && within.iter().all(|block| *block == Block::Group);
        let sets_up = command.sets_up() && within.is_empty();
        if !sets_up && !handles_failure {
            break;
        }
        match command.operator {
            "" | ";" if within.is_empty() => (length, has_failed) = (position + 1, false),
            "&&" if within.is_empty() && !has_background => length = position + 1,
            ";" | "&&" | "||" => {}
            _ => break,
        }
    }
    length
}

/// Splits set-up at each `;`, so that no failure is hidden by what follows it.
pub fn steps<'a>(line: &'a [u8], parts: &[Part]) -> Vec<&'a [u8]> {
    let mut steps = Vec::new();
    let mut start = 0;
    for (position, Part { command, within, .. }) in parts.iter().enumerate() {
        if position + 1 == parts.len() || (command.operator == ";" && within.is_empty()) {
            steps.push(line[start..command.span.end].trim_ascii());
            start = command.span.end + 1;
        }
    }
    steps
}

/// Fails unless each later line would get the same from this command.
pub fn check_steady(command: &Command) -> Result<()> {
    let repeated = "each later line runs set-up again";
    // What a hook prints depends only on what is installed.
    if !command.is("eval") {
        ensure!(
            command.substitutions.iter().all(|text| is_steady(text, command)),
            "{repeated}, so `$(…)` could give each another value; export the value before gpu-exec"
        );
    }
    ensure!(
        !command.reads.iter().any(|name| is_among(name.as_bytes(), CHANGING_VARIABLES)),
        "{repeated}, so each would get another value; export the value before gpu-exec"
    );
    // Only in an array does an assignment look for files.
    let is_array = command.words.iter().any(|word| word.ends_with(b")"));
    ensure!(
        !command.has_pattern || (!is_array && (command.only_assigns() || command.is("export"))),
        "{repeated}, so its `*` could find other files each time; name them"
    );
    ensure!(
        redirections_to_files(command).is_empty(),
        "{repeated}, and would open that file each time; take the redirection out"
    );
    Ok(())
}

pub fn redirections_to_files<'a>(command: &Command<'a>) -> Vec<&'a [u8]> {
    let mut found = Vec::new();
    for (position, word) in command.words.iter().enumerate() {
        let is_apart = word.ends_with(b">") || word.ends_with(b">&");
        let target = command.words.get(position + usize::from(is_apart));
        let opens_no_file = target.is_some_and(|target| {
            matches!(target, [.., b'&', b'-' | b'0'..=b'9'])
                || DEVICES.iter().any(|it| String::from_utf8_lossy(target).contains(it))
        });
        if redirects(word) && !opens_no_file {
            found.push(*word);
        }
    }
    found
}

/// Whether a `cd` may fail and the script go on. Repeated later, it could find the folder.
pub fn may_stay_put(parts: &[Part]) -> bool {
    let may_fail = parts.iter().any(|it| it.command.is("cd pushd") && it.command.operator == "||");
    may_fail && !parts.iter().any(|part| part.command.is("exit"))
}

fn is_steady(substitution: &[u8], around: &Command) -> bool {
    // Other links may be moved while the batch runs.
    let is_about_the_script = around.reads.iter().any(|name| name == "0");
    let Some(inside) = commands(substitution) else { return false };
    inside.iter().all(|command| {
        command.is(STEADY_COMMANDS)
            || (command.is("readlink realpath") && is_about_the_script)
            || (command.is("conda") && command.has("--base"))
    })
}
