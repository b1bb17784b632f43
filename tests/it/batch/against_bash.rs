//! Made-up scripts, each run by bash and as a batch. The batch refuses it whole, or does the same.
//!
//! `train` is a stand-in that logs its arguments, its folder and some variables.
//! A list gives each job a shell of its own, so bash is given each of its jobs in `( )`.

use super::*;
use fastrand::Rng;

/// `BASH_SCRIPTS` asks for more, and `BASH_SEED` for others.
const SCRIPTS: u64 = 150;

const TRAIN: &str = r#"
[ -z "$GPU_CLAIM" ] || [ -n "$CUDA_VISIBLE_DEVICES" ] || echo "no GPU for $*" >>"$LOG"
here=${PWD#"$TOP"}
echo "$* in .$here with A=${A-} LR=${LR-} ENV=${ENV_NAME-} $(umask)" >>"$LOG"
[ "$1" != crash ]"#;

/// Set-up that the manual shows. `%` stands for a number that differs from line to line.
const SET_UP: &[&str] = &[
    "cd \"$TOP\"/runs",
    "cd \"$TOP\" || exit 1",
    "cd \"$TOP/runs\" || { echo no; exit 1; }",
    "source missing 2>/dev/null || true",
    "export A=%",
    "export LR=0.% A='a b'",
    "LR=%",
    "LR=${LR:-%}; export LR",
    ": ${V:=%}",
    "V=%",
    "V=\"$V-%\" # why",
    "V=$((V + 1))",
    "V=(a %)",
    "unset A",
    "set -e",
    "set -eo pipefail",
    "umask 027",
    "ulimit -c 0",
    "source \"$TOP\"/env.sh",
    ". \"$TOP/env.sh\" >/dev/null && export A=%",
    "export A=$(basename \"$(pwd)\")",
    "run() { train \"$1\" % | cat; }",
    "function run { local x=$1; train $x; }",
];

/// Jobs that mean the same in a list and in a script.
const JOBS: &[&str] = &[
    "train %",
    "train % $V ${LR-} \"$A\"",
    "train crash %",
    "train % &",
    "nohup train % >/dev/null 2>&1 &",
    "train crash % & # it's fine",
    "A=% train %",
    "CUDA_VISIBLE_DEVICES=1 train % &",
    "env CUDA_VISIBLE_DEVICES=0,1 train %",
    "train % \\\n  --more \\\n  x",
    "train % # --old \\",
    "train % 'a # b' \\\n c",
    "train % '$1 & exit' \\& \"a;b\" x#y",
    "train % 2>&1 | tee /dev/null",
    "yes | train % && train %.2",
    "train % && train %.2 || train %.3",
    "train crash % || train %.2",
    "for s in 1 2; do train % $s; done",
    "for ((i=0; i<2; i++)); do train % $i; done",
    "if [[ -d $TOP/runs && a < b ]]; then train %; else train no; fi",
    "case x in y|z) train no;; *) train %;; esac",
    "echo 1 | while read -r x; do train % $x; done",
    "(cd \"$TOP\"/runs; train %) | cat",
    "cd \"$TOP\"/runs && train %",
    "cd \"$TOP\"/runs && train % &",
    "source \"$TOP\"/env.sh && train %",
    "train % $(echo 'a b' | awk '{print $1}') ${1:-none}",
    "run %",
    "[ -d missing ] && train no",
    "[[ -d $TOP ]] && train % | cat # why",
    "echo % at $(date) >/dev/null",
    "wait",
];

/// Each of these may be refused.
const DOUBTFUL: &[&str] = &[
    "for r in a; do\nrm -rf \"$TOP\"/runs/$r\ndone",
    "for r in a b\ndo\n  train % $r &\ndone",
    "for ((i=0; i<2; i++))\ndo\ntrain % $i\ndone",
    "for s in 1 2; do train % $s & done",
    "while false; do\ntrain %\ndone",
    "if false; then\nrm -r \"$TOP\"/runs\nfi",
    "if [ -d runs ]; then cd runs; fi",
    "if [ -d runs ]; then cd runs; else train no; fi",
    "[ -d runs ] && cd runs",
    "mkdir -p out && cd out",
    "cd runs || true",
    "train % $((++V))",
    "train % && cd runs",
    "case x in\n--fast)\ntrain %;;\nesac",
    "f() {\ntrain %\n}",
    "f()\n{\ntrain %\n}",
    "go() { cd runs; }\ngo",
    "bg() { train % & }\nbg",
    "{\ntrain %\n} >/dev/null",
    "(\ncd runs\ntrain %\n)",
    "train % &&\ntrain %.2",
    "train crash % ||\ntrain %.2",
    "train % |\ncat",
    "train '%\ntrain b'",
    "train \"% $(\ntrain b\n)\"",
    "cat <<END\ntrain %\nEND",
    "cat >/dev/null<<-'END'\ntrain %\nEND",
    ": '\ntrain %\n'",
    "exit",
    "exit 0",
    "true && exit 0",
    "[ -d missing ] || exit 1",
    "train crash % || exit",
    "train crash % || { echo no; exit 2; }",
    "exec train %",
    "exec >/dev/null",
    "train % $1",
    "train % \"$@\"",
    "V=$1",
    "shift",
    "V=$(train %; echo v)",
    "export A=`train %`",
    "V=$RANDOM$RANDOM; V=${#V}x",
    "V=(made*)\ntouch made%",
    "read V",
    "read V <<<%",
    "train crash %\ntrain %.2 $?",
    "train % &\nV=$!\nwait $V",
    "train % & train %.2 &",
    "train % & train %.2 & wait",
    "train % & sleep 0",
    "(train % &)",
    "V=%; train %",
    "train %; V=%",
    "train %; export A=%",
    "if true; then V=%; fi",
    "for V in a %; do true; done",
    "((V++))",
    "let V=%",
    "printf -v V %",
    "eval 'V=%'",
    "source \"$TOP\"/env.sh %",
    "command cd runs",
    "trap 'train %' EXIT",
    "train % \\ \ntrain %.2",
    "train '% \\\nb'",
];

struct Script {
    text: String,
    /// What bash is to make of it.
    meaning: String,
    is_ordered: bool,
    must_be_accepted: bool,
}

fn make_up(seed: u64) -> Script {
    let mut random = Rng::with_seed(seed);
    let first = *random.choice(&["", "", "#!/bin/bash\n", "#!/usr/bin/env bash\n"]).unwrap();
    let mut script = Script {
        text: first.into(),
        meaning: first.into(),
        is_ordered: !first.is_empty(),
        must_be_accepted: seed.is_multiple_of(2),
    };
    let length = random.usize(2..8);
    let doubtful = random.usize(..length - 1);
    for number in 0..length {
        let shape = if number == doubtful && !script.must_be_accepted {
            DOUBTFUL[(seed / 2) as usize % DOUBTFUL.len()]
        } else if number + 1 == length {
            "train % $V"
        } else {
            let kind = if random.u8(..5) < 2 { SET_UP } else { JOBS };
            *random.choice(kind).unwrap()
        };
        // The manual says how a list departs from bash in these.
        let departs = ["train % \\ ", "train '% \\"].iter().any(|it| shape.starts_with(it));
        if departs && !script.is_ordered {
            continue;
        }
        let line = shape.replace('%', &number.to_string());
        script.text += &format!("{line}\n");
        script.meaning += &if !script.is_ordered && JOBS.contains(&shape) {
            // No failure stops a list, and `set -e` would be off inside `( ) || true`.
            format!("(\n{line}\nwait\n) & wait\n")
        } else {
            format!("{line}\n")
        };
    }
    script
}

/// What a run has left behind.
#[derive(Debug, PartialEq)]
struct Effects {
    commands: Vec<String>,
    files: String,
}

fn effects(rig: &Rig, command: &str, script: &str) -> (Finished, Effects) {
    rig.write("work/script", script);
    // Bash leaves its background jobs behind, and descriptor 9 has us wait for them.
    let end = rig
        .sh(&format!(
            "mkdir -p top/runs/a && cd top && echo 'export ENV_NAME=ml' >env.sh && \
             TOP=$PWD LOG=$PWD.log {command} ../script 9>&1"
        ))
        .run();
    let log = rig.read("work/top.log");
    let files = rig.ok("find top | sort && rm -rf top top.log");
    (end, Effects { commands: log.lines().map(String::from).collect(), files })
}

#[test]
fn a_script_is_refused_with_nothing_touched_or_runs_the_commands_that_bash_runs() {
    let number = |name, usual| std::env::var(name).map_or(usual, |it| it.parse().unwrap());
    let rig = host(2);
    rig.script("train", TRAIN);
    let (_, untouched) = effects(&rig, "true", "");
    let mut refused = 0;
    let first = number("BASH_SEED", 0);
    for seed in first..first + number("BASH_SCRIPTS", SCRIPTS) {
        let Script { text, meaning, is_ordered, must_be_accepted } = make_up(seed);
        let (end, mut ours) = effects(&rig, "gpu-exec --batch", &text);
        let case = format!("seed {seed}:\n{text}\n{end:?}");
        if end.code() == 125 {
            assert!(!must_be_accepted && ours == untouched, "{case}");
            refused += 1;
            continue;
        }
        let (_, mut bash) = effects(&rig, "bash", &meaning);
        if is_ordered {
            assert_eq!(in_foreground(&ours, &text), in_foreground(&bash, &text), "{case}");
        }
        ours.commands.sort();
        bash.commands.sort();
        assert_eq!(ours, bash, "{case}");
    }
    assert!(refused > 0, "no script was refused");
}

/// Leaves out the commands of lines that end in `&`, whose place in the log is a matter of timing.
fn in_foreground<'a>(effects: &'a Effects, script: &str) -> Vec<&'a String> {
    let mut commands = Vec::new();
    for command in &effects.commands {
        let arguments = command.split(" in .").next().unwrap();
        let mut background = script.lines().filter(|it| it.ends_with(" &") || it.contains("& #"));
        if !background.any(|line| line.contains(&format!("train {arguments} "))) {
            commands.push(command);
        }
    }
    commands
}
