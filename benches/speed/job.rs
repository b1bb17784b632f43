//! The job that every contender runs: this same program, noting when it began and ended.

use crate::host::SELF;
use crate::rig::Rig;
use nix::time::ClockId;
use nix::time::clock_gettime;
use std::collections::BTreeMap;
use std::fs;
use std::fs::File;
use std::fs::Permissions;
use std::io::Write;
use std::ops::RangeInclusive;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

pub const FLAG: &str = "--job";

/// The shortest and longest that a job runs, in milliseconds. With uneven lengths, the devices do
/// not all change hands together.
pub type Length = RangeInclusive<u64>;

pub fn words(rig: &Rig, length: &Length) -> Vec<String> {
    let program = rig.path(SELF).to_str().unwrap().into();
    vec![program, FLAG.into(), length.start().to_string(), length.end().to_string()]
}

/// The clock of the log.
pub fn now() -> Duration {
    clock_gettime(ClockId::CLOCK_MONOTONIC).unwrap().into()
}

/// `length` is the words after [`FLAG`].
pub fn run(length: &[String]) -> ! {
    let began = now().as_nanos();
    let [shortest, longest] = [0, 1].map(|at| 1000 * length[at].parse::<u64>().unwrap());
    let device = std::env::var("CUDA_VISIBLE_DEVICES").unwrap();
    let mut log = File::options().append(true).open("log").unwrap();
    rustix::fs::flock(File::open("barrier").unwrap(), rustix::fs::FlockOperation::LockShared)
        .unwrap();
    std::thread::sleep(Duration::from_micros(fastrand::u64(shortest..=longest)));
    log.write_all(format!("{device} {began} {}\n", now().as_nanos()).as_bytes()).unwrap();
    std::process::exit(0)
}

/// Clears the log. No job's time starts to run until the result is dropped.
pub fn barrier(rig: &Rig) -> File {
    for name in ["work/log", "work/barrier"] {
        rig.write(name, "");
        fs::set_permissions(rig.path(name), Permissions::from_mode(0o666)).unwrap();
    }
    let barrier = File::open(rig.path("work/barrier")).unwrap();
    rustix::fs::flock(&barrier, rustix::fs::FlockOperation::LockExclusive).unwrap();
    barrier
}

/// The jobs that have ended on a host.
pub struct Log {
    /// When each began and ended, by device and in order.
    runs: BTreeMap<String, Vec<[Duration; 2]>>,
}

impl Log {
    pub fn read(rig: &Rig) -> Result<Self, String> {
        let mut log = Self { runs: BTreeMap::new() };
        let text = rig.read("work/log");
        for line in text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')) {
            let fields: Vec<_> = line.split(' ').collect();
            let [began, ended] = [1, 2].map(|at| Duration::from_nanos(fields[at].parse().unwrap()));
            let runs = log.runs.entry(fields[0].into()).or_default();
            if runs.last().is_some_and(|[_, last_end]| *last_end > began) {
                return Err("two jobs had one GPU at once".into());
            }
            runs.push([began, ended]);
        }
        Ok(log)
    }

    pub fn jobs(&self) -> usize {
        self.runs.values().map(Vec::len).sum()
    }

    pub fn devices(&self) -> usize {
        self.runs.len()
    }

    /// From each job's end to the start of the next on its device.
    pub fn gaps(&self) -> Vec<Duration> {
        let pairs = self.runs.values().flat_map(|runs| runs.iter().zip(&runs[1..]));
        pairs.map(|([_, ended], [began, _])| *began - *ended).collect()
    }

    /// The time that jobs ran between two moments, summed over the devices.
    pub fn busy_between(&self, from: Duration, to: Duration) -> Duration {
        let runs = self.runs.values().flatten();
        runs.map(|[began, ended]| to.min(*ended).saturating_sub(from.max(*began))).sum()
    }
}
