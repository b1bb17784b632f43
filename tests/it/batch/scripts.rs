//! Batches that were written as shell scripts.

use super::*;

#[test]
fn lines_that_end_in_an_ampersand_run_as_many_at_once_as_fit() {
    let rig = host(2);
    let line = |name| format!("nohup stay {name} >{name}.log 2>&1 &\n");
    let batch = rig.batch("", ["a", "b", "c", "d", "e", "f"].map(line).concat() + "wait\n");
    rig.started(2);
    rig.until_queued(1);
    assert_eq!((rig.started(2).as_str(), rig.ls("claims").len()), ("a b", 2));
    rig.let_go("a b c d e f");
    let end = assert_ends(batch, 0, "6 succeeded, 0 failed");
    assert_eq!((messages(&end), rig.ls("history").len()), (1, 6), "{end:?}");
}

#[test]
fn a_line_has_its_real_status_however_it_was_sent_to_the_background() {
    let rig = host(2);
    rig.script("fail", "exit 7");
    let lines = [
        "fail &",
        "fail&>log& # it's a comment",
        "fail & disown",
        "fail & sleep 600",
        "fail & echo $! >pid",
        "fail & pids+=($!)",
        "fail & wait",
        "fail & wait; echo done",
        "(fail &)",
        "if [ ! -e result ]; then fail & fi",
        "--mem 1G -- cd . && fail &",
    ];
    let end = assert_ends(rig.batch("", lines.join("\n")), 1, "0 succeeded, 11 failed");
    assert_eq!(end.stderr.matches("failed with status 7\n").count(), 11, "{end:?}");
    assert!(rig.read("work/pid").trim().parse::<u32>().is_ok());
}

#[test]
fn what_follows_a_lines_own_wait_comes_after_its_job() {
    let rig = host(1);
    let line = "(until [ -e go ]; do :; done; sleep 0.2; echo job) & echo before; echo >go; \
                wait; echo after";
    assert_eq!(rig.batch("", line).finish().ok(), "[line-1] before\n[line-1] job\n[line-1] after");
}

#[test]
fn a_server_may_run_beside_its_client() {
    let rig = host(1);
    let line = "stay server & sh -c 'touch server.go; exit 4'";
    let end = assert_ends(rig.batch("", line), 1, "0 succeeded, 1 failed");
    assert!(end.stderr.contains("failed with status 4"), "{end:?}");
}

#[test]
fn a_line_fails_if_any_part_of_a_pipe_does_other_than_by_sigpipe() {
    let rig = host(2);
    rig.script("crash", "exit 7");
    let crashes = "crash 2>&1 | tee log\ncrash |& cat | cat\n(cd .; crash | cat)\n\
                   { true; crash; } | cat && touch went-on\nrun() { crash | cat; }\nrun\n";
    for _ in 0..2 {
        let batch = rig.batch("--log-dir logs --resume", crashes);
        let end = assert_ends(batch, 1, "0 succeeded, 5 failed");
        assert_eq!(end.stderr.matches("failed with status 7;").count(), 5, "{end:?}");
    }
    assert!(rig.path("work/went-on").exists());
    let fine = "yes | head -1\nwhile :; do echo y; done | head -1\ncrash | cat || true\n";
    assert_ends(rig.batch("", fine), 0, "3 succeeded, 0 failed");
}

#[test]
fn a_script_keeps_its_order_and_says_once_that_nothing_runs_side_by_side() {
    let rig = host(3);
    let batch = rig.batch("", "#!/bin/bash\n#SBATCH -n 1\n#SBATCH -t 5\nstay fit\nstay score\n");
    rig.started(1);
    assert_eq!((rig.ls("claims").len(), rig.ls("queue").len()), (1, 0));
    rig.let_go("score fit");
    let end = assert_ends(batch, 0, "2 succeeded, 0 failed");
    assert_eq!(rig.read("work/started"), "fit\nscore\n");
    for note in ["one after another", "#SBATCH"] {
        assert_eq!(end.stderr.matches(note).count(), 1, "{end:?}");
    }
    // The note's advice works.
    rig.ok("rm started *.go");
    let batch = rig.batch("", "stay fit\nstay score\n");
    assert_eq!(rig.started(2), "fit score");
    rig.let_go("fit score");
    assert_ends(batch, 0, "2 succeeded, 0 failed");
}

