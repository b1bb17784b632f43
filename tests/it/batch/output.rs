//! Where a batch's output goes, and what it says of itself.

use super::*;
use crate::terminal::Terminal;

#[test]
fn output_arrives_in_whole_lines_prefixed_with_the_job() {
    let rig = host(2);
    let lines = "--tag slow -- printf fir; stay a; echo st; printf oops >&2\nstay b; printf second";
    let mut batch = rig.batch("-q --tag sweep", lines);
    rig.started(2);
    rig.let_go("b");
    assert_eq!(batch.line(), "[line-2] second");
    rig.let_go("a");
    let end = batch.finish();
    assert_eq!((&*end.stdout, &*end.stderr), ("[slow] first\n", "[slow] oops\n"));
}

#[test]
fn a_warning_that_every_job_would_get_is_given_once() {
    let rig = host(2);
    rig.scene(|scene| scene.gpus[1].name = "NVIDIA T4".into());
    rig.write("work/jobs", "true\ntrue\ntrue\n");
    let batch = rig.sh("CUDA_VISIBLE_DEVICES=1 gpu-exec --batch jobs").start();
    let end = assert_ends(batch, 0, "3 succeeded, 0 failed");
    assert_eq!(end.stderr.matches("the cards here are mixed").count(), 1, "{end:?}");
}

#[test]
fn huge_output_arrives_complete_and_in_order() {
    let rig = host(2);
    let lines = "seq 100000\nseq 100000\nhead -c 5000000 /dev/zero | tr '\\0' x\n";
    let output = rig.batch("", lines).finish().ok();
    let of = |prefix| output.lines().filter_map(move |line| line.strip_prefix(prefix));
    for prefix in ["[line-1] ", "[line-2] "] {
        assert!(of(prefix).map(|number| number.parse::<u32>().unwrap()).eq(1..=100_000));
    }
    assert_eq!(of("[line-3] ").map(str::len).sum::<usize>(), 5_000_000);
}

#[test]
fn a_closed_pipe_stops_the_batch() {
    let rig = host(1);
    rig.write("work/jobs", "seq 100000\n".repeat(20));
    let end = rig.sh("gpu-exec --batch jobs | head -1").run();
    assert!(end.stdout == "[line-1] 1\n" && end.stderr.contains("not run"), "{end:?}");
}

#[test]
fn output_that_cannot_be_written_fails_the_batch() {
    let rig = host(1);
    let end = rig.batch("> /dev/full", "echo a\n".repeat(20)).finish();
    assert!(end.code() == 1 && end.stderr.contains("cannot write the output"), "{end:?}");
}

#[test]
fn logs_are_named_by_tag_or_line_and_written_while_the_job_runs() {
    let rig = host(2);
    let lines = "--tag lr3 -- echo out; echo err >&2; stay a\n\necho plain; stay b\n";
    let batch = rig.batch("--log-dir deep/logs", lines);
    rig.started(2);
    let logs = ["lr3.out", "lr3.err", "line-3.out"];
    let logs = logs.map(|name| rig.read(&format!("work/deep/logs/{name}")));
    let (heading, stderr) = logs[1].split_once('\n').unwrap();
    assert!(heading.ends_with(": echo out; echo err >&2; stay a"), "{heading}");
    assert_eq!([&logs[0], stderr, &logs[2]], ["out\n", "err\n", "plain\n"]);
    rig.let_go("a b");
    assert_eq!(assert_ends(batch, 0, "2 succeeded, 0 failed").stdout, "");
}

#[test]
fn odd_and_repeated_tags_get_logs_of_their_own_inside_the_folder() {
    let rig = host(2);
    let long = "é".repeat(64);
    let tags = ["../up", "a/b", "a b", "..", "-rf", "same", "same", "line-9", &long, &long];
    let line = |(number, tag)| format!("--tag='{tag}' -- echo {number}\n");
    let lines: String = tags.iter().enumerate().map(line).collect();
    assert_ends(rig.batch("--log-dir logs", lines), 0, "10 succeeded, 0 failed");
    assert_eq!(rig.ok("ls logs/*.out | wc -l"), "10");
    assert_eq!(rig.ok("cat logs/*.out | sort | xargs"), "0 1 2 3 4 5 6 7 8 9");
}

#[test]
fn the_summary_gives_each_failures_status_log_and_last_lines() {
    let rig = host(1);
    let lines = "--tag bad -- seq 9 >&2; exit 3\ntrue\nkill -9 $$\n-t 0.1 -- stay a\nabsent\n";
    let end = assert_ends(rig.batch("--log-dir logs", lines), 1, "1 succeeded, 4 failed");
    for part in [
        "bad (line 1) failed with status 3; see logs/bad.err\n    5\n    6\n    7\n    8\n    9\n",
        "line 3 failed with status 137; see logs/line-3.err\n",
        "line 4 failed with status 124; see logs/line-4.err\n    gpu-exec: the time limit",
        "line 5 failed with status 127",
    ] {
        assert!(end.stderr.contains(part), "no {part:?} in {end:?}");
    }
}

#[test]
fn the_summary_quotes_a_tab_as_spaces_and_spells_other_control_characters_out() {
    let rig = host(1);
    let end = assert_ends(
        rig.batch("", r"printf 'at\tmain\033\n' >&2; false"),
        1,
        "0 succeeded, 1 failed",
    );
    assert!(end.stderr.contains("\n    at    main\\u{1b}\n"), "{end:?}");
}

#[test]
fn a_terminal_shows_a_bar_with_done_running_failed_and_the_time_left() {
    let rig = host(1);
    rig.write("work/jobs", "true\nfalse\nstay a\ntrue\n");
    let mut terminal = Terminal::start(rig.tool("gpu-exec --batch jobs"), 100);
    terminal.shows("██████████·········· 2/4 done, 1 running, 1 failed, ");
    assert!(terminal.shows(" left").starts_with(|c: char| c.is_ascii_digit()));
    rig.let_go("a");
    let (status, rest) = terminal.finish();
    assert_eq!(status.code(), Some(1));
    assert!(rest.contains("\r\x1b[Kgpu-exec: line 2 failed with status 1\n"), "{rest:?}");
}

#[test]
fn a_terminal_shows_one_progress_line_however_many_lines_wait() {
    let rig = host(4);
    rig.write("work/jobs", "stay a\nstay b\nstay c\nstay d\nstay e\nstay f; false\n");
    let mut terminal = Terminal::start(rig.tool("gpu-exec --batch jobs"), 100);
    rig.started(4);
    rig.until_queued(1);
    rig.let_go("a");
    let mut shown = terminal.shows("1/6 done, 4 running");
    rig.until_queued(1);
    rig.let_go("b c d e f");
    shown += &terminal.finish().1;
    // Of each row, only what was drawn last stays on the screen.
    let rows: Vec<_> = shown.lines().filter_map(|row| row.rsplit("\r\x1b[K").next()).collect();
    assert!(rows.len() == 3 && !shown.contains("\\u{1b}"), "{shown:?}");
    assert_eq!(rows[0], "gpu-exec: line 6 has failed (status 1)");
    assert_eq!(rows[1], "gpu-exec: line 6 failed with status 1");
}

#[test]
fn a_reader_that_pauses_loses_nothing() {
    let rig = host(2);
    rig.write("work/jobs", "seq 200000\nstay a\n");
    let reader = rig.sh("gpu-exec -q --batch jobs | { stay reader; wc -l; }").start();
    rig.started(1);
    rig.let_go("a reader");
    assert_eq!(reader.finish().ok(), "200000");
}
