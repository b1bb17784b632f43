//! Compute instances that have one MIG instance's memory between them.

use crate::reap::node::{KILL, Node};
use crate::rig::*;

/// `MIG-aa` and `MIG-bb` have 40G between them, and `MIG-cc` has 40G of its own.
fn split(rig: &Rig) {
    let instance = |(uuid, ids): (&str, [u32; 2])| {
        Some(Gpu {
            uuid: uuid.into(),
            total_mib: Some(40 << 10),
            instance: Some(ids),
            ..Gpu::default()
        })
    };
    let instances = [("MIG-aa", [1, 0]), ("MIG-bb", [1, 1]), ("MIG-cc", [10, 0])];
    rig.scene(|scene| scene.gpus[0].mig = Some(instances.map(instance).into()));
}

fn host() -> Rig {
    let rig = Rig::new(1);
    split(&rig);
    rig
}

fn is_granted(rig: &Rig, flags: &str) -> bool {
    let done = rig.tool(&format!("gpu-claim -w 0 --for 1h {flags}")).run();
    assert!(done.code() <= 1, "{done:?}");
    done.code() == 0
}

#[test]
fn a_whole_claim_takes_all_of_the_pool_until_it_ends() {
    let rig = host();
    let job = rig.holder("-d 0:0", "MIG-aa");
    assert_eq!(rig.column("devices", "state"), "claimed claimed idle");
    assert!(!is_granted(&rig, "-d 0:1") && !is_granted(&rig, "-d 0:1 --mem 1G"));
    let mut next = rig.waiter("-d 0:1");
    job.finish().ok();
    assert_eq!(next.line(), "MIG-bb");
}

#[test]
fn shares_spread_over_a_pool_and_their_use_is_counted_once() {
    let rig = host();
    assert_eq!(rig.ok("gpu-claim --among 0:0,0:1 --mem 20G --for 1h"), "MIG-aa");
    let _job = rig.squatter("MIG-aa", 15 << 10);
    assert_eq!(rig.column("devices", "mem_available_mib"), "20480 20480 40960");
    assert!(!is_granted(&rig, "-d 0:1") && !is_granted(&rig, "-d 0:1 --mem 21G"));
    assert_eq!(rig.ok("gpu-claim -w 0 --mem 20G --for 1h"), "MIG-bb");
}

#[test]
fn racing_claims_never_overbook_a_pool() {
    for (flags, room) in [("", 1), ("--mem 15G", 2)] {
        let rig = host();
        let start =
            |n: u32| rig.tool(&format!("gpu-claim -d 0:{} {flags} -w 0 --for 1h", n % 2)).start();
        let racers: Vec<Running> = (0..8).map(start).collect();
        let won = racers.into_iter().map(Running::finish).filter(|done| done.code() == 0).count();
        assert!((1..=room).contains(&won), "{won} of `{flags}`");
    }
}

#[test]
#[ignore = "needs root"]
fn nobody_is_asked_to_yield_where_use_elsewhere_in_the_pool_would_still_be_in_the_way() {
    let rig = host();
    let hog = format!("env CUDA_VISIBLE_DEVICES=MIG-bb use-gpu 25600 {HOLD}");
    let _hog = rig.tool(&hog).user(CAROL).start().ready();
    let words = format!("gpu-exec -d 0:0 --mem 10G --preemptible {HOLD}");
    let _sweep = rig.tool(&words).user(ALICE).start().ready();
    let done = rig.tool("gpu-exec -d 0:0 --mem 20G -w 0.5 true").user(BOB).run();
    assert_eq!(done.code(), 75, "{done:?}");
    assert_eq!(rig.column("claims", "mem_mib"), "10240");
}

#[test]
fn a_booking_keeps_the_whole_pool() {
    let rig = host();
    rig.ok("gpu-claim -d 0:0 --from +30m --for 1h");
    assert!(!is_granted(&rig, "-d 0:1"));
    rig.tool("gpu-claim -d 0:1 --from +40m --for 1h").run().fails(1, "other bookings");
    assert!(is_granted(&rig, "-d 0:2"));
}

#[test]
fn a_jobs_memory_is_not_called_pinned_on_the_rest_of_its_pool() {
    let node = Node::new(1);
    split(&node);
    node.claim("-d 0:0 --mem 30G --for 1h");
    node.claim("-d 0:1 --mem 1G --for 1h");
    let words = format!("env CUDA_VISIBLE_DEVICES=MIG-aa use-gpu 30000 {HOLD}");
    let job = node.ordinary(&words).start().ready();
    node.expect(KILL, 0, &[(job.pid(), "covered")]);
    job.finish().ok();
    // The same job, in a container that hides it.
    node.scene(|scene| {
        let pool = scene.gpus[0].mig.iter_mut().flatten().flatten().take(2);
        pool.for_each(|instance| instance.hidden_mib = 30000);
    });
    node.expect(KILL, 0, &[]);
}

#[test]
fn an_instance_can_be_named_by_its_gpu_and_its_two_numbers() {
    let (rig, gpu) = (host(), Scene::with_gpus(1).gpus[0].uuid.clone());
    assert_eq!(rig.ok(&format!("gpu-idle -d MIG-{gpu}/1/1")), "MIG-bb");
    assert_eq!(rig.ok("gpu-idle -d MIG-GPU-a0b1/10/0"), "MIG-cc");
    let job = format!("CUDA_VISIBLE_DEVICES=MIG-{gpu}/1/1 gpu-exec printenv CUDA_VISIBLE_DEVICES");
    assert_eq!(rig.ok(&job), "MIG-bb");
    for numbers in ["1", "1/2", "2/0"] {
        rig.sh(&format!("gpu-idle -d MIG-{gpu}/{numbers}")).run().fails(2, "there is no GPU");
    }
}

#[test]
fn shares_inside_stacks_on_one_pool_count_each_other() {
    let rig = host();
    rig.config("startup_time = '0.001s'");
    for instance in ["aa", "bb"] {
        assert!(is_granted(&rig, &format!("-d MIG-{instance} --stack --tag {instance} -w 5")));
    }
    assert!(is_granted(&rig, "--claim aa --mem 30G"));
    assert!(!is_granted(&rig, "--claim bb --mem 30G"));
    assert!(is_granted(&rig, "--claim bb --mem 10G"));
}
