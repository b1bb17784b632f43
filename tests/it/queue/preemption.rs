//! Jobs that yield to ordinary requests, and requests that pass their owner's others.

use crate::rig::*;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use std::io::Write;
use std::os::fd::AsFd;

/// A host with these programs, which print their GPU_RESTARTS and end with a line on stdin:
/// - `saves` says `saved` on TERM or USR1, and exits with 0;
/// - `lingers` says `asked` on TERM, and goes on.
fn host(gpus: usize) -> Rig {
    let rig = Rig::new(gpus);
    let wait = "exec 3<&0; head -n 1 <&3 >/dev/null & echo run $GPU_RESTARTS; \
                until wait $!; do :; done";
    rig.script("saves", &format!("trap 'echo saved; exit 0' TERM USR1; {wait}"));
    rig.script("lingers", &format!("trap 'echo asked' TERM; {wait}"));
    rig
}

/// Starts `gpu-exec --preemptible WORDS`, and waits for its first line.
fn preemptible(rig: &Rig, words: &str) -> Running {
    rig.tool(&format!("env --default-signal gpu-exec --preemptible {words}")).start().ready()
}

/// Rings the bell of the only claim that has one, and waits until its wrapper has dealt with that.
fn ring(rig: &Rig, ring: Value) {
    let id = rig.ls("claims").into_iter().find(|claim| claim["preemptible"] == true).unwrap();
    let is_its = |name: &String| name.contains(id["id"].as_str().unwrap());
    let name = rig.state_files("bell.").into_iter().find(is_its).unwrap();
    let path = rig.path(&format!("state/queue/{name}"));
    let mut bell = std::fs::File::options().read(true).write(true).open(path).unwrap();
    // The wrapper reads the second ring only after it has acted on the first.
    for _ in 0..2 {
        writeln!(bell, "{}", json!([jiff::Timestamp::now(), ring])).unwrap();
        eventually("the ring is read", || {
            let mut polled = [PollFd::new(bell.as_fd(), PollFlags::POLLIN)];
            poll(&mut polled, PollTimeout::ZERO) == Ok(0)
        });
    }
}

/// Lets a job of [`host`] finish, and asserts that it was never asked to yield.
#[track_caller]
fn assert_undisturbed(job: Running) {
    assert_eq!(job.finish().ok(), "");
}

#[test]
fn a_requeued_job_reads_its_input_file_from_the_start_again() {
    let rig = host(1);
    rig.write("work/input", "first\nsecond\n");
    rig.script("reads", "read line; echo $line; [ $GPU_RESTARTS = 1 ] || sleep 600");
    let victim = preemptible(&rig, "--requeue reads <input");
    rig.ok("gpu-exec true");
    assert_eq!(victim.finish().ok(), "first");
}

#[test]
fn a_job_that_yields_is_preempted_even_if_it_then_succeeds() {
    let rig = host(1);
    let victim = preemptible(&rig, "--signal USR1 saves");
    let _ordinary = rig.holder("", "0");
    let ended = victim.finish();
    assert_eq!((ended.code(), ended.stdout.as_str()), (76, "saved\n"));
    assert!(ended.stderr.contains("pre-empted by"), "{ended:?}");
    let record = rig.ls("history").into_iter().find(|row| row["status"] == 76).unwrap();
    assert_eq!(record["outcome"], "preempted");
}

#[test]
#[ignore = "needs root"]
fn a_job_yields_to_another_user_and_history_says_who() {
    let rig = host(1);
    let victim = rig.job_of(ALICE, "--preemptible").ready();
    let _ordinary = rig.job_of(BOB, "").ready();
    victim.finish().fails(76, &format!("pre-empted by {BOB}"));
    let record = rig.ls("history").into_iter().find(|row| row["status"] == 76).unwrap();
    assert!(record["preempted_by"].to_string().contains(&BOB.to_string()), "{record}");
}

