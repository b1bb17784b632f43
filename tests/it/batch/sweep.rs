//! The whole job: a sweep script as people have them, on a host with broken GPUs and a reaper.

use super::*;
use crate::reap::node::{KILL, Node, assert_ended_by};

/// It reaches its GPU as the fake driver's jobs do, by locking a file, and stays there until the
/// test has seen the reaper look at it.
const TRAIN: &str = r#"
import fcntl, os, sys, time

seed, gpu = sys.argv[1], os.environ["CUDA_VISIBLE_DEVICES"]
assert sys.prefix.endswith("/venv"), "not in the virtual environment"
time.sleep(0.2)  # Importing a framework takes a while.
with open(os.environ["FAKE_NVML"] + "/uuids") as uuids:
    gpu = dict(line.split() for line in uuids).get(gpu, gpu)
with open("tries", "a") as tries:
    print(gpu, file=tries)
if gpu == "1":
    sys.exit("RuntimeError: CUDA error: unspecified launch failure")
device = open(f"{os.environ['FAKE_NVML']}/jobs/nvidia{gpu}.{os.getpid()}.2000", "w")
fcntl.flock(device, fcntl.LOCK_EX)
with open("started", "a") as started:
    print(seed, file=started)
while not os.path.exists(seed + ".go") and os.path.exists(os.environ["RIG"] + "/work"):
    time.sleep(0.02)
print("seed", seed, "trained under", os.environ["GPU_CLAIM"], "on GPU", gpu)
"#;

#[test]
fn a_sweep_script_runs_each_line_under_its_claim_on_a_gpu_that_works() {
    let node = Node::new(4);
    node.scene(|scene| scene.gpus[0].recovery_action = 1);
    node.ok("python3 -m venv --without-pip venv");
    node.write("work/train.py", TRAIN);
    let line =
        |seed| format!("source venv/bin/activate && nohup python train.py {seed} &>{seed}.log &\n");
    let [first, second] = ["abcdef", "gh"].map(|seeds| seeds.chars().map(line).collect::<String>());
    node.write("work/run.sh", format!("#!/bin/bash\n\n{first}\nwait\n\n{second}wait\n"));
    let mut reaper = node.watcher(KILL);
    let mut intruder = node.intruder("2");
    assert_ended_by(&mut intruder, Signal::SIGTERM);

    let batch = node.ordinary("gpu-exec --batch run.sh --retries 2 --log-dir logs").start();
    node.started(2);
    eventually("GPU 1 fails three lines", || node.read("work/tries").matches('1').count() >= 3);
    for running in [2, 4, 6, 8] {
        let seeds = node.started(running);
        node.passes(&reaper, 2);
        node.let_go(&seeds);
    }
    let end = assert_ends(batch, 0, "8 succeeded, 0 failed");
    assert!(end.stderr.contains("GPU 1 may be broken"), "{end:?}");

    assert!(!node.read("work/tries").contains('0'));
    let history = node.ok("gpu-ls history --csv --no-header -o id,devices,status");
    for seed in "abcdefgh".chars() {
        let log = node.read(&format!("work/{seed}.log"));
        let words: Vec<_> = log.split_whitespace().collect();
        let ["seed", _, "trained", "under", claim, "on", "GPU", gpu] = words[..] else {
            panic!("{seed}: {log}")
        };
        assert!(history.contains(&format!("{claim},{gpu},0")), "{log} is not in {history}");
    }
    // The reaper was armed, as the intruder found, and had nothing to say of anybody else.
    let only_intruder = format!("{},", intruder.pid());
    while let Some(row) = reaper.line_so_far() {
        assert!(row.starts_with(&only_intruder), "{row}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_script_keeps_off_a_neighbours_gpu_and_runs_its_steps_in_order() {
    let rig = host(4);
    rig.ok("python3 -m venv --without-pip venv");
    rig.write("work/train.py", TRAIN.replace(r#"gpu == "1""#, "False"));
    rig.let_go("a b score");
    let neighbour = rig.job_of(BOB, "-d 0").ready();
    let script = "#!/usr/bin/env bash\nset -euo pipefail\ncd \"$(dirname \"$0\")\"\n\
                  source venv/bin/activate\nOUT=results\nmkdir -p $OUT\necho \"began $(date)\"\n\
                  python train.py a \\\n  2>&1 | tee $OUT/a &\n\
                  CUDA_VISIBLE_DEVICES=0 python train.py b >$OUT/b &\nwait\n\
                  python train.py score\n";
    rig.write("work/run_all.sh", script);
    let batch = rig.tool("gpu-exec --batch run_all.sh --log-dir logs").user(ALICE).start();
    assert_eq!(rig.started(1), "a");
    rig.until_queued(1);
    assert!(!rig.read("work/tries").contains('0'));
    neighbour.finish().ok();
    assert_ends(batch, 0, "5 succeeded, 0 failed");
    assert_eq!(rig.read("work/started"), "a\nb\nscore\n");
    assert!(rig.read("work/results/b").ends_with("on GPU 0\n"));
}
