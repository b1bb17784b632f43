//! One job that cannot be read spares that job alone.

use super::Replay;
use crate::rig::*;

/// Checks what gpu-reap makes of each of the four processes, and that it says `why`.
#[track_caller]
fn assert_actions(replay: &Replay, actions: [&str; 4], why: &str) {
    let report = replay.reap("--all --csv -o action,reason").run();
    let seen = report.stdout.lines().map(|row| row.split(',').next().unwrap());
    assert_eq!(seen.collect::<Vec<_>>(), actions, "{report:?}");
    assert!(report.stdout.contains(why), "{report:?}");
    assert!(report.code() == 2 && report.stderr.contains("could not judge"), "{report:?}");
}

#[test]
fn a_slurm_job_that_cannot_be_read_is_spared_and_the_others_are_judged() {
    for (field, value) in [
        ("gres_detail", serde_json::json!(["gpu:a100:two(IDX:1-2)"])),
        ("gres_detail", serde_json::json!(["gpu:a100:0(IDX:)"])),
        ("gres_detail", serde_json::json!([{"gpu": 2}])),
        ("gres_detail", serde_json::Value::Null),
        ("job_state", 1.into()),
        ("user_id", "bob".into()),
    ] {
        let replay = Replay::slurm("slurm/mixed.squeue.json", 0);
        let mut queue: serde_json::Value = serde_json::from_str(&replay.rig.read("queue")).unwrap();
        let jobs = queue["jobs"].as_array_mut().unwrap();
        jobs.iter_mut().find(|job| job["job_id"] == 2).unwrap()[field] = value;
        replay.rig.write("queue", queue.to_string());
        // Job 1 has one GPU and job 4 has none.
        replay.put_in_jobs([1, 2, 2, 4]);
        assert_actions(&replay, ["covered", "unjudged", "unjudged", "listed"], "job 2 (squeue's");
    }
}

#[test]
fn another_users_unreadable_grid_engine_job_changes_no_verdict() {
    for amount in ["two", "-1", "2[affinity", "1(a)&amp;1(b)", "1(a)2"] {
        let replay = Replay::sge("sge/mixed.qstat-r-host.xml", "alice");
        replay.edit("queue", ">2</hard_request>", &format!(">{amount}</hard_request>"));
        assert_eq!(replay.granted(), 1, "{amount}");
    }
}

#[test]
fn an_unreadable_job_without_a_shepherd_spares_its_owners_processes() {
    for (from, to, why) in [
        (">2</hard_request>", ">two</hard_request>", "`two` is not understood"),
        ("<slots>1", "<slots>x", "has no slots"),
    ] {
        let replay = Replay::sge("sge/mixed.qstat-r-host.xml", "bob");
        replay.edit("queue", from, to);
        assert_actions(&replay, ["unjudged"; 4], why);
    }
}

#[test]
fn a_job_with_neither_a_shepherd_nor_a_known_owner_may_be_anybodys() {
    let replay = Replay::sge("sge/mixed.qstat-r-host.xml", "bob");
    replay.edit("queue", ">root<", ">no-such-user<");
    let actions = ["covered", "covered", "unjudged", "unjudged"];
    assert_actions(&replay, actions, "`no-such-user` is unknown");
    replay.edit("queue", "JB_owner", "owner");
    assert_actions(&replay, ["unjudged"; 4], "has no owner");
}

#[test]
fn a_job_that_has_no_gpus_needs_no_known_owner() {
    let replay = Replay::sge("sge/mixed.qstat-r-host.xml", "bob");
    replay.edit("queue", ">root<", ">no-such-user<");
    replay.edit("queue", ">1</hard_request>", ">0</hard_request>");
    assert_eq!(replay.granted(), 2);
}
