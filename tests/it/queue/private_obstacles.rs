//! What keeps one waiter out, such as its gate or its own config, keeps out nobody else, and costs
//! it no turn.

use crate::rig::*;

#[test]
fn the_same_gate_may_be_shut_in_one_folder_and_open_in_another() {
    let rig = Rig::new(2);
    rig.ok("mkdir shut open && touch open/ready");
    let job_in = |folder: &str| {
        rig.tool(&format!("env -C {folder} gpu-exec --gate 'test -e ready' {HOLD}")).start()
    };
    let mut first = job_in("shut").waiting();
    let mut second = job_in("open");
    assert_eq!(second.line(), "0");
    assert_eq!(first.line_so_far(), None);
    rig.ok("touch shut/ready");
    assert_eq!(first.line(), "1");
}

#[test]
fn a_request_passes_a_like_one_whose_gate_answers_differently() {
    let rig = Rig::new(1);
    let job_with = |variable: &str| {
        rig.tool(&format!("env {variable} gpu-exec --gate 'test $GO = yes' {HOLD}")).start()
    };
    let running = rig.holder("", "0");
    let (_first, second) = (job_with("GO=no").waiting(), job_with("GO=yes").waiting());
    running.finish().ok();
    assert_eq!(second.finish().ok(), "0");
}

#[test]
fn a_request_passes_a_like_one_that_sees_fewer_gpus() {
    let (rig, container) = (Rig::new(2), Rig::new(1));
    let running = rig.holder("", "0");
    let mut first = rig.job_that_sees(&container, "").waiting();
    let _second = rig.holder("", "1");
    running.finish().ok();
    assert_eq!(first.line(), "0");
}

#[test]
fn the_first_in_line_keeps_its_turn_while_its_slow_gate_is_asked() {
    let rig = Rig::new(1);
    let running = rig.holder("", "0");
    let mut first = rig.waiter("--gate 'sleep 6'");
    let later = rig.tool("gpu-exec touch passed").start().waiting();
    running.finish().ok();
    assert_eq!(first.line(), "0");
    assert!(!rig.path("work/passed").exists());
    first.finish().ok();
    later.finish().ok();
}

#[test]
fn a_large_request_that_its_own_config_holds_out_blocks_nobody() {
    let rig = Rig::new(4);
    rig.ok("mkdir own && cp $GPU_CONFIG own/ && echo not today >own/hold");
    let mut held_out = rig.ordinary(&format!("gpu-exec -n 4 {HOLD}"));
    let mut held_out = held_out.env("GPU_CONFIG", rig.path("work/own/config.toml")).start();
    held_out.says("not today");
    assert_eq!(rig.ok("gpu-exec -w 0 -n 4 printenv CUDA_VISIBLE_DEVICES"), "0,1,2,3");
    assert_eq!(rig.column("devices", "state"), "idle idle idle idle");
    rig.ok("rm own/hold");
    assert_eq!(held_out.line(), "0,1,2,3");
}

#[test]
fn a_leader_that_its_own_config_holds_out_still_hands_devices_on() {
    let rig = Rig::new(1);
    let squatter = rig.squatter("0", 1000);
    rig.ok("mkdir own && cp $GPU_CONFIG own/ && touch own/hold");
    let mut held_out = rig.ordinary("gpu-exec true");
    let _held_out = held_out.env("GPU_CONFIG", rig.path("work/own/config.toml")).start().waiting();
    let mut other = rig.waiter("");
    squatter.finish().ok();
    assert_eq!(other.line(), "0");
}

#[test]
fn like_requests_watch_their_devices_settle_at_the_same_time() {
    let rig = Rig::new(4);
    let squatter = rig.squatter("0,1,2,3", 1000);
    let [first, others @ ..] = ["--settle 4"; 4].map(|flags| rig.waiter(flags));
    squatter.finish().ok();
    let _first = first.ready();
    // This request begins to watch only now. It would get a device before the last of the others,
    // if each of those began when the one before it had started.
    let mut latecomer = rig.job("--settle 5");
    eventually("every device is taken", || rig.ls("claims").len() == 4);
    assert_eq!(rig.column("queue", "pid"), latecomer.pid().to_string());
    others.into_iter().for_each(|job| drop(job.finish().ok()));
    latecomer.line();
}

#[test]
fn a_single_try_returns_although_a_claimant_of_its_tag_was_stopped_before_it_verified() {
    let rig = Rig::new(2);
    let id = rig.ok("gpu-claim --tag t --for 1h --format id");
    // A claim that has not been verified is locked and read-only.
    rig.ok(&format!("chmod 444 ../state/claim.{id}"));
    let claimant = rig.tool(&format!("flock ../state/claim.{id} {HOLD}")).start().ready();
    rig.tool("gpu-claim -w 0 --tag t --for 1h").run().fails(1, "another process has begun");
    let patient = rig.tool("gpu-claim --wait 1h --tag t --for 1h").start().waiting();
    claimant.finish().ok();
    patient.finish().ok();
    assert_eq!(rig.column("claims", "tag"), "t");
}

#[test]
fn batch_lines_that_wait_for_one_gpu_keep_no_later_line_off_the_others() {
    let rig = Rig::new(4);
    let running = rig.holder("-d 0", "0");
    let waiting = (1..=8).map(|size| format!("-d 0 -m {size}G -- true\n"));
    rig.write("work/batch", waiting.collect::<String>() + "touch a\ntouch b\ntouch c\n");
    let batch = rig.tool("gpu-exec --batch batch").start();
    eventually("the later lines have run", || rig.path("work").read_dir().unwrap().count() == 4);
    running.finish().ok();
    batch.finish().ok();
}
