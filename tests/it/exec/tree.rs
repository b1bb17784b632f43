//! A job is its whole process tree.

use crate::rig::*;
use std::time::{Duration, SystemTime};

/// A host with these programs, which all end with the wrapper's stdin:
/// - `idle` prints its PID;
/// - `train` does so once it is on its GPU;
/// - `late COMMAND…` runs the command once the test has called [`go`];
/// - `launch COMMAND…` leaves the command in the background.
fn host() -> Rig {
    let rig = Rig::new(1);
    rig.script("idle", "echo $$; exec cat");
    rig.script("train", "exec use-gpu 2000 idle");
    rig.script("late", ": <$RIG/work/go; exec \"$@\"");
    rig.script("launch", "exec 3<&0; nohup \"$@\" <&3 &");
    rig.ok("mkfifo go");
    rig
}

fn go(rig: &Rig) {
    rig.ok(": >go");
}

/// Starts `gpu-exec WORDS`. The tests themselves may have been started with signals ignored.
fn start(rig: &Rig, words: &str) -> Running {
    rig.tool(&format!("env --default-signal gpu-exec {words}")).start()
}

fn next_pid(job: &mut Running) -> u32 {
    job.line().parse().unwrap()
}

fn listed_pid(rig: &Rig) -> u32 {
    rig.column("claims", "pid").parse().unwrap()
}

fn is_free(rig: &Rig) -> bool {
    rig.ls("claims").is_empty()
}

/// The outcome and status of the only job, once its holder has recorded them.
fn outcome(rig: &Rig) -> String {
    let row = || rig.ok("gpu-ls history --csv --no-header -o outcome,status");
    eventually("the job's end is recorded", || !row().ends_with(','));
    row()
}

/// Waits until the claim's file has been stamped at least this long after the present.
fn stays_claimed_for(rig: &Rig, seconds: u64) {
    let file = rig.path(&format!("state/{}", rig.state_files("claim")[0]));
    let goal = SystemTime::now() + Duration::from_secs(seconds);
    eventually("the claim is kept up", || file.metadata().unwrap().modified().unwrap() > goal);
}

/// Kills a supervisor once it has a standby, and returns the standby when it has taken charge.
pub fn kill_supervisor(rig: &Rig, supervisor: u32) -> u32 {
    let mut standby = 0;
    eventually("there is a standby", || {
        let found = rig.sh(&format!("pgrep -P {supervisor} -x gpu-standby")).run().stdout;
        standby = found.trim().parse().unwrap_or(0);
        standby != 0
    });
    signal(supervisor, Signal::SIGKILL);
    eventually("the standby is listed", || listed_pid(rig) == standby);
    standby
}

#[test]
fn a_launchers_child_is_named_and_covered_before_it_reaches_the_gpu() {
    let rig = host();
    let mut job = start(&rig, "-s 1h launch late train");
    assert!(job.says("the claim stays for up to 1h").contains("left late (pid "));
    assert!(job.exit().success());
    let mut next = rig.waiter("");
    go(&rig);
    job.line();
    assert_eq!(
        (rig.column("procs", "claim"), next.line_so_far()),
        (rig.column("claims", "id"), None)
    );
    job.finish();
    assert_eq!(next.line(), "0");
}

#[test]
fn a_leftover_that_never_reaches_the_gpu_keeps_it_for_the_startup_time_only() {
    for declare in ["", "declare = '1'"] {
        let rig = host();
        rig.config(declare);
        let mut job = start(&rig, "-s 5 launch idle");
        let leftover = next_pid(&mut job);
        job.says(&format!("(pid {leftover}) running; the claim stays"));
        assert!(job.exit().success() && !is_free(&rig));
        assert_eq!(outcome(&rig), "exited,0");
        assert!(is_free(&rig) && is_running(leftover));
    }
}

