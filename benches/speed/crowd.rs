//! Many processes at once, and what they cost.

use crate::rig::eventually;
use nix::sys::signal::{Signal, killpg};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use std::fs;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::Duration;

/// Killed when dropped.
pub struct Crowd(Vec<Child>);

impl Crowd {
    /// Returns when they have all come to rest.
    pub fn gather(commands: Vec<Command>) -> Self {
        let mut crowd = Self(Vec::new());
        for mut command in commands {
            crowd.0.push(command.process_group(0).spawn().unwrap());
        }
        // More than once, since a process also sleeps briefly on its way to the queue.
        for _ in 0..3 {
            for child in &crowd.0 {
                let rests = || stat(child.id()).is_none_or(|(state, _)| "SZ".contains(&state));
                eventually("a waiter sleeps", rests);
            }
            std::thread::sleep(Duration::from_millis(30));
        }
        crowd
    }

    pub fn is_whole(&self) -> bool {
        self.0.iter().all(|child| stat(child.id()).is_some_and(|(state, _)| state != "Z"))
    }

    /// The members and their children, such as probe processes.
    fn processes(&self) -> Vec<u32> {
        let member = |pid: u32| self.0.iter().any(|child| child.id() == pid);
        let names = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
        let pids = names.filter_map(|name| name.to_str()?.parse().ok());
        pids.filter(|pid| member(*pid) || stat(*pid).is_some_and(|(_, parent)| member(parent)))
            .collect()
    }

    /// From the CPU clocks, because /proc rounds each process's time down to a tick.
    pub fn cpu_time(&self) -> Duration {
        let time = |pid| clock_getcpuclockid(Pid::from_raw(pid as i32)).ok()?.now().ok();
        self.processes().into_iter().filter_map(time).map(Duration::from).sum()
    }

    pub fn pss_bytes(&self) -> u64 {
        let kib = |pid| {
            let rollup = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).ok()?;
            rollup.split_once("\nPss:")?.1.split_whitespace().next()?.parse::<u64>().ok()
        };
        self.processes().into_iter().filter_map(kib).sum::<u64>() << 10
    }
}

impl Drop for Crowd {
    fn drop(&mut self) {
        // From the back, so that no death starts a job. None has been reaped, so the IDs are ours.
        for child in self.0.iter().rev() {
            let _ = killpg(Pid::from_raw(child.id() as i32), Signal::SIGKILL);
        }
        for child in &mut self.0 {
            let _ = child.wait();
        }
    }
}

/// A process's state and parent.
fn stat(pid: u32) -> Option<(String, u32)> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    Some((fields.next()?.into(), fields.next()?.parse().ok()?))
}
