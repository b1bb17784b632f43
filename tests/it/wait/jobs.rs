//! The records, and `gpu-ls jobs`.

use super::{await_state, host, status, submit};
use crate::claim::bookings::HOUR;
use crate::rig::*;

#[test]
fn one_table_has_the_waiting_the_running_and_the_recent() {
    let rig = host(1);
    rig.sh("gpu-exec --tag old true").run().ok();
    rig.pass_time(8 * 24 * HOUR);
    assert_eq!(rig.sh("gpu-exec sh -c 'exit 3' \"two words\"").run().code(), 3);
    let running = submit(&rig, "--tag t until-go never");
    let interrupted = rig.waiter("");
    interrupted.signal(Signal::SIGINT);
    interrupted.finish();
    submit(&rig, "true");
    assert_eq!(rig.column("jobs", "state"), "failed running cancelled waiting");
    assert_eq!(rig.column("jobs", "status"), "3 null 143 null");
    assert_eq!(rig.ls("jobs")[0]["command"], "sh -c 'exit 3' 'two words'");
    assert_eq!(
        rig.column("jobs t", "log"),
        rig.path(&format!("work/logs/{running}.out")).to_str().unwrap()
    );
    assert_eq!(
        (rig.column("jobs t", "devices"), rig.column("jobs old", "state")),
        ("0".into(), "succeeded".into())
    );
    rig.sh("gpu-ls jobs nonesuch").run().fails(2, "no job");
    rig.sh("gpu-ls claims t").run().fails(2, "only `jobs` takes names");
}

#[test]
fn a_batch_is_one_row_with_its_failures_until_it_is_named() {
    let rig = host(1);
    rig.write("work/lines", "true\nfalse\ntrue\ntrue\n");
    let id = submit(&rig, "--batch lines --halt 1");
    assert_eq!(status(&rig, &id), 1);
    assert_eq!(rig.column("jobs", "id"), format!("{id} {id}-2"));
    assert_eq!(rig.column("jobs lines", "outcome"), "exited exited exited not_run not_run");
}

#[test]
fn a_narrow_window_keeps_the_status() {
    let rig = host(1);
    status(
        &rig,
        &submit(&rig, &format!("--tag a-long-name-for-a-job sh -c 'exit 42' {}", "x".repeat(200))),
    );
    for width in [40, 60, 80] {
        let shown = rig.ok(&format!("COLUMNS={width} gpu-ls jobs --format short"));
        assert!(shown.contains("STATUS") && shown.contains(" 42 "), "{shown}");
        assert!(shown.lines().all(|line| line.chars().count() <= width), "{shown}");
    }
}

#[test]
fn a_job_that_ran_before_a_reboot_is_lost() {
    let rig = host(1);
    let id = submit(&rig, "true");
    await_state(&rig, &id, "succeeded");
    rig.ok(
        r#"sed -i -E '$d; s/"boot":"[0-9a-f]+"/"boot":"0000000000000000"/' $RIG/history/jobs.*/*"#,
    );
    rig.sh(&format!("gpu-wait {id}")).run().fails(137, "when the host went down");
}

#[test]
fn old_records_go_but_never_that_of_a_job_that_still_runs() {
    let rig = host(1);
    rig.ok("gpu-exec true");
    let id = submit(&rig, "until-go never");
    rig.pass_time(31 * 24 * HOUR);
    assert_eq!(
        (rig.column("jobs --since 1970-01-02", "id"), rig.ok("ls $RIG/history/jobs.*")),
        (id.clone(), id)
    );
}

#[test]
fn without_a_record_a_job_runs_but_is_not_detached() {
    let rig = host(1);
    let broken = "GPU_HISTORY_DIR=/dev/null/history gpu-exec";
    assert_eq!(rig.ok(&format!("{broken} echo ran")), "ran");
    rig.sh(&format!("{broken} --detach --log-dir logs true"))
        .run()
        .fails(125, "cannot keep a record");
}

#[test]
#[ignore = "needs root"]
fn only_its_owner_can_read_a_record_even_if_another_has_taken_the_folders_name() {
    let rig = host(1);
    rig.sh(&format!("mkdir -m 777 $RIG/history/jobs.{ALICE}")).user(BOB).run().ok();
    for _ in 0..2 {
        rig.sh("gpu-exec --tag hers true --token=secret").user(ALICE).run().ok();
    }
    assert_eq!(rig.sh("gpu-ls jobs | grep -c secret").user(ALICE).run().ok(), "2");
    assert_eq!(rig.ok("ls -d $RIG/history/jobs.* | wc -l"), "2");
    let as_bob = |line: &str| rig.sh(line).user(BOB).run();
    assert_eq!(as_bob("grep -rs secret $RIG/history $RIG/state; gpu-ls jobs --json").ok(), "[]");
    as_bob("gpu-wait hers").fails(125, "no job");
    as_bob(&format!("gpu-ls jobs --user {ALICE}")).fails(2, "only its owner");
}
