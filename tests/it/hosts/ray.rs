//! The recipe for Ray, with the real thing on both hosts.

use crate::docs::examples::{blocks, section, with_runners};
use crate::rig::*;

const TASKS: &str = r#"
import os, ray, time
ray.init(address="gpu1:6379", _node_ip_address="10.99.0.1")
while ray.cluster_resources().get("GPU", 0) < 4:
    time.sleep(0.1)

@ray.remote(num_gpus=1)
def task():
    time.sleep(1)
    return os.environ["GPU_HOST"] + ":" + os.environ["CUDA_VISIBLE_DEVICES"]

seen = set()
while len(seen) < 4:
    seen.update(ray.get([task.remote() for _ in range(8)]))
open("seen", "w").write(" ".join(sorted(seen)))
"#;

#[test]
#[ignore = "needs root, sshd and tests/requirements.txt"]
fn rays_tasks_see_only_claimed_gpus_and_the_claims_end_with_the_workers() {
    let lab = Lab::new(3);
    let _others = [lab.gpu1.holder("-d 0", "0"), lab.gpu2.holder("-d 1", "1")];
    lab.desk.write("work/tasks.py", TASKS);
    // The hosts share one network here, so each is told its own address, and both get little memory.
    let small =
        "--object-store-memory=80000000 --num-cpus=2 --node-ip-address=10.99.0.${GPU_HOST#gpu}";
    let real = repository("target/runners/bin");
    lab.desk.script(
        "ray",
        &format!("[ $1 != start ] || set -- \"$@\" {small}; exec {}/ray \"$@\"", real.display()),
    );
    let recipe = &blocks(&section("docs/clusters.md", "Several hosts"), "sh")[1];
    let mut shell = lab.desk.sh(&format!("set -e; {recipe}"));
    with_runners(&lab.desk, &mut shell).env("RAY_USAGE_STATS_ENABLED", "0");
    let scratch = tempfile::Builder::new().prefix("ray").tempdir_in("/tmp").unwrap();
    let done = shell.env("RAY_TMPDIR", scratch.path()).start().finish_within(180);
    assert_eq!(
        done.code(),
        0,
        "{done:?} {}",
        lab.desk.ok("tail -n 20 $RIG/ssh/home/.local/state/gpuutils/*")
    );
    assert_eq!(lab.desk.read("work/seen"), "gpu1:1 gpu1:2 gpu2:0 gpu2:2");
    eventually("the claims have ended", || {
        lab.hosts().iter().all(|host| host.ls("claims").len() == 1)
    });
}
