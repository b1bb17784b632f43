//! However a job is ended, the program that does the work gets the signal once, and can save.

use crate::rig::*;
use crate::terminal::Terminal;

/// A host with `train` (see `ending/train.py`), and a script `job` of this text for this shell.
fn host(shell: &str, script: &str) -> Rig {
    let rig = Rig::new(1);
    rig.install(&repository("tests/it/exec/ending/train.py"), "bin/train");
    rig.write("work/job", format!("#!/bin/{shell}\n{script}\n"));
    rig.ok("install job $RIG/bin/job");
    rig
}

/// Starts `gpu-exec WORDS`, and waits until that has noted `ready`. The tests themselves may have
/// been started with signals ignored.
fn start(rig: &Rig, words: &str) -> Running {
    let job = rig.tool(&format!("env --default-signal gpu-exec --tag t {words}")).start();
    await_note(rig, "ready");
    job
}

fn await_note(rig: &Rig, word: &str) {
    eventually(word, || rig.read("work/notes").contains(word));
}

/// Returns what the job's programs have noted since they were ready.
fn notes(rig: &Rig) -> String {
    let notes = rig.read("work/notes");
    notes.lines().filter(|line| *line != "ready").collect::<Vec<_>>().join(", ")
}

/// Cancels the job, and returns its notes once it has gone.
fn cancel(rig: &Rig, mut job: Running) -> String {
    rig.ok("gpu-claim --cancel t");
    assert_eq!(job.exit().code(), Some(143));
    assert!(rig.ls("claims").is_empty());
    notes(rig)
}

const NEXT: &str = "echo next >>notes";
const TRAP: &str = "trap 'echo trap >>notes; exit' TERM";

#[test]
fn a_trainer_saves_with_its_loaders_and_its_script_goes_no_further() {
    for line in [
        "train",
        "yes | train",
        "seq 99999 | sort | use-gpu 100 train",
        "sleep 600 & train",
        "train & wait",
        "(train; echo inner >>notes)",
        "sh -c 'train; echo inner >>notes'",
        "for n in 1 2; do train; done",
    ] {
        let rig = host("bash", &format!("{line}\n{NEXT}"));
        assert_eq!(cancel(&rig, start(&rig, "-k 0 job")), "signal, saved", "{line}");
    }
}

#[test]
fn a_trap_runs_after_the_trainer_has_saved_and_cannot_signal_it_again() {
    for shell in ["sh", "bash"] {
        for script in [
            format!("{TRAP}; train"),
            format!("{TRAP}; sh -c 'train; echo inner >>notes'"),
            "trap 'kill $!; wait; echo trap >>notes; exit' TERM; train & wait".into(),
        ] {
            let rig = host(shell, &format!("{script}\n{NEXT}"));
            assert_eq!(cancel(&rig, start(&rig, "-k 0 job")), "signal, saved, trap", "{script}");
        }
    }
}

#[test]
fn nested_traps_run_from_the_inside_out() {
    let rig = host("sh", &format!("{TRAP}; inner; {NEXT}"));
    rig.script("inner", &format!("trap 'sleep .3; echo inner >>notes; exit' TERM; train; {NEXT}"));
    assert_eq!(cancel(&rig, start(&rig, "-k 0 job")), "signal, saved, inner, trap");
}

#[test]
fn the_log_gets_the_last_words_of_the_trainer_and_of_the_trap() {
    for (script, logged) in [
        ("train | tee log", "saved\n"),
        ("/usr/bin/time -o /dev/null train | cat | sort >log", "saved\n"),
        ("train | while read -r line; do echo $line >>log; done", "saved\n"),
        ("exec > >(tee log); trap 'sleep .3; echo trap; exit' TERM; train", "saved\ntrap\n"),
    ] {
        let rig = host("bash", &format!("{script}\n{NEXT}"));
        assert_eq!(cancel(&rig, start(&rig, "-k 0 job")), "signal, saved", "{script}");
        assert_eq!(rig.read("work/log"), logged, "{script}");
    }
}

