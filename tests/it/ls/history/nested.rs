//! What `gpu-ls usage` counts of nested claims.

use super::reports::record;
use super::*;
use jiff::{SignedDuration, Timestamp};
use std::collections::BTreeMap;

/// A claim on one GPU. Its times are hours, of which the tenth begins February.
#[derive(Clone, Copy)]
struct Life {
    id: u32,
    parent: Option<u32>,
    uid: u32,
    started: i64,
    until: i64,
    /// When its end was written. A lease that expires has no such record.
    end_written: Option<i64>,
    start_written: bool,
}

fn job(id: u32, parent: impl Into<Option<u32>>, started: i64, until: i64) -> Life {
    let (parent, uid) = (parent.into(), own_uid());
    Life { id, parent, uid, started, until, end_written: Some(until), start_written: true }
}

fn lease(id: u32, parent: impl Into<Option<u32>>, started: i64, until: i64) -> Life {
    Life { end_written: None, ..job(id, parent, started, until) }
}

fn hour(number: i64) -> Timestamp {
    "2020-01-31T14:00:00Z".parse::<Timestamp>().unwrap() + SignedDuration::from_hours(number)
}

/// The history of these claims, with only the fields that the first release wrote.
fn host_with(lives: &[Life]) -> Rig {
    let mut months = BTreeMap::<String, Vec<(i64, String)>>::new();
    for life in lives {
        let is_lease = life.end_written.is_none();
        let line = |at: i64, until: i64, fate: Value| {
            let changes = json!({
                "at": hour(at), "started": hour(life.started), "until": hour(until), "fate": fate,
                "kind": if is_lease { "lease" } else { "lock" },
                "parent": life.parent.map(|parent| format!("{parent:012}")),
            });
            (at, record(&life.id.to_string(), life.uid, "", "", changes))
        };
        let lines = months.entry(hour(life.started).strftime("%Y-%m").to_string()).or_default();
        if life.start_written {
            let until = if is_lease { life.until } else { life.started };
            lines.push(line(life.started, until, Value::Null));
        }
        lines.extend(life.end_written.map(|at| line(at, life.until, json!("exited"))));
    }
    let rig = Rig::new(1);
    for (month, mut lines) in months {
        lines.sort_by_key(|(at, _)| *at);
        let text: String = lines.into_iter().map(|(_, line)| line).collect();
        rig.write(&format!("history/{}.{month}.jsonl", own_uid()), text);
    }
    rig
}

#[track_caller]
fn assert_usage(lives: &[Life], jobs_and_hours: &str) {
    assert_eq!(rows(&host_with(lives), "usage -o jobs,gpu_hours"), [jobs_and_hours]);
}

#[test]
fn a_job_that_outlives_the_lease_it_began_in_is_counted() {
    let rig = Rig::new(1);
    rig.use_fake_clock();
    let line = format!("eval \"$(gpu-claim --for 1h --format env)\"; gpu-exec {HOLD}");
    let job = rig.sh(&line).start().ready();
    rig.pass_time(11 * 3600);
    let hours = || rig.ls("usage")[0]["gpu_hours"].as_f64().unwrap().round();
    assert_eq!(hours(), 11.0);
    job.finish().ok();
    assert_eq!((hours(), rig.column("usage", "jobs")), (11.0, "1".into()));
}

#[test]
fn each_hour_counts_once_in_whatever_order_three_levels_end() {
    for [a, b, c] in [[3, 5, 8], [3, 8, 5], [5, 3, 8], [5, 8, 3], [8, 3, 5], [8, 5, 3]] {
        assert_usage(&[job(1, None, 0, a), job(2, 1, 1, b), job(3, 2, 2, c)], "1,8.000");
        assert_usage(&[lease(1, None, 0, a), lease(2, 1, 1, b), job(3, 2, 2, c)], "1,8.000");
    }
}

#[test]
fn a_parent_from_the_month_before_still_covers_its_children() {
    let rig = host_with(&[lease(1, None, 0, 14), job(2, 1, 11, 12), job(3, 1, 13, 20)]);
    assert_eq!(rows(&rig, "usage -o jobs,gpu_hours"), ["1,20.000"]);
    assert_eq!(rows(&rig, &format!("usage -o jobs,gpu_hours --since {}", hour(16))), ["0,4.000"]);
}

#[test]
fn a_killed_parents_end_counts_from_when_it_died_not_from_when_that_was_written() {
    let killed = Life { end_written: Some(9), ..job(1, None, 0, 4) };
    assert_usage(&[killed, job(2, 1, 1, 2), job(3, 1, 3, 7)], "1,7.000");
}

#[test]
fn a_claim_whose_parent_ended_while_it_waited_is_covered_by_the_grandparent_alone() {
    assert_usage(&[job(1, None, 0, 5), job(2, 1, 1, 2), job(3, 2, 3, 7)], "1,7.000");
    assert_usage(&[job(1, None, 0, 1), job(2, 1, 3, 7)], "1,5.000");
}

#[test]
fn missing_records_neither_lose_a_nested_claims_time_nor_count_it_twice() {
    let end_only = |life| Life { start_written: false, ..life };
    for [a, b, c] in [[3, 5, 8], [3, 8, 5], [5, 3, 8], [5, 8, 3], [8, 3, 5], [8, 5, 3]] {
        let lives = [job(1, None, 0, a), job(2, 1, 1, b), job(3, 2, 2, c)];
        assert_usage(&lives.map(end_only), "1,8.000");
        assert_usage(&[end_only(lives[0]), lives[1], lives[2]], "1,8.000");
    }
    let orphans: Vec<Life> = (0..300).map(|n| job(n + 2, 1, n.into(), (n + 1).into())).collect();
    assert_usage(&orphans, "0,300.000");
}

#[test]
#[ignore = "needs root"]
fn roots_job_inside_a_users_claim_is_roots_once_that_claim_has_ended() {
    let rig = host_with(&[Life { uid: ALICE, ..job(1, None, 0, 5) }, job(2, 1, 1, 7)]);
    let expected = [format!("{ALICE},5.000"), "root,2.000".into()];
    assert_eq!(rows(&rig, "usage -o user,gpu_hours"), expected);
}
