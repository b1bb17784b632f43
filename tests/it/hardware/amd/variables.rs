//! What a job is told, and what a request makes of the variables that it inherits.

use super::tree::*;
use crate::rig::*;

const SHOW: &str = "sh -c 'echo ${ROCR_VISIBLE_DEVICES-x} ${HIP_VISIBLE_DEVICES-x} \
                    ${CUDA_VISIBLE_DEVICES-x} ${GPU_DEVICE_ORDINAL-x}'";

#[test]
fn a_job_gets_uuids_where_rocr_knows_them_and_else_rocrs_indices() {
    let job = format!("CUDA_VISIBLE_DEVICES=0,1,2 GPU_DEVICE_ORDINAL=0 gpu-exec -d 0,2 {SHOW}");
    assert_eq!(three_cards(true).ok(&job), "GPU-00000000000000a2,GPU-00000000000000a1 0,1 x x");
    let rig = three_cards(false);
    assert_eq!(rig.ok(&job), "1,0 0,1 x x");
    assert_eq!(rig.ok("gpu-exec -d 1 printenv GPU_DEVICE_FILES"), "/dev/kfd,/dev/dri/renderD130");
    // ROCr does not count a GPU whose device file is missing, as in a container.
    rig.ok("rm ../root/dev/dri/renderD128");
    assert_eq!(rig.ok(&format!("gpu-exec -n all {SHOW}")), "0,1 0,1 x x");
}

#[test]
fn inherited_variables_are_read_in_two_stages() {
    let rig = three_cards(true);
    for (variables, left) in [
        ("ROCR_VISIBLE_DEVICES=0", "2"),
        ("ROCR_VISIBLE_DEVICES=2,1 HIP_VISIBLE_DEVICES=1", "0"),
        ("ROCR_VISIBLE_DEVICES=gpu-00000000000000A3,0 CUDA_VISIBLE_DEVICES=0", "1"),
        ("HIP_VISIBLE_DEVICES=1 CUDA_VISIBLE_DEVICES=", "0"),
        ("ROCR_VISIBLE_DEVICES=1,1,2", "0"),
        ("ROCR_VISIBLE_DEVICES=1,GPU-0,2", "0"),
        ("ROCR_VISIBLE_DEVICES=2 CUDA_VISIBLE_DEVICES=2 GPU_DEVICE_ORDINAL=2", "1"),
    ] {
        assert_eq!(rig.ok(&format!("{variables} gpu-idle -n 1-3")), left, "{variables}");
    }
    let twice = "ROCR_VISIBLE_DEVICES=2 HIP_VISIBLE_DEVICES=2 gpu-exec true";
    rig.sh(twice).run().fails(75, "HIP_VISIBLE_DEVICES=\"2\" hides every GPU");
}

#[test]
fn claims_nest_with_either_setting() {
    let rig = three_cards(false);
    let nested = format!("gpu-exec -d 1,2 gpu-exec -w 0 -d 1 gpu-exec -w 0 -m 1G {SHOW}");
    assert_eq!(rig.ok(&nested), "2 0 x x");
    configure(&rig, "visible_variable = 'HIP_VISIBLE_DEVICES'");
    assert_eq!(rig.ok(&format!("ROCR_VISIBLE_DEVICES=2,0 {nested}")), "x 2 x x");
}

#[test]
fn no_format_of_a_lease_hides_its_own_gpus() {
    let rig = three_cards(false);
    assert_eq!(rig.ok("gpu-claim -d 1 --for 1h --tag a"), "2");
    let under = |format: &str| {
        rig.ok(&format!(
            "set -a; ROCR_VISIBLE_DEVICES=2; eval \"$(gpu-claim --renew a --format {format})\"; {SHOW}"
        ))
    };
    assert_eq!([under("env"), under("vars")], ["2 0 x x", "2 0 0 0"]);
    configure(&rig, "visible_variable = 'HIP_VISIBLE_DEVICES'");
    assert_eq!([under("env"), under("vars")], ["x 2 x x", "0,1,2 2 2 2"]);
    let refused = rig.tool("gpu-claim -d 1 -w 0 --format env").run().stdout;
    assert!(refused.starts_with("export ROCR_VISIBLE_DEVICES= HIP_VISIBLE_DEVICES="), "{refused}");
}

#[test]
#[ignore = "needs root"]
fn slurms_numbers_are_rocrs() {
    let rig = three_cards(true);
    for client in ["squeue", "sinfo", "scontrol"] {
        rig.script(client, "exit 1");
    }
    let hook = format!(
        "SLURM_JOB_ID=9101 SLURM_JOB_UID={ALICE} SLURM_JOB_GPUS=0 \
         gpu-claim --job slurm --config $GPU_CONFIG --state-dir $GPU_STATE_DIR"
    );
    let claimed = rig.sh(&format!("{hook} --format uuid")).run();
    rig.ok(&format!("{hook} --release"));
    assert_eq!(claimed.ok(), "GPU-00000000000000a1");
}

#[test]
fn the_docker_recipe_passes_the_jobs_device_files() {
    let rig = three_cards(true);
    rig.script("docker", "echo \"$@\"");
    let recipes = std::fs::read_to_string(repository("docs/recipes.md")).unwrap();
    let recipe = recipes.split_once("```bash\n").unwrap().1.split_once("```").unwrap().0;
    let called = rig.ok(recipe);
    assert!(called.contains("--device /dev/kfd --device /dev/dri/renderD"), "{called}");
    assert_eq!(called.matches("--device").count(), 3);
}

#[test]
fn a_card_at_fault_keeps_its_number_in_a_leases_variables() {
    let rig = three_cards(false);
    assert_eq!(rig.ok("gpu-claim -d 1 --for 1h --tag a"), "2");
    put(&rig, &device_file(3, "mem_info_vram_used"), "much");
    assert_eq!(rig.ok("gpu-claim --renew a"), "2");
    assert!(rig.ok("gpu-claim --renew a --format vars").contains("/dev/dri/renderD130"));
}
