//! A job that uses more memory than its share.

use super::{ENDED, await_verdict, causes, host, start, was_spared};
use crate::rig::*;

#[test]
fn a_job_over_its_share_is_warned_once_and_runs_on() {
    let rig = host(1);
    let mut job = start(&rig, "--mem 2G use-gpu 9000");
    job.says("uses 9000M on GPU 0, more than its share of 2048M");
    await_verdict(&rig, 0);
    assert_eq!(was_spared(job), "");
}

#[test]
fn enforce_ends_a_job_whose_processes_outgrow_the_share_together() {
    let rig = host(1);
    let _neighbour = start(&rig, "--mem 40G use-gpu 30000");
    rig.script("grow", "echo; read go; use-gpu 1900 sleep 600 & wait");
    let mut job = rig.tool("gpu-exec --mem 2G --enforce use-gpu 1900 grow").start().ready();
    await_verdict(&rig, 0);
    job.send("go\n");
    job.says("ending the job: it uses 3800M on GPU 0");
    assert_eq!(job.finish().code(), ENDED);
    assert_eq!(causes(&rig), ["over_share"]);
    assert_eq!(rig.column("procs", "mem_mib"), "30000");
}

#[test]
fn the_setting_ends_a_job_as_its_time_limit_would() {
    let rig = host(1);
    rig.config("enforce = true");
    rig.script("stubborn", "trap 'echo saving' USR1; while :; do read line; done");
    let mut job = rig.tool("gpu-exec --mem 2G --signal USR1 -k 2 use-gpu 9000 stubborn").start();
    assert_eq!(job.line(), "saving");
    assert_eq!(job.exit().code(), Some(ENDED));
    assert_eq!(job.finish().stderr.lines().count(), 1);
}

#[test]
fn a_job_at_its_frameworks_cap_is_not_ended_for_its_context() {
    let rig = host(1);
    let job = start(&rig, "--mem 2G --enforce use-gpu 2800");
    await_verdict(&rig, 0);
    assert!(was_spared(job).starts_with("gpu-exec: the job uses 2800M"));
}

#[test]
fn unknown_memory_and_failed_readings_end_nothing() {
    let rig = host(1);
    let mut job = rig.tool("gpu-exec --mem 2G --enforce sh -c 'echo $$; exec cat'").start();
    let pid = job.line().parse().unwrap();
    rig.scene(|scene| {
        scene.gpus[0].hidden_mib = 9000;
        scene.gpus[0].processes = vec![Process { pid, mib: None, list: List::Compute }];
    });
    await_verdict(&rig, 0);
    rig.scene(|scene| {
        scene.gpus[0].processes[0].mib = Some(9000);
        scene.gpus[0].fault = Some(Fault::NoProcessList);
    });
    await_verdict(&rig, 0);
    crate::reap::node::assert_alive(&mut job);
    rig.scene(|scene| scene.gpus[0].fault = None);
    assert_eq!(job.exit().code(), Some(ENDED));
}

#[test]
fn a_separate_share_of_the_job_adds_to_its_own_and_a_nested_one_does_not() {
    let rig = host(1);
    let outer = "--mem 8G --enforce use-gpu 8000";
    let separate = start(&rig, &format!("{outer} env -u GPU_CLAIM gpu-exec --mem 8G use-gpu 8000"));
    // Each of the two wrappers reads the GPU.
    await_verdict(&rig, 0);
    await_verdict(&rig, 0);
    assert_eq!(was_spared(separate), "");
    let mut nested = start(&rig, "--mem 8G --enforce gpu-exec --mem 8G use-gpu 16000");
    assert_eq!(nested.exit().code(), Some(ENDED));
}

#[test]
fn enforce_ends_one_line_of_a_batch_and_the_others_run() {
    let rig = host(1);
    rig.write("work/batch", "use-gpu 9000 sleep 600\nuse-gpu 1000 touch done\n");
    let done = rig.tool("gpu-exec --mem 2G --enforce --batch batch").run();
    assert!(done.code() == 1 && done.stderr.contains("more than its share"), "{done:?}");
    assert!(rig.path("work/done").exists());
    assert_eq!(causes(&rig), ["over_share"]);
}

#[test]
fn enforce_ends_what_the_command_left_behind() {
    let rig = host(1);
    rig.ok("mkfifo go");
    rig.script("later", "read go <go; exec use-gpu 9000 sleep 600");
    rig.ok("gpu-exec --mem 2G --enforce -s 10m sh -c 'later >/dev/null 2>&1 &'; echo >go");
    eventually("history has the cause", || causes(&rig) == ["over_share"]);
    assert!(rig.ls("procs").is_empty());
}
