//! What a line that was written for a shell script means in a batch.
//!
//! A script starts its jobs with `&`, joins them with `wait`, and sets its shell up for the lines
//! that follow. In a batch every line already runs beside the others, in a shell of its own. So the
//! last `&` is taken off, `wait` is left to the runner, set-up is left to `set_up`, and any other
//! line that counts on sharing its shell gets a warning. A line that is not understood here goes to
//! the shell as it is.

use crate::words::{Command, commands, is_among};
use std::ops::Range;

/// Commands that succeed as well on a broken GPU as on a good one.
const CHORES: &str = "cp date echo hostname ln mkdir mv printf pwd rm sleep touch wait which";

/// What a line is there for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Job,
    /// It runs as a job, but cannot be using its GPUs. `mkdir logs` is one.
    Chore,
    /// It is a `wait` and nothing else.
    Wait,
    /// It does nothing but change its shell, as `cd runs` does, so later lines run it again.
    SetUp,
    /// It is set-up that later lines must not run: it lies in a loop, an `if` or a function that
    /// spans lines, or it asks after the last job, as `pid=$!` does.
    Skipped,
    /// It ends in set-up but does more, so it runs once as a job. `mkdir x && cd x` is one.
    PartlySetUp,
    /// It is the first line of something longer, such as a `for` loop.
    Opening,
    /// It is a later line of something longer, such as `done`.
    Continuing,
}

pub struct Reading {
    pub role: Role,
    /// The line starts with `wait`.
    pub waits: bool,
    /// This is what the shell is given.
    pub command: Vec<u8>,
    /// Where the steps of a set-up line lie in it.
    pub steps: Vec<Range<usize>>,
    /// The line reads a file with `source`, which could also be meant as a job.
    pub sources: bool,
    /// How many loops, conditions and groups are open after the line.
    pub open_blocks: usize,
    /// Why the line will not do what it did in a script, and the way out.
    pub advice: Option<String>,
}

/// Reads a line before which `open_blocks` loops, conditions and groups are open. `choosing` names
/// the variables by which a program chooses its devices.
pub fn read(line: &[u8], open_blocks: usize, choosing: &[&str]) -> Reading {
    let parsed = commands(line);
    let commands = parsed.as_deref().unwrap_or_default();
    let steps = set_up_steps(commands);
    let role = match steps {
        _ if parsed.is_none() => Role::Opening,
        None => role(commands),
        Some(_) if open_blocks > 0 => Role::Skipped,
        Some(_) if defines_function(commands) => Role::SetUp,
        Some(_) if commands.iter().any(Command::refers_to_last_job) => Role::Skipped,
        Some(_) => Role::SetUp,
    };
    Reading {
        role,
        // `wait -n` only keeps a script from starting too much at once, as a batch does anyway.
        waits: commands.first().is_some_and(|first| first.is("wait") && !first.has("-n")),
        command: in_foreground(line, commands).unwrap_or_else(|| line.into()),
        steps: steps.unwrap_or_default(),
        sources: commands.iter().any(|command| command.is("source .")),
        open_blocks: open_blocks.saturating_add_signed(blocks_opened(commands)),
        advice: advice(role, commands, choosing),
    }
}

/// Splits a line that only sets its shell up at each `;`, so that no failure is hidden by what
/// follows it. Returns `None` for any other line.
fn set_up_steps(commands: &[Command]) -> Option<Vec<Range<usize>>> {
    let (first, last) = commands.first().zip(commands.last())?;
    if !["", ";"].contains(&last.operator) {
        return None;
    }
    if defines_function(commands) {
        let whole = first.span.start..last.span.end;
        return Some(vec![whole]);
    }
    let (mut steps, mut start) = (Vec::new(), first.span.start);
    let (mut follows_failure, mut in_group) = (false, false);
    for command in commands {
        // What handles a failure belongs to the set-up, as in `cd x || { echo no; exit 1; }`.
        let opens_group = follows_failure && command.is("{");
        in_group |= opens_group;
        let name = command.words.get(usize::from(opens_group))?;
        let handles_failure =
            (follows_failure || in_group) && is_among(name, ": echo exit printf true }");
        if !command.sets_up() && !handles_failure {
            return None;
        }
        in_group &= !command.is("}");
        follows_failure = command.operator == "||";
        match command.operator {
            "" | ";" if !in_group => {
                steps.push(start..command.span.end);
                start = command.span.end + 1;
            }
            ";" | "&&" | "||" => {}
            _ => return None,
        }
    }
    (!in_group).then_some(steps)
}