#[test]
fn a_job_that_ignores_the_signal_is_killed_after_its_grace_or_the_hosts() {
    for (settings, grace) in [("", "-k 1"), ("max_grace = '1s'", "")] {
        let rig = host(1);
        rig.config(settings);
        let victim = preemptible(&rig, &format!("{grace} lingers"));
        let _ordinary = rig.holder("", "0");
        let ended = victim.finish();
        assert_eq!((ended.code(), ended.stdout.as_str()), (76, "asked\n"));
    }
}

#[test]
fn a_job_that_counts_on_more_grace_than_the_host_gives_is_refused() {
    let rig = host(1);
    rig.write("work/lines", "echo ran\n");
    for rest in ["-k 10m echo ran", "-k 0 echo ran", "-k 10m --batch lines"] {
        rig.tool(&format!("gpu-exec --preemptible {rest}")).run().fails(125, "give -k 2m or less");
    }
    assert_eq!(rig.ok("gpu-exec --preemptible -k 2m echo ran"), "ran");
}

#[test]
fn the_request_waits_for_as_long_as_its_victim_takes_to_save() {
    let rig = host(1);
    let mut victim = preemptible(&rig, "lingers");
    let mut ordinary = rig.job("");
    assert_eq!(victim.line(), "asked");
    assert_eq!(rig.column("claims", "preemptible"), "true");
    victim.send("saved\n");
    assert_eq!(ordinary.line(), "0");
    assert_eq!(victim.finish().code(), 76);
}

#[test]
fn a_single_try_gpu_idle_and_another_preemptible_job_make_nobody_yield() {
    let rig = host(1);
    let victim = preemptible(&rig, "saves");
    rig.tool("gpu-exec -w 0 true").run().fails(75, "not obtained");
    rig.tool("gpu-claim -w 0").run().fails(1, "not obtained");
    assert_eq!(rig.tool("gpu-exec --preemptible -w 0.3 true").run().code(), 75);
    for idle in ["gpu-idle", "gpu-idle -w 0.3"] {
        assert_eq!(rig.tool(idle).run().code(), 1);
    }
    assert_undisturbed(victim);
}

#[test]
fn nobody_yields_to_a_request_that_has_a_free_device_or_could_not_start_anyway() {
    let rig = host(2);
    let victim = preemptible(&rig, "-d 0 saves");
    let _ordinary = rig.holder("", "1");
    for flags in ["-n 2", "--gate false"] {
        assert_eq!(rig.tool(&format!("gpu-exec -w 0.3 {flags} true")).run().code(), 75);
    }
    assert_undisturbed(victim);
}

#[test]
fn the_youngest_yields() {
    let rig = host(3);
    let [oldest, older, youngest] =
        [0, 2, 1].map(|gpu| preemptible(&rig, &format!("-d {gpu} saves")));
    let _ordinary = rig.holder("", "1");
    assert_eq!(youngest.finish().code(), 76);
    [oldest, older].into_iter().for_each(assert_undisturbed);
}

#[test]
fn one_old_job_yields_rather_than_two_young_ones() {
    let rig = host(4);
    let [wide, young, younger] =
        ["0,1", "2", "3"].map(|gpus| preemptible(&rig, &format!("-d {gpus} saves")));
    let _ordinary = rig.holder("-n 2", "0,1");
    assert_eq!(wide.finish().code(), 76);
    [young, younger].into_iter().for_each(assert_undisturbed);
}

#[test]
fn a_victim_whose_supervisors_are_stopped_or_dead_is_given_up_on() {
    for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
        let rig = host(2);
        let older = preemptible(&rig, "-d 0 saves");
        let deaf = preemptible(&rig, "-d 1 -k 1 saves");
        let standby = format!("until pgrep -P {} -x gpu-standby; do :; done", deaf.pid());
        crate::rig::signal(rig.ok(&standby).parse().unwrap(), signal);
        deaf.signal(signal);
        let _ordinary = rig.holder("", "0");
        assert_eq!(older.finish().code(), 76);
        // A wrapper that goes on finds a request that nobody stands behind any more.
        deaf.signal(Signal::SIGCONT);
        assert_eq!(deaf.finish().stdout, "");
    }
}

