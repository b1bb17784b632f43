//! The variables that fit a job into its share.

use crate::rig::*;

const JAX_GROWS: &str = "XLA_PYTHON_CLIENT_PREALLOCATE=false";
const TENSORFLOW_GROWS: &str = "TF_FORCE_GPU_ALLOW_GROWTH=true";
const A_QUARTER: [&str; 4] =
    ["GPU_MEM_FRACTION=0.25", "GPU_MEM_MIB=20270", TENSORFLOW_GROWS, JAX_GROWS];
const CAPS_OF_A_QUARTER: [&str; 3] = [
    "CUPY_GPU_MEMORY_LIMIT=21254635520",
    "PYTORCH_ALLOC_CONF=per_process_memory_fraction:0.25",
    "XLA_PYTHON_CLIENT_MEM_FRACTION=0.25",
];

/// Asserts which variables about memory a line prints, in any order.
#[track_caller]
fn assert_prints(rig: &Rig, line: &str, wanted: &[&str]) {
    let output = rig.ok(line);
    let is_about_memory = |line: &&str| {
        let starts = ["GPU_MEM_MIB", "GPU_MEM_FRACTION", "XLA_", "TF_", "PYTORCH_", "CUPY_"];
        starts.iter().any(|start| line.starts_with(start))
    };
    let mut found: Vec<&str> = output.lines().filter(is_about_memory).collect();
    let mut wanted = wanted.to_vec();
    found.sort_unstable();
    wanted.sort_unstable();
    assert_eq!(found, wanted, "{line}");
}

#[test]
fn a_share_exports_its_size_and_stops_frameworks_from_taking_the_card() {
    let rig = Rig::new(1);
    assert_prints(&rig, "gpu-exec --enforce env", &[]);
    assert_prints(&rig, "gpu-exec --mem 25% env", &A_QUARTER);
    assert_prints(&rig, "echo 'env >seen' | gpu-exec --mem 25% --batch -; cat seen", &A_QUARTER);
    assert_prints(&rig, "gpu-exec --stack env", &[JAX_GROWS, TENSORFLOW_GROWS]);
    let claim = "gpu-claim --mem 25% --for 1h --format";
    assert_prints(&rig, &format!("{claim} vars"), &A_QUARTER);
    assert_prints(&rig, &format!("eval \"$({claim} env)\"; env"), &A_QUARTER);
}

#[test]
fn on_cards_that_differ_the_size_and_the_fraction_fit_each() {
    let rig = Rig::new(2);
    rig.scene(|scene| scene.gpus[0].total_mib = Some(20480 + 479));
    assert_eq!(rig.ok("gpu-exec -n 2 --mem 25% printenv GPU_MEM_MIB"), "5120");
    assert_eq!(rig.ok("gpu-exec -n 2 --mem 8108M printenv GPU_MEM_FRACTION"), "0.1");
}

#[test]
fn only_enforce_sets_hard_caps_by_flag_or_setting() {
    let rig = Rig::new(1);
    let capped = [&A_QUARTER[..], &CAPS_OF_A_QUARTER].concat();
    assert_prints(&rig, "gpu-exec --mem 25% --enforce env", &capped);
    rig.config("enforce = true");
    assert_prints(&rig, "gpu-exec --mem 25% env", &capped);
    assert_prints(&rig, "gpu-claim --mem 25% --for 1h --format vars", &A_QUARTER);
    rig.config("enforce = 'sometimes'");
    rig.tool("gpu-exec true").run().fails(125, "true or false");
}

#[test]
fn a_variable_that_the_user_has_set_in_any_spelling_is_left_alone() {
    let rig = Rig::new(1);
    for (jax, pytorch) in [
        ("XLA_CLIENT_MEM_FRACTION=.1", "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"),
        ("XLA_PYTHON_CLIENT_MEM_FRACTION=.1", "PYTORCH_ALLOC_CONF=expandable_segments:True"),
        ("XLA_CLIENT_MEM_FRACTION=.1", "PYTORCH_HIP_ALLOC_CONF=expandable_segments:True"),
    ] {
        let own = [
            jax,
            pytorch,
            "CUPY_GPU_MEMORY_LIMIT=5%",
            "XLA_PYTHON_CLIENT_PREALLOCATE=true",
            "TF_FORCE_GPU_ALLOW_GROWTH=false",
        ];
        let (wanted, own) = ([&own[..], &A_QUARTER[..2]].concat(), own.join(" "));
        assert_prints(&rig, &format!("{own} gpu-exec --mem 25% --enforce env"), &wanted);
        assert_prints(&rig, &format!("gpu-exec --mem 25% --enforce env {own} env"), &wanted);
    }
}

#[test]
fn a_nested_share_gets_its_own_values_and_keeps_those_that_the_job_has_changed() {
    let rig = Rig::new(1);
    let outer = "gpu-exec --mem 50% --enforce";
    let capped = [&A_QUARTER[..], &CAPS_OF_A_QUARTER].concat();
    assert_prints(&rig, &format!("{outer} gpu-exec --mem 20270M --enforce env"), &capped);
    assert_prints(&rig, &format!("{outer} gpu-exec --mem 20270M env"), &A_QUARTER);
    assert_prints(&rig, "gpu-exec --mem 25% gpu-exec env", &A_QUARTER);
    let changed = "CUPY_GPU_MEMORY_LIMIT=5%";
    let line = format!("{outer} env {changed} gpu-exec --mem 20270M env");
    assert_prints(&rig, &line, &[&A_QUARTER[..], &[changed]].concat());
}

#[test]
fn a_whole_claim_clears_what_an_earlier_share_has_left_in_the_environment() {
    let rig = Rig::new(4);
    let left = "TF_FORCE_GPU_ALLOW_GROWTH=true gpu-exec --mem 25% --enforce \
                env -u GPU_CLAIM -u CUDA_VISIBLE_DEVICES";
    assert_prints(&rig, &format!("{left} gpu-exec env"), &[TENSORFLOW_GROWS]);
    let eval = r#"sh -c 'eval "$(gpu-claim --for 1h --format env)"; env'"#;
    assert_prints(&rig, &format!("{left} {eval}"), &[TENSORFLOW_GROWS]);
    let cleared = [
        "GPU_MEM_MIB=",
        "GPU_MEM_FRACTION=",
        "XLA_PYTHON_CLIENT_PREALLOCATE=",
        "XLA_PYTHON_CLIENT_MEM_FRACTION=",
        "PYTORCH_ALLOC_CONF=",
        "CUPY_GPU_MEMORY_LIMIT=0",
    ];
    assert_prints(&rig, &format!("{left} gpu-claim --for 1h --format vars"), &cleared);
}