/// Whether the line is one whole function, such as `f() { a; }`, and nothing else.
fn defines_function(commands: &[Command]) -> bool {
    let [first, body @ .., last] = commands else { return false };
    let starts = first.is("function") || (first.operator == "(" && first.words.len() == 1);
    let mut open = blocks_opened(&commands[..1]);
    for command in body {
        open += blocks_opened(std::slice::from_ref(command));
        if open == 0 && command.is("}") {
            return false;
        }
    }
    starts && open == 1 && last.is("}")
}

/// Returns the line without its last `&`, if no real work follows that.
fn in_foreground(line: &[u8], commands: &[Command]) -> Option<Vec<u8>> {
    let last = commands.iter().rposition(|command| command.operator == "&")?;
    let (job, after) = (&commands[last], &commands[last + 1..]);
    let at = job.span.end;
    if job.span.start == 0 && job.words.is_empty() {
        return None;
    }
    // In `(train &)`, `{ train & }` and `if x; then train & fi`, only the end of a group follows.
    let ends_group = |command: &Command| match command.words[..] {
        [] => command.operator == ")",
        [word] => is_among(word, "} fi"),
        _ => false,
    };
    if !after.is_empty() && after.iter().all(ends_group) {
        return Some([&line[..at], b";", &line[at + 1..]].concat());
    }
    let is_only_one = commands[..last].iter().all(|command| command.operator != "&");
    let (mut kept, mut waits) = (Vec::new(), false);
    for command in after {
        if !["", ";", "&&"].contains(&command.operator) {
            return None;
        } else if command.is("echo printf") || command.only_assigns() {
            // These may want `$!`, so the job has to stay in the background for them.
            kept.extend([&line[command.span.clone()], b";"].concat());
        } else if command.words == [b"wait"] && is_only_one && !waits {
            // A bare `wait` always succeeds. What follows it must still come after the job.
            kept.extend(b" wait $!; gpu_exec_status=$?;");
            waits = true;
        } else if !command.words.is_empty() && !command.is("disown sleep") {
            return None;
        }
    }
    if kept.is_empty() {
        return Some(line[..at].trim_ascii_end().into());
    }
    let last_word: &[u8] = if waits { b" exit $gpu_exec_status" } else { b" wait $!" };
    Some([&line[..=at], &kept, last_word].concat())
}

fn role(commands: &[Command]) -> Role {
    let Some((first, last)) = commands.first().zip(commands.last()) else { return Role::Chore };
    let depth = blocks_opened(commands) + parentheses_opened(commands);
    let starts_here_document = commands
        .iter()
        .flat_map(|command| &command.words)
        .any(|word| word.starts_with(b"<<") && !word.starts_with(b"<<<") && first.operator != "(");
    if depth < 0 || first.is("do then else elif") {
        return Role::Continuing;
    }
    if depth > 0 || starts_here_document || ["&&", "||", "|"].contains(&last.operator) {
        return Role::Opening;
    }
    if commands.len() == 1 && first.is("wait") {
        return Role::Wait;
    }
    let may_set = |command: &Command| command.sets_up() || command.is("[ [[ eval exit test trap");
    if !commands.iter().all(|command| may_set(command) || command.is(CHORES)) {
        Role::Job
    } else if last.sets_up() || last.is("trap") {
        Role::PartlySetUp
    } else if commands.iter().any(|command| command.is("[ [[ . eval exit source test")) {
        Role::Job
    } else {
        Role::Chore
    }
}