#[test]
fn a_ring_makes_nobody_yield_without_a_ticket_that_asks() {
    let rig = host(2);
    let victim = preemptible(&rig, "-d 0 saves");
    let _other = rig.holder("", "1");
    let bystander = rig.waiter("-d 1");
    let ticket = rig.ticket_of(&bystander);
    ring(&rig, json!({"Yield": ticket}));
    drop(bystander);
    for junk in [json!({"Yield": ticket}), json!({"Yield": "junk"}), json!("Look"), json!(null)] {
        ring(&rig, junk);
    }
    assert_undisturbed(victim);
}

#[test]
fn a_job_whose_bell_was_deleted_still_yields() {
    let rig = host(1);
    let victim = preemptible(&rig, "saves");
    rig.ok("rm $RIG/state/queue/bell.*");
    let _ordinary = rig.holder("", "0");
    assert_eq!(victim.finish().code(), 76);
}

#[test]
fn a_preemptible_job_runs_on_a_kept_device_until_its_keeper_can_start() {
    let rig = host(2);
    let older = rig.holder("-d 0", "0");
    let mut large = rig.waiter("-n 2");
    let passer = rig.holder("-d 1", "1");
    older.finish().ok();
    rig.tool("gpu-exec -w 0 true").run().fails(75, "not obtained");
    let borrower = preemptible(&rig, "saves");
    passer.finish().ok();
    assert_eq!(large.line(), "0,1");
    assert_eq!(borrower.finish().code(), 76);
}

#[test]
fn leftovers_yield_too() {
    let rig = host(1);
    let mut job = preemptible(&rig, "-s 1h --shell 'exec 3<&0; saves <&3 &'");
    assert!(job.exit().success());
    let _ordinary = rig.holder("", "0");
    assert_eq!(job.line(), "saved");
    eventually("history has it", || rig.column("history", "outcome").contains("preempted"));
}

#[test]
fn a_job_that_is_slow_to_obey_term_still_has_to_yield_and_is_not_requeued() {
    let rig = host(1);
    let mut victim = preemptible(&rig, "--requeue -k 1 lingers");
    victim.signal(Signal::SIGTERM);
    assert_eq!(victim.line(), "asked");
    let _ordinary = rig.holder("", "0");
    assert_eq!(victim.exit().code(), Some(76));
}

#[test]
fn a_requeued_job_runs_again_and_is_told_how_often() {
    let rig = host(1);
    let mut victim = rig.tool("gpu-exec --preemptible --requeue saves").start();
    for restarts in 0..3 {
        assert_eq!(victim.line(), format!("run {restarts}"));
        rig.ok("gpu-exec true");
        assert_eq!(victim.line(), "saved");
    }
    assert_eq!(victim.finish().ok(), "run 3");
    assert_eq!(rig.column("history", "outcome").matches("preempted").count(), 3);
}

#[test]
fn a_requeued_job_keeps_a_list_from_stdin_and_its_own_status() {
    let rig = host(2);
    let job = "echo $CUDA_VISIBLE_DEVICES; [ $GPU_RESTARTS = 1 ] && exit 76; exec sleep 600";
    let line = format!("echo 1 | gpu-exec --preemptible --requeue -d - --shell '{job}'");
    let victim = rig.sh(&line).start().ready();
    rig.ok("gpu-exec -d 1 true");
    let ended = victim.finish();
    assert_eq!((ended.code(), ended.stdout.as_str()), (76, "1\n"));
}

#[test]
fn a_signal_ends_a_requeued_job_while_it_waits() {
    for (signal, status) in [(Signal::SIGINT, 130), (Signal::SIGTERM, 143)] {
        let rig = host(1);
        let victim = preemptible(&rig, "--requeue saves");
        let _ordinary = rig.holder("", "0");
        let victim = victim.waiting();
        victim.signal(signal);
        assert_eq!(victim.finish().code(), status);
    }
}

#[test]
fn a_requeued_job_that_gets_no_second_run_does_not_say_that_nothing_ran() {
    let rig = host(1);
    let victim = preemptible(&rig, "--requeue -w 0.3 saves");
    let _ordinary = rig.holder("", "0");
    let ended = victim.finish();
    assert!(ended.code() == 76 && ended.stderr.contains("not obtained"), "{ended:?}");
}

