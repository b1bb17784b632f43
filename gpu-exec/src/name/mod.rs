//! The command's name, for files that everybody can read.
//!
//! A job is named for what does the work, so `nohup uv run python -u train.py` is `train.py`. Any
//! argument may be a secret. So we step over a launcher only while we know what each of its options
//! takes, and at the first that we do not know, the launcher itself gives the name.

mod launchers;

use crate::args::Args;
use crate::words::{self, assigned_by, is_among, is_keyword, redirects};
use gpu_core::sys::text;
use std::path::Path;

/// The name lies near the start, and this bounds how deep we go for it.
const MOST_WORDS: usize = 64;
const SHELLS: &str = "sh bash dash zsh ksh";
const SCRIPT_ENDINGS: [&str; 5] = [".py", ".sh", ".bash", ".jl", ".R"];
/// These commands prepare for the work or tidy up after it.
const CHORES: &str = ": [ cat cp date echo exit false for hostname kill ln ls mkdir mv nvidia-smi \
                      printf pwd read rm sleep source . tee test touch trap true wait";

/// Returns what others see of the command. That is a program, script or module's name, and never an
/// argument.
pub fn command_name(args: &Args) -> Option<String> {
    let words = args.command.iter().take(MOST_WORDS);
    let words: Vec<String> = words.map(|word| word.to_string_lossy().into_owned()).collect();
    if args.shell {
        let names = names_in_line(&words.join(" "));
        let name = names.iter().find(|name| !is_chore(name)).or(names.first());
        return Some(name.map_or("sh", String::as_str).into());
    }
    name_of(&words)
}

fn is_chore(name: &str) -> bool {
    is_among(name.as_bytes(), CHORES)
}

/// Names a command line's commands, leaving out those that only set up the shell. It stops where
/// what follows might be data.
fn names_in_line(script: &str) -> Vec<String> {
    let mut names = Vec::new();
    for line in script.replace("\\\n", "").lines() {
        let Some(commands) = words::commands(line.as_bytes()) else { break };
        for mut command in commands {
            let keywords = command.words.iter().take_while(|word| is_keyword(word)).count();
            command.words.drain(..keywords);
            if command.is("case") {
                return names;
            }
            if !command.sets_up() {
                names.extend(name_of(&unquoted(&command.words)));
            }
        }
        if line.contains("<<") {
            break;
        }
    }
    names
}

/// Returns a command's words up to its first redirection. One that cannot be read becomes `$`.
fn unquoted(words: &[&[u8]]) -> Vec<String> {
    let unquote = |word: &&[u8]| match shlex::bytes::split(word).as_deref() {
        _ if assigned_by(word).is_some() => "NAME=".into(),
        Some([plain]) => String::from_utf8_lossy(plain).into_owned(),
        _ => "$".into(),
    };
    words.iter().take_while(|word| !redirects(word)).take(MOST_WORDS).map(unquote).collect()
}

fn name_of(words: &[String]) -> Option<String> {
    let sets_variable = |word: &&String| {
        word.contains('=') && !word.starts_with(['/', '.']) && !Path::new(word).is_file()
    };
    let assignments = words.iter().take_while(sets_variable).count();
    let (first, arguments) = words[assignments..].split_first()?;
    let Some(program) = file_name(first) else {
        // It may be an interpreter that the shell has yet to expand, as in `$PYTHON train.py`.
        return script_name(arguments.first()?);
    };
    let inner = if is_python(&program) {
        run_by_python(arguments)
    } else if is_among(program.as_bytes(), SHELLS) {
        run_by_shell(arguments)
    } else if is_among(program.as_bytes(), "source . julia Rscript") {
        arguments.first().and_then(|word| script_name(word))
    } else {
        launchers::command_of(&program, arguments).and_then(name_of)
    };
    Some(inner.unwrap_or(program))
}

/// Returns the last part of a path, unless it holds something that a shell would expand.
fn file_name(word: &str) -> Option<String> {
    // A word with spaces that is no file is a whole command line, given without --shell.
    let is_line = word.contains(char::is_whitespace) && !Path::new(word).exists();
    let path = if is_line { word.split_whitespace().next()? } else { word };
    // A redirection may be joined on, as in `train>logs/a`.
    let path = path.split(['<', '>']).next()?;
    let name = path.rsplit('/').next().filter(|name| !name.contains(['$', '`', '=', '}', ')']))?;
    text::first_line(name)
}

fn script_name(word: &str) -> Option<String> {
    let is_script = |name: &String| SCRIPT_ENDINGS.iter().any(|ending| name.ends_with(ending));
    file_name(word).filter(|name| !word.starts_with('-') && is_script(name))
}

fn is_python(program: &str) -> bool {
    ["python", "ipython", "pypy"].iter().any(|name| program.starts_with(name))
}

