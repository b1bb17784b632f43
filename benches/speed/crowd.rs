//! Many processes at once.

use crate::processes::Process;
use crate::rig::Rig;
use crate::rig::eventually;
use nix::sys::signal::Signal;
use nix::sys::signal::killpg;
use nix::sys::wait::Id;
use nix::sys::wait::WaitPidFlag;
use nix::sys::wait::WaitStatus;
use nix::sys::wait::waitid;
use nix::unistd::Pid;
use std::collections::BTreeSet;
use std::os::unix::process::CommandExt;
use std::process::Child;
use std::process::Command;
use std::time::Duration;
use std::time::Instant;

/// Killed when dropped.
pub struct Crowd(Vec<Child>);

impl Crowd {
    pub fn start(commands: Vec<Command>) -> Self {
        let mut crowd = Self(Vec::new());
        for mut command in commands {
            crowd.0.push(command.process_group(0).spawn().unwrap());
        }
        crowd
    }

    /// Returns when they have all come to rest.
    pub fn gather(commands: Vec<Command>) -> Self {
        let crowd = Self::start(commands);
        // More than once, since a process also sleeps briefly on its way to the queue.
        for _ in 0..3 {
            for child in &crowd.0 {
                let rests = || Process::read(child.id()).is_none_or(|it| "SZ".contains(it.state));
                eventually("a waiter sleeps", rests);
            }
            std::thread::sleep(Duration::from_millis(30));
        }
        crowd
    }

    /// Waits until all have exited 0, for at most `limit`. It leaves them unreaped, for `drop`.
    pub fn succeed_within(&self, limit: Duration) -> Result<(), String> {
        let began = Instant::now();
        let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        for child in &self.0 {
            loop {
                match waitid(Id::Pid(Pid::from_raw(child.id() as i32)), flags).unwrap() {
                    WaitStatus::Exited(_, 0) => break,
                    WaitStatus::StillAlive if began.elapsed() < limit => {
                        std::thread::sleep(Duration::from_millis(2));
                    }
                    WaitStatus::StillAlive => return Err(format!("cut off after {limit:?}")),
                    WaitStatus::Exited(_, code) => return Err(format!("one exited {code}")),
                    _ => return Err("one was killed".into()),
                }
            }
        }
        Ok(())
    }

    pub fn is_whole(&self) -> bool {
        self.0.iter().all(|child| Process::read(child.id()).is_some_and(|it| !it.has_ended()))
    }

    /// The members, their children, and every helper on their host.
    pub fn with_helpers(&self, rig: &Rig) -> Vec<Process> {
        let members: BTreeSet<u32> = self.0.iter().map(Child::id).collect();
        let counts = |process: &Process| {
            members.contains(&process.pid)
                || members.contains(&process.parent)
                || process.is_helper_on(rig)
        };
        Process::all().filter(counts).collect()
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