/// Counts how many more loops, conditions and `{` groups the line opens than it closes.
fn blocks_opened(commands: &[Command]) -> isize {
    let mut depth = 0;
    for command in commands {
        let name_length = if command.is("function") { 2 } else { 0 };
        for word in command.words.iter().skip(name_length) {
            if is_among(word, "for select case if while until {") {
                depth += 1;
            } else if is_among(word, "done esac fi }") {
                depth -= 1;
            }
            // Only after these does the next word start a command too.
            if !is_among(word, "if while until { do then else elif ! time") {
                break;
            }
        }
    }
    depth
}

fn parentheses_opened(commands: &[Command]) -> isize {
    // The patterns of a `case` end in a parenthesis that nothing has opened.
    if commands.iter().any(|command| command.has("case")) {
        return 0;
    }
    let count = |sign| commands.iter().filter(|command| command.operator == sign).count() as isize;
    count("(") - count(")")
}

/// What follows the `=` in each word that assigns or names the variable.
fn values_of<'a>(name: &'a str, commands: &'a [Command]) -> impl Iterator<Item = &'a [u8]> {
    let words = commands.iter().flat_map(|command| &command.words);
    let rests = words.filter_map(|word| word.strip_prefix(name.as_bytes()));
    rests.filter_map(|rest| if rest.is_empty() { Some(rest) } else { rest.strip_prefix(b"=") })
}

