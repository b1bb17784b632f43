//! `gpu-ls history` and `gpu-ls usage`.

use super::*;
use crate::terminal::Terminal;

/// A line about a job on one GPU between two whole hours, with `changes` laid over it.
pub fn record(id: &str, uid: u32, started: &str, until: &str, changes: Value) -> String {
    let [started, until] = [started, until].map(|hour| format!("{hour}:00:00Z"));
    let mut record = json!({
        "version": 1, "at": until, "id": format!("{id:0>12}"), "uid": uid, "kind": "lock",
        "devices": "0", "gpus": 1.0, "started": started, "until": until, "waited_ms": 0,
        "tag": id, "fate": "exited", "status": 0,
    });
    record.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    format!("{record}\n")
}

fn write_month(rig: &Rig, month: &str, lines: &[String]) {
    rig.write(&format!("history/{}.{month}.jsonl", own_uid()), lines.concat());
}

/// Two GPUs for the four hours around the start of February, and then a quarter of one for two.
fn winter() -> Rig {
    let rig = Rig::new(1);
    let long = json!({"gpus": 2.0, "waited_ms": 3_600_000});
    write_month(&rig, "2020-01", &[record("a", own_uid(), "2020-01-31T23", "2020-02-01T03", long)]);
    let share = record("b", own_uid(), "2020-02-10T10", "2020-02-10T12", json!({"gpus": 0.25}));
    write_month(&rig, "2020-02", &[share]);
    rig
}

fn in_zone(rig: &Rig, zone: &str, words: &str) -> String {
    rig.ok(&format!("TZ={zone} gpu-ls {words} --csv --no-header"))
}

#[test]
fn history_lists_the_claims_that_touch_the_window() {
    let rig = winter();
    rig.ok("gpu-exec --tag c true");
    for (flags, tags) in [
        ("", "a\nb\nc"),
        ("--since 7d", "c"),
        ("--until 7d", "a\nb"),
        ("--since 2020-02 --until 2020-03", "a\nb"),
        ("--since 2020-02-02 --until 2020-02-10T10:01", "b"),
        ("--until 2020-02-01", "a"),
        (&format!("--user {}", own_uid()), "a\nb\nc"),
        (&format!("--user {CAROL}"), ""),
    ] {
        assert_eq!(in_zone(&rig, "UTC0", &format!("history -o tag {flags}")), tags, "{flags}");
    }
    rig.tool("gpu-ls usage --since 1d --until 2d").run().fails(2, "--since is not before");
    rig.tool("gpu-ls usage --since 01/02/2020").run().fails(2, "not a time");
}

#[test]
fn usage_is_clipped_to_a_window_in_local_time() {
    let rig = winter();
    for (zone, flags, usage) in [
        ("UTC0", "", "2,8.500,1.000"),
        ("UTC0", "--until 2020-02", "1,2.000,1.000"),
        ("UTC0", "--since 2020-02", "2,6.500,0.000"),
        ("EET-2", "--since 2020-02", "2,8.500,1.000"),
        ("UTC0", "--since 2020-02-10T11:00", "1,0.250,0.000"),
    ] {
        let words = format!("usage -o jobs,gpu_hours,waited_hours {flags}");
        assert_eq!(in_zone(&rig, zone, &words), usage, "{zone} {flags}");
    }
}

#[test]
fn a_share_is_recorded_as_its_fraction() {
    let rig = Rig::new(2);
    rig.ok("gpu-exec -n 2 --mem 25% true");
    let last: Value = serde_json::from_str(rig.read(&own_file()).lines().last().unwrap()).unwrap();
    assert!((last["gpus"].as_f64().unwrap() - 0.5).abs() < 0.01, "{last}");
}

#[test]
fn a_nested_claim_is_listed_but_not_counted_twice() {
    let rig = Rig::new(2);
    rig.ok("gpu-exec -n 2 --tag outer gpu-exec --tag inner true");
    assert_eq!(rig.column("history", "tag"), "inner outer");
    assert_eq!(rig.column("usage", "jobs"), "1");
}

#[test]
fn a_lost_job_keeps_the_peak_of_its_last_checkpoint() {
    let rig = Rig::new(1);
    let line = |until, changes| record("a", own_uid(), "2020-01-01T00", until, changes);
    let checkpoint = line("2020-01-01T01", json!({"fate": null, "peak_mem_mib": 700}));
    write_month(&rig, "2020-01", &[checkpoint, line("2020-01-01T02", json!({"fate": "lost"}))]);
    assert_eq!(rows(&rig, "history -o outcome,peak_mem_mib"), ["lost,700"]);
}

#[test]
#[ignore = "needs root"]
fn usage_puts_the_heaviest_user_first() {
    let rig = Rig::new(1);
    let job = |id, uid, until| record(id, uid, "2020-01-01T00", until, json!({}));
    write_month(
        &rig,
        "2020-01",
        &[job("a", ALICE, "2020-01-01T01"), job("b", BOB, "2020-01-01T04")],
    );
    let expected = [format!("{BOB},4.000"), format!("{ALICE},1.000")];
    assert_eq!(rows(&rig, "usage -o user,gpu_hours"), expected);
}

#[test]
fn usage_has_bars_only_on_a_terminal() {
    let rig = winter();
    let (status, shown) = Terminal::start(rig.tool("gpu-ls usage"), 100).finish();
    assert!(status.success() && shown.contains(&"█".repeat(16)), "{shown}");
    assert!(rig.ok("gpu-ls usage").is_ascii());
}

#[test]
fn torn_and_foreign_lines_are_skipped_with_one_warning() {
    let rig = Rig::new(1);
    rig.ok("gpu-exec --tag a true");
    let foreign = |changes| record("f", own_uid(), "2020-01-01T00", "2020-01-01T01", changes);
    let junk = [foreign(json!({"version": 2})), foreign(json!({"gpus": -1})), "x".repeat(100_000)];
    rig.write(&own_file(), rig.read(&own_file()) + &junk.concat() + "\n[]\n{\"version\":1,\"at");
    rig.ok("gpu-exec --tag b true");
    let end = rig.tool("gpu-ls history -o tag --no-header").run();
    assert!(end.stderr.lines().count() == 1 && end.stderr.contains("skipped 5 "), "{end:?}");
    assert!(end.stderr.contains("the first at line 3"), "{end:?}");
    assert_eq!(end.ok(), "a\nb");
}
