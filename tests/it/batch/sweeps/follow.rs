//! `--follow`.

use super::*;

#[test]
fn appended_lines_run_once_they_are_whole_until_the_file_is_removed() {
    let rig = host(2);
    let mut batch = rig.batch("--follow", "echo a\necho b");
    assert_eq!(batch.line(), "[line-1] a");
    batch.says("the last line of jobs waits for its newline");
    rig.ok(r"printf 'c \\\n' >> jobs; echo d >> jobs");
    assert_eq!(batch.line(), "[line-2] bc d");
    rig.ok("echo 'echo a' >> jobs");
    assert_eq!(batch.line(), "[line-4] a");
    rig.ok("rm jobs");
    assert_ends(batch, 0, "3 succeeded, 0 failed");
}

#[test]
fn a_file_that_is_replaced_or_truncated_runs_only_its_new_lines() {
    let rig = host(1);
    let mut batch = rig.batch("--follow --log-dir logs", "echo a >> ran\n");
    rig.until_states("succeeded");
    rig.write("work/jobs", "echo a >> ran\necho b >> ran\n");
    rig.until_states("succeeded succeeded");
    rig.write("work/jobs", "echo top >> ran\necho a >> ran\necho b >> ran\n");
    batch.says("has been rewritten");
    rig.until_states("succeeded succeeded succeeded");
    rig.ok("echo 'echo c >> ran' > jobs");
    rig.until_states("succeeded succeeded succeeded succeeded");
    rig.ok("rm jobs");
    assert_ends(batch, 0, "4 succeeded, 0 failed");
    assert_eq!(rig.read("work/ran"), "a\nb\ntop\nc\n");
    assert_eq!(rig.ls("history").len(), 4);
}

#[test]
fn lines_that_are_added_just_before_the_file_is_removed_still_run() {
    let rig = host(1);
    let mut batch = rig.batch("--follow", "echo a\n");
    batch.line();
    batch.signal(Signal::SIGSTOP);
    rig.ok("echo 'echo b' >>jobs; printf 'echo c' >>jobs; rm jobs");
    batch.signal(Signal::SIGCONT);
    assert_eq!(assert_ends(batch, 0, "3 succeeded, 0 failed").stdout, "[line-2] b\n[line-3] c\n");
}

#[test]
fn a_bad_line_ends_the_following() {
    let rig = host(1);
    let mut batch = rig.batch("--follow --log-dir logs", "touch a\n");
    rig.until_states("succeeded");
    rig.ok(r"printf 'if false; then\nrm a\nfi\n' >>jobs");
    batch.says("reading no further: line 2");
    assert_ends(batch, 1, "1 succeeded, 1 failed");
    assert!(rig.path("work/a").exists());
}

#[test]
fn following_ends_at_ctrl_c_and_is_refused_for_a_pipe() {
    let rig = host(1);
    rig.write("work/jobs", "echo a\n");
    let mut batch = rig.tool("env --default-signal gpu-exec --batch jobs --follow").start();
    batch.line();
    batch.signal(Signal::SIGINT);
    assert_ends(batch, 130, "1 succeeded, 0 failed");
    rig.sh("echo true | gpu-exec --batch - --follow").run().fails(125, "--follow needs a file");
}

#[test]
#[ignore = "needs root"]
fn a_file_that_another_user_puts_in_its_place_is_not_run() {
    let rig = host(1);
    let mut batch = rig.batch("--follow", "echo a\n");
    batch.line();
    rig.sh("echo 'echo b' > mine && mv -f mine jobs").user(BOB).run().ok();
    batch.says("another user has replaced it");
    assert_ends(batch, 0, "1 succeeded, 0 failed");
}
