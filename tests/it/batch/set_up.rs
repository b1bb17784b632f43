//! Lines that set up the shell for the lines below them.

use super::*;

#[test]
fn later_lines_run_after_the_set_up_above_them() {
    let rig = host(1);
    rig.ok("mkdir -p runs/a");
    rig.write("work/runs/env.sh", "export FROM=file");
    let lines = "echo \"[${D-}]\"\nset -eu\nD=runs # where\ncd $D && . ./env.sh; export LR=1\n\
                 show() { echo \"$@\"; }\nshow $D/tmp ${PWD##*/} $(printenv FROM LR)\n\
                 cd a || { echo no; exit 1; }\nLR=2\nunset FROM\nshow ${PWD##*/} ${FROM-} $LR &\n";
    let end = assert_ends(rig.batch("", lines), 0, "3 succeeded, 0 failed");
    assert_eq!(end.stdout, "[line-1] []\n[line-6] runs/tmp runs file 1\n[line-10] a 2\n");
    assert_eq!(messages(&end), 1, "{end:?}");
}

#[test]
fn a_line_whose_set_up_fails_is_not_run() {
    let rig = host(1);
    rig.write("work/strict.sh", "set -e\ncd missing\ntrue");
    for (set_up, said) in [
        ("cd missing", "the set-up on line 1 failed"),
        ("cd missing; A=1", "the set-up on line 1 failed"),
        ("cd missing && A=1", "the set-up on line 1 failed"),
        (". ./strict.sh", "missing"),
    ] {
        let batch = rig.batch("", format!("{set_up}\necho ran"));
        let end = assert_ends(batch, 1, "0 succeeded, 1 failed");
        assert!(end.stdout.is_empty() && end.stderr.contains(said), "{end:?}");
    }
    assert_eq!(rig.batch("", "cd missing || true\necho ran").finish().stdout, "[line-2] ran\n");
}

#[test]
fn set_e_ends_a_line_at_its_first_failure_and_stops_no_other_line() {
    let rig = host(1);
    let end =
        assert_ends(rig.batch("", "set -e\nfalse; echo a\necho b"), 1, "1 succeeded, 1 failed");
    assert_eq!(end.stdout, "[line-3] b\n");
}

#[test]
fn set_up_cannot_move_a_job_off_its_claim() {
    let rig = host(2);
    rig.write("work/env.sh", "export CUDA_VISIBLE_DEVICES=7; unset CUDA_DEVICE_ORDER");
    let lines = "export CUDA_VISIBLE_DEVICES=0 A=kept\n. ./env.sh\n\
                 echo $A $(printenv CUDA_VISIBLE_DEVICES CUDA_DEVICE_ORDER)";
    let end = assert_ends(rig.batch("-d 1", lines), 0, "1 succeeded, 0 failed");
    assert_eq!(end.stdout, "[line-3] kept 1 PCI_BUS_ID\n");
}

#[test]
fn a_script_can_change_to_its_own_folder() {
    let rig = host(1);
    rig.ok("mkdir scripts");
    rig.write("work/scripts/sweep.sh", "cd \"$(dirname \"$0\")\"\nls");
    assert_eq!(rig.ok("gpu-exec --batch scripts/sweep.sh"), "[line-2] sweep.sh");
}

#[test]
fn a_job_is_listed_by_its_own_command_and_its_variables_stay_private() {
    let rig = host(1);
    rig.script("crash", "kill -KILL $$");
    let secret = format!("secret{}", fastrand::u64(..));
    let lines =
        format!("export KEY={secret}\nTOKEN='{secret} b' stay a | cat\nTOKEN={secret} crash");
    rig.write("work/jobs", lines);
    let batch =
        rig.sh("chmod 600 jobs; umask 022; exec gpu-exec --batch jobs --log-dir logs").start();
    rig.started(1);
    assert_eq!(rig.column("claims", "command"), "stay");
    assert!(!rig.ok("ps -e -ww -o args").contains(&secret));
    assert!(rig.read("work/logs/line-2.err").ends_with(": TOKEN=… stay a | cat\n"));
    rig.let_go("a");
    assert_ends(batch, 1, "1 succeeded, 1 failed");
    assert!(
        !rig.ok("find logs ../state ../history -type f -perm -044 | xargs cat").contains(&secret)
    );
}

#[test]
fn the_same_command_after_other_set_up_is_another_job_to_resume() {
    let rig = host(1);
    let sweep = |rates: &[u32]| {
        let job = |rate| format!("LR={rate}\nOUT=lr$LR\necho $OUT >>started\n");
        rig.batch("--log-dir logs --resume", rates.iter().map(job).collect::<String>())
    };
    assert_ends(sweep(&[1, 3]), 0, "2 succeeded, 0 failed");
    assert_ends(sweep(&[2, 3, 1]), 0, "1 succeeded, 0 failed, 2 already done");
    assert_eq!(rig.read("work/started"), "lr1\nlr3\nlr2\n");
}

