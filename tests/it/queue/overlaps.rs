//! Claims that must not overlap when leases, renewals, clocks or the state folder go wrong.

use crate::claim::bookings::with_clock;
use crate::rig::*;

/// Starts `words` on a driver of its own, which does not answer until the test lets it.
fn stalled_in_its_probe(rig: &Rig, words: &str) -> (Running, Rig) {
    let driver = Rig::new(1);
    driver.scene(|scene| scene.init_hangs = true);
    driver.record_calls();
    let stalled = rig.tool(words).env("FAKE_NVML", driver.path("")).start();
    eventually("its probe has begun", || !driver.callers("nvmlInit").is_empty());
    (stalled, driver)
}

#[test]
fn a_lease_that_expires_during_a_nested_probe_is_no_parent() {
    let rig = with_clock(1);
    let lease = rig.ok("gpu-claim --for 60 --format id");
    let (mut nested, driver) =
        stalled_in_its_probe(&rig, &format!("env GPU_CLAIM={lease} gpu-exec {HOLD}"));
    rig.pass_time(61);
    let other = rig.holder("", "0");
    driver.scene(|scene| scene.init_hangs = false);
    nested.says("waiting for");
    assert_eq!(rig.ls("claims").len(), 1);
    other.finish().ok();
    assert_eq!(nested.line(), "0");
}

#[test]
fn a_tagged_lease_that_expires_during_the_probe_is_not_returned_as_live() {
    let rig = with_clock(1);
    let lease = rig.ok("gpu-claim --for 60 --tag t --format id");
    let (again, driver) = stalled_in_its_probe(&rig, "gpu-claim --for 60 --tag t --format id");
    rig.pass_time(61);
    driver.scene(|scene| scene.init_hangs = false);
    let id = again.finish().ok();
    assert_ne!(id, lease);
    assert_eq!(id, rig.column("claims", "id"));
}

#[test]
fn a_renewal_that_is_paused_past_the_expiry_never_revives_a_lease_beside_another_claim() {
    let rig = with_clock(1);
    let lease = rig.ok("gpu-claim --for 60 --format id");
    let words = format!("env DIE_AT_STAMP=1 gpu-claim --renew {lease} --for 1h");
    let mut renewal = rig.tool(&words).start();
    eventually("it is about to stamp", || is_stopped(renewal.pid()));
    rig.pass_time(61);
    let other = rig.sh("gpu-claim -w 0 --for 1h").run();
    renewal.signal(Signal::SIGCONT);
    renewal.exit();
    assert_eq!((other.code(), rig.column("claims", "id")), (1, lease));
}

#[test]
fn a_renewal_that_is_killed_before_it_stamps_leaves_the_lease_to_expire() {
    let rig = with_clock(1);
    let lease = rig.ok("gpu-claim --for 60 --format id");
    let renewal = rig.tool(&format!("env DIE_AT_STAMP=1 gpu-claim --renew {lease}")).start();
    eventually("it is about to stamp", || is_stopped(renewal.pid()));
    rig.pass_time(61);
    drop(renewal);
    assert_eq!(rig.ok("gpu-claim -w 0 --for 1h --format id"), rig.column("claims", "id"));
}

#[test]
fn an_expired_lease_stays_dead_when_the_clock_steps_back() {
    let rig = with_clock(1);
    let lease = rig.ok("gpu-claim --for 10s --format id");
    rig.pass_time(11);
    let other = rig.ok("gpu-claim -w 0 --for 1h --format id");
    rig.step_clock(-30);
    assert_eq!(rig.column("claims", "id"), other);
    rig.sh(&format!("gpu-claim --renew {lease} --for 1h")).run().fails(1, "it has ended");
    let nested = rig.sh(&format!("GPU_CLAIM={lease} gpu-exec -w 0 true")).run();
    assert_eq!(nested.code(), 75, "{nested:?}");
}

#[test]
fn a_lease_and_its_renewal_last_their_time_however_the_clock_is_set() {
    for step in [-3600, 3600] {
        let rig = with_clock(1);
        let lease = rig.ok("gpu-claim --for 10m --format id");
        rig.step_clock(step);
        rig.pass_time(300);
        rig.ok(&format!("gpu-claim --renew {lease} --for 10m"));
        rig.step_clock(-2 * step);
        rig.pass_time(500);
        assert_eq!(rig.column("claims", "id"), lease, "{step}");
        rig.pass_time(101);
        assert_eq!(rig.ok("gpu-idle"), "0", "{step}");
    }
}