fn run_by_python(mut arguments: &[String]) -> Option<String> {
    loop {
        let (word, rest) = arguments.split_first()?;
        let Some(letters) = word.strip_prefix('-').filter(|letters| !letters.is_empty()) else {
            return script_name(word);
        };
        // These options take no value, and may be joined to one that does, as in `-um`.
        let option = letters.trim_start_matches(|letter| "bBdEiIOPqRsSuvx".contains(letter));
        arguments = match option {
            "" => rest,
            "W" | "X" => rest.get(1..)?,
            "m" => return name_of(rest),
            _ if option.starts_with(['W', 'X']) => rest,
            _ => return name_of(&[&[option.strip_prefix('m')?.to_owned()], rest].concat()),
        };
    }
}

fn run_by_shell(mut arguments: &[String]) -> Option<String> {
    let mut runs_a_line = false;
    loop {
        let (word, rest) = arguments.split_first()?;
        arguments = rest;
        if is_among(word.as_bytes(), "-- --login --norc --noprofile") {
            continue;
        }
        let Some(letters) = word.strip_prefix('-') else {
            if runs_a_line {
                return names_in_line(word).into_iter().find(|name| !is_chore(name));
            }
            return script_name(word);
        };
        if !letters.chars().all(|letter| "ceilouvx".contains(letter)) {
            return None;
        }
        runs_a_line |= letters.contains('c');
        arguments = rest.get(letters.matches('o').count()..)?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use clap::Parser;

    fn name(words: &[&str]) -> String {
        command_name(&Args::parse_from([&["gpu-exec"], words].concat())).unwrap()
    }

    /// Checks the name of a command that is given as words, and as a line for the shell.
    #[track_caller]
    fn check(line: &str, wanted: &str) {
        let words = shlex::split(line).unwrap();
        assert_eq!(name(&words.iter().map(String::as_str).collect::<Vec<_>>()), wanted, "{line}");
        assert_eq!(name(&["--shell", line]), wanted, "{line}");
    }

    #[test]
    fn a_job_is_named_for_what_runs() {
        for line in [
            "python3.12 -u -W ignore -Xdev src/train.py --lr 1",
            "A=1 B='x y' ./runs/lr=1/train.py",
            "env -u A B=/x/y nohup nice -n 5 stdbuf -oL python train.py",
            "timeout -k 5 1h taskset -c 0-3 python train.py",
            "torchrun --standalone --nproc_per_node 2 --nnodes=1 train.py other.py",
            "python -m torch.distributed.run --nproc-per-node 2 train.py",
            "accelerate launch --multi_gpu --config_file c.yaml train.py",
            "uv run --with numpy train.py",
            "conda run -n ml --no-capture-output python train.py",
            "apptainer exec --nv -B /data image.sif python train.py",
            "mpirun -np 2 -x A python train.py",
            "bash -euo pipefail -c 'cd x && python train.py | tee log'",
        ] {
            check(line, "train.py");
        }
        check("python -um pkg.server --port 1", "pkg.server");
        check("python -mpkg.server", "pkg.server");
        check("bash -x run.sh", "run.sh");
        check("sleep 5", "sleep");
        check("sh -c 'echo a; exec cat'", "sh");
    }

    #[test]
    fn a_command_line_is_named_for_its_work_and_not_its_set_up() {
        for line in [
            "source x && train",
            ". venv/bin/activate; export A=\"b c\"; mkdir -p out && time train >log 2>&1",
            "# A comment.\nconda activate ml\nA=$(cat key) \\\n train",
            "for seed in 1 2; do (cd x; exec \"$HOME/bin/train\" $seed); done",
        ] {
            assert_eq!(name(&["--shell", line]), "train", "{line}");
        }
        assert_eq!(name(&["--shell", "$PYTHON train.py"]), "train.py");
    }

    #[test]
    fn no_argument_is_taken_for_a_name() {
        for (line, wanted) in [
            ("serve --key SECRET.py", "serve"),
            ("python -c SECRET.py", "python"),
            ("python - SECRET.py", "python"),
            ("python -W SECRET.py", "python"),
            ("bash -s SECRET.sh", "bash"),
            ("env KEY=a/SECRET a-b=c/SECRET", "env"),
            ("env -S 'KEY=a SECRET'", "env"),
            ("uv run --unknown SECRET train.py", "uv"),
            ("torchrun --unknown train.py SECRET", "torchrun"),
            ("mpirun -nolocal SECRET", "mpirun"),
            ("nohup 'train --key a/SECRET'", "train"),
        ] {
            check(line, wanted);
        }
        for line in [
            "export KEY='a\nSECRET\n'",
            "cat >key <<END\nSECRET\nEND",
            "[[ a && SECRET ]]",
            "case $a in b) ;; SECRET) ;; esac",
            "${A:-x/SECRET} SECRET",
            "$(echo a/SECRET)",
            "KEY='a; SECRET",
        ] {
            assert!(!name(&["--shell", line]).contains("SECRET"), "{line}");
        }
    }
}
