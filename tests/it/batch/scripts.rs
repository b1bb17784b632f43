//! Batches that were written as shell scripts.

use super::*;

#[test]
fn lines_that_end_in_an_ampersand_run_as_many_at_once_as_fit() {
    let rig = host(2);
    let line = |name| format!("nohup stay {name} >{name}.log 2>&1 &\n");
    let batch = rig.batch("", ["a", "b", "c", "d", "e", "f"].map(line).concat() + "wait\n");
    rig.started(2);
    rig.until_queued(1);
    assert_eq!((rig.started(2).as_str(), rig.ls("claims").len()), ("a b", 2));
    rig.let_go("a b c d e f");
    let end = assert_ends(batch, 0, "6 succeeded, 0 failed");
    assert_eq!((messages(&end), rig.ls("history").len()), (1, 6), "{end:?}");
}

#[test]
fn a_line_has_its_real_status_however_it_was_sent_to_the_background() {
    let rig = host(2);
    rig.script("fail", "exit 7");
    let lines = [
        "fail &",
        "fail&>log& # it's a comment",
        "fail &;",
        "fail & disown",
        "fail & sleep 600",
        "fail & echo $! >pid",
        "fail & wait",
        "fail & wait; echo done",
        "(fail &)",
        "if [ ! -e result ]; then fail & fi",
        "--mem 1G -- cd . && fail &",
    ];
    let end = assert_ends(rig.batch("", lines.join("\n")), 1, "0 succeeded, 11 failed");
    assert_eq!(end.stderr.matches("failed with status 7\n").count(), 11, "{end:?}");
    assert!(rig.read("work/pid").trim().parse::<u32>().is_ok());
}

#[test]
fn what_follows_a_lines_own_wait_comes_after_its_job() {
    let rig = host(1);
    let line = "(until [ -e go ]; do :; done; sleep 0.2; echo job) & echo before; echo >go; \
                wait; echo after";
    assert_eq!(rig.batch("", line).finish().ok(), "[line-1] before\n[line-1] job\n[line-1] after");
}

#[test]
fn a_line_whose_jobs_could_fail_unnoticed_is_pointed_out() {
    let rig = host(1);
    ["screen", "tmux"].iter().for_each(|name| rig.script(name, ""));
    for (line, advice) in [
        ("false & true &", "may succeed though one of them fails"),
        ("false & true & wait", "may succeed though one of them fails"),
        ("for seed in 1 2; do false & done; wait", "loses its statuses"),
        ("screen -dmS a false", "detaches its job"),
        ("cd . && tmux new -d false", "detaches its job"),
        ("setsid -f false", "detaches its job"),
    ] {
        let end = assert_ends(rig.batch("", line), 0, "1 succeeded, 0 failed");
        assert!(end.stderr.contains(advice), "{end:?}");
    }
}

#[test]
fn an_ampersand_that_is_text_is_left_alone() {
    let rig = host(1);
    let output = rig.batch("", "echo a \\&\necho 'b &'\necho \"c &\" &\necho d # &").finish().ok();
    assert_eq!(output, "[line-1] a &\n[line-2] b &\n[line-3] c &\n[line-4] d");
}

#[test]
fn the_last_releases_journal_still_knows_a_line_that_ends_in_an_ampersand() {
    let rig = host(1);
    let done = |job, log| {
        json!({"version": 1, "time": "2026-01-01T00:00:00Z", "job": job, "line": 1, "log": log,
            "claim": "c1", "wrapper": null, "status": 0})
    };
    rig.ok("mkdir logs");
    let journal =
        format!("{}\n{}\n", done("3e8dc21cff811e77", "line-1"), done("fcec761615bf46c8", "b"));
    rig.write("work/logs/journal.jsonl", journal);
    let lines = "false &\nwait\n--tag b -d 0 -- false & # two\n";
    let batch = rig.batch("--log-dir logs --resume", lines);
    assert_ends(batch, 0, "0 succeeded, 0 failed, 2 already done");
}

#[test]
fn lines_after_a_wait_start_once_the_earlier_ones_and_their_retries_have_ended() {
    let rig = host(3);
    let lines = "stay a; [ -e again ] || { touch again; false; } &\nstay b &\nwait\n\
                 echo c >>started &\nwait; echo d >>started\n";
    let mut batch = rig.tool("gpu-exec --batch - --retries 1").start();
    batch.send(lines);
    rig.started(2);
    rig.let_go("b");
    eventually("b ends", || rig.ls("claims").len() == 1);
    rig.let_go("a");
    assert_ends(batch, 0, "4 succeeded, 0 failed");
    assert!(rig.read("work/started").ends_with("a\nc\nd\n"), "{}", rig.read("work/started"));
}

#[test]
fn a_wait_needs_no_gpu() {
    let rig = host(1);
    let _holder = rig.holder("", "0");
    assert_ends(rig.batch("-w 0", "wait\nwait $pid # all\n"), 0, "0 succeeded, 0 failed");
}

#[test]
fn a_loop_and_a_line_that_picks_its_own_gpu_are_pointed_out_in_a_pipe_too() {
    let rig = host(1);
    let mut batch = rig.tool("gpu-exec --batch -").start();
    for (line, advice) in [
        ("for seed in 1 2; do\n", "line 1 (`for seed in 1 2; do`) is unfinished"),
        ("for seed in 1 2; do true & done\n", "a whole loop on one claim"),
        ("CUDA_VISIBLE_DEVICES=3 true &\n", "a GPU that it has not claimed"),
    ] {
        batch.send(line);
        batch.says(advice);
    }
    assert_ends(batch, 1, "2 succeeded, 1 failed");
}

#[test]
fn advice_on_a_long_batch_stays_short() {
    let rig = host(1);
    let end =
        assert_ends(rig.batch("", "export X=$(date)\n".repeat(500)), 0, "0 succeeded, 0 failed");
    assert!(messages(&end) == 12 && end.stderr.contains("not listed"), "{end:?}");
}