#[test]
fn a_waiter_still_counts_claims_whose_files_were_deleted() {
    let rig = Rig::new(1);
    let running = rig.holder("-m 40G", "0");
    rig.ok("gpu-claim -m 20G --for 1h");
    // Stopped, it cannot put its file back.
    running.signal(Signal::SIGSTOP);
    let mut waiter = rig.waiter("-m 30G");
    rig.ok("rm -rf ../state/*");
    eventually("the waiter has looked again", || rig.state_files("ticket.").len() == 1);
    assert_eq!((rig.ls("claims").len(), waiter.line_so_far()), (0, None));
    running.signal(Signal::SIGCONT);
    running.finish().ok();
    assert_eq!(waiter.line(), "0");
}

#[test]
fn a_claim_that_is_put_back_beside_another_says_so() {
    for (flags, conflict) in [("-m 60G", true), ("", true), ("-m 10G", false)] {
        let rig = Rig::new(1);
        let mut running = rig.holder("-m 60G", "0");
        running.signal(Signal::SIGSTOP);
        rig.ok("rm -rf ../state/*");
        let other = rig.ok(&format!("gpu-claim -w 0 {flags} --for 1h --format id"));
        running.signal(Signal::SIGCONT);
        let line = running.says("had vanished");
        assert_eq!(line.contains(&format!("overlaps claim {other}")), conflict, "{line}");
    }
}

#[test]
fn a_live_claim_with_a_value_that_this_release_does_not_know_counts() {
    for field in ["origin", "extent", "kind"] {
        let rig = Rig::new(2);
        let name = format!("state/claim.{}", rig.ok("gpu-claim -d 1 --for 1h --format id"));
        let mut claim: Value = serde_json::from_str(&rig.read(&name)).unwrap();
        claim[field] = json!("novel");
        rig.write(&name, claim.to_string());
        rig.ok(&format!("touch -d '1 hour' ../{name}"));
        assert_eq!(rig.ok("gpu-idle"), "0", "{field}");
    }
}

#[test]
fn a_nested_job_waits_for_the_memory_of_the_one_before() {
    for listed in [true, false] {
        let rig = Rig::new(1);
        let lease = rig.ok("gpu-claim --for 1h --format id");
        rig.scene(|scene| scene.linger = Some(Linger { listed }));
        rig.ok(&format!("gpu-exec --claim {lease} use-gpu 70000 true"));
        let mut next = rig.waiter(&format!("--claim {lease}"));
        rig.scene(|scene| scene.linger = None);
        assert_eq!(next.line(), "0");
    }
}

#[test]
fn a_nested_job_waits_only_so_long_for_memory_and_not_at_all_for_its_parents_own() {
    let rig = Rig::new(2);
    let lease = rig.ok("gpu-claim -n 2 --for 1h --format id");
    let _own = rig.squatter("0", 70_000);
    rig.scene(|scene| scene.gpus[1].hidden_mib = 70_000);
    let beside = rig.sh(&format!("gpu-exec --claim {lease} -d 0 true")).run();
    assert_eq!((beside.code(), &*beside.stderr), (0, ""));
    rig.ok(&format!("gpu-exec -w 0 --claim {lease} -d 1 true"));
}

#[test]
fn an_expired_lease_is_kept_while_its_gpu_cannot_be_seen() {
    let rig = with_clock(2);
    let lease = format!("claim.{}", rig.ok("gpu-claim -d 1 --for 30s --format id"));
    let job = rig.squatter("1", 100);
    rig.pass_time(4000);
    let narrow = Rig::new(1);
    rig.tool("gpu-exec true").env("FAKE_NVML", narrow.path("")).run().ok();
    rig.ok("gpu-exec true");
    assert_eq!(rig.state_files("claim."), [lease]);
    job.finish().ok();
    rig.ok("gpu-exec -n 2 true");
    assert_eq!(rig.state_files("claim."), [""; 0]);
}
