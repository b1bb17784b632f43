//! The Python module.

use crate::rig::*;

fn python(rig: &Rig, code: &str) -> std::process::Command {
    let mut python = rig.command("python3");
    python.args(["-B", "-c", &format!("import gpuutils, os, sys\n{code}")]);
    python.env("PYTHONPATH", repository("python"));
    python
}

#[test]
fn a_claim_is_the_same_when_asked_for_again_and_ends_with_the_process() {
    let rig = Rig::new(2);
    let _other = rig.holder("", "0");
    let code = "claims = {gpuutils.claim(mem='10G').id for _ in range(70)}
print(len(claims), gpuutils.claim(mem='10G').devices, os.environ['CUDA_VISIBLE_DEVICES'], os.environ['GPU_MEM_MIB'])
gpuutils.claim(count=2)";
    let done = python(&rig, code).run();
    assert!(
        done.stdout == "1 [1] 1 10240\n" && done.stderr.contains("asked for differently"),
        "{done:?}"
    );
    eventually("the claim has ended", || rig.ls("claims").len() == 1);
}

#[test]
fn a_release_puts_the_variables_back_so_that_the_next_claim_is_not_narrowed() {
    let rig = Rig::new(3);
    let code = "before = dict(os.environ)
for count in [1, 2] * 35:
    with gpuutils.claim(count, wait=0) as claim:
        assert len(claim.devices) == count and os.environ['GPU_CLAIM'] == claim.id
    assert dict(os.environ) == before
claim.release()
os.system('gpu-idle --format list')";
    assert_eq!(python(&rig, code).env("CUDA_VISIBLE_DEVICES", "1,2").run().ok(), "1,2");
}

#[test]
fn a_claim_is_kept_past_an_inner_block_and_taken_anew_once_it_has_been_released_from_outside() {
    let code = "first = gpuutils.claim()
with gpuutils.claim(1): pass
assert gpuutils.claim() is first and os.environ['GPU_CLAIM'] == first.id
os.system('gpu-claim --release ' + first.id)
second = gpuutils.claim(devices=1)
print(second.devices, os.environ['GPU_CLAIM'] == second.id, flush=True)
second.release()
with gpuutils.claim() as outer:
    with outer: gpuutils.claim()
    assert os.environ['GPU_CLAIM'] == outer.id
print('GPU_CLAIM' in os.environ)";
    assert_eq!(python(&Rig::new(2), code).run().ok(), "[1] True\nFalse");
}

#[test]
fn a_worker_from_a_fork_server_has_the_claim_that_its_parent_has_now() {
    let code = "import multiprocessing
def seen():
    with multiprocessing.get_context('forkserver').Pool(1) as pool:
        return pool.apply(os.getenv, ['CUDA_VISIBLE_DEVICES'])
for device in 0, 1:
    with gpuutils.claim(devices=device): print(seen())
print(seen())";
    assert_eq!(python(&Rig::new(2), code).run().ok(), "0\n1\nNone");
}

#[test]
fn a_block_cannot_be_entered_with_a_claim_that_has_been_released() {
    let code = "claim = gpuutils.claim()\nwith claim: pass\nwith claim: print('ran')";
    let done = python(&Rig::new(1), code).run();
    assert!(done.stdout.is_empty() && done.stderr.contains("has been released"), "{done:?}");
}

#[test]
fn the_wait_shows_why_and_an_interrupt_leaves_the_queue() {
    let rig = Rig::new(1);
    let _other = rig.holder("", "0");
    let code = "try: gpuutils.claim()\nexcept KeyboardInterrupt: print('interrupted', flush=True); input()";
    let mut waiter = python(&rig, code).start();
    waiter.says("waiting for 1 GPU");
    waiter.signal(Signal::SIGINT);
    assert_eq!((waiter.line(), rig.ls("queue").len()), ("interrupted".into(), 0));
}

#[test]
fn each_failure_is_an_error_that_says_why() {
    let rig = Rig::new(1);
    let _other = rig.holder("", "0");
    let torch = "import types; sys.modules['torch'] = types.SimpleNamespace(cuda=types.SimpleNamespace(is_initialized=lambda: True))";
    let opened =
        "file = open('driver', 'w'); gpuutils._COMPUTE_FILES.add(os.path.realpath('driver'))";
    for (code, error) in [
        ("gpuutils.claim(wait=0)".into(), "gpuutils.NotObtained: gpu-claim: not obtained: 1 GPU"),
        ("gpuutils.claim(count=9)".into(), "gpuutils.Error: gpu-claim: asked for 9"),
        (format!("{torch}; gpuutils.claim()"), "gpuutils.Error: CUDA has already started"),
        (format!("{opened}; gpuutils.claim()"), "gpuutils.Error: CUDA has already started"),
    ] {
        let said = python(&rig, &code).run().stderr;
        assert!(said.lines().last().unwrap().starts_with(error), "{said}");
    }
}

#[test]
fn a_forked_worker_stays_on_its_parents_gpu_until_it_claims_its_own() {
    let code = "parent = gpuutils.claim()
if os.fork() == 0:
    parent.release()
    print(os.environ['CUDA_VISIBLE_DEVICES'], gpuutils.claim(wait=0).devices, flush=True)
    os._exit(0)
os.wait()
print(gpuutils.claim() is parent)";
    assert_eq!(python(&Rig::new(2), code).run().ok(), "0 [1]\nTrue");
}
