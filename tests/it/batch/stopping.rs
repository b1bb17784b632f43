//! Ending a batch early.

use super::*;
use crate::terminal::{CTRL_C, Terminal};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use std::os::fd::AsFd;

fn interrupted(rig: &Rig, first_line: &str) -> Terminal {
    rig.write("work/jobs", format!("{first_line}\nstay b\nstay c\n"));
    let mut terminal = Terminal::start(rig.tool("gpu-exec --batch jobs -k 0.2"), 100);
    rig.started(1);
    terminal.types(CTRL_C);
    terminal.shows("starting no more jobs; 1 still running");
    terminal
}

#[test]
fn one_ctrl_c_stops_launching_and_lets_running_jobs_finish() {
    let rig = host(1);
    let terminal = interrupted(&rig, "stay a");
    rig.until_queued(0);
    rig.let_go("a");
    let (status, rest) = terminal.finish();
    assert!(!status.success() && rest.contains("1 succeeded, 0 failed, 2 not run"), "{rest}");
    assert_eq!(rig.started(1), "a");
}

#[test]
fn a_second_ctrl_c_ends_running_jobs_even_if_they_ignore_it() {
    for line in ["stay a; true", "trap '' TERM; stay a; true"] {
        let rig = host(1);
        let mut terminal = interrupted(&rig, line);
        terminal.types(CTRL_C);
        let (status, rest) = terminal.finish();
        assert!(!status.success() && rest.contains("0 succeeded, 1 failed, 2 not run"), "{rest}");
        assert!(!is_running(rig.pid_of("a")) && rig.ls("claims").is_empty());
    }
}

#[test]
fn a_job_that_exits_0_when_the_batch_is_terminated_is_not_done() {
    let rig = host(1);
    let (flags, lines) =
        ("--log-dir logs --resume --retries 1", "trap 'exit 0' TERM; stay a & wait");
    let batch = rig.batch(flags, lines);
    rig.started(1);
    batch.signal(Signal::SIGTERM);
    assert_ends(batch, 143, "0 succeeded, 1 failed");
    rig.let_go("a");
    assert_ends(rig.batch(flags, lines), 0, "1 succeeded, 0 failed");
}

#[test]
fn the_deadline_is_for_the_whole_batch() {
    let rig = host(1);
    let end = rig.batch("--deadline 3", "stay a\nstay b\nstay c\n").finish();
    assert!(end.code() == 124 && end.stderr.contains("not run"), "{end:?}");
    assert!(rig.witnessed() <= 1 && rig.ls("claims").is_empty());
}

#[test]
fn term_is_obeyed_while_nobody_reads_the_output() {
    // The first line fills the pipe and ends, which leaves only output to wait for.
    let cases =
        [("seq 20000; echo a >>started", ""), ("yes & stay a", ""), ("yes & stay a", "2>&1")];
    for (line, stderr) in cases {
        let rig = host(1);
        rig.ok("mkfifo pager");
        let mut options = std::fs::File::options();
        let pager = options.read(true).write(true).open(rig.path("work/pager")).unwrap();
        let batch = rig.batch(&format!(">pager {stderr}"), line);
        rig.started(1);
        eventually("the pipe is full", || {
            poll(&mut [PollFd::new(pager.as_fd(), PollFlags::POLLOUT)], PollTimeout::ZERO) == Ok(0)
        });
        batch.signal(Signal::SIGTERM);
        let end = batch.finish();
        assert!(end.code() == 143 && rig.ls("claims").is_empty(), "{end:?}");
        assert_eq!(end.stderr.contains("output was dropped"), stderr.is_empty(), "{end:?}");
    }
}

#[test]
fn running_jobs_end_when_the_reader_of_the_output_has_gone() {
    for (line, pipe) in [("yes", "|"), ("yes >&2", "2>&1 |")] {
        let rig = host(2);
        let lines = format!("stay a\nuntil [ -e started ]; do :; done; {line}\n");
        rig.write("work/jobs", lines);
        let end = rig.sh(&format!("gpu-exec --batch jobs {pipe} head -1")).run();
        assert_eq!(end.stdout, "[line-2] y\n");
        assert!(!is_running(rig.pid_of("a")) && rig.ls("claims").is_empty());
    }
}

#[test]
fn a_signal_for_a_checkpoint_reaches_each_lines_program_and_spares_its_shell_and_tee() {
    let rig = host(2);
    let program = "import os, signal, sys\n\
                   signal.signal(signal.SIGUSR1, lambda *_: (print('saved', flush=True), os._exit(0)))\n\
                   print(sys.argv[1], file=open('started', 'a'), flush=True)\n\
                   while os.path.exists('saver.py'): signal.sigtimedwait([], 0.05)";
    rig.write("work/saver.py", program);
    let batch = rig.batch("", "python3 saver.py a\npython3 saver.py b | tee log && echo after\n");
    rig.started(2);
    batch.signal(Signal::SIGUSR1);
    let end = assert_ends(batch, 0, "2 succeeded, 0 failed");
    assert_eq!(sorted(&end.stdout), ["[line-1] saved", "[line-2] after", "[line-2] saved"]);
}
