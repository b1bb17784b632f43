//! `gpu-claim --cancel` for a batch and its lines.

use super::*;

fn id_of_batch(rig: &Rig) -> String {
    rig.column("claims", "id").split('-').next().unwrap().into()
}

#[test]
fn a_line_is_cancelled_by_any_of_its_names_and_is_neither_retried_nor_a_failure() {
    let rig = host(1);
    let lines = "stay a\nstay b\nstay c\n--tag own -- stay d\n--tag other -- stay e\necho last\n";
    let batch = rig.batch("--log-dir logs --retries 2 --halt 1", lines);
    rig.started(1);
    rig.until_queued(1);
    let id = id_of_batch(&rig);
    for name in ["jobs:2", &format!("{}-3", &id[..6]), "--tag own", "jobs:5"] {
        rig.ok(&format!("gpu-claim --cancel {name}"));
    }
    assert_eq!(
        rig.column(LINES, "state"),
        "running cancelled cancelled cancelled cancelled pending"
    );
    rig.ok(&format!("gpu-claim --cancel {id}-1"));
    assert_ends(batch, 0, "1 succeeded, 0 failed, 5 cancelled");
    assert_eq!(rig.started(1), "a");
    assert_eq!(rig.column("history", "outcome"), "cancelled exited");
    assert!(rig.column(LINES, "state").starts_with("cancelled cancelled"));
}

#[test]
fn a_whole_batch_is_cancelled_by_its_id_its_tag_or_its_file() {
    for (flags, name) in [("", None), ("--tag sweep", Some("sweep")), ("", Some("jobs"))] {
        let rig = host(2);
        let batch = rig.batch(flags, "stay a\n--tag own -- stay b\nstay c\nstay d\n");
        rig.started(2);
        let name = name.map_or_else(|| id_of_batch(&rig)[..5].into(), String::from);
        rig.ok(&format!("gpu-claim --cancel {name}"));
        assert_ends(batch, 143, "0 succeeded, 0 failed, 4 cancelled");
        assert_eq!(rig.started(2), "a b");
        assert_eq!(rig.state_files("batch."), [""; 0]);
    }
}

#[test]
fn a_name_that_matches_no_line_cancels_nothing_and_says_so() {
    let rig = host(1);
    let batch = rig.batch("", "true\nstay a\ntrue\n");
    rig.started(1);
    let id = id_of_batch(&rig);
    for name in ["jobs:1", "jobs:4", "jobs:", "typo", &format!("{id}-1"), &format!("{id}-30")] {
        rig.sh(&format!("gpu-claim --cancel {name}")).run().fails(1, "nothing cancelled");
    }
    rig.let_go("a");
    assert_ends(batch, 0, "3 succeeded, 0 failed");
}

#[test]
fn a_suspended_batch_cancels_a_pending_line_when_it_goes_on() {
    let rig = host(1);
    let batch = rig.batch("--log-dir logs", "stay a\ntrue\ntouch ran\n");
    rig.started(1);
    rig.until_queued(1);
    batch.signal(Signal::SIGSTOP);
    eventually("the runner stops", || is_stopped(batch.pid()));
    let asked = rig.sh("gpu-claim --cancel jobs:3").run();
    assert!(asked.stderr.contains("is suspended; it will cancel"), "{asked:?}");
    batch.signal(Signal::SIGCONT);
    rig.until_states("running pending cancelled");
    rig.let_go("a");
    assert_ends(batch, 0, "2 succeeded, 0 failed, 1 cancelled");
}

#[test]
#[ignore = "needs root"]
fn only_its_owner_and_root_can_cancel_in_a_batch() {
    let rig = host(1);
    rig.write("work/jobs", "stay a secret\ntrue\ntrue\n");
    let batch = rig.tool("gpu-exec --batch jobs --log-dir logs").user(ALICE).start();
    rig.started(1);
    let id = id_of_batch(&rig);
    let as_bob = |line: &str| rig.sh(line).user(BOB).run();
    as_bob(&format!("gpu-claim --cancel {id}")).fails(2, "belongs to");
    as_bob(&format!("gpu-claim --cancel {id}-3")).fails(2, "belongs to");
    as_bob("gpu-claim --cancel jobs:3").fails(1, "nothing cancelled");
    as_bob("set -- $RIG/state/batch.pipe.*; [ -p $1 ] && [ ! -w $1 ]").ok();
    assert!(!rig.read(&format!("state/batch.{id}")).contains("secret"));
    let listed = as_bob("gpu-ls batch --log-dir logs");
    assert!(listed.stderr.contains("can see the commands"), "{listed:?}");
    assert!(!listed.ok().contains("secret"));
    rig.ok(&format!("gpu-claim --cancel {id}-3"));
    rig.let_go("a");
    assert_ends(batch, 0, "2 succeeded, 0 failed, 1 cancelled");
}