#[test]
fn a_leftover_that_is_at_work_keeps_the_claim_beyond_the_startup_time() {
    for (launch, work) in [
        ("launch", "while not os.path.exists('loaded'): pass"),
        ("launch setsid", "while not os.path.exists('loaded'): pass"),
        ("setsid -f", "while not os.path.exists('loaded'): os.urandom(1 << 20); time.sleep(.02)"),
        ("launch", "while not os.path.exists('loaded'): zero.read(50000); time.sleep(.1)"),
    ] {
        let rig = host();
        let set_up = "import os, time; zero = open('/dev/zero', 'rb')";
        rig.script("load", &format!("timeout 90 python3 -c \"{set_up}\n{work}\"; exec train"));
        let mut job = start(&rig, &format!("-s 1 {launch} load"));
        job.says("the claim stays");
        assert!(job.exit().success());
        stays_claimed_for(&rig, 3);
        rig.write("work/loaded", "");
        job.line();
        assert_eq!(rig.column("procs", "claim"), rig.column("claims", "id"), "{launch}: {work}");
    }
}

#[test]
fn a_leftover_under_nohup_has_the_startup_time_in_a_session_of_its_own_too() {
    let rig = host();
    let mut job = start(&rig, "-s 1h launch setsid late train");
    job.says("the claim stays for up to 1h");
    assert!(job.exit().success() && !is_free(&rig));
    go(&rig);
}

#[test]
fn a_leftover_that_only_polls_is_let_go_and_named() {
    let rig = host();
    rig.script("poll", "echo $$; while [ -e $RIG ]; do sleep 1; done");
    let mut job = start(&rig, "-s 2 launch poll 2>messages");
    let leftover = next_pid(&mut job);
    assert_eq!(outcome(&rig), "exited,0");
    let messages = rig.read("work/messages");
    let last = messages.lines().last().unwrap();
    assert!(last.contains("releasing GPU 0") && last.contains(&format!("poll (pid {leftover})")));
}

#[test]
fn a_job_that_the_command_has_detached_on_another_gpu_keeps_only_its_own_claim() {
    let rig = Rig::new(2);
    let apart = "env -u GPU_CLAIM -u CUDA_VISIBLE_DEVICES gpu-exec -q --detach --log-dir logs";
    let busy = "timeout 90 sh -c 'until [ -e done ]; do :; done'";
    let ended = rig.tool(&format!("gpu-exec -d 0 {apart} -d 1 {busy}")).run();
    let claimed = rig.column("devices", "state");
    rig.write("work/done", "");
    assert_eq!((ended.stderr.as_str(), claimed.as_str()), ("", "idle claimed"));
    eventually("the detached job ends", || is_free(&rig));
}

#[test]
fn an_orphan_that_a_leftover_forks_later_keeps_the_claim_while_it_is_on_the_gpu() {
    // Each hides all but one of the marks by which an orphan is known.
    for (declare, hide) in [
        ("", "setsid bash -c 'exec train 300<&-'"),
        ("", "setsid env -u GPU_CLAIM train"),
        ("declare = '1'", "setsid train"),
    ] {
        let rig = host();
        rig.config(declare);
        rig.script("fork", &format!("exec 3<&0; ({hide} <&3 &); exec cat"));
        let mut job = start(&rig, "-s 4 launch late fork");
        assert!(job.exit().success());
        go(&rig);
        let orphan = next_pid(&mut job);
        stays_claimed_for(&rig, 4);
        signal(orphan, Signal::SIGKILL);
        assert_eq!(outcome(&rig), "exited,0");
    }
}

#[test]
fn a_leftover_script_keeps_the_claim_between_two_programs() {
    let rig = host();
    rig.script("both", "train; late train");
    let mut job = start(&rig, "-s 4 launch both");
    let first = next_pid(&mut job);
    stays_claimed_for(&rig, 4);
    signal(first, Signal::SIGKILL);
    stays_claimed_for(&rig, 0);
    go(&rig);
    job.line();
    assert!(!is_free(&rig));
}

