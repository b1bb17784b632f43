//! The recipes do what their text says, on a busy host and with a job that fails too.

use super::{await_detached_jobs, bash, blocks, host, run, text};
use crate::rig::*;

/// The shell blocks from a heading of the recipes on.
fn recipes(heading: &str) -> Vec<String> {
    let page = text("docs/recipes.md");
    blocks(page.split_once(&format!("# {heading}\n")).unwrap().1, "sh")
}

/// Takes all of a stand-in host's GPUs.
fn fill(rig: &Rig, host: &str) {
    rig.ok(&format!("ssh {host} gpu-claim -n all --for 1h --tag full"));
}

fn rows_on(rig: &Rig, host: &str, table: &str) -> usize {
    rig.ok(&format!("ssh {host} gpu-ls {table} --csv --no-header")).lines().count()
}

#[test]
fn the_cancelling_recipes_end_jobs_that_run_and_jobs_that_wait() {
    let rig = host("");
    rig.script("python", "exec sleep 100");
    for recipe in &recipes("Cancelling")[..2] {
        bash(&rig, recipe).run().ok();
        await_detached_jobs(&rig);
    }
    let statuses = rig.column("history", "status");
    assert!(statuses.split(' ').all(|status| status == "143"), "{statuses}");
}

#[test]
fn the_lease_recipes_run_on_the_leased_gpu_and_give_it_back() {
    let rig = host("");
    rig.ok("gpu-claim -d 0-2 --for 1h --tag others");
    for recipe in &recipes("Working in a lease")[..2] {
        bash(&rig, recipe).run().ok();
        assert_eq!(rig.column("claims", "tag"), "others");
    }
    assert_eq!(rig.read("work/ran"), "python train.py on 3\n".repeat(2));
}

#[test]
fn a_pipeline_takes_its_last_step_last_and_only_if_the_others_succeed() {
    for recipe in &recipes("A pipeline of steps")[..3] {
        let ran = run(recipe);
        assert!(ran.lines().last().unwrap().starts_with("python eval.py"), "{ran}");
        let rig = host("");
        rig.script("python", "echo $1 >>ran; exit 3");
        bash(&rig, recipe).run();
        await_detached_jobs(&rig);
        let ran = rig.read("work/ran");
        assert!(ran.contains("train.py") && !ran.contains("eval.py"), "{ran}");
    }
}

#[test]
fn the_first_host_with_room_gives_the_jobs_status_or_75() {
    let rig = host("");
    let recipe = &recipes("The first host with room")[0];
    // A user's shell has no `-e` to pass a failure on.
    let status = || rig.sh(recipe).run().code();
    rig.script("python", "basename $GPU_STATE_DIR >>ran; exit 3");
    assert_eq!(status(), 3);
    fill(&rig, "gpu1");
    assert_eq!(status(), 3);
    fill(&rig, "gpu2");
    assert_eq!(status(), 75);
    assert_eq!(rig.read("work/ran"), "state-gpu1\nstate-gpu2\n");
}

#[test]
fn a_dropped_connection_leaves_no_job_behind() {
    let rig = host("");
    rig.script("python", "echo started; exec sleep 100");
    rig.ok("cd $RIG/bin && mv ssh real-ssh");
    rig.script("ssh", "echo $$; exec real-ssh \"$@\"");
    let mut shell = rig.sh(&recipes("The first host with room")[0]).start();
    let connection = shell.line().parse().unwrap();
    assert_eq!(shell.line().trim(), "started");
    signal(connection, Signal::SIGKILL);
    assert!(!shell.exit().success());
    eventually("the job has ended", || {
        rig.ok("gpu-ls claims --json --state-dir $RIG/state-gpu1") == "[]"
    });
}

#[test]
#[ignore = "needs GNU parallel"]
fn waiting_on_several_hosts_runs_once_and_leaves_no_waiter_behind() {
    let rig = host("");
    rig.script("python", "basename $GPU_STATE_DIR >>ran; exit 3");
    fill(&rig, "gpu1");
    fill(&rig, "gpu2");
    let shell = bash(&rig, &recipes("Waiting on any of several hosts")[0]).start();
    eventually("both wait", || {
        rows_on(&rig, "gpu1", "queue") + rows_on(&rig, "gpu2", "queue") == 2
    });
    rig.ok("ssh gpu2 gpu-claim --release --tag full");
    assert_eq!(shell.finish().code(), 3);
    assert_eq!(rig.read("work/ran"), "state-gpu2\n");
    eventually("the other has left its queue", || rows_on(&rig, "gpu1", "queue") == 0);
}

#[test]
fn the_table_for_slurm_and_task_spooler_users_runs() {
    let rig = host("");
    rig.script("CMD", "");
    rig.ok("echo CMD >jobs.txt; ln -s /bin/cat notify");
    let id = rig.ok("gpu-claim --for 1h --format id");
    let page = text("docs/migrating.md");
    let commands: Vec<&str> =
        page.lines().filter_map(|row| row.strip_suffix("` |")?.rsplit('`').next()).collect();
    assert!(commands.len() > 15, "{commands:?}");
    for command in commands {
        bash(&rig, &command.replace(" ID", &format!(" {id}"))).run().ok();
    }
}
