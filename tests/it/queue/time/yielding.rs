//! Nobody yields in vain, and a job that was asked does yield.

use crate::rig::*;

#[test]
fn a_share_does_not_yield_to_a_waiter_that_its_owners_notebook_keeps_out_too() {
    let rig = Rig::new(1);
    let notebook = rig.squatter("0", 40_000);
    let mut share = rig.job("--preemptible --requeue --mem 10G use-gpu 8000").ready();
    let waiter = rig.waiter("--mem 75G");
    assert!(!rig.column("queue", "reason").contains("starting"));
    assert!(
        rig.state_files("ticket.")
            .iter()
            .all(|name| rig.read(&format!("state/{name}")).contains(r#""asked":[]"#))
    );
    notebook.finish().ok();
    share.says("pre-empted");
    waiter.ready().finish().ok();
    assert_eq!(rig.column("history", "outcome").matches("preempted").count(), 1);
}

#[test]
fn a_share_yields_only_once_where_the_use_in_the_way_cannot_be_traced() {
    let rig = Rig::new(1);
    rig.scene(|scene| scene.gpus[0].hidden_mib = 40_000);
    let mut share = rig.job("--preemptible --requeue --mem 10G").ready();
    let waiter = rig.waiter("--mem 60G");
    assert_eq!(share.line(), "0");
    eventually("the waiter spares the GPU", || {
        rig.state_files("ticket.")
            .iter()
            .any(|name| rig.read(&format!("state/{name}")).contains("spared"))
    });
    rig.scene(|scene| scene.gpus[0].hidden_mib = 0);
    waiter.ready().finish().ok();
    assert_eq!(rig.column("history", "outcome").matches("preempted").count(), 1);
}

#[test]
fn a_job_that_was_stopped_past_its_grace_yields_when_it_runs_again() {
    let rig = Rig::new(1);
    rig.use_fake_clock();
    let victim = rig.holder("--preemptible -k 1", "0");
    victim.signal(Signal::SIGSTOP);
    eventually("it is stopped", || is_stopped(victim.pid()));
    let waiter = rig.waiter("");
    rig.pass_time(60);
    eventually("the waiter has given up on it", || rig.column("queue", "starts_by") == "null");
    victim.signal(Signal::SIGCONT);
    victim.wait_for_its_end().fails(76, "pre-empted");
    waiter.ready();
}

#[test]
fn a_gpu_whose_job_would_yield_says_so() {
    let rig = Rig::new(1);
    let _job = rig.holder("--preemptible", "0");
    assert!(rig.column("devices", "reason").contains("yields"));
    assert!(rig.sh("gpu-idle --why").run().stdout.contains("yields"));
    rig.sh("gpu-exec -w 0 true").run().fails(75, "yields");
}
