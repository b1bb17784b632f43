//! A job on a GPU that it did not claim.

use super::{ENDED, await_verdict, causes, host, start, was_spared};
use crate::rig::*;

const ON_GPU_0: &str = "on 0 use-gpu 500";

#[test]
fn a_job_on_gpus_of_no_other_user_gets_one_warning_that_names_them_and_their_holders() {
    let rig = host(3);
    let _holder = rig.holder("-d 0", "0");
    let owner = rig.column("claims", "user");
    let mut job = start(&rig, "-d 2 on 0,1 use-gpu 500");
    job.says(&format!(
        "GPU 0 (held by {owner}) and GPU 1 (held by nobody), which it did not claim"
    ));
    await_verdict(&rig, 2);
    assert_eq!(was_spared(job), "");
}

#[test]
fn enforce_ends_the_stray_job_and_not_the_holder() {
    for holder in ["gpu-exec -d 0 use-gpu 500", "leased"] {
        let rig = host(2);
        rig.script("leased", &format!("gpu-claim -d 0 --for 1h >&2; exec {ON_GPU_0} \"$@\""));
        let holder = rig.tool(&format!("{holder} {HOLD}")).start().ready();
        let mut job = start(&rig, &format!("-d 1 --enforce {ON_GPU_0}"));
        job.says("ending the job: it is on GPU 0");
        assert_eq!(job.exit().code(), Some(ENDED));
        assert_eq!(causes(&rig), ["stray_device"]);
        was_spared(holder);
    }
}

#[test]
fn a_job_inside_a_lease_may_not_use_the_rest_of_that_lease() {
    let rig = host(2);
    rig.ok("gpu-claim -n 2 --for 1h --tag both");
    let mut job = start(&rig, &format!("--claim both -d 1 --enforce {ON_GPU_0}"));
    assert_eq!(job.exit().code(), Some(ENDED));
}

#[test]
fn a_job_on_a_sibling_of_its_mig_instance_is_a_stray() {
    let rig = host(1);
    let instance = |uuid: &str| Gpu { uuid: uuid.into(), total_mib: Some(9728), ..Gpu::default() };
    rig.scene(|scene| {
        scene.gpus[0].mig = Some(["MIG-aa", "MIG-bb"].map(instance).map(Some).into())
    });
    let mut job = start(&rig, "-d MIG-aa --enforce on MIG-bb use-gpu 500");
    assert_eq!(job.exit().code(), Some(ENDED));
}

#[test]
fn the_jobs_own_separate_claims_are_no_offence() {
    let apart = "env -u GPU_CLAIM -u CUDA_VISIBLE_DEVICES";
    let claimed = |flags| format!("{apart} gpu-claim -d 0 {flags} >/dev/null; exec {ON_GPU_0}");
    let scripts = [
        format!("exec {apart} gpu-exec -d 0 use-gpu 500"),
        format!("exec {apart} gpu-exec --state-dir own -d 0 use-gpu 500"),
        claimed("--for 1h"),
        claimed("--pid $$"),
    ];
    let jobs = scripts.map(|script| {
        let rig = host(2);
        rig.script("job", &format!("{script} \"$@\""));
        (start(&rig, "-d 1 --mem 2G --enforce job"), rig)
    });
    jobs.iter().for_each(|(_, rig)| rig.record_calls());
    for (job, rig) in jobs {
        eventually("the job is judged", || rig.readings_of(1) >= 4);
        assert_eq!(was_spared(job), "");
    }
}

#[test]
fn nested_claims_are_no_offence() {
    let rig = host(2);
    let job = start(&rig, "-n 2 --mem 8G --enforce gpu-exec -d 1 --mem 4G use-gpu 4000");
    await_verdict(&rig, 0);
    assert_eq!(was_spared(job), "");
}

#[test]
fn enforcing_reads_no_gpu_that_the_job_has_not_opened() {
    let rig = host(8);
    let job = start(&rig, "--mem 2G --enforce use-gpu 500");
    await_verdict(&rig, 0);
    assert_eq!(rig.gpus_touched(), [0]);
    assert_eq!(was_spared(job), "");
}

#[test]
fn a_gpu_that_is_only_open_is_no_offence_and_is_left_alone_until_it_is_used() {
    let rig = host(2);
    rig.script("job", &format!("exec 9>nvidia0; echo; read go; exec {ON_GPU_0} cat"));
    let mut job = rig.tool("gpu-exec -d 1 --mem 2G --enforce job").start().ready();
    eventually("the open GPU is no longer read", || {
        await_verdict(&rig, 1);
        rig.readings_of(0) == 0
    });
    job.send("go\n");
    job.says("ending the job: it is on GPU 0");
    assert_eq!(job.exit().code(), Some(ENDED));
}

#[test]
fn a_process_whose_open_files_are_hidden_is_found_too() {
    let rig = host(2);
    // The kernel hides the files of a program that its user may run but not read.
    rig.ok("install -m 111 /bin/cat cat");
    let words = "gpu-exec -d 1 --enforce sh -c 'echo $$; exec ./cat'";
    let mut job = rig.ordinary(words).start();
    let pid = job.line().parse().unwrap();
    let listed = Process { pid, mib: Some(500), list: List::Compute };
    rig.scene(|scene| scene.gpus[0].processes.push(listed));
    assert_eq!(job.exit().code(), Some(ENDED));
}
