//! How long the pretend driver takes to answer.
//!
//! A call is answered at once, and then returns when its cost has passed, so what it says is
//! already that old. Work that a real driver does for one process at a time is done under a lock
//! on the scene's folder. So eight processes that each open a GPU for 12 ms take 96 ms together.
//!
//! The figures are fitted to public reports, not measured. `tests/nvml-times.py` prints a real
//! driver's.

use rustix::fs::{FlockOperation, flock};
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{Seek, Write};
use std::path::Path;
use std::time::{Duration, Instant};

/// The file that grows by a byte with each query on the host, and so numbers them.
pub(crate) const QUERIES: &str = "queries";

/// The default is free.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Costs {
    pub init: Duration,
    /// Whether an init holds the host-wide lock.
    pub init_locks: bool,
    /// An init opens every GPU, as NVIDIA's library does, and pays this for each under the lock.
    pub open: Duration,
    /// What does not change: the count, a UUID, a name, a mode or a handle.
    pub lookup: Duration,
    /// What does change: memory, utilisation, health, and each call for a process list.
    pub query: Duration,
    /// Each P2P or common-ancestor call.
    pub topology: Duration,
    pub stalls: Option<Stalls>,
}

/// Queries that take much longer than the others.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stalls {
    pub one_in: u64,
    pub length: Duration,
    /// Chooses which of the host's queries stall. They are numbered across processes, since short
    /// processes would otherwise all stall alike.
    pub seed: u64,
}

impl Costs {
    /// A healthy host with persistence mode on. One reading of eight GPUs takes about 120 ms.
    pub fn typical() -> Self {
        Self {
            init: Duration::from_millis(10),
            init_locks: false,
            open: Duration::from_millis(12),
            lookup: Duration::from_micros(20),
            query: Duration::from_micros(300),
            topology: Duration::from_millis(2),
            stalls: Some(Stalls { one_in: 1000, length: Duration::from_millis(50), seed: 1 }),
        }
    }

    /// A driver that is struggling.
    pub fn slow() -> Self {
        let call = Duration::from_millis(5);
        Self {
            init: Duration::from_millis(500),
            init_locks: true,
            lookup: call,
            query: call,
            topology: call,
            ..Self::default()
        }
    }

    pub(crate) fn is_free(&self) -> bool {
        *self == Self::default()
    }

    /// Returns when the call named `name` is paid for. The fake's own work since `began` counts
    /// towards the cost, except for an init's, which includes opening the GPUs.
    pub(crate) fn pay(&self, folder: &Path, name: &str, began: Instant) {
        match (Kind::of(name), self.stalls) {
            (Kind::Init, _) if self.init_locks => hold_lock(folder, self.init),
            (Kind::Init, _) => wait_until(Instant::now() + self.init),
            (Kind::Lookup, _) => wait_until(began + self.lookup),
            (Kind::Query, Some(stalls)) if stalls.hit_next_query(folder) => {
                wait_until(began + stalls.length);
            }
            (Kind::Query, _) => wait_until(began + self.query),
            (Kind::Topology, _) => wait_until(began + self.topology),
        }
    }

    pub(crate) fn pay_to_open(&self, folder: &Path, gpus: usize) {
        if !self.open.is_zero() {
            (0..gpus).for_each(|_| hold_lock(folder, self.open));
        }
    }
}

impl Stalls {
    fn hit_next_query(&self, folder: &Path) -> bool {
        let mut queries = File::options().append(true).open(folder.join(QUERIES)).unwrap();
        queries.write_all(b".").unwrap();
        let mut hasher = DefaultHasher::new();
        (self.seed, queries.stream_position().unwrap()).hash(&mut hasher);
        hasher.finish().is_multiple_of(self.one_in)
    }
}

enum Kind {
    Init,
    Lookup,
    Query,
    Topology,
}

impl Kind {
    fn of(name: &str) -> Self {
        let has = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
        if has(&["Init"]) {
            Self::Init
        } else if has(&["P2P", "Topology"]) {
            Self::Topology
        } else if has(&["Memory", "Utilization", "Processes", "Field", "Remapped", "Retired"]) {
            Self::Query
        } else {
            Self::Lookup
        }
    }
}

fn hold_lock(folder: &Path, time: Duration) {
    let lock = File::open(folder).unwrap();
    // Only a signal's handler makes this fail.
    while flock(&lock, FlockOperation::LockExclusive).is_err() {}
    wait_until(Instant::now() + time);
}

/// A sleep overshoots by several times the cheapest call's cost, so the last stretch is spun.
fn wait_until(end: Instant) {
    const SPUN: Duration = Duration::from_micros(120);
    std::thread::sleep(end.saturating_duration_since(Instant::now()).saturating_sub(SPUN));
    while Instant::now() < end {
        std::hint::spin_loop();
    }
}
