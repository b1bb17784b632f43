//! gpu-wait, and the records that it reads.

mod after;
mod follow;
mod jobs;
mod logs;
mod steering;

use crate::claim::bookings::{HOUR, with_clock};
use crate::rig::*;

/// A host with `until-go NAME [STATUS]`, which ends once a file of that name exists.
fn host(gpus: usize) -> Rig {
    let rig = with_clock(gpus);
    rig.script("until-go", "until [ -e \"$1\" ] || [ ! -e $0 ]; do sleep 0.01; done; exit ${2:-0}");
    rig
}

/// Detaches `gpu-exec WORDS`, and returns the ID.
#[track_caller]
fn submit(rig: &Rig, words: &str) -> String {
    rig.ok(&format!("gpu-exec -q --detach --log-dir logs {words}"))
}

#[track_caller]
fn await_state(rig: &Rig, name: &str, state: &str) {
    eventually(state, || rig.column(&format!("jobs {name}"), "state") == state);
}

fn status(rig: &Rig, words: &str) -> i32 {
    rig.sh(&format!("gpu-wait {words}")).run().code()
}

/// Starts gpu-wait, and returns once it sleeps.
fn waiting(rig: &Rig, words: &str) -> Running {
    let wait = rig.tool(&format!("gpu-wait {words}")).start();
    let asleep_in = || std::fs::read_to_string(format!("/proc/{}/syscall", wait.pid()));
    let polls = |call: String| call.starts_with(&format!("{} ", libc::SYS_ppoll));
    eventually("gpu-wait sleeps", || asleep_in().is_ok_and(polls));
    wait
}

#[test]
fn it_follows_a_job_through_the_queue_and_exits_with_its_status() {
    let rig = host(1);
    let holder = rig.holder("", "0");
    let id = submit(&rig, "until-go go 7");
    let wait = waiting(&rig, &id[..5]);
    holder.finish().ok();
    await_state(&rig, &id, "running");
    rig.write("work/go", "");
    wait.finish().fails(7, &format!("job {id} has ended with status 7; see "));
    assert_eq!(status(&rig, &id), 7);
}

#[test]
fn each_way_to_end_has_the_status_of_a_job_in_the_foreground() {
    let rig = host(1);
    for (words, code) in
        [("true", 0), ("sh -c 'kill -9 $$'", 137), ("-t 0.1 sleep 9", 124), ("sh -c 'exit 122'", 1)]
    {
        assert_eq!(status(&rig, &submit(&rig, words)), code, "{words}");
    }
    let _holder = rig.holder("", "0");
    assert_eq!(status(&rig, &submit(&rig, "-w 0.5 true")), 75);
    assert_eq!(status(&rig, &submit(&rig, "-w 0.5 -E 9 true")), 9);
    let id = submit(&rig, "true");
    rig.ok(&format!("gpu-claim --cancel {id}"));
    assert_eq!(status(&rig, &id), 143);
    assert_eq!(rig.ls("history").len(), 5, "history counts only what has run");
}

#[test]
fn an_unknown_name_is_an_error_and_nothing_to_wait_for_is_none() {
    let rig = host(1);
    rig.sh("gpu-wait nonesuch").run().fails(125, "no job with the ID or tag `nonesuch`");
    rig.ok("gpu-wait");
    let id = submit(&rig, "true");
    rig.sh(&format!("gpu-wait {id} nonesuch")).run().fails(125, "nonesuch");
}

#[test]
fn with_several_it_waits_for_all_and_has_the_status_of_the_first_that_failed() {
    let rig = host(3);
    let ids = ["a 3", "b 4", "c"].map(|words| submit(&rig, &format!("until-go {words}")));
    let mut wait = waiting(&rig, "");
    for (file, id) in [("b", &ids[1]), ("a", &ids[0])] {
        rig.write(&format!("work/{file}"), "");
        assert!(wait.says(id).ends_with(&format!("logs/{id}.err")));
    }
    assert!(is_running(wait.pid()));
    rig.write("work/c", "");
    assert_eq!(wait.finish().code(), 4);
}

