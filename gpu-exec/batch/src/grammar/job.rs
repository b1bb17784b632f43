//! Which lines are jobs: those that keep to themselves, and whose status tells how they went.

use super::Style;
use super::syntax::{Block, Part};
use anyhow::{Result, ensure};
use gpu_exec::words::{Command, commands, is_in_name, program};

/// These commands cannot use a GPU.
const CHORES: &str = ": [ basename case cat cd chmod cp cut date df dirname disown du echo exit \
                      false for grep head hostname ln ls mkdir mv nvidia-smi printf pwd rm rmdir \
                      seq sleep sort tail tee test touch tr true wait wc which";
/// These change their shell, or may, but are not set-up.
const CHANGERS: &str = ". cd coproc eval getopts let mapfile readarray select source trap";

/// The commands that run in the line's own shell, and so would touch that of a script.
pub fn in_own_shell<'a>(parts: &'a [Part<'a>]) -> Vec<&'a Part<'a>> {
    let mut own = Vec::new();
    let mut before_this_list = 0;
    for part in parts {
        if !part.within.contains(&Block::Subshell) && !part.command.words.is_empty() {
            own.push(part);
        }
        match part.command.operator {
            "&" if part.within.is_empty() => own.truncate(before_this_list),
            ";" if part.within.is_empty() => {}
            _ => continue,
        }
        before_this_list = own.len();
    }
    own
}

/// Fails if the line changes its shell for the lines below. In a list, a change that is followed by
/// a command on its line, as in `cd x && train`, is for that command alone.
pub fn check_changes(parts: &[Part], style: Style) -> Result<()> {
    for part in in_own_shell(parts) {
        let command = &part.command;
        // `train & pid=$!` does no harm, since no later line may use the variable.
        let assigns = !changes_shell(command)
            && (command.only_assigns() || command.is("read") || counts(command))
            && !command.reads.iter().any(|name| name == "!");
        if !changes_shell(command) && !assigns {
            continue;
        }
        let mut later = parts.iter().filter(|it| it.command.span.start > command.span.start);
        let is_used = later.any(|it| program(&it.command.words).is_some() && !it.command.sets_up());
        let is_conditional = part.within.iter().any(|block| *block != Block::Group);
        ensure!(
            is_used && (assigns || (style == Style::List && !is_conditional)),
            "it changes its shell, but is not plain set-up that later lines can repeat; give a cd or \
             an export a line of its own, or put the line in ( ) if it is only for itself"
        );
    }
    Ok(())
}

fn changes_shell(command: &Command) -> bool {
    (command.sets_up() && !command.only_assigns())
        || command.runs(CHANGERS)
        || (command.is("exec") && program(&command.words).is_none())
        || (command.is("printf") && command.has("-v"))
}

/// Whether it is arithmetic that changes a variable, as `((i++))` is.
fn counts(command: &Command) -> bool {
    !command.assigns.is_empty() && command.words[0].starts_with(b"((")
}

/// Whether the line might be where bash stops. In a script it may do so on a failure, as with
/// `train || exit 1`, since no later line has started by then.
pub fn may_exit(parts: &[Part], style: Style) -> bool {
    for Part { command, within, follows, .. } in in_own_shell(parts) {
        let is_conditional = !within.is_empty() || ["&&", "||"].contains(follows);
        let is_failure = match command.words[..] {
            [b"exit", [b'1'..=b'9', ..]] => is_conditional,
            [b"exit"] | [b"exit", b"$?"] => *follows == "||",
            _ => false,
        };
        if command.is("exec exit") && !(style == Style::Script && is_failure) {
            return true;
        }
    }
    false
}

/// Fails if a command needs what a line's own shell lacks, or leaves the claim.
pub fn check_commands(parts: &[Part]) -> Result<()> {
    let mut has_background = false;
    let has_input = parts.iter().any(|part| {
        part.command.operator == "|" || part.command.words.iter().any(|it| it.starts_with(b"<"))
    });
    for Part { command, .. } in parts {
        ensure!(has_input || !command.runs("read"), "`read` has nobody to ask; set the variable");
        ensure!(
            has_background || !command.is("bg disown fg jobs wait"),
            "it is about the jobs of other lines; use a plain `wait`, on a line of its own"
        );
        let forks = command.has("setsid") && (command.has("-f") || command.has("--fork"));
        ensure!(
            !forks && !command.runs("screen tmux"),
            "it detaches its job, which would then have no claim and no status; take out the \
             screen, tmux or setsid, and put that around gpu-exec instead"
        );
        has_background |= command.operator == "&";
    }
    Ok(())
}

