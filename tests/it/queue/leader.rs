//! A leader that is stopped, killed or blind delays the others, and does nothing worse.

mod forged;

use crate::rig::*;

/// A host whose one GPU is taken: that job, the leader, and a waiter that follows it.
fn with_a_follower() -> (Rig, Running, Running, Running) {
    let rig = Rig::new(1);
    let running = rig.holder("", "0");
    let (leader, follower) = (rig.waiter(""), rig.waiter(""));
    assert!(rig.is_leader(&leader) && !rig.is_leader(&follower));
    (rig, running, leader, follower)
}

/// A leader that reads the GPUs of a host of its own, which begins as a copy of the rig's.
fn leader_with_its_own_view(rig: &Rig, gpus: usize, flags: &str) -> (Running, Rig) {
    let view = Rig::new(gpus);
    let leader = rig.job_that_sees(&view, flags).waiting();
    assert!(rig.is_leader(&leader));
    (leader, view)
}

#[test]
fn a_stopped_leader_is_replaced_and_is_served_once_continued() {
    let (rig, running, mut leader, mut follower) = with_a_follower();
    leader.signal(Signal::SIGSTOP);
    running.finish().ok();
    assert_eq!(follower.line(), "0");
    leader.signal(Signal::SIGCONT);
    eventually("it waits again", || rig.column("queue", "reason").contains("0 free"));
    assert_eq!(leader.line_so_far(), None);
    follower.finish().ok();
    assert_eq!(leader.line(), "0");
}

#[test]
fn a_leader_that_is_stopped_with_a_whole_sweep_does_not_hold_up_the_one_waiter_left() {
    let rig = Rig::new(1);
    let running = rig.holder("", "0");
    let sweep = rig.crowd([""; 150]);
    rig.await_tickets(150);
    let mut last = rig.job("-q -d 0");
    eventually("all are asleep", || rig.state_files("bell.").len() == 151);
    sweep.signal(Signal::SIGSTOP);
    running.finish().ok();
    assert_eq!(last.line(), "0");
}

#[test]
fn a_killed_leader_is_replaced_and_leaves_no_file_behind() {
    let (rig, running, leader, mut follower) = with_a_follower();
    drop(leader);
    eventually("the follower takes the post", || rig.is_leader(&follower));
    running.finish().ok();
    assert_eq!(follower.line(), "0");
    follower.finish().ok();
    assert_eq!(["ticket.", "bell.", "lookout."].map(|kind| rig.state_files(kind).len()), [0; 3]);
}

#[test]
fn a_queue_drains_without_overlap_while_each_leader_in_turn_is_killed_or_stopped() {
    let rig = Rig::with_witness(2);
    let running = rig.holder("-n 2", "0,1");
    let job = format!("gpu-exec witness {WHOLE} 0.05");
    let mut waiters: Vec<_> = (0..12).map(|_| rig.tool(&job).start().waiting()).collect();
    let mut stopped = Vec::new();
    for which in [Signal::SIGKILL, Signal::SIGSTOP].repeat(2) {
        let leader = |waiters: &[Running]| waiters.iter().position(|it| rig.is_leader(it));
        let mut found = None;
        eventually("there is a leader", || {
            found = leader(&waiters);
            found.is_some()
        });
        let leader = waiters.remove(found.unwrap());
        leader.signal(which);
        stopped.extend((which == Signal::SIGSTOP).then_some(leader));
    }
    running.finish().ok();
    eventually("the queue moves", || rig.witnessed() >= 2);
    stopped.iter().for_each(|leader| leader.signal(Signal::SIGCONT));
    assert!(waiters.iter_mut().chain(&mut stopped).all(|job| job.exit().success()));
    assert_eq!((rig.witnessed(), rig.read("work/overlaps").as_str()), (10, ""));
}

#[test]
#[ignore = "needs root"]
fn another_users_leader_rings_us_and_is_replaced_when_it_is_killed() {
    let rig = Rig::new(2);
    let [first, second] = ["0", "1"].map(|gpu| rig.job_of(CAROL, &format!("-d {gpu}")).ready());
    let leader = rig.job_of(ALICE, "-d 1").waiting();
    let [mut rung, mut left] = ["-d 0", "-d 1"].map(|flags| rig.job_of(BOB, flags).waiting());
    first.finish().ok();
    assert_eq!(rung.line(), "0");
    drop(leader);
    second.finish().ok();
    assert_eq!(left.line(), "1");
}