#[test]
fn a_tag_counts_a_quick_failure_but_not_one_that_is_old_or_has_been_reported() {
    let rig = host(1);
    await_state(&rig, &submit(&rig, "--tag sweep false"), "failed");
    submit(&rig, "--tag sweep true");
    assert_eq!((status(&rig, "sweep"), status(&rig, "sweep")), (1, 1));
    submit(&rig, "--tag sweep true");
    assert_eq!(status(&rig, "sweep"), 0);

    await_state(&rig, &submit(&rig, "--tag other false"), "failed");
    rig.pass_time(7 * 24 * HOUR);
    submit(&rig, "--tag other true");
    assert_eq!(status(&rig, "other"), 0);
}

#[test]
fn a_failure_counts_for_as_long_as_a_job_that_came_with_it_runs() {
    let rig = host(2);
    await_state(&rig, &submit(&rig, "--tag sweep false"), "failed");
    let long = submit(&rig, "--tag sweep until-go go");
    rig.pass_time(3 * 24 * HOUR);
    rig.ok(&format!("touch go; gpu-wait {long}"));
    submit(&rig, "--tag sweep true");
    assert_eq!(status(&rig, "sweep"), 1);
}

#[test]
fn a_failure_is_out_of_its_tag_only_once_its_owner_has_been_told_by_name() {
    for (between, expected) in [
        ("gpu-wait -w 0 sweep", 3),
        ("gpu-wait -q -w 0.1 sweep", 3),
        ("touch go; gpu-wait -w 0 sweep; gpu-wait", 3),
        ("gpu-wait -w 0.1 sweep", 0),
        ("touch go; gpu-wait -q sweep", 0),
        ("touch go; gpu-wait; gpu-claim --cancel sweep", 0),
    ] {
        let rig = host(2);
        await_state(&rig, &submit(&rig, "--tag sweep sh -c 'exit 3'"), "failed");
        submit(&rig, "--tag sweep until-go go");
        rig.sh(between).run();
        submit(&rig, "--tag sweep touch go");
        assert_eq!(status(&rig, "sweep"), expected, "{between}");
    }
}

#[test]
fn giving_up_and_an_interrupt_leave_the_jobs_alone() {
    let rig = host(1);
    let id = submit(&rig, "until-go go");
    rig.sh("gpu-wait -w 0.1").run().fails(122, "0/1 done, 1 running");
    let wait = waiting(&rig, "");
    wait.signal(Signal::SIGINT);
    assert_eq!(wait.finish().code(), 130);
    rig.write("work/go", "");
    assert_eq!(status(&rig, &id), 0);
}

#[test]
fn it_never_waits_for_the_job_that_it_runs_in_nor_for_one_that_comes_after_that() {
    let rig = host(2);
    rig.ok("gpu-exec gpu-wait; gpu-exec -n 0 gpu-wait; echo gpu-wait | gpu-exec --batch -");
    rig.sh("gpu-exec --tag me gpu-wait me").run().fails(125, "cannot end before");
    let first = submit(&rig, "sh -c 'until-go go; gpu-wait'");
    let second = submit(&rig, &format!("--after {first} touch done"));
    rig.write("work/go", "");
    assert_eq!(status(&rig, &second), 0);
}

#[test]
fn it_follows_a_job_that_is_requeued() {
    let rig = host(1);
    let id =
        submit(&rig, "--preemptible --requeue sh -c 'touch run$GPU_RESTARTS; until-go run1 5'");
    eventually("it runs", || rig.path("work/run0").exists());
    let wait = waiting(&rig, &id);
    rig.ok("gpu-exec true");
    assert_eq!(wait.finish().code(), 5);
    assert_eq!(status(&rig, &format!("{id}-2")), 5);
}

