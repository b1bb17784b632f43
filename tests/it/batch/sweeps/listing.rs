//! `gpu-ls batch`.

use super::*;
use std::os::unix::fs::MetadataExt;

#[test]
fn each_line_is_listed_during_the_run_and_after_it() {
    let rig = host(1);
    let batch =
        rig.batch("--log-dir logs", "true\n-- exit 3\n--tag slow -- stay a\n# no\necho b\n");
    rig.until_states("succeeded failed running pending");
    let columns = "line,tag,status,devices,log,command";
    assert_eq!(
        rig.ok(&format!("gpu-ls batch --csv --no-header -o {columns} | sed 's|/.*/logs/||'")),
        "1,jobs:1,0,0,line-1.out,true\n2,jobs:2,3,0,line-2.out,exit 3\n\
         3,slow,,0,slow.out,stay a\n5,jobs:5,,,,echo b"
    );
    rig.let_go("a");
    assert_ends(batch, 1, "3 succeeded, 1 failed");
    assert_eq!(rig.column(LINES, "state"), "succeeded failed succeeded succeeded");
    assert!(rig.ls(LINES).iter().all(|line| line["elapsed_s"].is_u64()));
    assert_eq!(rig.path("work/logs/lines.jsonl").metadata().unwrap().mode() & 0o077, 0);
    assert!(!rig.read("work/logs/journal.jsonl").contains("echo b"));
}

#[test]
fn every_pending_line_of_a_long_file_is_listed_and_the_last_can_be_cancelled() {
    let rig = host(1);
    let batch = rig.batch("--log-dir logs", format!("stay a\n{}", "true\n".repeat(9999)));
    rig.started(1);
    rig.ok("gpu-claim --cancel jobs:10000");
    let counts = rig.ok("gpu-ls batch --log-dir logs -o state --no-header | uniq -c | xargs");
    assert_eq!(counts, "1 running 9998 pending 1 cancelled");
    rig.ok("gpu-claim --cancel jobs");
    assert_ends(batch, 143, "0 succeeded, 0 failed, 10000 cancelled");
}

#[test]
fn a_resumed_batch_shows_what_it_skipped_and_not_the_failures_that_it_will_rerun() {
    let rig = host(1);
    let lines = "true\n[ -e again ] && stay a\n[ -e again ]\n";
    assert_ends(rig.batch("--log-dir logs", lines), 1, "1 succeeded, 2 failed");
    rig.write("work/again", "");
    let batch = rig.batch("--log-dir logs --resume", lines);
    rig.until_states("succeeded running pending");
    assert_eq!(rig.column(LINES, "status"), "0 null null");
    rig.let_go("a");
    assert_ends(batch, 0, "2 succeeded, 0 failed, 1 already done");
}

#[test]
fn a_line_runs_on_without_its_runner_and_has_failed_once_all_of_it_is_killed() {
    let rig = host(1);
    let mut batch = rig.batch("--log-dir logs", "stay a\ntrue\n");
    rig.started(1);
    batch.signal(Signal::SIGKILL);
    batch.exit();
    assert_eq!(rig.column(LINES, "state"), "running pending");
    signal(rig.column("claims", "pid").parse().unwrap(), Signal::SIGKILL);
    rig.let_go("a");
    rig.until_states("failed pending");
    // The next batch sweeps what the killed one left.
    assert_ends(rig.batch("", "true\n"), 0, "1 succeeded, 0 failed");
    assert_eq!(rig.state_files("batch."), [""; 0]);
}

#[test]
fn a_journal_of_the_first_release_is_listed_as_far_as_it_goes() {
    let rig = host(1);
    let journal = std::fs::read(repository("tests/data/formats/v1/journal.jsonl")).unwrap();
    rig.write("work/journal.jsonl", journal);
    assert_eq!(rig.column("batch --log-dir .", "state"), "succeeded failed");
    assert_eq!(rig.column("batch --log-dir .", "command"), "null null");
}

#[test]
fn a_folder_that_no_batch_has_used_is_an_error() {
    let rig = host(1);
    rig.sh("gpu-ls batch --log-dir .").run().fails(2, "has no journal.jsonl");
    rig.sh("gpu-ls batch --log-dir absent").run().fails(2, "cannot read absent");
    rig.sh("gpu-ls batch").run().fails(2, "--log-dir DIR");
}

#[test]
fn a_log_folder_is_refused_for_any_table_but_the_batchs() {
    Rig::new(1).tool("gpu-ls --log-dir logs").run().fails(2, "add `batch`");
}
