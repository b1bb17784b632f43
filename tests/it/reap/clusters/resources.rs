//! Real Slurm with resources other than whole GPUs on one node.

use super::cluster::{Cluster, Scheduler};
use super::{KILL, pids};
use crate::rig::*;
use std::collections::BTreeSet;

/// Each claim's tag and devices, and the percentage that it books if it is a share.
fn claims(cluster: &Cluster) -> Vec<String> {
    let describe = |claim: &serde_json::Value| {
        let size = match claim["mem_mib"].as_f64() {
            Some(mib) => format!("{:.0}%", mib / WHOLE as f64 * 100.0),
            None => "whole".into(),
        };
        format!("{} {} {size}", claim["tag"].as_str().unwrap(), claim["devices"].as_str().unwrap())
    };
    let mut claims: Vec<String> = cluster.rig.ls("claims").iter().map(describe).collect();
    claims.sort();
    claims
}

/// Alice and Bob each ask for a quarter of a GPU, which Slurm gives them on the same one.
fn two_jobs_share_a_gpu(cluster: &Cluster, quarter: &str) {
    // Slurm 22.05 does not set the variable in a job that has shards.
    cluster.submit("alice", 0, quarter, "CUDA_VISIBLE_DEVICES=0 work a");
    let a = cluster.worker("a");
    let script = "CUDA_VISIBLE_DEVICES=0 work b & until [ -s b.up ]; do sleep 0.05; done
        CUDA_VISIBLE_DEVICES=3 work excess; wait";
    cluster.submit("bob", 0, quarter, script);
    let (b, excess) = (cluster.worker("b"), cluster.worker("excess"));
    assert_eq!(claims(cluster), ["slurm-1 0 25%", "slurm-2 0 25%"]);
    assert_eq!(cluster.rig.column("claims", "id"), format!("{} {}", a.claim, b.claim));

    let by_claims = cluster.rig.tool("gpu-reap --all -o pid,action --no-header --csv").run();
    assert_eq!(pids(&by_claims, "covered"), [a.pid, b.pid].into(), "{by_claims:?}");
    let report = cluster.reap(KILL);
    assert_eq!(pids(&report, "terminated"), [excess.pid].into(), "{report:?}");

    a.end();
    eventually("only Bob's claim is left", || claims(cluster) == ["slurm-2 0 25%"]);
    b.end();
    cluster.ends_clean();
    assert_eq!(cluster.rig.read("work/logged"), "");
}

#[test]
#[ignore = "needs root"]
fn jobs_with_shards_hold_shares_of_one_gpu() {
    Scheduler::Slurm.run(|cluster| two_jobs_share_a_gpu(cluster, "--gres=shard:2"));
}

#[test]
#[ignore = "needs root"]
fn jobs_with_mps_hold_shares_of_one_gpu() {
    let nodes = [("NODE1_GRES", "gpu:a100:4,mps:400")];
    Scheduler::Slurm.run_with(&nodes, |cluster| two_jobs_share_a_gpu(cluster, "--gres=mps:25"));
}

#[test]
#[ignore = "needs root"]
fn no_consume_jobs_keep_their_gpus_even_when_slurm_names_none() {
    Scheduler::Slurm.run_with(&[("NODE1_GRES", "gpu:a100:no_consume:1")], |cluster| {
        cluster.submit("alice", 1, "", "work named");
        let named = cluster.worker("named");
        assert_eq!(claims(cluster), ["slurm-1 0 100%"]);
        assert_eq!(cluster.reap("").code(), 0);

        cluster.submit("bob", 1, "", "CUDA_VISIBLE_DEVICES=0 work unnamed");
        let unnamed = cluster.worker("unnamed");
        let outsider = cluster.outsider("bob", "CUDA_VISIBLE_DEVICES=3");
        let report = cluster.reap(KILL);
        assert_eq!(pids(&report, "terminated"), [outsider.pid()].into(), "{report:?}");
        assert!(is_running(named.pid) && is_running(unnamed.pid));
    });
}

#[test]
#[ignore = "needs root"]
fn a_job_over_a_gpu_node_and_a_cpu_node_is_judged_as_usual() {
    Scheduler::Slurm.run(|cluster| {
        cluster.submit("alice", 0, "-p both -N 2 --exclusive", "work a");
        let job = cluster.worker("a");
        assert_eq!(claims(cluster), ["slurm-1 0,1,2,3 whole"]);
        let outsider = cluster.outsider("bob", "CUDA_VISIBLE_DEVICES=3");
        let report = cluster.reap(&format!("{KILL} --all"));
        assert_eq!(pids(&report, "terminated"), [outsider.pid()].into(), "{report:?}");
        assert_eq!(pids(&report, "covered"), [job.pid].into(), "{report:?}");
    });
}

#[test]
#[ignore = "needs root"]
fn a_job_is_allowed_what_it_has_on_this_node_and_not_on_another() {
    Scheduler::Slurm.run_with(&[("NODE2_GRES", "gpu:a100:2")], |cluster| {
        cluster.submit("bob", 3, "", "work others");
        cluster.worker("others");
        let script = "work own & until [ -s own.up ]; do sleep 0.05; done
            CUDA_VISIBLE_DEVICES=0 work excess; wait";
        cluster.submit("alice", 0, "-p both -N 2 --gpus=3", script);
        let (own, excess) = (cluster.worker("own"), cluster.worker("excess"));
        assert_eq!(claims(cluster), ["slurm-1 0,1,2 whole", "slurm-2 3 whole"]);
        let report = cluster.reap(KILL);
        assert_eq!(pids(&report, "terminated"), [excess.pid].into(), "{report:?}");
        assert!(is_running(own.pid));
    });
}

#[test]
#[ignore = "needs root"]
fn shard_jobs_that_start_together_fill_one_gpu_and_can_divide_their_shares() {
    Scheduler::Slurm.run_with(&[("NODE1_GRES", "gpu:a100:1,shard:4")], |cluster| {
        let script = "gpu-exec -m 10G -- work t$SLURM_ARRAY_TASK_ID";
        let job = cluster.submit("alice", 0, "--gres=shard:1 --array 1-4", script);
        let workers = ["t1", "t2", "t3", "t4"].map(|name| cluster.worker(name));
        assert!(workers.iter().all(|worker| worker.devices == "0"));
        let parents = cluster.rig.column("claims", "parent");
        let parents: BTreeSet<&str> = parents.split(' ').filter(|id| *id != "null").collect();
        assert_eq!(parents.len(), 4, "{parents:?}");
        cluster.cancel(&job);
        cluster.ends_clean();
    });
}
