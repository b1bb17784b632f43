//! The fake NVML's own record of calls, on which other tests and the benchmark rely.

use crate::rig::{Costs, Rig, Run};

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