fn advice(role: Role, commands: &[Command], choosing: &[&str]) -> Option<String> {
    let is_number = |value: &[u8]| {
        value.iter().find(|byte| !b"\"'".contains(byte)).is_some_and(u8::is_ascii_digit)
    };
    let chosen_by = choosing.iter().find(|name| values_of(name, commands).any(is_number));
    let names_devices = choosing.iter().any(|name| values_of(name, commands).next().is_some());
    let loops_in_background =
        commands.windows(2).any(|pair| pair[0].operator == "&" && pair[1].is("done"));
    let starts_several = commands.iter().filter(|command| command.operator == "&").count() > 1;
    // Only a `wait` that is given arguments returns the status of a job.
    let takes_statuses =
        commands.iter().any(|command| command.has("wait") && !command.words.ends_with(&[b"wait"]));
    let detaches = commands.iter().any(|command| {
        command.is("screen tmux")
            || (command.is("setsid") && (command.has("-f") || command.has("--fork")))
    });
    let advice = match role {
        Role::SetUp if names_devices => {
            Some("cannot change the GPUs of other lines; choose them with --among")
        }
        Role::SetUp if commands.iter().any(Command::may_assign_anew) => Some(
            "runs again before each later line, so they may get different values; \
             for one value, export it before gpu-exec",
        ),
        Role::SetUp => None,
        Role::Skipped if commands.iter().any(Command::refers_to_last_job) => {
            Some("is skipped, since no line can see another's $! or $?; use a plain `wait`")
        }
        Role::Skipped => Some(
            "is skipped, since it lies in a loop, an if or a function over several lines; \
             move it out of there",
        ),
        Role::PartlySetUp => Some(
            "has no effect on other lines, since it is more than set-up; \
             give each cd, export or source a line of its own",
        ),
        Role::Opening => Some(
            "is unfinished, and each line runs in a shell of its own; write it on one line, \
             or have a loop echo its commands and pipe them to `--batch -`",
        ),
        _ if detaches => Some(
            "detaches its job, which then has no claim and no status; \
             take out the screen, tmux or setsid, and put that around gpu-exec instead",
        ),
        _ if loops_in_background && !takes_statuses => Some(
            "starts a whole loop on one claim and loses its statuses; \
             have the loop echo its commands and pipe them to `--batch -`",
        ),
        _ if chosen_by.is_some() => {
            return Some(format!(
                "sets {}, so it may run on a GPU that it has not claimed; \
                 take that out, and start the line with `-d LIST --` if it needs certain GPUs",
                chosen_by?
            ));
        }
        _ if starts_several && !takes_statuses => Some(
            "starts several commands on one claim, and may succeed though one of them fails; \
             give each a line of its own",
        ),
        _ => None,
    };
    advice.map(String::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn command(line: &str) -> String {
        String::from_utf8(read(line.as_bytes(), 0, &["CUDA_VISIBLE_DEVICES"]).command).unwrap()
    }

    #[test]
    fn the_last_ampersand_goes_when_no_work_follows_it() {
        for (line, expected) in [
            ("a &", "a"),
            ("a&", "a"),
            ("x && nohup a &>log & # it's a & b", "x && nohup a &>log"),
            ("a >log 2>&1 &;", "a >log 2>&1"),
            ("a & disown -h; sleep 5", "a"),
            ("a '&' \"$(b \")\" &)\" $'\\'' x#y &", "a '&' \"$(b \")\" &)\" $'\\'' x#y"),
            ("(a; b) &", "(a; b)"),
            ("a & b &", "a & b"),
            ("(a &)", "(a ;)"),
            ("{ a & }", "{ a ; }"),
            ("a & echo $! >pid; disown", "a & echo $! >pid; wait $!"),
            ("a & pids+=($!)", "a & pids+=($!); wait $!"),
            ("if x; then a & fi", "if x; then a ; fi"),
            ("a & wait; b=1", "a & wait $!; gpu_exec_status=$?; b=1; exit $gpu_exec_status"),
        ] {
            assert_eq!(command(line), expected);
        }
    }

    #[test]
    fn any_other_ampersand_stays() {
        for line in [
            "a \\&",
            "a &&",
            "a >&",
            "a '&",
            "a \"&\"",
            "a # &",
            "a |&",
            "a `b &`",
            "a <(b &)",
            "server & client",
            "a & b & wait",
            "a & sleep 5; b",
            "a & echo x | b",
            "&",
        ] {
            assert_eq!(command(line), line);
        }
    }

    #[test]
    fn a_line_that_keeps_its_status_gets_no_advice() {
        for line in [
            "a &",
            "server & client",
            "setsid nohup a &",
            "a --log tmux",
            "a & p=$!; b & wait $p && wait $!",
            "for x in a b; do $x & done; for p in $(jobs -p); do wait $p || exit; done",
        ] {
            assert_eq!(read(line.as_bytes(), 0, &["CUDA_VISIBLE_DEVICES"]).advice, None, "{line}");
        }
    }

    #[test]
    fn lines_are_told_apart_by_what_they_are_for() {
        use Role::*;
        let cases: [(Role, &[&str]); 10] = [
            (Wait, &["wait", "wait; # all", "wait \"${pids[@]}\"", "wait -n"]),
            (SetUp, &["set -e", "cd x || exit 1", "export A=1 B=2", "A='b c'", "module load x"]),
            (SetUp, &["source v/bin/activate", ". env.sh >/dev/null", "A=$(b)", "f() { a; }"]),
            (SetUp, &["cd x || { echo no; exit 1; }", "eval \"$(conda shell.bash hook)\""]),
            (Skipped, &["pid=$!", "pids+=($!)", "status=$?"]),
            (PartlySetUp, &["mkdir x && cd x", "trap 'kill 0' EXIT", "[ -e x ] && . x"]),
            (Chore, &["echo done", "sleep 5", "cd x && mkdir y", "wait; echo for"]),
            (Opening, &["for x in a b; do", "if a", "f() {", "a &&", "a 'b", "cat <<END", "("]),
            (Continuing, &["done", "do", "fi", "}", "else"]),
            (
                Job,
                &[
                    "A=1 a",
                    "cd x && a",
                    "source job.sh 3",
                    "conda run a",
                    "exit 3",
                    "ulimit -n",
                    "export >variables",
                    "eval \"$job\"",
                    "cd x || train",
                    "f() { a; }; { f; }",
                    "for x in a; do if b; then { c; }; fi; done",
                    "case a in b) c;; esac",
                    "f() { a; }; f",
                    "((a << 1))",
                ],
            ),
        ];
        for (role, lines) in cases {
            for line in lines {
                assert_eq!(
                    read(line.as_bytes(), 0, &["CUDA_VISIBLE_DEVICES"]).role,
                    role,
                    "{line}"
                );
            }
        }
    }
}