#[test]
fn a_scripts_chores_run_first_and_take_no_gpu() {
    let rig = host(1);
    let holder = rig.holder("", "0");
    let script = "#!/bin/sh\nmkdir -p out\necho \"start [$CUDA_VISIBLE_DEVICES] $(date +%s)\" >out/log\n\
                  printenv CUDA_VISIBLE_DEVICES >out/a &\nwait\ncat out/a\n";
    let batch = rig.batch("--log-dir logs", script).waiting();
    assert!(rig.read("work/out/log").starts_with("start [] 1"));
    holder.finish().ok();
    assert_ends(batch, 0, "4 succeeded, 0 failed");
    assert_eq!((rig.read("work/logs/line-6.out").as_str(), rig.ls("history").len()), ("0\n", 2));
    assert_ends(
        rig.batch("--log-dir logs --resume", script),
        0,
        "0 succeeded, 0 failed, 4 already done",
    );
}

#[test]
fn a_chore_is_ended_with_its_batch() {
    let rig = host(1);
    let script = "#!/bin/bash\ntouch began; sleep 600\ntouch ran\n";
    let batch = rig.batch("", script);
    eventually("the chore starts", || rig.path("work/began").exists());
    rig.ok("gpu-claim --cancel jobs");
    assert_ends(batch, 143, "0 succeeded, 0 failed, 2 cancelled");
    assert_eq!(rig.batch("--deadline 0.5s", script).finish().code(), 124);
    assert!(!rig.path("work/ran").exists());
}

#[test]
fn a_script_stops_where_bash_would() {
    let rig = host(2);
    rig.script("crash", "exit 7");
    rig.write("work/strict.sh", "set -e");
    for script in [
        "#!/bin/bash\nset -e\ncrash",
        "#!/bin/bash -eu\ncrash",
        "#!/bin/bash\n. ./strict.sh\ncrash",
        "#!/bin/bash\nset -e\ncrash | tee log",
        "#!/bin/bash\ncrash || exit",
        "#!/bin/bash\necho ${MISSING:?}",
        "#!/bin/bash\ncd missing && crash",
    ] {
        let batch = rig.batch("", format!("{script}\necho ran"));
        let end = assert_ends(batch, 1, "0 succeeded, 1 failed, 1 not run");
        assert!(end.stdout.is_empty() && end.stderr.contains("the script stops at"), "{end:?}");
    }
    for script in ["#!/bin/bash\ncrash", "#!/bin/bash\nset -e\ncrash &\nwait"] {
        assert_ends(rig.batch("", format!("{script}\necho ran")), 1, "1 succeeded, 1 failed");
    }
}

#[test]
fn a_script_goes_on_once_a_retry_has_succeeded() {
    let rig = host(1);
    rig.script("flaky", "[ -e tried ] || { touch tried; exit 1; }");
    let batch = rig.batch("--retries 1", "#!/bin/bash\nset -e\nflaky\necho ran");
    assert_eq!(assert_ends(batch, 0, "2 succeeded, 0 failed").stdout, "[line-4] ran\n");
}

#[test]
fn a_script_stops_at_a_change_to_its_shell_that_its_text_does_not_show() {
    let rig = host(1);
    rig.ok("mkdir runs; touch a.ckpt");
    rig.write("work/lib.sh", "enter() { cd runs; }\nchoose() { D=runs; }\nquiet() { local a=1; }");
    for call in ["enter", "choose"] {
        let script = format!("#!/bin/bash\n. ./lib.sh\nquiet\n{call}\nrm -f ./$D/*.ckpt");
        let end = assert_ends(rig.batch("", script), 1, "1 succeeded, 1 failed, 1 not run");
        assert!(end.stderr.contains("has changed its shell"), "{end:?}");
    }
    assert!(rig.path("work/a.ckpt").exists());
}

#[test]
fn a_script_with_a_line_that_can_never_run_is_refused_whole() {
    let batch = host(2).batch("", "#!/bin/bash\necho ran\nCUDA_VISIBLE_DEVICES=5 train\n").finish();
    batch.fails(125, "line 3 cannot run here");
}

