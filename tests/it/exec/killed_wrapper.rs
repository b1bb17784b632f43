//! A job whose wrapper was killed is supervised as before, by the keeper that takes over.

use super::tree::kill_supervisor;
use crate::rig::*;

/// Starts `gpu-exec WORDS`, waits for its first line, and kills it. Returns the keeper too.
fn orphan(rig: &Rig, words: &str) -> (Running, u32) {
    let job = rig.tool(&format!("gpu-exec {words}")).start().ready();
    let keeper = kill_supervisor(rig, job.pid());
    (job, keeper)
}

/// Returns the outcome and status of each claim in sorted order, once the keeper has had its say.
fn history_after(rig: &Rig, keeper: u32) -> String {
    eventually("the keeper leaves", || !is_running(keeper));
    rig.ok("gpu-ls history --csv --no-header -o outcome,status | sort")
}

#[test]
fn it_yields() {
    let rig = Rig::new(1);
    let (_job, keeper) = orphan(&rig, &format!("--preemptible {HOLD}"));
    rig.tool("gpu-exec -q -w 30 true").run().ok();
    assert_eq!(history_after(&rig, keeper), "exited,0\npreempted,76");
}

#[test]
fn it_yields_though_its_wrapper_had_made_a_new_pipe() {
    let rig = Rig::new(1);
    let job = rig.holder("--preemptible", "0");
    eventually("it has a standby", || {
        rig.ok(&format!("ps -o comm= --ppid {}", job.pid())).contains("gpu-standby")
    });
    rig.ok("rm $GPU_STATE_DIR/queue/bell.claim.*");
    eventually("the pipe is back", || !rig.state_files("bell.claim.").is_empty());
    let left = rig.ok("stat -c %i.%Y.%z $GPU_STATE_DIR/queue/bell.claim.*");
    let keeper = kill_supervisor(&rig, job.pid());
    eventually("the keeper has its own pipe", || {
        rig.sh("stat -c %i.%Y.%z $GPU_STATE_DIR/queue/bell.claim.*").run().stdout.trim() != left
    });
    rig.tool("gpu-exec -q -w 30 true").run().ok();
    assert_eq!(history_after(&rig, keeper), "exited,0\npreempted,76");
}

#[test]
fn it_must_keep_to_its_claim() {
    let rig = Rig::new(1);
    rig.script("grow", "echo; read go; exec use-gpu 9000 cat");
    let (mut job, keeper) = orphan(&rig, "--mem 2G --enforce grow 2>messages");
    job.send("go\n");
    assert_eq!(history_after(&rig, keeper), "over_share,77");
    assert!(rig.read("work/messages").contains("ending the job: it uses 9000M on GPU 0"));
    assert_eq!(rig.column("history", "peak_mem_mib"), "9000");
}

#[test]
fn history_has_the_peak_that_the_wrapper_saw() {
    let rig = Rig::new(1);
    rig.script("shrinks", "use-gpu 9000 sh -c 'read go'; echo; exec cat");
    let mut job = rig.tool("gpu-exec --tag t --mem 2G shrinks").start();
    job.says("uses 9000M");
    job.send("go\n");
    job.line();
    let keeper = kill_supervisor(&rig, job.pid());
    rig.ok("gpu-claim --cancel t");
    assert_eq!(history_after(&rig, keeper), "cancelled,143");
    assert_eq!(rig.column("history", "peak_mem_mib"), "9000");
}

#[test]
fn its_claims_file_is_put_back_and_goes_with_the_job() {
    let rig = Rig::new(1);
    let (job, keeper) = orphan(&rig, HOLD);
    let id = rig.column("claims", "id");
    rig.ok("rm -r $GPU_STATE_DIR/*");
    eventually("the file is back", || rig.column("claims", "id") == id);
    rig.tool("gpu-exec -w 0 true").run().fails(75, "not obtained");
    job.finish();
    assert_eq!(history_after(&rig, keeper), "lost,");
    assert!(rig.state_files("claim").is_empty());
}

#[test]
fn history_says_once_why_it_was_ended() {
    for (cause, row) in [
        ("gpu-claim --cancel t", "cancelled,143"),
        ("gpu-claim --renew $(gpu-ls claims --no-header -o id) --for 1s", "timeout,124"),
    ] {
        let rig = Rig::new(1);
        let (_job, keeper) = orphan(&rig, &format!("--tag t -t 1h {HOLD}"));
        rig.ok(cause);
        assert_eq!(history_after(&rig, keeper), row);
        assert!(rig.state_files("claim").is_empty());
    }
}

#[test]
fn a_stopped_keeper_does_not_prolong_the_claim_and_no_sweep_takes_its_word() {
    let rig = Rig::new(1);
    rig.script("saves", "trap 'echo saving; read go; exit' TERM; echo; sleep 600 & echo $!; wait");
    let (mut job, keeper) = orphan(&rig, "--tag t -k 0 saves");
    let sleep = job.line().parse().unwrap();
    rig.ok("gpu-claim --cancel t");
    assert_eq!(job.line(), "saving");
    signal(keeper, Signal::SIGSTOP);
    eventually("the keeper stops", || is_stopped(keeper));
    signal(sleep, Signal::SIGKILL);
    job.finish();
    rig.tool("gpu-exec -q -w 30 true").run().ok();
    signal(keeper, Signal::SIGCONT);
    assert_eq!(history_after(&rig, keeper), "cancelled,143\nexited,0");
}
