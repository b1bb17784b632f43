//! Each kind of bad line is refused before anything starts, and the advice that it gets works.

use super::*;

/// A bad file, a part of the cause that is given, the file as the advice would have it, and what
/// `train` then logs.
const KINDS: &[(&str, &str, &str, &str)] = &[
    ("for r in a; do\ntrain $r\ndone", "goes on below", "for r in a; do train $r; done", "a"),
    ("train 'a\nb'", "not closed", "train 'a b'", "a b"),
    ("train a &&\ntrain b", "add a backslash", "train a && \\\ntrain b", "a,b"),
    ("train a\ndone", "belongs to nothing", "train a", "a"),
    ("f() {\ntrain a\n}\nf", "a function must be whole", "f() { train a; }\nf", "a"),
    ("f() { train a & }\nf", "a function may not", "f() { train a; }\nf &", "a"),
    ("xargs train <<END\na\nEND", "here-document", "xargs train <<<a", "a"),
    (
        "if [ -d out ]; then cd out; fi\ntrain $(ls)",
        "a line of its own",
        "cd out\ntrain $(ls)",
        "in",
    ),
    ("cd out && train a && cd ..", "put the line in ( )", "(cd out && train a && cd ..)", "a"),
    ("#!/bin/sh\nA=1\ntrue; A=2; train $A", "in ( )", "#!/bin/sh\nA=1\n(true; A=2; train $A)", "2"),
    (
        "train a || exit 1\ntrain b",
        "start its line with `-- `",
        "-- train a || exit 1\ntrain b",
        "a,b",
    ),
    ("#!/bin/sh\nexit 0\ntrain a", "bash may stop", "#!/bin/sh\n-- exit 0\ntrain a", "a"),
    ("train $1", "export a variable", "train $GIVEN", "given"),
    ("ID=$(date)\ntrain $ID", "export the value", "train $GIVEN", "given"),
    ("ID=$RANDOM\ntrain $ID", "export the value", "train $GIVEN", "given"),
    ("cd ou*\ntrain $(ls)", "name them", "cd out\ntrain $(ls)", "in"),
    ("cd out >>log\ntrain $(ls)", "take the redirection out", "cd out\ntrain $(ls)", "in"),
    ("read A\ntrain $A", "set the variable", "A=a\ntrain $A", "a"),
    ("D=a; true\ntrain $D", "on a line of its own", "D=a\ntrue\ntrain $D", "a"),
    ("train a &\npid=$!\nwait $pid", "needs one shell", "train a &\nwait", "a"),
    ("#!/bin/sh\ntrain a &\nwait -n", "a plain `wait`", "#!/bin/sh\ntrain a &\nwait", "a"),
    ("cd $(dirname $BASH_SOURCE)\ntrain a", "use $0", "cd $(dirname $0)\ntrain a", "a"),
    ("train a & train b &", "a line of its own", "train a &\ntrain b &", "a,b"),
    ("train a & train b & wait", "would be lost", "train a &\ntrain b &\nwait", "a,b"),
    ("for r in a b; do train $r & done", "would be lost", "train a &\ntrain b &", "a,b"),
    ("#!/bin/sh\ntrain a & sleep 0", "its own line", "#!/bin/sh\ntrain a &\nsleep 0", "a"),
    ("#!/bin/sh\ntrain a \\ \nb", "take that out", "#!/bin/sh\ntrain a \\\nb", "a b"),
    ("screen -dmS a train a", "take out the screen", "train a", "a"),
    ("nohup setsid -f train a", "detaches its job", "nohup train a", "a"),
    ("G=1\nCUDA_VISIBLE_DEVICES=$G train a", "written out", "CUDA_VISIBLE_DEVICES=1 train a", "a"),
    (
        "sh -c 'CUDA_VISIBLE_DEVICES=1 train a'",
        "before the whole command",
        "CUDA_VISIBLE_DEVICES=1 sh -c 'train a'",
        "a",
    ),
    ("-n 2 -- CUDA_VISIBLE_DEVICES=0,1 train a", "keep the flags", "-n 2 -- train a", "a"),
    (". ./job.sh\ntrain a", "runs a program", "-- . ./job.sh\ntrain a", "a,sourced"),
    (". ./stamp.sh\ntrain $A", "export that", "train $GIVEN", "given"),
    ("#!/bin/sh\ncd out || true\ntrain a", "a plain `cd`", "#!/bin/sh\ncd out\ntrain a", "a"),
    ("# Mine\n#!/bin/sh\ntrain a", "move it there", "#!/bin/sh\n# Mine\ntrain a", "a"),
    ("train a\n--lr 1", "a backslash on the line above", "train a \\\n--lr 1", "a --lr 1"),
    ("C='train a'\neval $C", "put the line in ( )", "C='train a'\n(eval $C)", "a"),
    (
        "i=0\ntrain $((++i))\ntrain $((++i))",
        "on a line of its own",
        "i=1\ntrain $i\ni=$((i+1))\ntrain $i",
        "1,2",
    ),
    (". \"$PWD/job.sh\"", "start it with `-- `", "-- . ./job.sh", "sourced"),
];

fn host_with_train() -> Rig {
    let rig = host(2);
    rig.script("train", r#"[ -n "$CUDA_VISIBLE_DEVICES" ] && echo "$*" >>"$RIG/work/log""#);
    rig
}

fn take_log(rig: &Rig) -> String {
    sorted(&rig.ok("cat log; rm log")).join(",")
}

#[test]
fn each_kind_of_bad_line_is_refused_with_advice_that_works() {
    let rig = host_with_train();
    rig.ok("mkdir out; touch out/in; echo 'train sourced' >job.sh; echo 'A=$(date)' >stamp.sh");
    for (bad, cause, mended, logged) in KINDS {
        let end = rig.batch("--log-dir logs", bad).finish();
        assert!(!rig.path("work/log").exists() && !rig.path("work/logs").exists(), "{bad}");
        end.fails(125, cause);
        rig.write("work/jobs", mended);
        rig.ok("GIVEN=given gpu-exec --batch jobs");
        assert_eq!(take_log(&rig), *logged, "{mended}");
    }
}

#[test]
fn both_ways_out_of_a_refusal_work() {
    let rig = host_with_train();
    let script = "for ((i=0; i<2; i++))\ndo\n  train $1 $i\ndone\n";
    rig.write("work/my run.sh", script);
    let said = rig.tool("gpu-exec --batch 'my run.sh' /data").run().stderr;
    assert!(said.contains("a batch takes no command or arguments"), "{said}");
    let quoted: Vec<&str> = said.split('`').skip(1).step_by(2).collect();
    let [on_one_claim, before, after, spread] = quoted[..] else { panic!("{said}") };
    rig.ok(on_one_claim);
    assert_eq!((take_log(&rig).as_str(), rig.ls("history").len()), ("/data 0,/data 1", 1));
    rig.write("work/my run.sh", script.replace("train", &format!("{before} train")) + after);
    rig.ok(&format!("XDG_STATE_HOME=$PWD {spread}"));
    assert_eq!((take_log(&rig).as_str(), rig.ls("history").len()), ("/data 0,/data 1", 3));
}

#[test]
fn a_script_for_another_program_is_refused_with_a_way_to_run_it() {
    let rig = host_with_train();
    rig.write("work/run.py", "#!/usr/bin/env python3\nimport os\nos.system('train a')\n");
    let said = rig.tool("gpu-exec --batch run.py").run().stderr;
    rig.ok(said.split('`').nth(1).unwrap());
    assert_eq!(take_log(&rig), "a");
}
