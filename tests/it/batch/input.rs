//! How a batch's lines are read.

use super::*;

#[test]
fn lines_run_as_they_come_down_a_pipe_until_a_bad_one_ends_it() {
    let rig = host(1);
    let mut batch = rig.tool("gpu-exec --batch -").start();
    batch.send("cat; echo one\necho t");
    assert_eq!(batch.line(), "[line-1] one");
    batch.send("wo\nfor r in a; do\necho body\ndone\n");
    assert_eq!(batch.line(), "[line-2] two");
    batch.says("reading no further: line 3");
    // It ends though the pipe is still open.
    batch.exit();
    assert_eq!(assert_ends(batch, 1, "2 succeeded, 1 failed").stdout, "");
}

#[test]
fn an_endless_line_is_refused_at_the_limit() {
    let end = host(1).tool("gpu-exec --batch /dev/zero").run();
    assert!(end.code() == 125 && end.stderr.contains("line 1: longer than 64 KiB"), "{end:?}");
}

#[test]
fn a_backslash_in_a_comment_continues_nothing() {
    let output = host(1).batch("", "echo a  # --old \\\necho b\n").finish().ok();
    assert_eq!(output, "[line-1] a\n[line-2] b");
}

#[test]
fn comments_blank_lines_and_continuations_are_read_however_the_file_was_saved() {
    let rig = host(1);
    let plain = "# sweep\n\n  echo a \\\n  # off \\\n  b # note\n \t\necho 'é#'";
    let windows = format!("\u{feff}{}\r\n", plain.replace('\n', "\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in [plain.into(), windows.into_bytes(), utf16] {
        assert_eq!(rig.batch("", file).finish().ok(), "[line-3] a b\n[line-7] é#");
    }
}

#[test]
fn a_bad_line_in_a_file_is_reported_by_number_before_anything_starts() {
    let rig = host(1);
    for (line, cause) in [
        ("--bogus -- true", "--bogus"),
        ("--mem 15 -- true", "--mem"),
        ("--mem 15G true", "no ` -- `"),
        ("--mem 15G --", "no command"),
        ("--max-gpus 2 -- true", "for the whole batch"),
        ("-E 3 -- true", "for the whole batch"),
        ("--state-dir x -- true", "for the whole batch"),
        ("-q python -- true", "`python` is no flag"),
        ("--among - -- true", "stdin"),
        ("echo \0", "NUL"),
    ] {
        let end = rig.batch("--log-dir logs", format!("touch ran\n\n{line}\n")).finish();
        assert!(end.stderr.contains(cause), "{end:?}");
        end.fails(125, "jobs: line 3: ");
    }
    assert!(!rig.path("work/ran").exists() && !rig.path("work/logs").exists());
}

#[test]
fn a_line_may_take_64_kib_and_no_more() {
    let rig = host(1);
    let line = |length: usize| format!(": {}\n", "x".repeat(length - 2));
    assert_ends(rig.batch("", line(64 << 10)), 0, "1 succeeded, 0 failed");
    for file in [line((64 << 10) + 1), line(1 << 20), ": 12345678 \\\n".repeat(10_000)] {
        rig.batch("", file).finish().fails(125, "line 1: longer than 64 KiB");
    }
}

#[test]
fn an_empty_batch_succeeds_and_a_missing_one_is_an_error() {
    let rig = host(1);
    assert_ends(rig.batch("", "# nothing\n"), 0, "0 succeeded, 0 failed");
    rig.tool("gpu-exec --batch absent").run().fails(125, "cannot read absent");
    rig.tool("gpu-exec --batch .").run().fails(125, "it is a folder");
}

#[test]
fn a_lines_flags_leave_the_batchs_other_flags_as_they_were_given() {
    let rig = host(1);
    let flags = "--uuid --signal USR1 -t 1h --retries 1 --gate 'touch batch'";
    let line = "-t 1 --gate 'touch own' -- echo $CUDA_VISIBLE_DEVICES; trap 'echo usr1; exit' USR1; \
                while :; do sleep 0.02; done";
    let end = assert_ends(rig.batch(flags, line), 1, "0 succeeded, 1 failed");
    let twice = |part| end.stdout.matches(part).count() == 2;
    assert!(twice("] GPU-") && twice("] usr1"), "{end:?}");
    assert!(rig.path("work/batch").exists() && rig.path("work/own").exists());
}
