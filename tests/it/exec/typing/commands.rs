//! The command itself: its variables, its name, and the reason why it cannot run.

use crate::rig::*;

/// Makes an executable file in `work/` with exactly this content.
fn program(rig: &Rig, name: &str, content: impl AsRef<[u8]>) {
    rig.write("content", content);
    rig.ok(&format!("install -D $RIG/content {name}"));
}

#[test]
fn a_job_is_listed_under_the_name_of_what_runs() {
    let rig = Rig::new(1);
    rig.script("python", "echo; exec cat");
    rig.script("train", "echo; exec cat");
    rig.write("work/x", "");
    for (words, name) in [
        ("python -u train.py --key SECRET", "train.py"),
        ("python -m pkg.server SECRET", "pkg.server"),
        ("env KEY=SECRET nohup python train.py", "train.py"),
        ("--shell 'source ./x && KEY=\"a SECRET\" train SECRET'", "train"),
    ] {
        let job = rig.tool(&format!("gpu-exec {words}")).start().ready();
        assert_eq!(rig.column("claims", "command"), name);
        job.finish().ok();
    }
    // Only a job's own record has its arguments.
    let shared = "find $RIG/state $RIG/history -type d ! -perm /077 -prune -o -type f -print";
    assert_eq!(rig.ok(&format!("grep SECRET $({shared}); echo $?")), "1");
}

#[test]
fn leading_assignments_set_variables_as_with_env() {
    let rig = Rig::new(1);
    let words = "A=1 A=2 B=/x=y HOME= printenv A B HOME CUDA_VISIBLE_DEVICES";
    assert_eq!(rig.ok(&format!("HOME=/old gpu-exec {words}")), "2\n/x=y\n\n0");
    assert_eq!(rig.ok("gpu-exec echo A=1"), "A=1");
    program(&rig, "own/tool", "echo own");
    assert_eq!(rig.ok("gpu-exec PATH=own tool"), "own");
    rig.tool("gpu-exec PATH=own ls").run().fails(127, "ls: not found");
    rig.tool("gpu-exec KEY=SECRET pyhton").run().fails(127, "gpu-exec: pyhton: not found");
    rig.tool("gpu-exec A=1").run().fails(125, "no command");
    for words in [
        "CUDA_VISIBLE_DEVICES=3 true",
        "env CUDA_VISIBLE_DEVICES=3 true",
        "nohup /usr/bin/env -i A=1 CUDA_VISIBLE_DEVICES=3 true",
        "--shell 'A=1 CUDA_VISIBLE_DEVICES=$N true'",
        "--shell 'export CUDA_VISIBLE_DEVICES=3; true'",
    ] {
        rig.tool(&format!("gpu-exec {words}")).run().fails(125, "-d LIST");
    }
    rig.ok("gpu-exec --shell 'CUDA_VISIBLE_DEVICES=${CUDA_VISIBLE_DEVICES%%,*} true'");
    rig.ok("gpu-exec echo CUDA_VISIBLE_DEVICES=3 && gpu-exec env CUDA_VISIBLE_DEVICES= true");
}

#[test]
fn a_program_whose_name_looks_like_an_assignment_still_runs() {
    let rig = Rig::new(1);
    program(&rig, "lr=0.1/run.sh", "echo ran $A $1");
    rig.script("a=b", "echo on PATH");
    assert_eq!(rig.ok("gpu-exec lr=0.1/run.sh x"), "ran x");
    assert_eq!(rig.ok("gpu-exec A=1 lr=0.1/run.sh"), "ran 1");
    assert_eq!(rig.ok("gpu-exec a=b"), "on PATH");
}

#[test]
fn a_missing_command_gets_a_warning_before_the_wait_and_may_still_turn_up() {
    let rig = Rig::new(1);
    let holder = rig.holder("", "0");
    let mut job = rig.tool("gpu-exec pyhton x").start();
    assert!(job.says("").contains("pyhton: not found"));
    let job = job.waiting();
    rig.tool("gpu-exec -q pyhton x").start().says("pyhton: not found");
    assert!(rig.tool("gpu-exec A=1 true").start().says("").contains("waiting for"));
    rig.script("pyhton", "echo ran");
    holder.finish().ok();
    assert_eq!(job.finish().ok(), "ran");
}

#[test]
fn a_script_that_cannot_run_is_given_the_real_cause() {
    let rig = Rig::new(1);
    let scripts = [
        ("#!/bin/sh\r\ntrue\r\n", "CRLF"),
        ("#!/bin/sh -e\r\ntrue\r\n", "CRLF"),
        ("#!/usr/bin/env sh\r\ntrue\r\n", "CRLF"),
        ("\u{feff}#!/usr/bin/python3\nprint(1)\n", "byte order mark"),
        ("#!/gone/python -u\n", "its interpreter /gone/python is not found"),
        ("#!/usr/bin/env pyhton\n", "its interpreter pyhton is not found"),
    ];
    for (content, cause) in scripts {
        program(&rig, "job", content);
        let ended = rig.tool("gpu-exec ./job").run();
        assert!(ended.code() != 0 && ended.stderr.contains(cause), "{ended:?}");
    }
    let _holder = rig.holder("", "0");
    for (content, cause) in scripts {
        program(&rig, "job", content);
        rig.tool("gpu-exec ./job").start().says(cause);
    }
}

#[test]
fn a_file_that_is_there_but_cannot_be_run_is_not_just_called_missing() {
    let rig = Rig::new(1);
    program(&rig, "job", "true");
    rig.tool("gpu-exec job").run().fails(127, "give ./job");
    rig.write("work/train.py", "");
    rig.tool("gpu-exec ./train.py").run().fails(126, "chmod +x");
    let mut binary = std::fs::read("/bin/true").unwrap();
    let loader = binary.windows(4).position(|bytes| bytes == b"/ld-").unwrap();
    binary[loader + 1] = b'x';
    program(&rig, "foreign", binary);
    rig.tool("gpu-exec ./foreign").run().fails(127, "loader");
}

#[test]
fn a_sound_script_runs_without_a_word() {
    let rig = Rig::new(1);
    for content in ["echo a", "#! /usr/bin/env sh\necho a", "#!/bin/sh\nrm $0; echo a"] {
        program(&rig, "job", content);
        let ended = rig.tool("gpu-exec ./job").run();
        assert_eq!((&*ended.stdout, &*ended.stderr), ("a\n", ""));
    }
}

#[test]
fn detach_refuses_a_command_that_cannot_run() {
    let rig = Rig::new(1);
    rig.tool("gpu-exec --detach --log-dir logs pyhton x").run().fails(127, "pyhton: not found");
    program(&rig, "job", "#!/bin/sh\r\n");
    rig.tool("gpu-exec --detach --log-dir logs ./job").run().fails(127, "CRLF");
    assert!(rig.ls("history").is_empty());
}
