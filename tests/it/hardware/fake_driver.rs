//! The fake NVML's own record of calls and its costs, on which other tests and the benchmark rely.

use crate::rig::{Costs, Rig, Run};
use std::time::{Duration, Instant};

#[test]
fn the_log_names_each_gpu_that_is_touched_and_no_other() {
    let rig = Rig::new(3);
    rig.scene(|scene| scene.costs = Costs::typical());
    rig.record_calls();
    assert!(rig.gpus_touched().is_empty());
    rig.ordinary("gpu-ls").run().ok();
    assert_eq!(rig.gpus_touched(), [0, 1, 2]);
    let inits = rig.calls("nvmlInit");
    assert_eq!((inits.len(), inits[0].gpus.len()), (1, 0));
    assert_ne!(inits[0].pid, inits[0].parent);
}

#[test]
fn an_init_pays_for_every_gpu_whichever_is_read() {
    let rig = Rig::new(4);
    rig.ok("gpu-exec true");
    let open = Duration::from_millis(250);
    rig.scene(|scene| scene.costs.open = open);
    let began = Instant::now();
    rig.ok("gpu-exec -d 0 true");
    assert!(began.elapsed() >= 4 * open);
}

#[test]
fn an_init_that_attaches_no_gpu_finds_none() {
    const PROGRAM: &str = r#"
import ctypes, sys
nvml = ctypes.CDLL("libnvidia-ml.so.1")
count, handle = ctypes.c_uint(), ctypes.c_void_p()
nvml.nvmlInitWithFlags(int(sys.argv[1]))
nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
print(count.value, nvml.nvmlDeviceGetHandleByIndex_v2(0, ctypes.byref(handle)) == 0)
"#;
    let rig = Rig::new(3);
    rig.write("work/count.py", PROGRAM);
    assert_eq!(rig.ok("python3 count.py 0"), "3 True");
    assert_eq!(rig.ok("python3 count.py 2"), "0 False");
}