#[test]
fn a_job_claims_the_gpus_that_its_text_chooses() {
    let rig = host(4);
    let show = "sh -c 'echo $CUDA_VISIBLE_DEVICES $GPU_COUNT'";
    for choice in [
        "CUDA_VISIBLE_DEVICES=0,3",
        "A=1 CUDA_VISIBLE_DEVICES=\"0,3\" nohup",
        "cd . && nohup env CUDA_VISIBLE_DEVICES=0,3",
        "export CUDA_VISIBLE_DEVICES=0,3;",
        "export CUDA_VISIBLE_DEVICES=0,3\n",
    ] {
        let holder = rig.holder("-d 0", "0");
        let batch = rig.batch("", format!("{choice} {show} >seen &")).waiting();
        holder.finish().ok();
        assert_ends(batch, 0, "1 succeeded, 0 failed");
        assert_eq!(rig.ok("cat seen; rm seen"), "0,3 2");
    }
    let output = rig.batch("--uuid", format!("CUDA_VISIBLE_DEVICES=2 {show}")).finish().ok();
    assert_eq!(output, format!("[line-1] {} 1", uuid(2)));
}

#[test]
fn an_ampersand_that_is_text_is_left_alone() {
    let rig = host(1);
    let output = rig.batch("", "echo a \\&\necho 'b &'\necho \"c &\" &\necho d # &").finish().ok();
    assert_eq!(output, "[line-1] a &\n[line-2] b &\n[line-3] c &\n[line-4] d");
}

#[test]
fn the_first_releases_journal_still_knows_a_line_that_ends_in_an_ampersand() {
    let rig = host(1);
    let done = |job, log| {
        json!({"version": 1, "time": "2026-01-01T00:00:00Z", "job": job, "line": 1, "log": log,
            "claim": "c1", "wrapper": null, "status": 0})
    };
    rig.ok("mkdir logs");
    let journal =
        format!("{}\n{}\n", done("3e8dc21cff811e77", "line-1"), done("fcec761615bf46c8", "b"));
    rig.write("work/logs/journal.jsonl", journal);
    let lines = "false &\nwait\n--tag b -d 0 -- false & # two\n";
    let batch = rig.batch("--log-dir logs --resume", lines);
    assert_ends(batch, 0, "0 succeeded, 0 failed, 2 already done");
}

#[test]
fn lines_after_a_wait_start_once_the_earlier_ones_and_their_retries_have_ended() {
    let rig = host(3);
    let lines = "stay a; [ -e again ] || { touch again; false; } &\nstay b &\nwait\n\
                 echo c >>started &\nwait\necho d >>started\n";
    let mut batch = rig.tool("gpu-exec --batch - --retries 1").start();
    batch.send(lines);
    rig.started(2);
    rig.let_go("b");
    eventually("b ends", || rig.ls("claims").len() == 1);
    rig.let_go("a");
    assert_ends(batch, 0, "4 succeeded, 0 failed");
    assert!(rig.read("work/started").ends_with("a\nc\nd\n"), "{}", rig.read("work/started"));
}

#[test]
fn a_wait_needs_no_gpu() {
    let rig = host(1);
    let _holder = rig.holder("", "0");
    assert_ends(rig.batch("-w 0", "wait\nwait $pid # all\n"), 0, "0 succeeded, 0 failed");
}

#[test]
fn a_background_job_that_must_wait_holds_up_only_the_next_line_without_an_ampersand() {
    let rig = host(2);
    let holder = rig.holder("-d 0", "0");
    let script = "#!/bin/bash\nCUDA_VISIBLE_DEVICES=0 stay a &\nstay b &\necho c >>started\n";
    let batch = rig.batch("", script);
    assert_eq!(rig.started(1), "b");
    rig.let_go("a b");
    eventually("b ends", || rig.ls("claims").len() == 1);
    assert_eq!(rig.started(1), "b");
    holder.finish().ok();
    assert_ends(batch, 0, "3 succeeded, 0 failed");
}

#[test]
fn a_false_test_is_no_failure_and_a_pipe_that_is_tested_stops_no_script() {
    let rig = host(1);
    rig.script("crash", "exit 7");
    let script = "#!/bin/bash\nset -e\n[ -d old ] && rm -r old\ncrash | cat || echo no\necho end";
    let end = assert_ends(rig.batch("", script), 1, "2 succeeded, 1 failed");
    assert_eq!(end.stdout, "[line-5] end\n");
}
