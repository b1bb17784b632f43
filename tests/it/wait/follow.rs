//! `gpu-wait -f`.

use super::{host, submit};
use crate::rig::*;
use crate::terminal::Terminal;

#[test]
fn one_jobs_output_comes_as_it_is_from_the_start_and_while_it_runs() {
    let rig = host(1);
    let holder = rig.holder("", "0");
    let id = submit(&rig, "sh -c 'echo early; echo trouble >&2; until-go go; printf late'");
    let mut wait = rig.tool(&format!("gpu-wait -f {id}")).start();
    holder.finish().ok();
    assert_eq!(wait.line(), "early");
    wait.says("trouble");
    rig.write("work/go", "");
    assert_eq!(wait.finish().ok(), "late");
    assert_eq!(rig.ok(&format!("gpu-wait -f {id}")), "early\nlate");
}

#[test]
fn several_jobs_and_a_batch_give_whole_lines_with_their_ids() {
    let rig = host(2);
    rig.write("work/lines", "printf 'b\\nc'\n");
    let ids = [submit(&rig, "echo a"), submit(&rig, "--batch lines")];
    let mut lines: Vec<String> =
        rig.ok(&format!("gpu-wait -f {}", ids.join(" "))).lines().map(Into::into).collect();
    lines.sort_by_key(|line| line.chars().last());
    let [job, batch] = ids.map(|id| id[..6].to_owned());
    assert_eq!(lines, [format!("[{job}] a"), format!("[{batch}-1] b"), format!("[{batch}-1] c")]);
}

#[test]
fn a_reader_that_goes_does_not_turn_a_failure_into_a_success() {
    let rig = host(1);
    let id = submit(&rig, "sh -c 'seq 200000; exit 3'");
    assert_eq!(rig.ok(&format!("{{ gpu-wait -f {id}; echo $? >status; }} | head -n 1")), "1");
    assert_eq!(rig.read("work/status"), "3\n");
}

#[test]
fn output_that_cannot_be_written_is_a_failure() {
    let rig = host(1);
    let id = submit(&rig, "echo result");
    let done = rig.sh(&format!("gpu-wait -f {id} >/dev/full")).run();
    assert!(done.code() == 125 && done.stderr.contains("No space left"), "{done:?}");
}

#[test]
fn a_terminal_shows_the_progress() {
    let rig = host(1);
    for file in ["a", "b"] {
        submit(&rig, &format!("until-go {file}"));
    }
    let mut terminal = Terminal::start(rig.tool("gpu-wait -f"), 80);
    terminal.shows("0/2 done, 1 running, 0 failed");
    rig.write("work/a", "");
    terminal.shows("1/2 done");
}
