//! Every byte and hash that the tools store, as 0.2.0 writes them.
//!
//! Much of it is serde's form of Rust names, so a rename that compiles can make `--resume` rerun
//! finished jobs, or hide a waiter from an older one. These tests see only the binaries.
//!
//! A file in tests/data/formats/golden is a transcript. Each line that starts with `$ ` runs in
//! bash on a fresh host, after golden/functions.sh, and must print the lines below it.

mod classes;
mod pipes;

use crate::rig::*;

/// GPUs 0 to 2 are whole, and GPU 3 has one MIG instance.
fn host() -> Rig {
    let rig = Rig::new(4);
    let (uuid, name) = ("MIG-30aa".into(), "3g.40gb".into());
    let instance = Gpu { uuid, name, total_mib: Some(40192), ..Gpu::default() };
    rig.scene(|scene| scene.gpus[3].mig = Some(vec![Some(instance)]));
    for file in ["functions.sh", "mask.sed"] {
        rig.install(&repository("tests/it/formats/golden").join(file), file);
    }
    rig
}

/// What a line prints, without what differs from run to run.
fn output_of(line: &str) -> Result<String, Finished> {
    let rig = host();
    rig.write("line", format!(". $RIG/functions.sh\n{line}\n"));
    let done = rig.ordinary("bash $RIG/line").run();
    if done.code() != 0 || done.stdout.is_empty() {
        return Err(done);
    }
    rig.write("output", done.stdout);
    let mask = r#"sed -E -f $RIG/mask.sed -e "s|$RIG|RIG/|; s/\b$(id -u)\b/UID/g" $RIG/output"#;
    Ok(rig.ordinary(mask).run().ok())
}

/// With `RECORD_GOLDEN` set, a line that has nothing below it is given what it prints.
fn assert_transcript(name: &str) {
    let path = repository("tests/data/formats/golden").join(name);
    let transcript = std::fs::read_to_string(&path).unwrap();
    let records = std::env::var_os("RECORD_GOLDEN").is_some();
    let mut lines = transcript.lines().peekable();
    let (mut recorded, mut differences) = (String::new(), String::new());
    while let Some(line) = lines.next() {
        recorded += &format!("{line}\n");
        if is_comment(line) {
            continue;
        }
        let command = line.strip_prefix("$ ").expect("output that follows no command");
        let mut expected = Vec::new();
        while let Some(next) = lines.next_if(|next| !is_comment(next) && !next.starts_with("$ ")) {
            expected.push(next);
        }
        match output_of(command) {
            Ok(actual) if records && expected.is_empty() => recorded += &format!("{actual}\n"),
            Ok(actual) if actual == expected.join("\n") => {}
            Ok(actual) => {
                let expected = expected.join("\n");
                differences += &format!("\n{line}\nexpected:\n{expected}\nbut got:\n{actual}\n");
            }
            Err(failed) => differences += &format!("\n{line}\nfailed: {failed:?}\n"),
        }
        recorded.extend(expected.iter().map(|line| format!("{line}\n")));
    }
    if records {
        std::fs::write(&path, recorded).unwrap();
    }
    assert!(differences.is_empty(), "{name}:{differences}");
}

fn is_comment(line: &str) -> bool {
    line.is_empty() || line.starts_with('#')
}

#[test]
fn a_batch_line_has_the_resume_key_that_it_always_had() {
    assert_transcript("resume-keys.txt");
}

#[test]
fn a_tagged_request_has_the_fingerprint_that_it_always_had() {
    assert_transcript("requests.txt");
}

#[test]
fn claims_are_written_as_they_always_were() {
    assert_transcript("claims.txt");
}

#[test]
fn tickets_and_turns_are_written_as_they_always_were() {
    assert_transcript("tickets.txt");
}

#[test]
fn each_ending_is_recorded_as_it_always_was() {
    assert_transcript("history.txt");
}

#[test]
fn a_batchs_files_are_written_as_they_always_were() {
    assert_transcript("batches.txt");
}

/// This alone fails on 0.2.0.
#[test]
fn fields_that_came_after_the_last_release_keep_their_form() {
    assert_transcript("later-fields.txt");
}

#[test]
#[ignore = "needs root"]
fn a_prologs_claim_is_written_as_it_always_was() {
    let rig = host();
    let job = json!({"job_id": 9001, "user_id": ALICE, "job_state": ["RUNNING"],
        "gres_detail": ["gpu:1(IDX:0)"]});
    let jobs = json!({"jobs": [job]});
    rig.script(
        "squeue",
        &format!("case $1 in --json) echo '{jobs}';; *) echo 9001 RUNNING;; esac"),
    );
    rig.script("sinfo", "echo gpu:4");
    rig.config(&format!("scheduler_environment = 'PATH={}'", rig.path("bin").display()));
    let claim = rig.ok(&format!(
        "SLURM_JOB_ID=9001 SLURM_JOB_UID={ALICE} SLURM_JOB_GPUS=0 SLURMD_NODENAME=node1 \
         gpu-claim --job slurm --config $GPU_CONFIG --state-dir $GPU_STATE_DIR >&2 &&
         sed -E -f $RIG/mask.sed $RIG/state/claim.*"
    ));
    let expected = std::fs::read_to_string(repository("tests/data/formats/golden/prolog.json"));
    assert_eq!(claim, expected.unwrap().trim_end());
}
