//! A driver that hangs, a probe that is killed or short of files, and GPUs that come and go.

use crate::rig::*;

#[test]
fn a_driver_that_hangs_as_it_starts_is_named_at_once_and_used_when_it_is_back() {
    let rig = Rig::new(2);
    rig.config("probe_timeout = '4s'");
    rig.scene(|scene| scene.init_hangs = true);
    rig.tool("gpu-exec true").run().fails(125, "no answer in 4s");
    rig.tool("gpu-exec true").run().fails(125, "still hung");
    rig.tool("gpu-ls").run().fails(2, "still hung");
    rig.scene(|scene| scene.init_hangs = false);
    eventually("it is back", || rig.tool("gpu-ls").run().status.success());
    rig.ok("gpu-exec true");
}

#[test]
fn a_probe_that_is_killed_in_a_reading_costs_no_gpu() {
    let rig = Rig::new(3);
    rig.record_calls();
    rig.scene(|scene| scene.gpus[1].fault = Some(Fault::Hangs));
    let mut job = rig.job("-n all");
    eventually("it is reading GPU 1", || rig.gpus_touched().contains(&1));
    let probe = rig.probes()[0];
    signal(probe, Signal::SIGKILL);
    eventually("it has gone", || !is_running(probe));
    rig.scene(|scene| scene.gpus[1].fault = None);
    assert_eq!(job.line(), "0,1,2");
}

#[test]
fn a_gpu_that_hangs_keeps_no_waiter_from_a_healthy_one() {
    let rig = Rig::new(2);
    // The whole limit would outlast the test.
    rig.config("probe_timeout = '2m'");
    let _squatter = rig.squatter("0", 5000);
    let holder = rig.holder("", "1");
    let mut waiter = rig.waiter("");
    rig.scene(|scene| scene.gpus[0].fault = Some(Fault::Hangs));
    eventually("the hang has been noted", || {
        let caches = rig.state_files("probe.");
        caches.iter().any(|name| rig.read(&format!("state/{name}")).contains("hung"))
    });
    holder.finish().ok();
    assert_eq!(waiter.line(), uuid(1));
    rig.scene(|scene| scene.gpus[0].fault = None);
}

#[test]
fn a_gpu_that_is_added_while_all_others_are_claimed_is_used() {
    let rig = Rig::new(1);
    rig.ok("gpu-claim --for 1h");
    rig.record_calls();
    let mut waiter = rig.waiter("");
    eventually("the leader has had its first reading", || rig.readings_of(0) > 0);
    eventually("it has let go of the driver", || rig.probes().is_empty());
    rig.scene(|scene| scene.gpus = Scene::with_gpus(2).gpus);
    assert_eq!(waiter.line(), "1");
}

#[test]
fn a_first_launch_on_a_large_host_asks_only_about_neighbours() {
    let rig = Rig::new(64);
    rig.scene(|scene| {
        scene.gpus.iter_mut().zip(0..).for_each(|(gpu, index)| gpu.pcie_switch = index / 4);
        scene.nvlinks = vec![(41, 42), (42, 43)];
    });
    rig.record_calls();
    assert_eq!(rig.ok("gpu-exec -n 3 printenv CUDA_VISIBLE_DEVICES"), "41,42,43");
    assert_eq!(rig.calls("P2P").len(), 63);
}

#[test]
fn the_driver_is_let_go_between_a_jobs_samples() {
    let rig = Rig::new(2);
    rig.record_calls();
    let _job = rig.tool(&format!("gpu-exec use-gpu 500 {HOLD}")).start().ready();
    eventually("a later sample has a probe of its own", || rig.calls("nvmlInit").len() > 2);
    eventually("that has gone", || rig.probes().is_empty());
}

#[test]
fn a_probe_that_may_open_few_files_fails_no_other_request() {
    let rig = Rig::new(1);
    let squatter = rig.squatter("0", 5000);
    let first = rig.sh("ulimit -n 24; exec gpu-exec true").start().waiting();
    let others: Vec<_> = (0..30)
        .map(|size| rig.tool(&format!("gpu-exec --max-used 9{size}M true")).start())
        .collect();
    rig.await_tickets(31);
    squatter.finish().ok();
    others.into_iter().chain([first]).for_each(|job| _ = job.finish().ok());
}

#[test]
fn a_request_runs_beside_more_claims_than_it_may_open_files() {
    let rig = Rig::new(2);
    rig.ok("for _ in $(seq 70); do gpu-claim -d 0 --mem 100M --for 1h; done");
    assert_eq!(rig.ok("ulimit -n 64; gpu-exec printenv CUDA_VISIBLE_DEVICES"), "1");
}

#[test]
fn a_job_that_gets_uuids_for_a_broken_gpu_is_told_how_to_get_indices() {
    let rig = Rig::new(2);
    rig.scene(|scene| scene.gpus[0].fault = Some(Fault::Lost));
    let told = rig.tool("gpu-exec printenv CUDA_VISIBLE_DEVICES").run();
    assert!(told.stderr.lines().count() == 1 && told.stderr.contains("--indices"), "{told:?}");
    for flag in ["--indices", "--uuid", "-q"] {
        assert_eq!(rig.tool(&format!("gpu-exec {flag} true")).run().stderr, "");
    }
}
