//! `--resume`, and the log folder's journal.

use super::*;

const RESUME: &str = "--log-dir logs --resume";

/// Kills a runner once `a` runs under it, and `b` waits.
fn kill_runner(rig: &Rig) {
    let mut batch = rig.batch(RESUME, "stay a\nstay b\n");
    rig.started(1);
    rig.until_queued(1);
    batch.signal(Signal::SIGKILL);
    batch.exit();
    rig.until_queued(0);
}

fn kill_wrapper(rig: &Rig) {
    let wrapper = rig.column("claims", "pid").parse().unwrap();
    signal(wrapper, Signal::SIGKILL);
    eventually("the wrapper dies", || !is_running(wrapper));
}

#[test]
fn only_resume_skips_what_succeeded() {
    let rig = host(1);
    let lines = "echo a >> started\necho b >> started; [ -e fixed ]\n";
    assert_ends(rig.batch(RESUME, lines), 1, "1 succeeded, 1 failed");
    rig.write("work/fixed", "");
    assert_ends(rig.batch(RESUME, lines), 0, "1 succeeded, 0 failed, 1 already done");
    assert_ends(rig.batch(RESUME, lines), 0, "0 succeeded, 0 failed, 2 already done");
    assert_eq!(rig.started(3), "a b b");
    assert_ends(rig.batch("--log-dir logs", lines), 0, "2 succeeded, 0 failed");
}

#[test]
fn after_an_edit_only_new_and_changed_lines_run() {
    let rig = host(1);
    rig.let_go("a b c d new");
    rig.batch(RESUME, "echo old; stay a\n--mem 1G -- stay b\nstay c\n").finish().ok();
    let edited = "echo new; stay new\nstay c\nstay c\n--mem 2G -- stay b\necho old; stay a\nstay d";
    assert_ends(rig.batch(RESUME, edited), 0, "3 succeeded, 0 failed, 3 already done");
    assert_eq!(rig.started(6), "a b c c d new");
    assert_eq!(rig.read("work/logs/line-1.out"), "old\n");
    assert_eq!(rig.ok("cat logs/line-1.*.out"), "new");
}

#[test]
fn a_job_that_outlives_its_runner_is_waited_for_and_not_started_again() {
    let rig = host(1);
    kill_runner(&rig);
    rig.scene(|scene| *scene = Scene::with_gpus(3));
    let mut batch = rig.batch(RESUME, "stay b\nstay a\n");
    batch.says("still running");
    assert_eq!(rig.started(2), "a b");
    rig.let_go("a b");
    assert_ends(batch, 0, "1 succeeded, 0 failed, 1 already done");
    assert_eq!(rig.started(2), "a b");
}

#[test]
fn a_job_that_outlives_its_wrapper_too_is_run_again_only_once_it_has_ended() {
    let rig = host(1);
    kill_runner(&rig);
    kill_wrapper(&rig);
    rig.scene(|scene| *scene = Scene::with_gpus(3));
    let mut batch = rig.batch(RESUME, "stay a\nstay b\n");
    batch.says("still running");
    assert_eq!(rig.started(2), "a b");
    rig.let_go("a b");
    // Nobody saw its status.
    assert_ends(batch, 0, "2 succeeded, 0 failed");
    assert_eq!(rig.started(3), "a a b");
}

#[test]
fn a_job_whose_wrapper_was_killed_is_not_retried_beside_itself() {
    let rig = host(2);
    let batch = rig.batch("--log-dir logs --retries 1", "stay a\n");
    rig.started(1);
    kill_wrapper(&rig);
    let end = assert_ends(batch, 1, "0 succeeded, 1 failed");
    assert!(end.stderr.contains("status 137, but is still running"), "{end:?}");
    rig.let_go("a");
    eventually("the job ends", || rig.ls("claims").is_empty());
    assert_eq!(rig.started(1), "a");
}

#[test]
fn a_second_runner_on_a_log_folder_is_refused() {
    let rig = host(2);
    let first = rig.batch(RESUME, "stay a\n");
    rig.started(1);
    rig.batch(RESUME, "stay b\n").finish().fails(125, "another batch is running in logs");
    rig.let_go("a");
    assert_ends(first, 0, "1 succeeded, 0 failed");
}

#[test]
fn a_torn_journal_costs_only_the_job_that_it_was_about() {
    let rig = host(1);
    let lines = "true a\ntrue b\n";
    rig.batch(RESUME, lines).finish().ok();
    rig.ok("truncate -s -9 logs/journal.jsonl");
    let end = assert_ends(rig.batch(RESUME, lines), 0, "1 succeeded, 0 failed, 1 already done");
    assert!(end.stderr.contains("torn lines"), "{end:?}");
    assert_ends(rig.batch(RESUME, lines), 0, "0 succeeded, 0 failed, 2 already done");
}

#[test]
fn a_line_runs_again_once_its_variables_its_sourced_files_or_its_folder_have_changed() {
    let rig = host(1);
    rig.ok("mkdir other; echo A=1 | tee env.sh other/env.sh >own.sh");
    rig.write("work/jobs", "echo $LR\n. $TOP/own.sh && true\nD=$SEED\n. ./env.sh\ntrue\n");
    let resume = |before: &str, summary: &str| {
        let line = format!(
            "export TOP=$PWD LR=1 SEED=1; {before}; gpu-exec --batch $TOP/jobs --log-dir $TOP/logs --resume"
        );
        assert_ends(rig.sh(&line).start(), 0, summary).stderr
    };
    resume(":", "3 succeeded, 0 failed");
    resume("export UNUSED=1; touch env.sh", "0 succeeded, 0 failed, 3 already done");
    let one = "1 succeeded, 0 failed, 2 already done";
    assert!(resume("LR=2", one).contains("the folder or a variable has changed"));
    resume("LR=2 SEED=2", one);
    assert!(resume("LR=2 SEED=2; echo A=2 >env.sh", one).contains("/env.sh has changed"));
    assert!(resume("LR=2 SEED=2; echo A=2 >own.sh", one).contains("/own.sh has changed"));
    resume("LR=2 SEED=2; cd other", "3 succeeded, 0 failed");
}

#[test]
fn a_resumed_script_runs_again_what_comes_after_a_job_that_it_reruns() {
    let rig = host(2);
    rig.script("step", "echo $1 >>started; [ $1 != fit ] || [ -e fixed ]");
    for (steps, again) in [
        ("step prepare\nstep fit\nstep score", "fit\nscore\n"),
        ("step fit &\nstep other &\nwait\nstep score", "fit\nscore\n"),
    ] {
        rig.ok("rm -rf logs fixed");
        let script = format!("#!/bin/bash\n{steps}");
        assert_ends(rig.batch(RESUME, &script), 1, "2 succeeded, 1 failed");
        rig.ok("rm started; touch fixed");
        assert_ends(rig.batch(RESUME, &script), 0, "2 succeeded, 0 failed, 1 already done");
        assert_eq!(rig.read("work/started"), again);
        let more = script.replace("bash\n", "bash\necho a new line\n");
        assert_ends(rig.batch(RESUME, more), 0, "1 succeeded, 0 failed, 3 already done");
    }
}