#[test]
fn a_leader_that_sees_phantom_use_keeps_nobody_from_an_idle_gpu() {
    let rig = Rig::new(1);
    let running = rig.holder("", "0");
    let (mut leader, view) = leader_with_its_own_view(&rig, 1, "");
    view.scene(|scene| scene.gpus[0].hidden_mib = 30_000);
    let followers = ["", "-d 0", ""].map(|flags| rig.waiter(flags));
    running.finish().ok();
    let followers = followers.map(|follower| std::thread::spawn(|| follower.finish().ok()));
    assert_eq!(followers.map(|follower| follower.join().unwrap()), ["0"; 3]);
    view.scene(|scene| scene.gpus[0].hidden_mib = 0);
    assert_eq!(leader.line(), "0");
}

#[test]
fn a_leader_that_misses_real_use_sends_nobody_to_a_busy_gpu() {
    let rig = Rig::new(2);
    rig.record_calls();
    let (_taken, running) = (rig.holder("-d 1", "1"), rig.holder("-d 0", "0"));
    let (_leader, _view) = leader_with_its_own_view(&rig, 2, "-d 1");
    let mut follower = rig.waiter("");
    let squatter = rig.squatter("0", 30_000);
    rig.record_calls();
    running.finish().ok();
    eventually("it has been rung again and again", || rig.readings_of(0) > 4);
    assert_eq!(follower.line_so_far(), None);
    squatter.finish().ok();
    assert_eq!(follower.line(), "0");
}

#[test]
fn a_leader_that_sees_fewer_gpus_keeps_nobody_from_the_rest() {
    let rig = Rig::new(2);
    let (first, second) = (rig.holder("", "0"), rig.holder("", "1"));
    let (mut leader, _view) = leader_with_its_own_view(&rig, 1, "");
    let mut other = rig.waiter("");
    second.finish().ok();
    assert_eq!(other.line(), "1");
    first.finish().ok();
    assert_eq!(leader.line(), "0");
}

#[test]
fn a_leader_whose_probe_fails_or_hangs_keeps_nobody_from_an_idle_gpu() {
    let troubles: [fn(&mut Scene); 4] = [
        |scene| scene.init = 999,
        |scene| scene.init_hangs = true,
        |scene| scene.gpus[0].fault = Some(Fault::Lost),
        |scene| scene.gpus[0].fault = Some(Fault::Crashes),
    ];
    for trouble in troubles {
        let rig = Rig::new(1);
        rig.config("probe_timeout = '3s'");
        rig.ok("gpu-claim --for 1h");
        let (mut leader, view) = leader_with_its_own_view(&rig, 1, "-d 0");
        let follower = rig.waiter("");
        eventually("no probe is left", || rig.probes().is_empty());
        view.scene(trouble);
        rig.ok("gpu-claim --release -d 0");
        assert_eq!(follower.finish().ok(), "0");
        view.scene(|scene| *scene = Scene::with_gpus(1));
        assert_eq!(leader.line(), "0");
    }
}

/// GPU 0 is to be kept for a large request, which the leader's `view` cannot serve.
fn assert_a_kept_gpu_is_not_given_away_by_a_leader_that_sees(view: Rig) {
    let rig = Rig::new(2);
    view.record_calls();
    let older = rig.holder("-d 0", "0");
    let _leader = rig.job_that_sees(&view, "--gate false").waiting();
    let mut large = rig.waiter("-n 2");
    let passer = rig.holder("-d 1", "1");
    let mut small = rig.waiter("");
    view.record_calls();
    older.finish().ok();
    let mut has_started = false;
    eventually("the leader has made its rounds", || {
        has_started = small.line_so_far().is_some();
        has_started || view.readings_of(0) > 3
    });
    assert!(!has_started, "the small request got the GPU that is kept");
    passer.finish().ok();
    assert_eq!(large.line(), "0,1");
}

#[test]
fn a_leader_that_sees_fewer_gpus_gives_away_none_that_is_kept() {
    assert_a_kept_gpu_is_not_given_away_by_a_leader_that_sees(Rig::new(1));
}

#[test]
fn a_leader_that_cannot_read_one_gpu_gives_away_no_other_that_is_kept() {
    let view = Rig::new(2);
    view.scene(|scene| scene.gpus[1].fault = Some(Fault::NoProcessList));
    assert_a_kept_gpu_is_not_given_away_by_a_leader_that_sees(view);
}
