//! Jobs that check for overlap themselves, and random signals to throw at them.

use super::{Finished, Rig, Run, Running, Signal, eventually, is_running, repository};
use nix::sys::signal::killpg;
use nix::unistd::Pid;
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

/// All that a device of the default scene has for programs, in MiB.
pub const WHOLE: u64 = 81080;
const LONGEST_STREAM: usize = 500;

impl Rig {
    /// A host with `witness` on PATH.
    pub fn with_witness(gpus: usize) -> Self {
        let rig = Self::new(gpus);
        rig.install(&repository("tests/it/witness"), "bin/witness");
        for log in ["work/started", "work/overlaps"] {
            rig.write(log, "");
            std::fs::set_permissions(rig.path(log), PermissionsExt::from_mode(0o666)).unwrap();
        }
        rig
    }

    pub fn witnessed(&self) -> usize {
        self.read("work/started").lines().count()
    }

    /// Runs `request` while each of `users` sends small jobs through `gpu_exec`, one after another.
    /// It asserts that the request did not have to wait for them to stop, and that none overlapped.
    pub fn beside_streams(&self, users: &[u32], gpu_exec: &str, request: impl FnOnce()) {
        let (is_served, last) = (AtomicBool::new(false), self.witnessed() + LONGEST_STREAM);
        let job = format!("{gpu_exec} -q witness {WHOLE} 0.05");
        std::thread::scope(|scope| {
            for &user in users {
                let (is_served, job) = (&is_served, &job);
                scope.spawn(move || {
                    while !is_served.load(Relaxed) && self.witnessed() < last {
                        let mut job = self.tool(job).user(user).start();
                        assert!(job.exit().success(), "{:?}", job.finish());
                    }
                });
            }
            eventually("the streams flow", || self.witnessed() + LONGEST_STREAM > last + 12);
            request();
            is_served.store(true, Relaxed);
        });
        assert!(self.witnessed() < last, "served only once the streams had dried up");
        assert_eq!(self.read("work/overlaps"), "");
    }
}

/// Lets a job run, or at a random moment kills it or stops it for a while, alone or with its
/// process group. The pauses are the experiment, not a wait.
pub fn disturb(mut job: Running, random: &mut fastrand::Rng) -> Finished {
    let (action, whole_group) = (random.u8(..10), random.bool());
    let send = |signal| {
        if whole_group {
            killpg(Pid::from_raw(job.pid() as i32), signal).unwrap()
        } else {
            job.signal(signal)
        }
    };
    if action < 5 {
        let longest = 2000 << random.u8(..7);
        std::thread::sleep(Duration::from_micros(random.u64(..longest)));
        send(if action < 2 { Signal::SIGKILL } else { Signal::SIGSTOP });
    }
    if (2..5).contains(&action) {
        std::thread::sleep(Duration::from_micros(random.u64(..40_000)));
        // If a group's STOP and CONT both come during one fork, Linux gives the child only the STOP.
        eventually("the continued job ends", || {
            send(Signal::SIGCONT);
            !whole_group || !is_running(job.pid())
        });
    }
    job.exit();
    job.finish()
}