#[test]
fn an_orphan_that_pins_the_memory_of_a_dead_parent_keeps_the_claim() {
    for listed in [true, false] {
        let rig = host();
        rig.scene(|scene| scene.linger = Some(Linger { listed }));
        // The orphan has the device open, but is no process in the driver's list.
        let orphan = "exec 3<&0 4<$(echo $RIG/jobs/nvidia0.*); setsid idle <&3 & : <go";
        rig.script("pin", &format!("use-gpu 39000 true; {orphan}"));
        let mut job = start(&rig, "-s .1 pin");
        let orphan = next_pid(&mut job);
        go(&rig);
        job.says(&format!("(pid {orphan}) on GPU 0"));
        stays_claimed_for(&rig, 1);
        job.finish().ok();
        assert_eq!(outcome(&rig), "exited,0");
    }
}

#[test]
fn stragglers_cause_no_warning_and_keep_nothing() {
    let rig = host();
    let tracker = "from multiprocessing import resource_tracker as r; r.ensure_running(); r.register('a', 'noop')";
    for line in [
        "exec > >(tee log); echo out".to_owned(),
        format!("python3 -c \"{tracker}; import time; time.sleep(1)\""),
    ] {
        let ended = rig.command("gpu-exec").args(["-s", "1h", "--shell", &line]).run();
        assert!(ended.status.success() && !ended.stderr.contains("gpu-exec"), "{ended:?}");
        assert!(is_free(&rig));
    }
}

#[test]
fn the_limit_ends_leftovers_and_history_says_so() {
    for leftover in ["train", "idle", "env --ignore-signal=TERM train"] {
        let rig = host();
        let mut job = start(&rig, &format!("-t 2 -k .5 -s 1h launch {leftover}"));
        let leftover = next_pid(&mut job);
        assert!(job.exit().success());
        assert_eq!(outcome(&rig), "timeout,124");
        assert!(!is_running(leftover) && is_free(&rig));
    }
}

#[test]
fn kill_leftovers_ends_one_that_has_yet_to_reach_the_gpu() {
    let rig = host();
    let mut job = start(&rig, "--kill-leftovers launch idle");
    let leftover = next_pid(&mut job);
    job.says("running; ending them");
    assert!(job.exit().success() && !is_running(leftover) && is_free(&rig));
}

#[test]
fn a_batch_line_lasts_until_its_leftovers_end() {
    let rig = host();
    rig.write(
        "work/lines",
        "launch use-gpu 100 late touch done\n-t 2 -- launch use-gpu 100 sleep 600",
    );
    let batch = start(&rig, "--batch lines --log-dir logs");
    eventually("it warns", || rig.read("work/logs/line-1.err").contains("the claim stays"));
    let wrapper = listed_pid(&rig).to_string();
    assert!(rig.ok(&format!("pgrep -P {}", batch.pid())).lines().any(|child| child == wrapper));
    go(&rig);
    let ended = batch.finish();
    assert!(ended.code() == 1 && ended.stderr.contains("124"), "{ended:?}");
    assert!(rig.path("work/done").exists() && is_free(&rig));
}

#[test]
fn term_ends_the_rest_of_the_job_once_the_command_has_gone() {
    for (trap, code) in [("", 143), ("trap 'exit 143' TERM", 143), ("trap 'exit 1' TERM", 1)] {
        let rig = host();
        let ranks = "exec 3<&0; setsid train <&3 & env --ignore-signal=TERM idle <&3 & wait";
        rig.script("ranks", &format!("{trap}\n{ranks}"));
        let mut job = start(&rig, "-k .2 ranks");
        let ranks = [next_pid(&mut job), next_pid(&mut job)];
        signal(listed_pid(&rig), Signal::SIGTERM);
        job.exit();
        assert!(!ranks.into_iter().any(is_running) && is_free(&rig));
        assert_eq!(job.finish().code(), code);
    }
}

