//! A setting binds wherever and whenever it is written, and a mistake in one stops only new work.

use crate::rig::*;

fn waiter(rig: &Rig, words: &str) -> Running {
    rig.ordinary(words).start().waiting()
}

#[test]
fn a_limit_at_the_end_of_the_config_binds() {
    let rig = Rig::new(1);
    rig.config("max_lease = '9h'\n[reap]\ngrace = 5\nmax_lease = '1h'");
    rig.ordinary("gpu-claim --for 2h").run().fails(2, "max_lease is 1h");
    rig.ok("gpu-reap");
    rig.config("[reap]\ngrace = 5\nmax_lase = '1h'");
    rig.ordinary("gpu-claim --for 2h").run().fails(2, "unknown setting `max_lase`");
    rig.config("[reap]\ngrace = 'soon'");
    rig.ok("gpu-exec true");
}

#[test]
fn a_hold_may_call_its_device_gpu0() {
    let rig = Rig::new(2);
    rig.write("etc/hold.GPU0", "new fan");
    assert_eq!(rig.ordinary("gpu-exec printenv CUDA_VISIBLE_DEVICES").run().ok(), "1");
}

#[test]
fn a_claim_for_a_process_lapses_at_max_lease() {
    let rig = Rig::new(1);
    rig.config("max_lease = '2s'");
    let process = rig.ordinary("cat").start();
    let claimed = rig.ordinary(&format!("gpu-claim --pid {}", process.pid())).run();
    assert!(claimed.stderr.contains("lapses at"), "{claimed:?}");
    rig.ok("gpu-exec -w 1m true");
    assert_eq!(rig.column("history", "outcome"), "expired exited");
}

#[test]
fn a_new_limit_binds_the_requests_that_already_wait() {
    let rig = Rig::new(2);
    let holder = rig.holder("-n 2", "0,1");
    let endless = waiter(&rig, "gpu-exec printenv GPU_TIME_LEFT");
    let refused = [
        (waiter(&rig, "gpu-exec -t 9h true"), 125, "max_timeout is now 1h"),
        (waiter(&rig, "gpu-exec -n 2 true"), 125, "max_gpus_per_user is 1"),
        (waiter(&rig, "gpu-claim --for 9h"), 2, "max_lease is 1h"),
    ];
    rig.config("max_timeout = '1h'\nmax_lease = '1h'\nmax_gpus_per_user = 1");
    holder.finish().ok();
    assert!((3500..=3600).contains(&endless.finish().ok().parse::<u32>().unwrap()));
    for (request, status, why) in refused {
        let done = request.finish();
        assert!(done.code() == status && done.stderr.contains(why), "{done:?}");
    }
}

#[test]
fn a_mistyped_key_stops_new_work_but_not_listing_or_ending() {
    let rig = Rig::new(2);
    rig.ok("gpu-claim --for 1h --tag lease");
    let job = rig.holder("--tag job", "1");
    rig.config("max_lase = '1h'");
    rig.tool("gpu-exec true").run().fails(125, "unknown setting `max_lase`");
    for words in ["gpu-ls claims", "gpu-claim --release lease", "gpu-claim --cancel job"] {
        let done = rig.tool(words).run();
        assert!(done.code() == 0 && done.stderr.contains("`max_lase`"), "{done:?}");
    }
    assert_eq!(job.finish().code(), 143);
    assert!(rig.ls("claims").is_empty());
}

#[test]
#[ignore = "needs root"]
fn history_says_when_root_has_ended_anothers_claim() {
    let rig = Rig::new(1);
    for by in [0, ALICE] {
        rig.tool("gpu-claim --for 1h --tag t").user(ALICE).run().ok();
        rig.tool(&format!("gpu-claim --release t --user {ALICE}")).user(by).run().ok();
        let job = rig.job_of(ALICE, "--tag t").ready();
        rig.tool(&format!("gpu-claim --cancel t --user {ALICE}")).user(by).run().ok();
        assert_eq!(job.finish().code(), 143);
    }
    assert_eq!(rig.column("history", "ended_by"), "root root null null");
}

#[test]
fn a_days_first_job_keeps_its_owners_old_history_from_ageing() {
    let rig = Rig::new(1);
    let old = "$GPU_HISTORY_DIR/$(id -u).2020-01.jsonl";
    rig.ok(&format!("touch -d @1580000000 {old} && gpu-exec true"));
    let times = rig.ok(&format!("stat -c '%X %Y' {old}"));
    assert!(times.ends_with(" 1580000000") && !times.starts_with("1580000000"), "{times}");
}
