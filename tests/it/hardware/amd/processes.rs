//! Who is on a GPU, and what follows from that.

use super::tree::*;
use crate::rig::*;

#[test]
fn only_memory_or_a_queue_puts_a_process_on_a_gpu() {
    let (rig, pid) = (three_cards(false), std::process::id());
    (1..=3).for_each(|node| allocate(&rig, pid, node, 0));
    assert_eq!(rig.column("devices", "state"), "idle idle idle");
    put(&rig, &format!("{KFD}/proc/{pid}/queues/0/gpuid"), "1002");
    put(&rig, &format!("{KFD}/proc/{pid}/context_1/vram_1001"), &u64::MAX.to_string());
    assert_eq!(rig.column("devices", "state"), "busy idle busy");
    assert_eq!(rig.column("procs", "mem_mib"), "0 null");
}

#[test]
#[ignore = "needs the host's PID namespace"]
fn the_memory_of_a_process_that_has_gone_leaves_a_gpu_idle() {
    assert_hosts_pids();
    let rig = three_cards(false);
    allocate(&rig, std::process::id(), 1, 1 << 20);
    allocate(&rig, rig.ok("echo $$"), 3, 1 << 20);
    assert_eq!(rig.column("devices", "state"), "idle idle busy");
}

#[test]
#[ignore = "needs the host's PID namespace"]
fn enforce_ends_a_job_that_strays_late_and_its_peak_is_kept() {
    assert_hosts_pids();
    let rig = three_cards(false);
    let mut job = rig.tool(&format!("gpu-exec -d 0 --enforce {ROCM_JOB}")).start();
    let pid = job.line();
    allocate(&rig, &pid, 2, 3000 << 20);
    allocate(&rig, &pid, 1, 4096);
    allocate(&rig, &pid, 3, 500 << 20);
    let said = job.says("ending the job: it is on GPU 1 (held by nobody), which");
    assert!(said.contains("ROCR_VISIBLE_DEVICES"), "{said}");
    job.exit();
    assert_eq!(rig.column("history", "peak_mem_mib"), "3000");
}

#[test]
#[ignore = "needs the host's PID namespace"]
fn gpu_reap_ends_neither_a_bystander_nor_a_process_with_only_a_trace() {
    assert_hosts_pids();
    let rig = three_cards(false);
    configure(
        &rig,
        &format!(
            "[reap]\nsendmail = '/bin/true'\nsyslog_socket = '{0}/log'\nterminals = '{0}'",
            rig.path("work").display()
        ),
    );
    let [mut squatter, faint] = [(); 2].map(|()| rig.ordinary(ROCM_JOB).start().ready());
    let bystander = rig.ordinary("sh -c 'echo here; exec cat'").start().ready();
    allocate(&rig, squatter.pid(), 1, 1 << 30);
    allocate(&rig, bystander.pid(), 2, 1 << 30);
    allocate(&rig, faint.pid(), 3, 4096);
    let reap = rig.tool("gpu-reap --source claims --kill --grace 0").run();
    assert!(format!("{reap:?}").contains("does not have /dev/kfd open"), "{reap:?}");
    squatter.exit();
    assert_eq!(squatter.finish().code(), 143);
    assert!(is_running(bystander.pid()) && is_running(faint.pid()));
}

#[test]
#[ignore = "needs the host's PID namespace"]
fn a_leftover_keeps_the_claim_while_it_is_on_the_gpu() {
    assert_hosts_pids();
    let rig = three_cards(false);
    let mut job =
        rig.tool("gpu-exec -d 0 sh -c 'setsid sleep 90 >/dev/null 2>&1 & echo $!; read x'").start();
    let leftover = job.line();
    allocate(&rig, &leftover, 2, 1 << 30);
    job.send("\n");
    job.says("on GPU 0; the claim stays");
    signal(leftover.parse().unwrap(), Signal::SIGKILL);
    eventually("the claim ends", || rig.ls("claims").is_empty());
}

#[test]
fn a_share_that_hip_ran_out_of_is_retried_on_a_whole_gpu_which_set_up_cannot_change() {
    let rig = three_cards(false);
    let script = "echo $ROCR_VISIBLE_DEVICES ${GPU_MEM_MIB-whole} >>runs; [ -z \"$GPU_MEM_MIB\" ] || \
                  { echo 'RuntimeError: HIP error: out of memory' >&2; exit 1; }";
    rig.script("train", script);
    rig.write("work/setup", "export ROCR_VISIBLE_DEVICES=0\n");
    rig.write("work/lines", ". ./setup\ntrain\n");
    rig.ok("gpu-exec -d 1 --mem 1G --retries 1 --batch lines");
    assert_eq!(rig.read("work/runs"), "2 1024\n2 whole\n");
}
