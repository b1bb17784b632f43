//! The recipes for other people's runners, with the real ones. No two tasks may overlap on a GPU.

use super::{blocks, section, with_runners};
use crate::rig::*;

/// `train()` takes its GPU for a moment, and fails if another task has it then.
const TRAINING: &str = r#"
import os, time

def train(*_):
    gpu = os.environ["CUDA_VISIBLE_DEVICES"]
    assert gpu in ("0", "1"), gpu
    lock = f"{os.environ['RIG']}/work/on-{gpu}"
    os.mkdir(lock)
    time.sleep(0.5)
    os.rmdir(lock)
    open(f"{os.environ['RIG']}/work/ran", "a").write(gpu + "\n")
    return 1.0

if __name__ == "__main__":
    train()
"#;

/// Runs the recipe on two GPUs, with its block of `language` in `file`. Returns each task's GPU.
fn run(heading: &str, language: &str, file: &str, more: &[(&str, &str)]) -> Vec<String> {
    let (rig, recipe) = (Rig::new(2), section("docs/recipes.md", heading));
    for (name, content) in [("training.py", TRAINING), ("eval.py", TRAINING)].iter().chain(more) {
        rig.write(&format!("work/{name}"), content);
    }
    rig.write(&format!("work/{file}"), &blocks(&recipe, language)[0]);
    let line = blocks(&recipe, "console")[0].replace("$ ", "");
    let mut shell = rig.sh(&format!("set -e; {line}"));
    with_runners(&rig, &mut shell).start().finish_within(120).ok();
    eventually("every claim has ended", || rig.ls("claims").is_empty());
    rig.read("work/ran").lines().map(Into::into).collect()
}

#[test]
#[ignore = "needs tests/requirements.txt"]
fn snakemake() {
    assert_eq!(run("Snakemake", "python", "Snakefile", &[]).len(), 4);
}

#[test]
#[ignore = "needs tests/requirements.txt"]
fn hydra_with_joblib() {
    assert_eq!(run("Hydra", "python", "app.py", &[]).len(), 4);
}

#[test]
#[ignore = "needs tests/requirements.txt"]
fn optuna() {
    assert_eq!(run("Optuna", "python", "tune.py", &[]).len(), 12);
}

#[test]
#[ignore = "needs tests/requirements.txt"]
fn pytest_xdist_gives_each_worker_a_share_of_its_own() {
    let tests = r#"
import os, pytest
@pytest.mark.parametrize("n", range(9))
def test_it(n):
    open("ran", "a").write(" ".join(os.environ[name] for name in ["PYTEST_XDIST_WORKER", "GPU_CLAIM", "GPU_MEM_MIB"]) + "\n")
"#;
    let mut ran = run("pytest", "python", "conftest.py", &[("test_it.py", tests)]);
    ran.sort();
    ran.dedup();
    let claims: std::collections::BTreeSet<_> =
        ran.iter().map(|line| line.split(' ').nth(1)).collect();
    assert!(
        ran.len() == 3 && claims.len() == 3 && ran.iter().all(|it| it.ends_with(" 10240")),
        "{ran:?}"
    );
}

#[test]
#[ignore = "needs tests/requirements.txt"]
fn two_jupyter_kernels_have_a_gpu_each_however_often_the_cell_runs() {
    let rig = Rig::new(2);
    rig.write("work/cell.py", &blocks(&section("docs/recipes.md", "Jupyter"), "python")[0]);
    let client = r#"
from jupyter_client.manager import KernelManager
managers = [KernelManager(transport="ipc", ip=f"kernel{n}") for n in range(2)]
for manager in managers:
    manager.start_kernel()
    client = manager.client()
    client.start_channels()
    client.wait_for_ready()
    cell = open("cell.py").read()
    for code in [cell] * 70 + ["import os; open('ran', 'a').write(os.environ['CUDA_VISIBLE_DEVICES'])"]:
        assert client.execute(code, reply=True)["content"]["status"] == "ok"
    client.stop_channels()
for manager in managers:
    manager.shutdown_kernel()
"#;
    rig.write("work/client.py", client);
    with_runners(&rig, &mut rig.sh("python client.py")).start().finish_within(120).ok();
    assert_eq!(rig.read("work/ran"), "01");
    eventually("the claims have ended", || rig.ls("claims").is_empty());
}