#[test]
fn the_signal_arrives_once_behind_a_launcher_whether_or_not_that_passes_it_on() {
    for (words, expected) in [
        ("train launch train", "signal, saved"),
        ("/usr/bin/time train", "signal, saved"),
        ("xargs -a two -n 1 train", "signal, saved"),
        ("timeout 1h train", "signal, saved"),
        ("gpu-exec train", "signal, saved"),
        ("train launch job", "signal, saved, trap"),
        ("timeout 1h job", "signal, saved, trap"),
        ("make", "signal, saved, trap"),
        ("gpu-exec job", "signal, saved, trap"),
    ] {
        let rig = host("sh", &format!("{TRAP}; train; {NEXT}"));
        rig.write("work/two", "a b");
        rig.write("work/Makefile", format!("all:\n\tjob\n\t{NEXT}\n"));
        assert_eq!(cancel(&rig, start(&rig, &format!("-k 0 {words}"))), expected, "{words}");
    }
}

#[test]
fn the_trainer_gets_int_behind_a_launcher_that_catches_that_only_because_python_does() {
    let launch = "import subprocess; subprocess.run('use-gpu 100 train'.split())";
    let rig = host("sh", &format!("export SAVE_ON=SIGINT; exec python3 -c \"{launch}\""));
    assert_eq!(cancel(&rig, start(&rig, "-k 0 --signal INT job")), "signal, saved");
}

#[test]
#[ignore = "needs GNU parallel"]
fn a_trainer_under_parallel_has_its_whole_grace() {
    let rig = host("sh", "export HOME=$PWD; exec parallel -j 1 train ::: a b");
    assert_eq!(cancel(&rig, start(&rig, "-k 0 job")), "signal, saved");
}

#[test]
fn nothing_that_waits_inside_the_job_starts_while_it_is_ended() {
    let second = "gpu-exec sh -c 'echo second >>notes'";
    for script in [
        format!("gpu-exec train & until [ -s notes ]; do sleep .1; done; {second} & wait"),
        "gpu-exec --batch lines --log-dir logs 2>summary".into(),
    ] {
        let rig = host("sh", &script);
        rig.write("work/lines", "trap 'exit 0' TERM; train\necho second >>notes\n");
        let job = start(&rig, "-k 0 job");
        eventually("the second waits", || !rig.ls("queue").is_empty());
        assert_eq!(cancel(&rig, job), "signal, saved", "{script}");
        assert!(!rig.read("work/summary").contains("1 succeeded"));
    }
}

#[test]
fn a_server_outlives_the_client_that_is_saving() {
    let rig = host("sh", "sleep 600 & export SERVER=$!; train");
    assert_eq!(cancel(&rig, start(&rig, "-k 0 job")), "signal, saved");
}

#[test]
fn a_server_with_a_handler_and_no_gpu_gets_the_signal_once_the_trainer_has_saved() {
    let rig = host("sh", "python3 server & export SERVER=$!; read up <up; use-gpu 100 train");
    rig.ok("mkfifo up");
    let server = "import os, signal, time
signal.signal(15, lambda *_: (os.system('echo server >>notes'), os._exit(0)))
open('up', 'w').close()
time.sleep(300)";
    rig.write("work/server", server);
    assert_eq!(cancel(&rig, start(&rig, "-k 2m job")), "signal, saved, server");
}

#[test]
fn a_trap_may_give_a_background_trainer_the_signal_that_it_knows() {
    let trap = "trap 'kill -USR1 $!; wait; exit' TERM";
    let rig = host("bash", &format!("{trap}; SAVE_ON=SIGUSR1 use-gpu 100 train & wait; {NEXT}"));
    assert_eq!(cancel(&rig, start(&rig, "-k 0 job")), "signal, saved");
}

#[test]
fn a_trap_runs_where_no_program_takes_the_signal() {
    for (before, command) in [
        ("", "sleep 600"),
        ("", "use-gpu 100 sleep 600"),
        ("", "while :; do read line; done"),
        // This is how `gpu-exec job &` starts it in a script.
        ("-k 8 env --ignore-signal=INT,QUIT", "sleep 600"),
    ] {
        let rig = host("sh", &format!("{TRAP}; echo ready >notes; {command}; {NEXT}"));
        assert_eq!(cancel(&rig, start(&rig, &format!("-k 0 {before} job"))), "trap", "{command}");
    }
}

#[test]
fn a_script_goes_no_further_after_a_signal_that_its_shell_overlooks() {
    for signal in ["SIGINT", "SIGQUIT", "SIGTERM", "SIGRTMAX"] {
        let rig = host("bash", &format!("trap '' TERM; SAVE_ON={signal} train\n{NEXT}"));
        let job = start(&rig, &format!("-k 0 --signal {signal} job"));
        assert_eq!(cancel(&rig, job), "signal, saved", "{signal}");
    }
}

