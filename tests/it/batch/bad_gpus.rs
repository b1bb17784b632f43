//! Retries, and GPUs on which every job fails although the driver finds nothing wrong.

use super::*;

const DROPPED: &str = "starting no more lines on GPU 0";

/// A host with `work NAME`, which notes `NAME@DEVICES` in `tries`, fails at once if it has GPU 0,
/// and is otherwise `stay NAME`.
fn host_with_bad_gpu(gpus: usize) -> Rig {
    let rig = host(gpus);
    let body = "echo $1@$CUDA_VISIBLE_DEVICES >>tries\n\
                case ,$CUDA_VISIBLE_DEVICES, in *,0,*) exit 1; esac\nexec stay $1";
    rig.script("work", body);
    rig
}

fn lines(count: usize) -> String {
    (1..=count).map(|number| format!("work {number}\n")).collect()
}

fn let_all_go(rig: &Rig) {
    rig.let_go("1 2 3 4 5 6 7 8 9 10 11 12");
}

#[test]
fn every_line_succeeds_beside_a_gpu_that_fails_them_all_and_that_gpu_is_named() {
    // Packing sends every share to GPU 0 first, and `--max-gpus 1` every line.
    let cases =
        [("", "0"), ("--mem 10G", "0"), ("--max-gpus 1", "0"), ("-n 2", "0 or 1"), ("-n 3", "0")];
    for (flags, named) in cases {
        let rig = host_with_bad_gpu(4);
        let_all_go(&rig);
        let batch = rig.batch(&format!("--retries 2 {flags}"), lines(12));
        let end = assert_ends(batch, 0, "12 succeeded, 0 failed");
        assert!(end.stderr.contains(DROPPED), "{flags}: {end:?}");
        assert!(end.stderr.contains(&format!("GPU {named} may be broken")), "{flags}: {end:?}");
        assert_eq!(end.stderr.matches("may be broken").count(), 1, "{flags}: {end:?}");
    }
}

#[test]
fn a_bad_gpu_does_not_eat_the_batch_before_any_line_has_ended_elsewhere() {
    let rig = host_with_bad_gpu(2);
    // Each failure waits until the next line is in the queue, so that the runner has seen the last.
    let slowly =
        "[ $CUDA_VISIBLE_DEVICES != 0 ] || while [ \"$(gpu-ls queue --json)\" = [] ]; do :; done";
    let lines = lines(12).replace("work", &format!("{slowly}; work"));
    let batch = rig.batch("-s 1h", lines);
    eventually("three lines fail", || rig.read("work/tries").matches("@0").count() >= 3);
    rig.until_queued(1);
    let_all_go(&rig);
    let end = assert_ends(batch, 1, "9 succeeded, 3 failed");
    assert!(end.stderr.contains("GPU 0 may be broken"), "{end:?}");
}

#[test]
fn a_line_that_outlasts_its_start_up_time_elsewhere_is_proof_enough() {
    let rig = host_with_bad_gpu(2);
    // Without the gate, another line could reach GPU 1 first.
    let others = lines(6).replace("work", "--gate 'grep -qs 12@1 tries' -- work");
    let lines = format!("-d 1 -s 0.1 -- work 12\n{others}");
    let mut batch = rig.batch("--retries 1 -s 1h", lines);
    batch.says(DROPPED);
    let_all_go(&rig);
    assert_ends(batch, 0, "7 succeeded, 0 failed");
}

#[test]
fn lines_that_use_no_gpu_do_not_speak_for_a_bad_one() {
    let rig = host_with_bad_gpu(2);
    let_all_go(&rig);
    let batch = rig.batch("--retries 1 --max-gpus 1", lines(6).replace("work", "echo next\nwork"));
    assert!(assert_ends(batch, 0, "12 succeeded, 0 failed").stderr.contains(DROPPED));
}

#[test]
fn a_sweep_whose_every_line_fails_blames_no_gpu() {
    for retries in [0, 2] {
        let rig = host(3);
        let lines = "echo >>tries; false\n".repeat(15);
        let batch = rig.batch(&format!("--retries {retries} -s 1h"), lines);
        let end = assert_ends(batch, 1, "0 succeeded, 15 failed");
        assert!(!end.stderr.contains("no more") && !end.stderr.contains("broken"), "{end:?}");
        assert_eq!(rig.read("work/tries").len(), 15 * (retries + 1));
    }
}

#[test]
fn a_line_that_names_a_dropped_gpu_still_gets_it_and_can_clear_it() {
    let rig = host_with_bad_gpu(2);
    let_all_go(&rig);
    let lines = lines(6) + "wait\n-d 0 -- printenv CUDA_VISIBLE_DEVICES | grep -qx 0\n";
    let end = assert_ends(rig.batch("--retries 1 --max-gpus 1", lines), 0, "7 succeeded, 0 failed");
    assert!(end.stderr.contains(DROPPED) && end.stderr.contains("using GPU 0 again"), "{end:?}");
    assert!(!end.stderr.contains("may be broken"), "{end:?}");
}

#[test]
fn a_retry_waits_for_another_gpu_rather_than_take_the_one_that_failed_it() {
    let rig = host_with_bad_gpu(2);
    let holder = rig.holder("-d 1", "1");
    let_all_go(&rig);
    let mut batch = rig.batch("--retries 1 -s 1h", lines(1));
    batch.says("line 1 failed with status 1; trying again (it ran on GPU 0)");
    batch.says("waiting for");
    holder.finish().ok();
    assert_ends(batch, 0, "1 succeeded, 0 failed");
    assert_eq!(rig.read("work/tries"), "1@0\n1@1\n");
}

#[test]
fn a_retry_takes_the_same_gpu_when_no_other_is_to_be_had() {
    for flags in ["-s 0.1", "-s 1h -w 0", "-s 1h -d 0", "-s 1h --exclude 1"] {
        let rig = host_with_bad_gpu(2);
        let _holder = rig.holder("-d 1", "1");
        let batch = rig.batch(&format!("--retries 1 {flags}"), lines(1));
        assert_ends(batch, 1, "0 succeeded, 1 failed");
        assert_eq!(rig.read("work/tries"), "1@0\n1@0\n", "{flags}");
    }
}

#[test]
fn a_retry_on_several_gpus_leaves_out_what_it_can_and_is_no_smaller() {
    for (count, tries) in [("2", "1@0,1\n1@1,2\n"), ("all", "1@0,1,2\n1@0,1,2\n")] {
        let rig = host_with_bad_gpu(3);
        let_all_go(&rig);
        rig.batch(&format!("--retries 1 --among 0,1,2 -n {count}"), lines(1)).finish();
        assert_eq!(rig.read("work/tries"), tries);
    }
}

#[test]
fn a_line_that_was_killed_by_the_pid_of_its_claim_is_not_retried() {
    let rig = host(2);
    let batch = rig.batch("--retries 2", "stay a; true\n");
    rig.started(1);
    signal(rig.column("claims", "pid").parse().unwrap(), Signal::SIGTERM);
    let end = assert_ends(batch, 1, "0 succeeded, 1 failed");
    assert!(!end.stderr.contains("trying again") && !is_running(rig.pid_of("a")), "{end:?}");
}