#[test]
fn a_long_sweep_fits_but_set_up_that_only_grows_is_refused_before_anything_starts() {
    let rig = host(1);
    let sweep: String = (1..=5000).map(|seed| format!("export SEED={seed}\n")).collect();
    let longest = format!("echo $SEED #{}", "x".repeat(65_000));
    let nearly_full = format!("A={}\n", "x".repeat(63_000));
    let output = rig.batch("", sweep + &nearly_full + &longest).finish().ok();
    assert_eq!(output, "[line-5002] 5000");
    let end = rig.batch("", format!("echo ran\n{}true", "cd .\n".repeat(5000))).finish();
    assert!(end.code() == 125 && end.stdout.is_empty(), "{end:?}");
    assert!(end.stderr.contains("line 5002: the set-up above it comes to more than"), "{end:?}");
}

#[test]
fn a_line_that_uses_a_variable_which_cannot_reach_it_is_refused() {
    let rig = host(1);
    for lines in ["D=runs; mkdir $D", "for D in a; do true; done", "true & D=$!"] {
        let end = rig.batch("", format!("{lines}\necho $D/tmp")).finish();
        assert!(end.code() == 125 && end.stderr.contains("$D would be empty"), "{end:?}");
    }
    let lines = "D=a; echo $D\nD=b; echo $D\nfor D in c; do echo $D; done\necho '$D'";
    assert_ends(rig.batch("", lines), 0, "4 succeeded, 0 failed");
}

#[test]
fn a_pipe_carries_set_up_too_and_fails_for_a_sourced_file_that_never_runs() {
    let rig = host(1);
    rig.write("work/job.sh", "echo sourced $A");
    let mut batch = rig.tool("gpu-exec --batch -").start();
    batch.send("set -u\nA=1\n-- . ./job.sh\necho $A\n. ./job.sh\n");
    let end = assert_ends(batch, 1, "2 succeeded, 1 failed");
    assert_eq!(end.stdout, "[line-3] sourced 1\n[line-4] 1\n");
    assert!(end.stderr.contains("line 5: no job follows this set-up"), "{end:?}");
}

#[test]
fn a_trace_shows_only_the_users_own_commands() {
    let rig = host(1);
    let said = rig.batch("-q", "set -x\nA=1\necho $A | cat").finish().stderr;
    assert!(said.contains("+ echo 1") && !said.contains("gpu_exec"), "{said}");
}

#[test]
fn a_line_is_refused_if_a_sourced_file_has_changed_however_that_was_named() {
    for (source, again) in [
        (". ./cfg", ""),
        ("DIR=.\nsource $DIR/cfg", ""),
        ("cd bin\n. ../cfg\ncd ..", ""),
        ("set -eu\n. \"$(dirname $PWD/x)\"/cfg || true", ""),
        ("PATH=$PWD:$PATH\ncd bin\n. cfg\ncd ..", ""),
        // Bash would still have what only the first has set.
        (". ./cfg", ". ./cfg"),
    ] {
        let rig = host(1);
        rig.ok("mkdir bin; echo LR=1 >cfg");
        let lines = format!("{source}\necho LR=2 >cfg\n{again}\ntouch ran$LR");
        let done = rig.batch("", format!("#!/bin/bash\n{lines}")).finish();
        assert!(done.code() == 1 && done.stderr.contains("cfg has changed"), "{done:?}");
        assert_eq!(rig.ok("echo ran*"), "ran*");
    }
}

#[test]
fn a_line_that_waits_while_its_sourced_file_is_edited_is_refused_and_the_advice_works() {
    let rig = host(1);
    rig.ok("mkdir sub; echo LR=1 >sub/cfg");
    let holder = rig.holder("", "0");
    let lines = "DIR=sub\ncd $DIR && . ./cfg\ntouch ran$LR\ntouch also$LR";
    let batch = rig.batch("--log-dir logs", lines).waiting();
    rig.write("work/sub/cfg", "LR=2\n");
    holder.finish().ok();
    assert_ends(batch, 1, "0 succeeded, 2 failed");
    assert_eq!(rig.ok("ls sub"), "cfg");
    assert!(rig.ok("cat logs/*.err").contains("run the batch again"));
    rig.batch("--log-dir logs --resume", lines).finish().ok();
    assert_eq!(rig.ok("cd sub; echo *2"), "also2 ran2");
}

