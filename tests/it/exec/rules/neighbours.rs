//! By default, a job is ended if it takes what another user has claimed, and only then.

use super::{ENDED, await_verdict, causes, host, was_spared};
use crate::rig::*;

const ON_GPU_0: &str = "on 0 use-gpu 500";

/// Starts alice's job, which is a script of this text, and waits for its first line.
fn alices(rig: &Rig, flags: &str, script: &str) -> Running {
    rig.script("job", script);
    rig.tool(&format!("gpu-exec {flags} job")).user(ALICE).start().ready()
}

/// Waits until this long has gone by with no reading of the GPU.
fn await_readings_apart(rig: &Rig, gpu: u32, seconds: u64) {
    let mut last = (0, std::time::Instant::now());
    eventually("the readings slow down", || {
        if rig.readings_of(gpu) != last.0 {
            last = (rig.readings_of(gpu), std::time::Instant::now());
        }
        last.1.elapsed().as_secs() >= seconds
    });
}

#[test]
#[ignore = "needs root"]
fn a_job_on_another_users_gpu_is_ended_and_told_whose_that_is() {
    for claim in ["gpu-exec -d 0", "gpu-exec -d 0 --mem 1G", "leased"] {
        let rig = host(2);
        rig.script("leased", "gpu-claim -d 0 --for 1h >/dev/null; exec \"$@\"");
        let bobs = rig.tool(&format!("{claim} {HOLD}")).user(BOB).start().ready();
        let mut job = alices(&rig, "-d 1", &format!("exec {ON_GPU_0} {HOLD}"));
        job.says(&format!("ending the job: it is on GPU 0 (held by {BOB})"));
        assert_eq!(job.exit().code(), Some(ENDED));
        assert_eq!(causes(&rig), ["stray_device"]);
        was_spared(bobs);
    }
}

#[test]
#[ignore = "needs root"]
fn a_job_that_ignores_the_signal_stays_on_another_users_gpu_for_max_grace_only() {
    let rig = host(2);
    rig.config("max_grace = '1s'");
    rig.tool("gpu-claim -d 0 --for 1h").user(BOB).run().ok();
    let mut job = alices(&rig, "-d 1 -k 0", &format!("trap '' TERM; exec {ON_GPU_0} {HOLD}"));
    assert_eq!(job.exit().code(), Some(ENDED));
}

#[test]
#[ignore = "needs root"]
fn a_job_that_was_there_first_is_only_warned_but_is_ended_when_it_strays_further() {
    let rig = host(3);
    let further = "exec on 2 use-gpu 500 cat";
    rig.script("first", &format!("echo; read go; {further}"));
    let mut job = alices(&rig, "-d 1", &format!("exec {ON_GPU_0} first"));
    // One share comes before the wrapper has seen its job there, and one after.
    let _early = rig.job_of(BOB, "-d 0 --mem 1G").ready();
    job.says("gpu-exec: the job is on GPU 0");
    let _late = rig.job_of(CAROL, "-d 0 --mem 1G").ready();
    await_verdict(&rig, 1);
    assert!(causes(&rig).is_empty());

    let _whole = rig.job_of(BOB, "-d 2").ready();
    job.send("go\n");
    assert!(job.says("ending the job").contains(&format!("GPU 2 (held by {BOB})")));
    assert_eq!(job.exit().code(), Some(ENDED));
}

#[test]
#[ignore = "needs root"]
fn the_keeper_of_a_killed_wrapper_knows_that_its_job_was_there_first() {
    let rig = host(2);
    let mut job = alices(&rig, "-d 1", &format!("exec {ON_GPU_0} {HOLD}"));
    job.says("gpu-exec: the job is on GPU 0");
    rig.tool("gpu-claim -d 0 --from +1s --for 1h").user(BOB).run().ok();
    eventually("the booking begins", || rig.ls("claims").len() == 2);
    signal(job.pid(), Signal::SIGKILL);
    job.exit();
    await_verdict(&rig, 0);
    job.send("alive\n");
    assert_eq!(job.line(), "alive");
}