#[test]
fn a_line_whose_runner_was_killed_can_still_be_cancelled() {
    let rig = host(1);
    let mut batch = rig.batch("--log-dir logs", "stay a\n");
    rig.started(1);
    batch.signal(Signal::SIGKILL);
    batch.exit();
    rig.ok("gpu-claim --cancel jobs:1");
    rig.until_states("cancelled");
}

#[test]
fn a_batch_whose_runner_was_killed_is_still_cancelled_by_its_file_or_its_id() {
    for name in [Some("jobs"), Some("--tag jobs"), None] {
        let rig = host(3);
        let mut batch = rig.batch("--log-dir logs", "stay a\n--tag own -- stay b\n");
        rig.started(2);
        let name = name.map_or_else(|| id_of_batch(&rig), String::from);
        let _namesake = rig.sh("gpu-exec --tag jobs:1 stay c").start();
        rig.started(3);
        batch.signal(Signal::SIGKILL);
        batch.exit();
        rig.ok(&format!("gpu-claim --cancel {name}"));
        rig.until_states("cancelled cancelled");
        eventually("only the namesake is left", || rig.column("claims", "tag") == "jobs:1");
    }
}

/// Starts a batch in each of the folders `a` and `b`, from files that are both called `jobs`.
fn namesakes(rig: &Rig, flags: &str) -> [Running; 2] {
    let batches = ["a", "b"].map(|folder| {
        rig.ok(&format!("mkdir {folder}; echo 'env -C .. stay {folder}' >{folder}/jobs"));
        rig.sh(&format!("cd {folder}; exec gpu-exec {flags} --batch ../{folder}/jobs")).start()
    });
    rig.started(2);
    batches
}

#[test]
fn a_file_that_two_batches_run_is_refused_as_ambiguous_even_if_a_runner_is_killed() {
    let rig = host(2);
    let [mut first, second] = namesakes(&rig, "--log-dir logs");
    let ids = rig.column("claims", "id");
    for is_killed in [false, true] {
        if is_killed {
            first.signal(Signal::SIGKILL);
            first.exit();
        }
        for flags in ["--cancel jobs", "--cancel --tag jobs", "--renew jobs:1 --for 1s"] {
            rig.sh(&format!("gpu-claim {flags}")).run().fails(2, "is ambiguous");
        }
        let refused = rig.sh("gpu-claim --cancel jobs:1").run();
        assert!(ids.split(' ').all(|id| refused.stderr.contains(id)), "{refused:?}");
        refused.fails(2, "work/b)");
        assert_eq!(rig.column("claims", "id"), ids);
    }
    rig.ok("gpu-claim --cancel ../b/jobs");
    assert_ends(second, 143, "0 succeeded, 0 failed, 1 cancelled");
    rig.ok("gpu-claim --cancel jobs:1");
    eventually("both have gone", || rig.ls("claims").is_empty());
}

#[test]
fn a_tag_that_was_given_to_two_batches_cancels_both() {
    let rig = host(2);
    let batches = namesakes(&rig, "--tag jobs");
    rig.sh("gpu-claim --cancel jobs:1").run().fails(2, "is ambiguous");
    rig.ok("gpu-claim --cancel jobs");
    for batch in batches {
        assert_ends(batch, 143, "0 succeeded, 0 failed, 1 cancelled");
    }
}

#[test]
fn a_batch_that_cannot_be_asked_is_not_reported_as_cancelled() {
    let rig = host(1);
    let batch = rig.batch("", "stay a\ntrue\n");
    rig.started(1);
    rig.ok("rm $RIG/state/batch.pipe.*");
    rig.sh("gpu-claim --cancel jobs").run().fails(2, "end it with Ctrl-C");
    rig.let_go("a");
    assert_ends(batch, 0, "2 succeeded, 0 failed");
}