#[test]
fn a_hang_up_ends_the_rest_of_the_job_but_for_what_was_started_with_nohup() {
    let rig = host();
    rig.script("two", "exec 3<&0; idle <&3 & late nohup train <&3 & wait");
    let mut job = start(&rig, "two");
    let plain = next_pid(&mut job);
    go(&rig);
    let immune = next_pid(&mut job);
    job.signal(Signal::SIGHUP);
    job.exit();
    assert!(!is_running(plain) && is_running(immune) && !is_free(&rig));
}

#[test]
fn the_listed_pid_ends_leftovers() {
    let rig = host();
    let mut job = start(&rig, "launch train");
    let leftover = next_pid(&mut job);
    job.exit();
    signal(listed_pid(&rig), Signal::SIGTERM);
    assert_eq!(outcome(&rig), "signalled,143");
    assert!(!is_running(leftover) && is_free(&rig));
}

#[test]
fn the_listed_pid_ends_the_job_of_a_killed_wrapper_or_holder() {
    for (words, has_holder) in [("--shell 'train; :'", false), ("launch train", true)] {
        let rig = host();
        let mut job = start(&rig, words);
        let train = next_pid(&mut job);
        if has_holder {
            job.exit();
        }
        let standby = kill_supervisor(&rig, listed_pid(&rig));
        signal(standby, Signal::SIGTERM);
        eventually("all have ended", || {
            !is_running(train) && !is_running(standby) && is_free(&rig)
        });
        assert_eq!(outcome(&rig), "signalled,143");
    }
}

#[test]
fn with_nobody_in_charge_the_top_of_the_job_is_listed() {
    let rig = host();
    let mut job = start(&rig, "train");
    let train = next_pid(&mut job);
    let _waiter = rig.waiter("");
    signal(kill_supervisor(&rig, job.pid()), Signal::SIGKILL);
    eventually("the command is listed", || listed_pid(&rig) == train);
}

#[test]
fn a_killed_wrappers_job_still_meets_its_limit() {
    let rig = host();
    let mut job = start(&rig, "-t 5 --shell 'train; :'");
    let train = next_pid(&mut job);
    kill_supervisor(&rig, job.pid());
    eventually("the job has ended", || !is_running(train) && is_free(&rig));
}

#[test]
fn a_killed_wrappers_job_counts_in_history_until_it_ends() {
    let rig = host();
    let job = start(&rig, "train").ready();
    let standby = kill_supervisor(&rig, job.pid());
    stays_claimed_for(&rig, 3);
    job.finish();
    eventually("the standby leaves", || !is_running(standby));
    let row = &rig.ls("history")[0];
    let time = |column: &str| row[column].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert!(time("ended").duration_since(time("started")).as_secs() >= 3, "{row}");
}

#[test]
fn a_stranger_in_the_jobs_session_is_neither_waited_for_nor_ended() {
    let rig = host();
    let line = "exec 3<&0; gpu-exec -t 3 launch train; (use-gpu 100 idle <&3 &); exec cat";
    let mut shell = rig.sh(line).env("CUDA_VISIBLE_DEVICES", "0").start();
    let [leftover, stranger] = [next_pid(&mut shell), next_pid(&mut shell)];
    assert_eq!(outcome(&rig), "timeout,124");
    assert!(!is_running(leftover) && is_running(stranger));
}

#[test]
fn a_gpu_that_hangs_after_the_job_holds_up_neither_term_nor_the_wrapper() {
    for send_term in [true, false] {
        let rig = host();
        rig.config("probe_timeout = '1h'");
        let mut job = start(&rig, "sh -c 'echo $$; launch setsid train; : <go'");
        let [command, leftover] = [next_pid(&mut job), next_pid(&mut job)];
        rig.scene(|scene| scene.gpus[0].fault = Some(Fault::Hangs));
        go(&rig);
        eventually("the command ends", || !is_running(command));
        if send_term {
            job.signal(Signal::SIGTERM);
        }
        job.exit();
        assert_eq!(is_running(leftover), !send_term);
        assert_eq!(rig.state_files("claim").is_empty(), send_term);
    }
}