#[test]
#[ignore = "needs root"]
fn a_job_is_ended_for_its_memory_once_another_users_share_no_longer_fits() {
    let rig = host(1);
    let _bobs = rig.job_of(BOB, "--mem 60G").ready();
    rig.script("grow", "echo; read go; use-gpu 55000 sleep 600");
    let mut job = alices(&rig, "--mem 10G", "exec use-gpu 15000 grow");
    job.says("the job uses 15000M on GPU 0, more than its share of 10240M; ask");
    await_verdict(&rig, 0);
    job.send("go\n");
    let said = job.says("ending the job: it uses 70000M");
    assert!(said.contains(&format!("held by {BOB}")), "{said}");
    assert_eq!(job.exit().code(), Some(ENDED));
    assert_eq!(causes(&rig), ["over_share"]);
}

#[test]
#[ignore = "needs root"]
fn a_job_that_takes_only_its_owners_share_is_warned() {
    let rig = host(1);
    let _own = rig.job_of(ALICE, "--mem 60G").ready();
    let job = alices(&rig, "--mem 10G", &format!("exec use-gpu 70000 {HOLD}"));
    await_verdict(&rig, 0);
    await_verdict(&rig, 0);
    assert!(was_spared(job).starts_with("gpu-exec: the job uses 70000M"));
}

#[test]
#[ignore = "needs root"]
fn enforce_false_keeps_both_offences_as_warnings() {
    let rig = host(2);
    rig.config("enforce = false");
    rig.tool("gpu-claim -n 2 --mem 60G --for 1h").user(BOB).run().ok();
    let job = alices(&rig, "-d 1 --mem 10G", &format!("exec use-gpu 70000 {ON_GPU_0} {HOLD}"));
    await_verdict(&rig, 1);
    let said = was_spared(job);
    assert!(said.contains("the job is on GPU 0") && said.contains("the job uses 70000M"), "{said}");
}

#[test]
#[ignore = "needs root"]
fn a_gpu_that_cannot_be_read_ends_nothing() {
    let rig = host(2);
    rig.tool("gpu-claim -d 0 --for 1h").user(BOB).run().ok();
    let mut job = alices(&rig, "-d 1", &format!("echo; read go; exec {ON_GPU_0} {HOLD}"));
    rig.scene(|scene| scene.gpus[0].fault = Some(Fault::NoProcessList));
    job.send("go\n");
    job.line();
    await_verdict(&rig, 1);
    crate::reap::node::assert_alive(&mut job);
    rig.scene(|scene| scene.gpus[0].fault = None);
    assert_eq!(job.exit().code(), Some(ENDED));
}

#[test]
#[ignore = "needs root"]
fn a_nested_job_that_strays_is_ended_alone() {
    let rig = host(2);
    rig.tool("gpu-claim -d 0 --for 1h").user(BOB).run().ok();
    // It outlasts the signal for long enough that the outer wrapper sees it too.
    let inner = format!("gpu-exec -k 4 env --ignore-signal=TERM {ON_GPU_0} sleep 600");
    let job = alices(&rig, "-d 1", &format!("echo; {inner}; echo $?"));
    assert_eq!(job.finish().ok(), "77");
}

#[test]
#[ignore = "needs root"]
fn a_job_that_forks_helpers_leaves_the_driver_alone_and_is_still_caught_when_it_strays_late() {
    let rig = host(2);
    rig.tool("gpu-claim -d 0 --for 1h").user(BOB).run().ok();
    let epochs = "echo; while [ -e $RIG -a ! -e go ]; do sleep .3; done";
    rig.script("train", &format!("{epochs}; exec {ON_GPU_0} sleep 600"));
    let mut job = alices(&rig, "-d 1", "exec use-gpu 500 train");
    await_readings_apart(&rig, 1, 7);
    rig.write("work/go", "");
    assert_eq!(job.exit().code(), Some(ENDED));
}
