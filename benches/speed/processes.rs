//! What /proc says of processes, and the helper processes that the tools leave on a scratch host.
//!
//! A helper can be shared between tools, lead a session of its own and outlive the tool that forked
//! it. So it is known by its name and its environment, and not by its parent.

use crate::rig::Rig;
use crate::rig::eventually;
use nix::sys::wait::waitpid;
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use nix::unistd::SysconfVar;
use nix::unistd::sysconf;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

const HELPERS: [&str; 2] = ["gpu-probe", "gpu-standby"];

pub struct Process {
    pub pid: u32,
    pub parent: u32,
    pub state: char,
    name: String,
    /// The CPU time of the children that it has reaped.
    reaped_ticks: u32,
}

impl Process {
    pub fn read(pid: u32) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let (name, fields) = stat.split_once('(')?.1.rsplit_once(") ")?;
        // proc_pid_stat(5) numbers the first of these 3.
        let fields: Vec<&str> = fields.split(' ').collect();
        let number = |field: usize| fields[field - 3].parse::<u32>().ok();
        Some(Self {
            pid,
            parent: number(4)?,
            state: fields[0].parse().ok()?,
            name: name.into(),
            reaped_ticks: number(16)? + number(17)?,
        })
    }

    pub fn all() -> impl Iterator<Item = Self> {
        let names = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
        names.filter_map(|name| Self::read(name.to_str()?.parse().ok()?))
    }

    pub fn has_ended(&self) -> bool {
        self.state == 'Z'
    }

    pub fn is_helper_on(&self, rig: &Rig) -> bool {
        if !HELPERS.contains(&self.name.as_str()) {
            return false;
        }
        let variable = [b"FAKE_NVML=", rig.path("").as_os_str().as_bytes()].concat();
        let environment = fs::read(format!("/proc/{}/environ", self.pid)).unwrap_or_default();
        environment.split(|byte| *byte == 0).any(|entry| entry == variable)
    }

    /// Its own time is from its CPU clock, because /proc rounds that down to a tick.
    pub fn cpu_time(&self) -> Duration {
        let clock = clock_getcpuclockid(Pid::from_raw(self.pid as i32));
        let own = clock.and_then(|clock| clock.now()).map(Duration::from).unwrap_or_default();
        let ticks_a_second = sysconf(SysconfVar::CLK_TCK).unwrap().unwrap() as u32;
        own + Duration::from_secs(self.reaped_ticks.into()) / ticks_a_second
    }

    pub fn pss_bytes(&self) -> u64 {
        let rollup = match fs::read_to_string(format!("/proc/{}/smaps_rollup", self.pid)) {
            Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
                panic!("cannot read the memory of {}; root needs CAP_SYS_PTRACE", self.name)
            }
            rollup => rollup.unwrap_or_default(),
        };
        let kib = || rollup.split_once("\nPss:")?.1.split_whitespace().next()?.parse::<u64>().ok();
        kib().unwrap_or_default() << 10
    }
}

/// Returns when the next tool on this host would have to start NVML for itself.
pub fn wait_until_no_helper_is_left(rig: &Rig) {
    eventually("the helpers end", || !Process::all().any(|process| process.is_helper_on(rig)));
}

/// While this lives, a helper that outlives its parent becomes our child. If it then ends, it stays
/// as a zombie, whose CPU time can still be read.
pub struct Orphans(());

impl Orphans {
    pub fn adopt() -> Self {
        nix::sys::prctl::set_child_subreaper(true).unwrap();
        Self(())
    }

    /// The helpers among them that have ended. These no longer say which host they were on.
    pub fn ended(&self) -> impl Iterator<Item = Process> {
        Process::all().filter(|process| {
            process.parent == std::process::id()
                && process.has_ended()
                && HELPERS.contains(&process.name.as_str())
        })
    }
}

impl Drop for Orphans {
    fn drop(&mut self) {
        let _ = nix::sys::prctl::set_child_subreaper(false);
        for process in self.ended() {
            let _ = waitpid(Pid::from_raw(process.pid as i32), None);
        }
    }
}
