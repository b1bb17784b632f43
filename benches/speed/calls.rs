//! NVML calls, which cost nothing on the free fake and most of the time on a real driver.
//!
//! The fake logs each call with its caller. Each launch is the first on its host.

use crate::report::Figure;
use crate::report::Row;
use crate::rig::Rig;

const GPUS: usize = 4;
const WAITERS: usize = 24;

pub fn measure() -> Vec<Row> {
    // Each on a fresh host, where nothing has been stored or left running that could spare a call.
    let launch = |flags: &str| {
        let rig = Rig::new(GPUS);
        rig.record_calls();
        rig.ok(&format!("gpu-exec {flags} true"));
        rig
    };
    let topology = |rig: &Rig| rig.calls("Topology").len() + rig.calls("P2P").len();
    let (any, no_choice) = (launch(""), launch("-d 0"));
    let mut rows = vec![
        Figure::count("NVML inits, one launch", any.calls("nvmlInit").len()).at_most(1.0, 1.0),
        Figure::count("NVML calls, one launch", any.calls("").len()).row(),
        Figure::count("  of which topology", topology(&any)).row(),
        Figure::count("NVML topology calls, no choice", topology(&no_choice)).at_most(0.0, 0.0),
    ];
    rows.extend(more_waiters());
    rows
}

/// The first waiter is the leader, and the others should add no probe of their own.
fn more_waiters() -> [Row; 2] {
    let rig = Rig::new(GPUS);
    rig.record_calls();
    let _holder = rig.holder("-n all", "0,1,2,3");
    let leader = rig.waiter("");
    let earlier = rig.calls("");
    rig.record_calls();
    let _others: Vec<_> = (1..WAITERS).map(|_| rig.waiter("")).collect();
    let calls = rig.calls("");
    let by_new_probes = calls.iter().filter(|call| {
        call.parent != leader.pid() && earlier.iter().all(|earlier| earlier.pid != call.pid)
    });
    [
        Figure::count("NVML calls while 23 waiters join the leader", calls.len()).row(),
        Figure::count("  of which by probes of their own", by_new_probes.count()).at_most(0.0, 0.0),
    ]
}