/// Fails for a choice of GPUs inside a word, as in `bash -c "CUDA_VISIBLE_DEVICES=3 train"`.
pub fn check_hidden_choices(parts: &[Part], choosing: &[&str]) -> Result<()> {
    let commands = parts.iter().map(|part| &part.command).filter(|it| !it.runs("echo printf"));
    for word in commands.flat_map(|command| &command.words) {
        let word = String::from_utf8_lossy(word);
        for name in choosing {
            let Some((before, value)) = word.split_once(&format!("{name}=")) else { continue };
            let is_inside = before.bytes().next_back().is_some_and(|byte| !is_in_name(&byte));
            let names_gpus =
                value.starts_with(|first: char| first.is_ascii_digit() || first == '$');
            ensure!(
                !is_inside || !names_gpus || value.contains(name) || value.contains("GPU_UUIDS"),
                "it sets {name} where a batch cannot claim those GPUs; put that before the whole \
                 command, or start the line with `-- ` if it is not for this host's"
            );
        }
    }
    Ok(())
}

/// Returns the line as it is to run if it leaves its job in the background, and otherwise `None`.
pub fn in_foreground(line: &[u8], parts: &[Part], style: Style) -> Result<Option<Vec<u8>>> {
    let Some(position) = parts.iter().position(|part| part.command.operator == "&") else {
        return Ok(None);
    };
    let job = &parts[position];
    let rest = &parts[position + 1..];
    let at = job.command.span.end;
    let lost =
        "the status of what it starts with `&` would be lost; give each job a line of its own";
    ensure!(!job.within.contains(&Block::Loop), lost);
    ensure!(rest.iter().all(|part| part.command.operator != "&"), lost);
    if !is_chore(rest) {
        // This is `server & client`, whose status is the client's.
        ensure!(rest.iter().all(|part| !part.command.is("wait")), lost);
        return Ok(None);
    }
    if style == Style::Script {
        ensure!(
            job.within.is_empty() && in_own_shell(parts).iter().all(|it| it.command.is("disown")),
            "a script's `&` must end a whole line; give what comes before or after its own line"
        );
    }
    if !job.within.is_empty() {
        // In `(train &)` and `if x; then train & fi`, only the end of the block may follow.
        ensure!(rest.iter().all(|part| part.command.words.is_empty()), lost);
        return Ok(Some([&line[..at], b";", &line[at + 1..]].concat()));
    }
    let mut kept = Vec::new();
    let mut wait: &[u8] = b" gpu_exec_status=0; wait $! || gpu_exec_status=$?;";
    for (position, Part { command, within, .. }) in rest.iter().enumerate() {
        ensure!(within.is_empty() && ["", ";", "&&"].contains(&command.operator), lost);
        // A last `sleep` only spaces the jobs of a script out, and here would keep the claim.
        let is_idle = command.is("disown") || (command.is("sleep") && position + 1 == rest.len());
        if command.is("wait") {
            kept.extend(std::mem::take(&mut wait));
        } else if !is_idle {
            // This may want `$!`, so the job has to stay in the background for it.
            let operator: &[u8] = if command.operator == "&&" { b"&&" } else { b";" };
            kept.extend([&line[command.span.clone()], operator].concat());
        }
    }
    if kept.is_empty() {
        return Ok(Some(line[..at].trim_ascii_end().into()));
    }
    Ok(Some([&line[..=at], &kept, b" :;", wait, b" (exit $gpu_exec_status)"].concat()))
}

/// Returns `[ -e x ] && train` as an `if`, so that a test that is false is no failure.
pub fn as_condition(line: &[u8], parts: &[Part]) -> Option<Vec<u8>> {
    let (Part { command: test, within, .. }, rest) = parts.split_first()?;
    let decides_all = rest.iter().all(|part| ["&&", "|", "|&"].contains(&part.follows));
    let end = rest.last()?.command.span.end;
    let then = line.get(test.span.end + 2..end)?;
    (is_test(test) && within.is_empty() && test.operator == "&&" && decides_all)
        .then(|| [b"if ", &line[..test.span.end], b"; then ", then, b"; fi"].concat())
}

pub fn is_test(command: &Command) -> bool {
    command.is("[ test") || command.words.first().is_some_and(|word| word.starts_with(b"[["))
}

/// Whether none of these commands can use a GPU.
pub fn is_chore(parts: &[Part]) -> bool {
    for Part { command, .. } in parts {
        let mut inner = command.substitutions.iter().map(|text| commands(text));
        if !needs_no_gpu(command)
            || !inner.all(|it| it.is_some_and(|it| it.iter().all(needs_no_gpu)))
        {
            return false;
        }
    }
    true
}

fn needs_no_gpu(command: &Command) -> bool {
    match program(&command.words) {
        None => true,
        Some(name) => command.runs(CHORES) || name.starts_with(b"[[") || name.starts_with(b"(("),
    }
}
