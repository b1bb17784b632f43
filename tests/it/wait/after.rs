//! `--after` and `-n 0`.

use super::{await_state, host, status, submit};
use crate::rig::*;

#[test]
fn a_job_holds_no_place_and_no_device_until_all_before_it_have_succeeded() {
    let rig = host(3);
    let [a, b] = ["a", "b"].map(|name| submit(&rig, &format!("until-go {name}")));
    let last = submit(&rig, &format!("--after {a} --after {b} touch done"));
    rig.write("work/a", "");
    await_state(&rig, &a, "succeeded");
    assert_eq!((rig.ls("queue").len(), rig.column("claims", "id")), (0, b.clone()));
    assert!(rig.column(&format!("jobs {last}"), "reason").contains(&b));
    assert!(!rig.path("work/done").exists());
    rig.write("work/b", "");
    assert_eq!(status(&rig, &last), 0);
}

#[test]
fn a_failure_cancels_the_whole_chain_and_each_says_why() {
    let rig = host(2);
    let slow = submit(&rig, "until-go never");
    let first = submit(&rig, "--tag first until-go go 3");
    let second = submit(&rig, &format!("--after {slow} --after first touch ran"));
    let third = submit(&rig, &format!("--after {second} touch ran"));
    rig.write("work/go", "");
    assert_eq!(status(&rig, &format!("{third} {second} {first}")), 3);
    assert!(
        rig.read(&format!("work/logs/{second}.err"))
            .contains("(first), which has ended with status 3")
    );
    assert!(rig.read(&format!("work/logs/{third}.err")).contains(&second));
    assert_eq!(status(&rig, &submit(&rig, "--after first touch ran")), 143);
    rig.sh("gpu-exec --after first touch ran").run().fails(143, "the job does not run");
    assert!(!rig.path("work/ran").exists());
}

#[test]
fn the_first_failure_stays_so_when_the_clock_is_set_back() {
    let rig = host(1);
    rig.use_fake_clock();
    let first = submit(&rig, "sh -c 'exit 3'");
    await_state(&rig, &first, "failed");
    rig.step_clock(-3600);
    let second = submit(&rig, &format!("--after {first} true"));
    let unrelated = submit(&rig, "sh -c 'exit 4'");
    assert_eq!(status(&rig, &format!("{second} {unrelated} {first}")), 3);
}

#[test]
fn a_job_that_never_ran_is_no_success_whatever_its_status() {
    let rig = host(1);
    let holder = rig.holder("", "0");
    rig.ok("gpu-exec -q -w 0 -E 0 --tag first true");
    holder.finish().ok();
    assert_eq!(rig.sh("gpu-exec --after first true").run().code(), 143);
}

#[test]
fn what_can_never_run_is_refused_when_it_is_submitted() {
    let rig = host(1);
    submit(&rig, "--tag first until-go never");
    for (flags, why) in [("--after nonesuch", "no job with"), ("--after first -n 9", "only 1")] {
        rig.sh(&format!("gpu-exec --detach --log-dir logs {flags} true")).run().fails(125, why);
    }
    assert_eq!((rig.ls("jobs").len(), rig.ok("ls logs | wc -l")), (1, "2".into()));
}

#[test]
fn a_job_that_waits_for_another_can_be_cancelled_and_heeds_its_deadline() {
    let rig = host(1);
    submit(&rig, "--tag first until-go never");
    let id = submit(&rig, "--after first --tag second true");
    rig.ok("gpu-claim --cancel second");
    assert_eq!(rig.column(&format!("jobs {id}"), "state"), "cancelled");
    assert_eq!(status(&rig, &submit(&rig, "--after first --deadline 0.5 true")), 75);
}

#[test]
fn a_batch_can_come_after_a_job() {
    let rig = host(2);
    rig.write("work/lines", "cp data copy\n");
    submit(&rig, "--tag good sh -c 'until-go go; touch data'");
    submit(&rig, "--tag bad until-go go 1");
    let [good, bad] = ["good", "bad"].map(|name| {
        rig.ok(&format!("gpu-exec -q --detach --log-dir {name} --after {name} --batch lines"))
    });
    assert_eq!(rig.ls("queue").len(), 0);
    rig.write("work/go", "");
    assert_eq!((status(&rig, &good), status(&rig, &bad)), (0, 143));
}

#[test]
fn a_batch_whose_file_an_earlier_job_rewrites_is_refused_and_the_advice_works() {
    let rig = host(1);
    rig.write("work/lines", "touch old\n");
    submit(&rig, "--tag make sh -c 'until-go go; echo touch new >lines'");
    let stale = rig.ok("gpu-exec -q --detach --log-dir stale --after make --batch lines");
    let followed =
        rig.ok("gpu-exec -q --detach --log-dir more --after make --follow --batch lines");
    rig.write("work/go", "");
    assert_eq!((status(&rig, &stale), status(&rig, &followed)), (125, 125));
    let advice = "gpu-exec --after NAME -n 0 gpu-exec --batch lines";
    assert!(rig.read("work/stale/batch.log").contains(advice));
    rig.ok(&advice.replace("NAME", "make"));
    assert!(rig.path("work/new").exists() && !rig.path("work/old").exists());
}

#[test]
fn a_chain_can_be_run_again_under_its_tags_once_its_failure_has_been_heard_of() {
    let rig = host(1);
    for (first, expected) in [("false", 143), ("true", 0)] {
        submit(&rig, &format!("--tag data {first}"));
        submit(&rig, "--after data --tag model true");
        assert_eq!(status(&rig, &submit(&rig, "--after model true")), expected);
    }
    submit(&rig, "--tag data -k 0 sh -c 'trap \"\" TERM; touch began; until-go go'");
    submit(&rig, "--after data --tag model true");
    eventually("it has begun", || rig.path("work/began").exists());
    rig.ok("gpu-claim --cancel data");
    submit(&rig, "-n 0 --tag data true");
    submit(&rig, "-n 0 --after data --tag model true");
    assert_eq!(status(&rig, "model"), 0);
    rig.write("work/go", "");
}

