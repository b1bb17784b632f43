//! `--detach` and `--notify-command` for a batch.

use super::*;

const NOTIFY: &str = "--notify-command 'cat >> notices'";

fn notice(rig: &Rig) -> Value {
    eventually("the notice comes", || rig.read("work/notices").ends_with('\n'));
    serde_json::from_str(&rig.read("work/notices")).unwrap()
}

#[test]
fn a_detached_batch_prints_its_id_keeps_its_own_log_and_notifies_once() {
    let rig = host(1);
    let lines = r"printf 'stay a\necho out; false\ntrue\n'";
    let id = rig.ok(&format!("{lines} | XDG_STATE_HOME=$PWD gpu-exec --detach --batch - {NOTIFY}"));
    assert_eq!(
        rig.column(&format!("batch --log-dir gpuutils/{id}"), "tag"),
        "stdin:1 stdin:2 stdin:3"
    );
    rig.ok(&format!("gpu-claim --cancel {id}-3"));
    rig.let_go("a");
    let notice = notice(&rig);
    let fields =
        ["event", "id", "status", "succeeded", "failed", "cancelled"].map(|it| &notice[it]);
    assert_eq!(json!(fields), json!(["batch_ended", id, 1, 1, 1, 1]));
    assert_eq!(rig.read(&format!("work/gpuutils/{id}/line-2.out")), "out\n");
    let messages = rig.read(&format!("work/gpuutils/{id}/batch.log"));
    assert!(messages.contains("1 succeeded, 1 failed, 1 cancelled, in "), "{messages}");
}

#[test]
fn a_batch_that_cannot_run_is_refused_before_it_detaches() {
    let rig = host(1);
    for (lines, part) in
        [("true\n--bad -- true\n", "line 2"), ("-n 2 -- true\n", "cannot run here")]
    {
        let end = rig.batch(&format!("--detach --log-dir logs {NOTIFY}"), lines).finish();
        assert!(end.code() == 125 && end.stdout.is_empty() && end.stderr.contains(part), "{end:?}");
    }
    assert!(!rig.path("work/logs").exists() && !rig.path("work/notices").exists());
}

#[test]
fn a_detached_batch_that_follows_its_file_is_ended_by_cancelling_it() {
    let rig = host(1);
    let id = rig.batch(&format!("--detach --follow --log-dir logs {NOTIFY}"), "").finish().ok();
    rig.ok("echo 'stay a' >> jobs");
    rig.started(1);
    rig.ok(&format!("gpu-claim --cancel {id}"));
    assert_eq!(notice(&rig)["outcome"], "cancelled");
    assert_eq!(rig.column(LINES, "state"), "cancelled");
}