#[test]
fn a_sourced_file_that_would_undo_the_work_of_earlier_lines_is_refused_under_any_name() {
    let rig = host(1);
    for text in [
        "rm -rf out",
        "mkdir -p out && echo head > out/all",
        "A=$((1<<9))\nif :; then\n  :\nfi\ncp first out/all",
    ] {
        rig.write("work/env.sh", text);
        for (source, status) in [(". ./env.sh", 125), ("A=.\nsource $A/env.sh", 1)] {
            let done = rig.batch("", format!("{source}\ntouch ran")).finish();
            assert!(done.code() == status && done.stderr.contains("could remove"), "{done:?}");
        }
    }
    assert_eq!(rig.ok("echo ran* out*"), "ran* out*");
}

#[test]
fn a_file_that_only_another_sourced_file_leads_to_is_checked_before_it_is_sourced_again() {
    let rig = host(1);
    rig.ok("mkdir proj; echo PROJ=$PWD/proj >paths; echo 'rm -f first' | tee env.sh >proj/bad.sh");
    let script = "#!/bin/sh\n. ./paths\ncd \"$PROJ\"";
    let done = rig.batch("", format!("{script}\n. ./bad.sh\ntouch first\ntouch second")).finish();
    assert!(done.code() == 1 && done.stderr.contains("could remove"), "{done:?}");
    assert_eq!(rig.ok("cd proj; echo *"), "bad.sh first");
    rig.write("work/proj/env.sh", "A=1");
    rig.batch("", format!("{script}\n. ./env.sh\ntrue\ntrue")).finish().ok();
}

#[test]
fn a_sourced_file_may_do_what_is_harmless_to_repeat() {
    let rig = host(1);
    for text in [
        "echo hello >&2; echo again >>log; mkdir -p out 2>/dev/null",
        "[ -e log ] || cp /dev/null log",
        "A=/usr/bin:\\\n/bin/sh",
        "echo a >/dev/stdout 2>&-; hash -r 2> '/dev/null'; echo b >& /dev/null",
        "[ ! -e log ] && cp /dev/null log; :",
        "clean() {\nrm out\n}",
        "A='a\nb > c\n'",
        "cat <<END\nrm out\nEND",
        "case $- in\n  *i*) ;;\n  *) return;;\nesac\nenv",
    ] {
        rig.write("work/env.sh", text);
        rig.batch("", "set -a\n. $PWD/env.sh\n! env | grep ^gpu_exec").finish().ok();
    }
}

#[test]
fn a_file_may_be_written_again_as_it_was_and_one_that_only_jobs_source_may_change() {
    let rig = host(1);
    rig.write("work/cfg", "A=1\n");
    let job = "echo A=1 >cfg; (. ./own; touch ran$A$B)";
    let lines = format!("#!/bin/sh\n. ./cfg\necho B=1 >own\n{job}\necho B=2 >own\n{job}");
    rig.batch("", lines).finish().ok();
    assert_eq!(rig.ok("echo ran*"), "ran11 ran12");
}

#[test]
fn set_up_may_multiply_and_may_have_its_own_echo() {
    let set_up =
        "#!/bin/bash\nN=2\nA=$((N*4))\nB=$(( (N * 2) > 1 ? 3 : 4 ))\necho() { touch \"$1\"; }";
    let rig = host(1);
    rig.batch("", format!("{set_up}\necho made$A\necho made$B")).finish().ok();
    assert_eq!(rig.ok("echo made* end*"), "made3 made8 end*");
}

#[test]
fn a_line_is_refused_if_the_name_of_its_folder_now_leads_to_another() {
    let rig = host(1);
    rig.ok("mkdir a b; ln -s a latest");
    let script = "#!/bin/bash\ncd latest\nln -sfn b ../latest";
    let done = rig.batch("", format!("{script}\ntouch astray")).finish();
    assert!(done.code() == 1 && done.stderr.contains("latest has changed"), "{done:?}");
    rig.ok("ln -sfn a latest");
    rig.batch("", format!("{script}\ncd ../latest\ntouch meant")).finish().ok();
    assert_eq!(rig.ok("echo ?/*"), "b/meant");
}

#[test]
fn resuming_a_script_redoes_a_job_that_was_edited_and_put_back_and_what_followed_a_deleted_one() {
    let rig = host(1);
    rig.script("train", "echo $1 >model; echo $1 >>runs");
    let resume = |middle: &str| {
        let script = format!("#!/bin/bash\ntrain first\n{middle}\ncat model >>results");
        rig.batch("--log-dir logs --resume", script).finish().ok();
    };
    ["train a", "train b", "train a", "echo chore\ntrain a"].into_iter().for_each(resume);
    assert_eq!(rig.ok("cat runs results | xargs"), "first a b a a b a");
    resume("");
    assert_eq!(rig.ok("wc -l <results"), "4");
}