#[test]
fn a_shell_at_a_prompt_ends_once_its_trainer_has_saved() {
    let rig = host("sh", "");
    let mut terminal = Terminal::start(rig.tool("gpu-exec --tag t -k 0 bash --norc"), 80);
    terminal.types(&format!("train; {NEXT}\n"));
    await_note(&rig, "ready");
    rig.ok("gpu-claim --cancel t");
    assert_eq!(terminal.finish().0.code(), Some(143));
    assert_eq!(notes(&rig), "signal, saved");
}

#[test]
fn a_stopped_job_on_declared_devices_saves() {
    let rig = host("sh", &format!("{TRAP}; train; {NEXT}"));
    rig.config("declare = '1'");
    let job = start(&rig, "-k 0 job");
    rig.ok(&format!("kill -STOP -{}", job.pid()));
    assert_eq!(cancel(&rig, job), "signal, saved, trap");
}

#[test]
fn a_limit_a_waiter_a_rule_a_batch_and_the_standby_all_end_a_job_in_the_same_way() {
    for (words, cause) in [
        ("-t 1h job", "gpu-claim --renew $(gpu-ls claims --no-header -o id) --for 1s"),
        ("--preemptible job", "gpu-exec true"),
        ("--enforce --mem 2G job", "echo >grow"),
        ("--batch lines", "kill $WRAPPER"),
        (
            "job",
            "until pgrep -P $WRAPPER gpu-standby; do :; done; kill -9 $WRAPPER; gpu-claim --cancel t",
        ),
    ] {
        let grow = "(read go <grow; exec use-gpu 9000 sleep 600) &";
        let rig = host("sh", &format!("{TRAP}; {grow} train; {NEXT}"));
        rig.write("work/lines", "job");
        rig.ok("mkfifo grow");
        let job = start(&rig, &format!("-k 1m {words}"));
        rig.sh(cause).env("WRAPPER", job.pid().to_string()).run().ok();
        eventually("the claim ends", || rig.ls("claims").is_empty());
        assert_eq!(notes(&rig), "signal, saved, trap", "{words}");
    }
}

#[test]
fn a_cancel_that_comes_before_the_standby_has_taken_over_is_left_to_it() {
    let rig = host("sh", &format!("{TRAP}; train; {NEXT}"));
    let mut job = start(&rig, "-k 1m job");
    let standby = rig.ok(&format!("until pgrep -P {} gpu-standby; do :; done", job.pid()));
    // Until it has left the wrapper's group, the kernel would hang up on it for being stopped.
    rig.ok(&format!("until [ $(ps -o sid= {standby}) = {standby} ]; do :; done"));
    signal(standby.parse().unwrap(), Signal::SIGSTOP);
    job.signal(Signal::SIGKILL);
    job.exit();
    rig.ok("gpu-claim --cancel t");
    eventually("the claim ends", || rig.ls("claims").is_empty());
    assert_eq!(notes(&rig), "signal, saved, trap");
}

#[test]
fn a_held_script_is_killed_with_a_trainer_that_outlasts_the_grace() {
    let rig = host("sh", &format!("SAVE_FOR=600 train; {NEXT}"));
    assert_eq!(cancel(&rig, start(&rig, "-k 3 job")), "signal");
}

#[test]
fn a_wrapper_that_is_killed_while_it_ends_the_job_causes_no_second_signal_and_no_stopped_script() {
    let rig = host("sh", &format!("{TRAP}; SAVE_FOR=3 train; {NEXT}"));
    // In a session of its own, the kernel does not hang up on the stopped processes.
    let job = start(&rig, "--preemptible -k 1m setsid job");
    rig.ok(&format!("until pgrep -P {} gpu-standby; do :; done", job.pid()));
    let mut next = rig.job("");
    await_note(&rig, "signal");
    job.signal(Signal::SIGKILL);
    assert_eq!(next.line(), "0");
    assert_eq!(notes(&rig), "signal, saved, trap");
}

#[test]
fn a_program_that_has_the_name_of_the_probe_is_ended_like_any_other() {
    let rig = host("sh", "gpu-probe & wait");
    // The subshell has the name too, and has not been through exec.
    rig.script("gpu-probe", "(echo ready >notes; sleep 600; :); sleep 600");
    cancel(&rig, start(&rig, "-k 0 job"));
    eventually("nothing is left", || rig.processes().is_empty());
}
