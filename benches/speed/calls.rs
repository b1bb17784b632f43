//! NVML calls, which cost nothing on the fake and most of the time on a real driver.

use crate::contender::GPUS;
use crate::report::{Figure, Row};
use crate::rig::Rig;

const WAITERS: usize = 24;

pub fn measure() -> Vec<Row> {
    let rig = Rig::new(GPUS);
    let topology = || rig.callers("Topology").len() + rig.callers("P2P").len();
    let launch = |flags: &str| {
        rig.record_calls();
        rig.ok(&format!("gpu-exec {flags} true"));
    };
    launch("");
    let mut rows = vec![
        Figure::count("NVML inits, one launch", rig.callers("nvmlInit").len()).at_most(1.0, 1.0),
        Figure::count("NVML calls, one launch", rig.callers("").len()).row(),
        Figure::count("  of which topology", topology()).row(),
    ];
    launch("-d 0");
    rows.push(Figure::count("NVML topology calls, no choice", topology()).at_most(0.0, 0.0));

    let _holder = rig.holder("-n all", "0,1,2,3");
    let _head = rig.waiter("");
    rig.record_calls();
    let followers: Vec<_> = (1..WAITERS).map(|_| rig.waiter("")).collect();
    let mut callers = rig.callers("");
    callers.retain(|pid| followers.iter().any(|follower| follower.pid() == *pid));
    rows.push(
        Figure::count("NVML calls, waiters behind the first", callers.len()).at_most(0.0, 0.0),
    );
    rows
}
