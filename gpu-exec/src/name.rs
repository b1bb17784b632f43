//! The command's name, for files that everybody can read.
//!
//! A job is named for its script, else for the word after `python -m`, else for its first word that
//! is no known wrapper. So `nohup uv run python -u train.py` is `train.py`.
//!
//! Any argument may be a secret, and we do not know which of a wrapper's options take a value. So a
//! word that follows an option is shown only if it is named like a script, and a later one only as
//! what an interpreter runs. Failing that, the wrapper gives the name: `sudo -u bob train` is `sudo`.

use crate::flags::JobFlags;
use crate::words::{self, assigned_by, is_among, is_keyword, redirects};
use gpu_core::sys::text;
use std::path::Path;

/// The name lies near the start, and this bounds how deep we go for it.
const MOST_WORDS: usize = 64;
const SHELLS: &str = "sh bash dash zsh ksh";
/// These run the command that follows their options.
const WRAPPERS: &str = "command env exec ionice mpiexec mpirun nice nohup numactl setsid stdbuf \
                        sudo taskset time timeout unbuffer xvfb-run";
/// These do so after the word `run`.
const PACKAGE_MANAGERS: &str = "conda hatch mamba micromamba pdm pipenv pixi poetry rye uv";
/// These run a Python script or module several times over.
const PYTHON_LAUNCHERS: &str =
    "accelerate deepspeed torch.distributed.launch torch.distributed.run torchrun";
const SCRIPT_ENDINGS: [&str; 5] = [".py", ".sh", ".bash", ".jl", ".R"];
/// These commands prepare for the work or tidy up after it.
const CHORES: &str = ": [ cat cp date echo exit false for hostname kill ln ls mkdir mv nvidia-smi \
                      printf pwd read rm sleep source . tee test touch trap true wait";

/// Returns what others see of the command. That is a program, script or module's name, and never an
/// argument.
pub fn command_name(flags: &JobFlags) -> Option<String> {
    let words = flags.command.iter().take(MOST_WORDS);
    let words: Vec<String> = words.map(|word| word.to_string_lossy().into_owned()).collect();
    if flags.shell {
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
    let inner = if is_among(program.as_bytes(), WRAPPERS) {
        // The mask of taskset may be any word in hexadecimal.
        run_by_wrapper(arguments, program == "taskset")
    } else if is_among(program.as_bytes(), PACKAGE_MANAGERS) {
        arguments.strip_prefix(&["run".into()]).and_then(|rest| run_by_wrapper(rest, false))
    } else if is_among(program.as_bytes(), "apptainer singularity") {
        run_by_a_later_word(arguments)
    } else {
        run_by_interpreter(&program, arguments)
    };
    Some(inner.unwrap_or(program))
}

fn run_by_wrapper(arguments: &[String], mut may_be_a_value: bool) -> Option<String> {
    for (position, word) in arguments.iter().enumerate() {
        if word.starts_with('-') || is_number(word) {
            may_be_a_value = word.starts_with('-') && word != "--";
        } else if may_be_a_value {
            return script_name(word).or_else(|| run_by_a_later_word(&arguments[position..]));
        } else {
            return name_of(&arguments[position..]);
        }
    }
    None
}

/// Whether the word is like `2`, `0-3,8` or `1.5h`.
fn is_number(word: &str) -> bool {
    let figures = word.strip_suffix(['s', 'm', 'h', 'd']).unwrap_or(word);
    figures.contains(|c: char| c.is_ascii_digit())
        && figures.chars().all(|c| c.is_ascii_digit() || ".,-".contains(c))
}

fn run_by_a_later_word(words: &[String]) -> Option<String> {
    let position = words.iter().position(|word| file_name(word).is_some_and(is_interpreter))?;
    run_by_interpreter(&file_name(&words[position])?, &words[position + 1..])
}

fn is_interpreter(program: String) -> bool {
    let name = program.as_bytes();
    is_python(&program) || is_among(name, SHELLS) || is_among(name, PYTHON_LAUNCHERS)
}

fn run_by_interpreter(program: &str, arguments: &[String]) -> Option<String> {
    if is_python(program) {
        run_by_python(arguments)
    } else if is_among(program.as_bytes(), SHELLS) {
        run_by_shell(arguments)
    } else if is_among(program.as_bytes(), PYTHON_LAUNCHERS) {
        run_by_python_launcher(arguments)
    } else if is_among(program.as_bytes(), "source . julia Rscript") {
        script_name(arguments.first()?)
    } else {
        None
    }
}

fn run_by_python_launcher(arguments: &[String]) -> Option<String> {
    for (position, word) in arguments.iter().enumerate() {
        match word.as_str() {
            "-m" | "--module" => return run_by_wrapper(&arguments[position + 1..], false),
            "--no-python" | "--no_python" => return None,
            _ if script_name(word).is_some() => return script_name(word),
            _ => {}
        }
    }
    None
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
    use clap::{Args as _, FromArgMatches};

    fn name(words: &[&str]) -> String {
        let command = JobFlags::augment_args(clap::Command::new("gpu-exec").no_binary_name(true));
        command_name(&JobFlags::from_arg_matches(&command.get_matches_from(words)).unwrap())
            .unwrap()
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
            "uv run --with numpy python train.py",
            "uv run --frozen train.py",
            "conda run -n ml --no-capture-output python train.py",
            "apptainer exec --nv -B /data image.sif python train.py",
            "mpirun -np 2 -x A python train.py",
            "bash -euo pipefail -c 'cd x && python train.py | tee log'",
        ] {
            check(line, "train.py");
        }
        check("python -um pkg.server --port 1", "pkg.server");
        check("python -mpkg.server", "pkg.server");
        check("torchrun --nproc-per-node gpu -m pkg.train --config a.py", "pkg.train");
        check("timeout -k 5 1h nice -n 5 ./train", "train");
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
            ("torchrun --unknown train.py SECRET", "train.py"),
            ("torchrun --no-python serve SECRET.py", "torchrun"),
            ("sudo -u SECRET train", "sudo"),
            ("stdbuf -oL serve SECRET.py", "stdbuf"),
            ("conda run -n SECRET serve --key SECRET.py", "conda"),
            ("conda install SECRET", "conda"),
            ("apptainer exec SECRET.sif serve SECRET.py", "apptainer"),
            ("nohup 7z SECRET", "7z"),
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
