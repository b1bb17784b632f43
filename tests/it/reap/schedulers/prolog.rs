//! `gpu-claim --job slurm` against stand-ins, for answers that the test cluster cannot give.

use crate::docs::examples::{blocks, section};
use crate::rig::*;
use serde_json::json;

/// A node with two GPUs of eight shards each, whose controller lists every job as running.
struct Node {
    rig: Rig,
    jobs: Vec<serde_json::Value>,
}

impl Node {
    fn new() -> Self {
        let rig = Rig::new(2);
        let queue = rig.path("queue");
        let states = r#"for job; do :; done; echo "${job#*=} RUNNING""#;
        rig.script(
            "squeue",
            &format!("case $1 in --json) /bin/cat {queue:?};; *) {states};; esac"),
        );
        rig.script("sinfo", "echo gpu:2,shard:16");
        rig.config(&format!("scheduler_environment = 'PATH={}'", rig.path("bin").display()));
        Self { rig, jobs: Vec::new() }
    }

    /// Runs the prolog of a new job on GPU 0.
    fn prolog(&mut self, resources: &str) -> Finished {
        // The numbers stay clear of those of the test clusters, whose step daemons can be seen.
        let id = 9001 + self.jobs.len();
        self.jobs.push(json!({
            "job_id": id, "user_id": ALICE, "job_state": ["RUNNING"], "gres_detail": [resources, null]
        }));
        self.rig.write("queue", json!({"jobs": self.jobs}).to_string());
        self.hook(id, "")
    }

    /// Runs a prolog that must succeed, and returns its complaints.
    #[track_caller]
    fn start_job(&mut self, resources: &str) -> String {
        let prolog = self.prolog(resources);
        assert_eq!(prolog.code(), 0, "{prolog:?}");
        prolog.stderr
    }

    fn hook(&self, job: usize, flags: &str) -> Finished {
        let mut hook = self.rig.tool(&format!(
            "env SLURM_JOB_ID={job} SLURM_JOB_UID={ALICE} SLURM_JOB_GPUS=0 SLURMD_NODENAME=node1 \
             gpu-claim --job slurm --config $GPU_CONFIG --state-dir $GPU_STATE_DIR {flags}"
        ));
        hook.run()
    }

    /// The percentage of the GPU that each claim books.
    fn shares(&self) -> Vec<u64> {
        let percent = |claim: &serde_json::Value| {
            (claim["mem_mib"].as_f64().expect("a share") / WHOLE as f64 * 100.0).round() as u64
        };
        self.rig.ls("claims").iter().map(percent).collect()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        for job in (9001..).take(self.jobs.len()) {
            self.hook(job, "--release");
        }
    }
}

#[test]
#[ignore = "needs root"]
fn shards_are_booked_in_full_whatever_memory_is_in_use() {
    let mut node = Node::new();
    let _squatter = node.rig.squatter("0", 70_000);
    for resources in ["shard:2(2/8,0/8)", "shard:6(6/8,0/8)"] {
        assert_eq!(node.start_job(resources), "");
    }
    assert_eq!(node.shares(), [25, 75]);
}

#[test]
#[ignore = "needs root"]
fn mps_jobs_share_a_card_in_exclusive_mode() {
    let mut node = Node::new();
    const EXCLUSIVE_PROCESS: u32 = 3;
    node.rig.scene(|scene| scene.gpus[0].compute_mode = EXCLUSIVE_PROCESS);
    for resources in ["mps:30(30/100,0/100)", "mps:50(50/100,0/100)"] {
        assert_eq!(node.start_job(resources), "");
    }
    assert_eq!(node.shares(), [30, 50]);
}

#[test]
#[ignore = "needs root"]
fn two_no_consume_jobs_both_hold_one_gpu_and_leave_no_room_for_others() {
    let mut node = Node::new();
    for _ in 0..2 {
        assert_eq!(node.start_job("gpu:a100:0(IDX:0)"), "");
        assert_eq!(node.rig.tool("gpu-exec -d 0 -m 1G -w 0 -- true").run().code(), 75);
    }
    assert_eq!(node.shares(), [100, 100]);
}