#[test]
fn a_failure_that_has_not_been_heard_of_still_counts_and_the_way_round_it_is_named() {
    let rig = host(2);
    submit(&rig, "--tag data false");
    let slow = submit(&rig, "--tag sweep until-go go 7");
    assert_eq!(status(&rig, &submit(&rig, "--after data --after sweep true")), 143);
    rig.write("work/go", "");
    await_state(&rig, &slow, "failed");
    submit(&rig, "--tag sweep true");
    rig.sh("gpu-exec --after sweep true").run().fails(143, "give its ID");
    assert_eq!(status(&rig, "sweep"), 7);
}

#[test]
fn a_step_with_no_gpu_submits_jobs_to_the_gpus_that_its_caller_saw() {
    let rig = host(3);
    let job = "gpu-exec -n all printenv CUDA_VISIBLE_DEVICES";
    for (before, expected) in [
        ("gpu-exec -n 0", "0,1,2"),
        ("CUDA_VISIBLE_DEVICES=1,2 gpu-exec -n 0 gpu-exec -n 0", "1,2"),
        ("gpu-exec -d 2 gpu-exec -n 0", "2"),
        ("CUDA_VISIBLE_DEVICES=1 gpu-exec -n 0 env -u CUDA_VISIBLE_DEVICES gpu-exec -n 0", "0,1,2"),
    ] {
        assert_eq!(rig.ok(&format!("{before} {job}")), expected, "{before}");
    }
    rig.sh("gpu-exec -n 0 --claim mine true").run().fails(125, "runs in no claim");
    rig.sh(&format!("CUDA_VISIBLE_DEVICES= gpu-exec -n 0 {job}"))
        .run()
        .fails(75, "hides every GPU");
}

#[test]
fn a_step_with_no_gpu_sees_none_and_waits_for_nothing() {
    let rig = host(1);
    let _holder = rig.holder("", "0");
    rig.write("etc/hold", "maintenance");
    rig.config("max_timeout = '1m'");
    let shown =
        rig.ordinary("gpu-exec -n 0 -t 1h sh -c 'echo \"[$CUDA_VISIBLE_DEVICES]\" $GPU_COUNT'");
    assert_eq!({ shown }.run().ok(), "[] 0");
    assert_eq!(rig.ls("history").len(), 1);
    for tool in ["gpu-claim", "gpu-idle"] {
        rig.sh(&format!("rm -f $RIG/etc/hold; {tool} -n 0")).run().fails(2, "give 1 or more");
    }
}

#[test]
fn it_is_limited_renewed_and_cancelled_like_any_job() {
    let rig = host(1);
    rig.sh("gpu-exec -n 0 -t 0.1 sleep 9").run().fails(124, "time limit");
    let id = submit(&rig, "-n 0 -t 1h until-go never");
    assert_eq!((rig.ls("claims").len(), rig.ok("gpu-idle")), (0, "0".into()));
    rig.ok(&format!("gpu-claim --renew {id} --for +1h --format id; gpu-claim --cancel {id}"));
    assert_eq!((status(&rig, &id), rig.state_files("claim.").len()), (143, 0));
}

#[test]
fn a_line_of_a_batch_can_be_such_a_step() {
    let rig = host(1);
    let _holder = rig.holder("", "0");
    rig.write("work/lines", "-n 0 -- echo \"[$CUDA_VISIBLE_DEVICES]\"\n");
    assert_eq!(rig.ok("gpu-exec --mem 10G --batch lines"), "[line-1] []");
    for none in ["''", "-1"] {
        let hide = format!("export CUDA_VISIBLE_DEVICES=0; export CUDA_VISIBLE_DEVICES={none}");
        rig.write("work/lines", format!("{hide}\nsh -c 'echo \"[$CUDA_VISIBLE_DEVICES]\"'"));
        assert_eq!(rig.ok("gpu-exec -w 0 --batch lines"), "[line-2] []");
    }
    rig.write("work/lines", "cd . || export CUDA_VISIBLE_DEVICES=\ntrue");
    rig.sh("gpu-exec --batch lines").run().fails(125, "a line of its own");
}

#[test]
fn to_hear_of_one_job_of_a_sweep_is_not_to_hear_of_the_others() {
    let rig = host(2);
    let [first, second] = [3, 4].map(|code| submit(&rig, &format!("--tag m sh -c 'exit {code}'")));
    await_state(&rig, &second, "failed");
    await_state(&rig, &submit(&rig, "--after m true"), "cancelled");
    assert_eq!(status(&rig, &first), 3);
    submit(&rig, "--tag m true");
    assert_eq!(status(&rig, "m"), 4);
}

#[test]
fn each_failure_for_which_a_job_was_cancelled_is_named_with_its_log() {
    let rig = host(2);
    let failures = [(); 2].map(|()| submit(&rig, "--tag m false"));
    failures.iter().for_each(|id| await_state(&rig, id, "failed"));
    submit(&rig, "--tag plot --after m true");
    let said = rig.sh("gpu-wait plot").run().stderr;
    assert!(failures.iter().all(|id| said.contains(&format!("{id}.err"))), "{said}");
    submit(&rig, "--tag m true");
    assert_eq!(status(&rig, "m"), 0);
}
