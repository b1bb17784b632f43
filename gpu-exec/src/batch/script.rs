//! What a line that was written for a shell script means in a batch.
//!
//! A script starts its jobs with `&`, joins them with `wait`, and sets its shell up for the lines
//! that follow. In a batch every line already runs beside the others, in a shell of its own. So the
//! last `&` is taken off, `wait` is left to the runner, and a line that counts on sharing its shell
//! gets a warning. A line that is not understood here goes to the shell as it is.

use super::words::{Command, commands};

/// Commands that change only the shell that runs them.
const SETTERS: &str = "alias cd deactivate declare export popd pushd readonly set shopt typeset \
                       ulimit umask unset";
/// Commands that succeed as well on a broken GPU as on a good one.
const CHORES: &str = "cp date echo hostname ln mkdir mv printf pwd rm sleep touch wait which";

/// What a line is there for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Job,
    /// It runs as a job, but cannot be using its GPUs. `mkdir logs` is one.
    Chore,
    /// A `wait` and nothing else.
    Wait,
    /// It does nothing but change its own shell, as `cd runs` does, so it need not run.
    SetUp,
    /// It looks like set-up, but runs since it could do more. `source env.sh` is one.
    LikelySetUp,
    /// The first line of something longer, such as a `for` loop.
    Opening,
    /// A later line of that, such as `done`.
    Continuing,
}

pub struct Reading {
    pub role: Role,
    /// The line starts with `wait`.
    pub waits: bool,
    /// What to give the shell.
    pub command: Vec<u8>,
    /// Why the line will not do what it did in a script, and the way out.
    pub advice: Option<&'static str>,
}

pub fn read(line: &[u8]) -> Reading {
    let Some(commands) = commands(line) else {
        let role = Role::Opening;
        return Reading { role, waits: false, command: line.into(), advice: advice(role, &[]) };
    };
    let role = role(&commands);
    Reading {
        role,
        // `wait -n` only keeps a script from starting too much at once, as a batch does anyway.
        waits: commands.first().is_some_and(|first| first.is("wait") && !first.has("-n")),
        command: in_foreground(line, &commands).unwrap_or_else(|| line.into()),
        advice: advice(role, &commands),
    }
}

/// The line without its last `&`, if no real work follows that.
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
    let depth = depth(commands);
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
    // The `exit` of `cd runs || exit 1` belongs to the set-up.
    let sets = |command: &Command| command.sets_up() || (command.is("exit") && !first.is("exit"));
    if commands.iter().all(|command| sets(command) && !command.has_side_effect()) {
        return Role::SetUp;
    }
    let may_set = |command: &Command| sets(command) || command.is("source . eval trap");
    let defines_function =
        (first.is("function") || first.operator == "(") && !first.words.is_empty() && last.is("}");
    let is_light = commands.iter().all(|command| may_set(command) || command.is(CHORES));
    // A sourced file that is given arguments is more likely a job.
    let takes_arguments = |command: &Command| {
        command.is("source .")
            && command.words.len() > 2
            && !command.words[1].ends_with(b"activate")
    };
    if defines_function {
        Role::LikelySetUp
    } else if !is_light || commands.iter().any(takes_arguments) {
        Role::Job
    } else if may_set(last) && !last.is("exit") {
        Role::LikelySetUp
    } else if commands.iter().any(|command| command.is("source . eval exit")) {
        Role::Job
    } else {
        Role::Chore
    }
}

/// How many more loops, conditions and groups the line opens than it closes.
fn depth(commands: &[Command]) -> isize {
    // The patterns of a `case` end in a parenthesis that nothing has opened.
    let has_case = commands.iter().any(|command| command.has("case"));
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
        match command.operator {
            "(" if !has_case => depth += 1,
            ")" if !has_case => depth -= 1,
            _ => {}
        }
    }
    depth
}

fn advice(role: Role, commands: &[Command]) -> Option<&'static str> {
    let chooses_devices = commands.iter().flat_map(|command| &command.words).any(|word| {
        let value = word.strip_prefix(b"CUDA_VISIBLE_DEVICES=").unwrap_or_default();
        value.iter().find(|byte| !b"\"'".contains(byte)).is_some_and(u8::is_ascii_digit)
    });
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
    match role {
        Role::SetUp if chooses_devices => {
            Some("has no effect on other lines; choose the GPUs with --among")
        }
        Role::SetUp | Role::LikelySetUp => Some(
            "has no effect on other lines, since each runs in a shell of its own; \
             do it before gpu-exec, or at the start of each line with `&&`",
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
        _ if chooses_devices => Some(
            "sets CUDA_VISIBLE_DEVICES, so it may run on a GPU that it has not claimed; \
             take that out, and start the line with `-d LIST --` if it needs certain GPUs",
        ),
        _ if starts_several && !takes_statuses => Some(
            "starts several commands on one claim, and may succeed though one of them fails; \
             give each a line of its own",
        ),
        _ => None,
    }
}

fn is_among(word: &[u8], names: &str) -> bool {
    names.split(' ').any(|name| name.as_bytes() == word)
}

impl Command<'_> {
    /// Whether its name is one of these, which are split by spaces.
    fn is(&self, names: &str) -> bool {
        self.words.first().is_some_and(|name| is_among(name, names))
    }

    fn has(&self, word: &str) -> bool {
        self.words.contains(&word.as_bytes())
    }

    fn only_assigns(&self) -> bool {
        let assigns = |word: &&[u8]| {
            let is_of_name = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_+".contains(byte);
            word.iter().find(|byte| !is_of_name(byte)) == Some(&b'=') && word[0] != b'='
        };
        !self.words.is_empty() && self.words.iter().all(assigns)
    }

    fn sets_up(&self) -> bool {
        let changes_environment = self.is("conda mamba micromamba module")
            && self.words.get(1).is_some_and(|verb| {
                is_among(verb, "activate deactivate load unload purge add use swap")
            });
        // Given nothing to set, these print what is set.
        let prints = (self.is("alias declare export set shopt umask") && self.words.len() < 2)
            || (self.is("ulimit") && self.words.len() < 3);
        (self.is(SETTERS) && !prints) || self.only_assigns() || changes_environment
    }

    /// Whether it may run another command, or write a file or a pipe.
    fn has_side_effect(&self) -> bool {
        let acts = |word: &&[u8]| {
            word.iter().any(|byte| b"`<>".contains(byte)) || word.windows(2).any(|two| two == b"$(")
        };
        self.words.iter().any(acts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn command(line: &str) -> String {
        String::from_utf8(read(line.as_bytes()).command).unwrap()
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
            assert_eq!(read(line.as_bytes()).advice, None, "{line}");
        }
    }

    #[test]
    fn lines_are_told_apart_by_what_they_are_for() {
        use Role::*;
        let cases: [(Role, &[&str]); 7] = [
            (Wait, &["wait", "wait; # all", "wait \"${pids[@]}\"", "wait -n"]),
            (SetUp, &["set -e", "cd x || exit 1", "export A=1 B=2", "A='b c'", "module load x"]),
            (LikelySetUp, &["source v/bin/activate", ". env.sh", "A=$(b)", "f() { a; }"]),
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
                    "for x in a; do if b; then { c; }; fi; done",
                    "case a in b) c;; esac",
                    "f() { a; }; f",
                    "((a << 1))",
                ],
            ),
        ];
        for (role, lines) in cases {
            for line in lines {
                assert_eq!(read(line.as_bytes()).role, role, "{line}");
            }
        }
    }
}
