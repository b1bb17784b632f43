//! The recipes do what their text says, on a busy host and with a job that fails too.

use super::{await_detached_jobs, bash, blocks, examples_of, host, run, text};
use crate::rig::*;

/// The shell blocks from a heading of the recipes on.
fn recipes(heading: &str) -> Vec<String> {
    let page = text("docs/recipes.md");
    blocks(page.split_once(&format!("# {heading}\n")).unwrap().1, "sh")
}

#[test]
fn the_cancelling_recipe_ends_jobs_that_run_and_jobs_that_wait() {
    let rig = host("");
    rig.script("python", "exec sleep 100");
    bash(&rig, &recipes("Cancelling")[0]).run().ok();
    await_detached_jobs(&rig);
    assert_eq!(rig.column("jobs", "status"), ["143"; 6].join(" "));
}

#[test]
fn the_lease_recipes_run_on_the_leased_gpu_and_give_it_back() {
    let rig = host("");
    rig.ok("gpu-claim -d 0-2 --for 1h --tag others");
    for recipe in [&examples_of("gpu-claim.1")[0], &recipes("Working in a lease")[0]] {
        bash(&rig, recipe).run().ok();
        assert_eq!(rig.column("claims", "tag"), "others");
    }
    assert_eq!(rig.read("work/ran"), "python train.py on 3\n".repeat(2));
}

#[test]
fn a_pipeline_takes_its_last_step_last_and_only_if_the_others_succeed() {
    for recipe in &recipes("A pipeline of steps")[..2] {
        let ran = run(recipe);
        assert!(ran.lines().last().unwrap().starts_with("python eval.py"), "{ran}");
        let rig = host("");
        rig.script("python", "echo $1 >>ran; [ $1 = prepare.py ] || exit 3");
        bash(&rig, recipe).run();
        await_detached_jobs(&rig);
        let ran = rig.read("work/ran");
        assert!(ran.contains("train.py") && !ran.contains("eval.py"), "{ran}");
    }
}

#[test]
fn a_followed_sweep_runs_the_line_that_is_added_and_then_ends() {
    let ran = run(&recipes("Changing a sweep while it runs")[0]);
    assert!(ran.contains("--lr 1e-3") && ran.contains("--lr 3e-4"), "{ran}");
}

#[test]
fn make_leaves_no_result_of_a_job_that_has_failed() {
    let rig = host("");
    rig.write("work/Makefile", &blocks(&text("README.md"), "make")[0]);
    rig.script("python", "echo half; [ $2 != b ]");
    assert!(!bash(&rig, "make -k -j8").run().status.success());
    assert_eq!(rig.ok("echo *.txt"), "a.txt c.txt");

    rig.script("python", "echo $CUDA_VISIBLE_DEVICES");
    rig.ok("gpu-exec -d 2,3 make -B -j8");
    assert_eq!(rig.ok("cat *.txt | tr -d '23\n' | wc -c"), "0");
}

#[test]
fn an_unattended_caller_gets_the_jobs_status() {
    let rig = host("");
    rig.script("python", "exit 3");
    assert_eq!(
        rig.sh(&format!("HOME=$PWD; {}", recipes("CI jobs and coding agents")[0])).run().code(),
        3
    );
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