#[test]
fn requeue_needs_preemptible() {
    Rig::new(1).tool("gpu-exec --requeue true").run().fails(125, "add --preemptible");
}

#[test]
fn a_preempted_line_is_requeued_and_still_has_its_retry() {
    let rig = host(1);
    let line = "echo run $GPU_RESTARTS; [ $GPU_RESTARTS -lt 2 ] && exec sleep 600; ! mkdir failed";
    rig.write("work/lines", line);
    let mut batch = rig.tool("gpu-exec --preemptible --batch lines --retries 1").start();
    for restarts in 0..2 {
        assert_eq!(batch.line(), format!("[line-1] run {restarts}"));
        rig.ok("gpu-exec true");
        batch.says("line 1 was pre-empted by");
    }
    batch.says("failed with status 1; trying again");
    batch.says("1 succeeded, 0 failed");
    assert_eq!(batch.finish().ok(), "[line-1] run 2\n[line-1] run 2");
}

#[test]
fn a_line_that_exits_with_76_by_itself_has_failed() {
    let ended = Rig::new(1).sh("echo '-- exit 76' | gpu-exec --preemptible --batch -").run();
    assert!(ended.code() == 1 && ended.stderr.contains("failed with status 76"), "{ended:?}");
}

#[test]
fn a_line_that_saved_and_exited_with_0_is_not_done_for_a_resumed_batch() {
    let rig = host(1);
    let line = "[ -e once ] && exit; trap 'exit 0' TERM; sleep 600 & touch once; wait";
    rig.write("work/lines", format!("--preemptible -- {line}"));
    let batch = "gpu-exec --batch lines --log-dir logs --resume";
    let mut first = rig.tool(&format!("env --default-signal {batch}")).start();
    eventually("the line runs", || rig.path("work/once").exists());
    let ordinary = rig.holder("", "0");
    first.says("pre-empted");
    first.signal(Signal::SIGINT);
    first.says("0 succeeded, 0 failed, 1 not run");
    first.exit();
    ordinary.finish().ok();
    rig.tool(batch).start().says("1 succeeded");
}

#[test]
fn a_short_line_borrows_a_kept_device_past_a_line_that_may_not() {
    let rig = host(2);
    let older = rig.holder("-d 0", "0");
    let _large = rig.waiter("-n 2");
    let _passer = rig.holder("-d 1", "1");
    older.finish().ok();
    rig.write("work/lines", "echo endless\n-t 5m -- echo short\n");
    assert_eq!(rig.tool("gpu-exec --batch lines").start().line(), "[line-2] short");
}

/// Queues these jobs in order on one busy GPU, and returns the order in which they ran.
fn order_of(rig: &Rig, jobs: &[(Option<u32>, &str)]) -> String {
    let running = rig.holder("", "0");
    rig.ok("touch order; chmod 666 order");
    let queue = |(position, (user, flags)): (usize, &(Option<u32>, &str))| {
        let mut job = rig.tool(&format!("gpu-exec {flags} --shell 'printf {position} >>order'"));
        if let Some(user) = user {
            job.user(*user);
        }
        job.start().waiting()
    };
    let waiters: Vec<Running> = jobs.iter().enumerate().map(queue).collect();
    running.finish().ok();
    waiters.into_iter().for_each(|job| drop(job.finish().ok()));
    rig.read("work/order")
}

#[test]
fn first_goes_ahead_of_its_owners_requests_and_preemptible_behind_all() {
    let jobs = ["--preemptible", "", "", "--first"].map(|flags| (None, flags));
    assert_eq!(order_of(&Rig::new(1), &jobs), "3120");
}

#[test]
#[ignore = "needs root"]
fn first_passes_nobody_elses_request() {
    let (alice, bob) = (Some(ALICE), Some(BOB));
    assert_eq!(order_of(&Rig::new(1), &[(bob, ""), (alice, ""), (alice, "--first")]), "021");
    assert_eq!(order_of(&Rig::new(1), &[(alice, ""), (bob, ""), (alice, "--first")]), "210");
}
