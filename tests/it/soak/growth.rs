//! What must stay bounded however many jobs run: files, processes and the reaper's size.

use super::WORKERS;
use super::host::{GPUS, Host};
use crate::rig::*;
use std::fs;

/// An expired lease stays for each user and device.
pub const MOST_EXPIRED_LEASES: usize = 4 * GPUS;
const MOST_STATE_FILES: usize = 12 * WORKERS + MOST_EXPIRED_LEASES;
/// A worker's batch has a wrapper, a standby and a job for each line that runs.
const MOST_PROCESSES: usize = 20 * WORKERS;
const MOST_REAPER_FILES: usize = 64;
/// The reaper may gain this much, in KiB, once it has ended its first process.
const MOST_REAPER_GAIN: u64 = 1024;

/// The most of each that has been seen.
#[derive(Debug, Default)]
pub struct Peaks {
    state_files: usize,
    processes: usize,
    reaper_files: usize,
    reaper_first_kib: Option<u64>,
    reaper_kib: u64,
}

impl Peaks {
    pub fn check(&mut self, host: &Host, reaper: u32) {
        let (files, processes) = (host.state_files(""), host.processes());
        assert!(files.len() <= MOST_STATE_FILES, "{files:?}");
        assert!(processes.len() <= MOST_PROCESSES, "{processes:?}");
        self.state_files = self.state_files.max(files.len());
        self.processes = self.processes.max(processes.len());

        let open = fs::read_dir(format!("/proc/{reaper}/fd")).unwrap().count();
        self.reaper_files = self.reaper_files.max(open);
        assert!(open <= MOST_REAPER_FILES, "{self:?}");
        if host.counts()["squatters ended"] > 0 {
            let kib = own_memory(reaper);
            self.reaper_kib = self.reaper_kib.max(kib);
            let first = *self.reaper_first_kib.get_or_insert(kib);
            assert!(kib <= first + MOST_REAPER_GAIN, "{self:?}");
        }
    }
}

/// In KiB, and without the pages of the program's files.
fn own_memory(pid: u32) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}

/// A killed job leaves its file in the fake NVML, which would open it at every probe.
pub fn forget_killed_jobs(host: &Host) {
    for entry in host.path("jobs").read_dir().unwrap().flatten() {
        let name = entry.file_name().into_string().unwrap();
        if !is_running(name.split('.').nth(1).unwrap().parse().unwrap()) {
            let _ = fs::remove_file(entry.path());
        }
    }
}