#[test]
fn a_batch_is_named_by_its_id_or_its_file_and_a_line_is_followed_through_its_retries() {
    let rig = host(1);
    rig.write(
        "work/sweep.txt",
        "until-go go\ntest -e again || { touch again; false; }\n--tag bad -- exit 3\n",
    );
    let id = submit(&rig, "--batch sweep.txt --retries 1");
    let waits =
        [format!("{id}-2"), "bad".into(), "sweep.txt".into()].map(|name| waiting(&rig, &name));
    rig.write("work/go", "");
    let [second, third, whole] = waits.map(Running::finish);
    assert_eq!((second.code(), third.code(), whole.code()), (0, 3, 1));
    assert!(
        whole.stderr.contains("2 succeeded, 1 failed") && whole.stderr.contains("bad.err"),
        "{whole:?}"
    );
}

#[test]
fn a_batch_that_is_resumed_takes_the_place_of_its_earlier_self() {
    let rig = host(1);
    rig.write("work/sweep.txt", "true\ntest -e mended\n");
    assert_eq!(rig.sh("gpu-exec --batch sweep.txt --log-dir logs").run().code(), 1);
    rig.write("work/mended", "");
    submit(&rig, "--batch sweep.txt --resume");
    assert_eq!((status(&rig, "sweep.txt"), status(&rig, "sweep.txt:1")), (0, 0));
}

#[test]
fn a_batch_with_another_log_folder_takes_the_place_of_none() {
    let rig = host(1);
    rig.write("work/sweep.txt", "test $LR = 2\n");
    rig.sh("for n in 1 2; do LR=$n gpu-exec --batch sweep.txt --log-dir $n; done").run();
    assert_eq!(status(&rig, "sweep.txt"), 1);
}

#[test]
fn a_job_whose_wrapper_is_killed_is_waited_for_and_then_lost() {
    let rig = host(1);
    let id = submit(&rig, "until-go go");
    let wait = waiting(&rig, &id);
    signal(rig.column("claims", "pid").parse().unwrap(), Signal::SIGKILL);
    assert_eq!((status(&rig, "-w 1"), rig.column("jobs", "state")), (122, "running".into()));
    rig.write("work/go", "");
    wait.finish().fails(137, "it was lost");
}

#[test]
fn a_waiter_that_is_killed_is_lost_at_once() {
    let rig = host(1);
    let _holder = rig.holder("", "0");
    let wait = waiting(&rig, &submit(&rig, "true"));
    signal(rig.column("queue", "pid").parse().unwrap(), Signal::SIGKILL);
    wait.finish().fails(137, "it was lost");
}

#[test]
fn it_never_starts_the_driver() {
    let rig = host(1);
    let id = submit(&rig, "true");
    await_state(&rig, &id, "succeeded");
    eventually("the probe has gone", || rig.probes().is_empty());
    rig.record_calls();
    rig.ok(&format!("gpu-wait -f {id}; gpu-ls jobs; gpu-exec -n 0 sleep 0.7"));
    assert_eq!(rig.calls("").len(), 0);
}

#[test]
fn the_loop_of_the_manual_runs_with_a_step_before_and_one_after() {
    let rig = host(2);
    rig.script(
        "sweep",
        r#"set -e
        gpu-exec --detach -n 0 --tag prepare -- sh -c 'until-go go; echo data >data'
        for lr in 1 2 3; do
            gpu-exec --detach --after prepare --tag sweep -- sh -c "cp data out.$lr"
        done
        gpu-exec --detach --after sweep -n 0 --tag plot -- sh -c 'cat out.* >plot'"#,
    );
    rig.ok("XDG_STATE_HOME=$PWD sweep");
    assert_eq!(rig.column("jobs", "state"), "running waiting waiting waiting waiting");
    rig.write("work/go", "");
    rig.ok("gpu-wait");
    assert_eq!(rig.read("work/plot"), "data\n".repeat(3));
}