#[test]
#[ignore = "needs root"]
fn a_job_that_cannot_be_read_is_claimed_and_costs_no_other_job_its_claim() {
    let mut node = Node::new();
    node.start_job("shard:2(2/8,0/8)");
    let complaint = node.start_job("shard:some");
    assert!(complaint.contains("`shard:some` is not understood"), "{complaint}");
    assert_eq!(node.start_job("shard:4(4/8,0/8)"), "");
    assert_eq!(node.shares(), [25, 100, 50]);
}

#[test]
#[ignore = "needs root"]
fn a_running_job_keeps_its_claim_when_its_gpu_is_given_out_again() {
    let mut node = Node::new();
    node.start_job("gpu:1(IDX:0)");
    node.prolog("gpu:1(IDX:0)").fails(1, "not obtained");
    assert_eq!(node.rig.column("claims", "tag"), "slurm-9001");
}

#[test]
#[ignore = "needs root"]
fn without_json_jobs_on_a_node_that_divides_no_gpu_get_whole_devices() {
    let mut node = Node::new();
    node.rig.script("squeue", "echo 'squeue: fatal: no serializer' >&2; exit 1");
    node.rig.script("sinfo", "echo 'gpu:a100:2(S:0)'");
    // The second prolog finds the first job without a step here, and takes it to be over.
    for tag in ["slurm-9001", "slurm-9002"] {
        assert_eq!(node.start_job("gpu:1(IDX:0)"), "");
        assert_eq!(node.rig.column("claims", "tag"), tag);
        assert!(node.rig.ls("claims")[0]["mem_mib"].is_null());
    }
}

#[test]
#[ignore = "needs root"]
fn a_claim_ends_when_its_jobs_time_limit_does() {
    let mut node = Node::new();
    let end = 4_000_000_000_u64;
    for (limit, end, shown) in [
        (json!(60), json!(end), "2096-10-02T07:06:40Z"),
        (json!({"set": true, "number": 60}), json!({"number": end}), "2096-10-02T07:06:40Z"),
        (json!({"infinite": true, "number": 0}), json!({"number": end}), "null"),
        (json!(null), json!(end), "null"),
    ] {
        node.jobs = vec![json!({
            "job_id": 9001, "user_id": ALICE, "job_state": ["RUNNING"], "gres_detail": ["gpu:1(IDX:0)"],
            "time_limit": limit, "end_time": end
        })];
        node.rig.write("queue", json!({"jobs": node.jobs}).to_string());
        node.hook(9001, "").ok();
        assert_eq!(node.rig.column("claims", "expires"), shown);
    }
}

#[test]
#[ignore = "needs root"]
fn a_prolog_that_sees_only_its_jobs_gpus_claims_those() {
    let mut node = Node::new();
    node.rig.scene(|scene| scene.gpus = Scene::with_gpus(4).gpus.split_off(3));
    node.start_job("gpu:1(IDX:3)");
    let mut hook = node.rig.tool(&format!(
        "env SLURM_JOB_ID=9001 SLURM_JOB_UID={ALICE} SLURM_JOB_GPUS=3 \
         gpu-claim --job slurm --config $GPU_CONFIG --state-dir $GPU_STATE_DIR --format uuid"
    ));
    assert_eq!(hook.run().ok(), uuid(3));
}

#[test]
#[ignore = "needs root"]
fn the_readmes_prolog_claims_the_jobs_gpu_and_never_fails() {
    let mut node = Node::new();
    node.start_job("gpu:1(IDX:0)");
    node.hook(9001, "--release").ok();
    let flags = "--job slurm --config $GPU_CONFIG --state-dir $GPU_STATE_DIR";
    let prolog = blocks(&section("README.md", "Using"), "bash")[0].replace("--job slurm", flags);
    let job = format!("export SLURM_JOB_ID=9001 SLURM_JOB_UID={ALICE} SLURM_JOB_GPUS=0");
    node.rig.ok(&format!("{job}; {prolog}"));
    assert_eq!(node.rig.column("claims", "tag"), "slurm-9001");
    node.hook(9001, "--release").ok();
    node.rig.scene(|scene| scene.init = 9);
    node.rig.ok(&format!("{job}; {prolog}"));
    assert!(node.rig.ls("claims").is_empty());
}
