//! A host on which gpu-reap can reach no real mailer, log or terminal.

use crate::rig::{Finished, HOLD, List, Process, Rig, Run, Running, Value, eventually};
use std::os::unix::net::UnixDatagram;

/// Ends at once whatever no claim covers.
pub const KILL: &str = "--source claims --kill --grace 0";
/// Like [`HOLD`], but deaf to TERM.
pub const STUBBORN: &str = "sh -c 'trap \"\" TERM; echo; exec cat'";

pub struct Node {
    rig: Rig,
    syslog: UnixDatagram,
}

impl std::ops::Deref for Node {
    type Target = Rig;
    fn deref(&self) -> &Rig {
        &self.rig
    }
}

impl Node {
    pub fn new(gpus: usize) -> Self {
        let rig = Rig::new(gpus);
        let syslog = UnixDatagram::bind(rig.path("syslog")).unwrap();
        syslog.set_nonblocking(true).unwrap();
        std::fs::create_dir(rig.path("terminals")).unwrap();
        rig.script("mailer", r#"printf '[%s]' "$@" >>"$RIG/envelope"; cat >>"$RIG/mail""#);
        // A probe records its calls only if this came before it.
        rig.record_calls();
        let node = Self { rig, syslog };
        node.configure("", "");
        node
    }

    /// Settings for the top of the config, and for its `[reap]` section.
    pub fn configure(&self, top: &str, reap: &str) {
        let [mailer, syslog, terminals] =
            ["bin/mailer", "syslog", "terminals"].map(|name| self.path(name));
        self.config(&format!(
            "{top}\n[reap]\nquery_interval = '0.02s'\n\
             sendmail = {mailer:?}\nsyslog_socket = {syslog:?}\nterminals = {terminals:?}\n{reap}"
        ));
    }

    pub fn start(&self, flags: &str) -> Running {
        self.tool(&format!("gpu-reap {flags}")).start()
    }

    pub fn reap(&self, flags: &str) -> Finished {
        self.start(flags).finish()
    }

    /// Prints `PID,ACTION` at each change.
    pub fn watcher(&self, flags: &str) -> Running {
        self.start(&format!("--watch --csv --no-header -o pid,action {flags}"))
    }

    /// Asserts the exit status, and the action on each use, in any order.
    #[track_caller]
    pub fn expect(&self, flags: &str, code: i32, actions: &[(u32, &str)]) -> Vec<Value> {
        let done = self.reap(&format!("--all --json {flags}"));
        let rows: Vec<Value> =
            serde_json::from_str(&done.stdout).unwrap_or_else(|_| panic!("{done:?}"));
        let of_row = |row: &Value| {
            (row["pid"].as_u64().unwrap_or(0) as u32, row["action"].as_str().unwrap().to_owned())
        };
        let mut found: Vec<_> = rows.iter().map(of_row).collect();
        let mut wanted: Vec<_> =
            actions.iter().map(|(pid, what)| (*pid, what.to_string())).collect();
        found.sort();
        wanted.sort();
        assert_eq!((done.code(), found), (code, wanted), "{done:?}");
        rows
    }

    /// An ordinary user's process on these devices, with no claim.
    pub fn intruder(&self, devices: &str) -> Running {
        self.intruder_running(devices, HOLD)
    }

    pub fn intruder_running(&self, devices: &str, command: &str) -> Running {
        let words = format!("env CUDA_VISIBLE_DEVICES={devices} use-gpu 100 {command}");
        self.ordinary(&words).start().ready()
    }

    /// Runs gpu-claim as the intruders' owner.
    pub fn claim(&self, flags: &str) -> String {
        self.ordinary(&format!("gpu-claim -w 0 {flags}")).run().ok()
    }

    pub fn release(&self, tag: &str) {
        self.ordinary(&format!("gpu-claim --release --tag {tag}")).run().ok();
    }

    /// Makes the driver list a PID, whatever that process does.
    pub fn report(&self, gpu: usize, pid: u32, list: List) {
        self.scene(|scene| scene.gpus[gpu].processes.push(Process { pid, mib: Some(100), list }));
    }

    /// Waits until the watcher has probed this many more times.
    pub fn passes(&self, watcher: &Running, count: usize) {
        self.record_calls();
        eventually("the watcher probes", || {
            let callers = self.callers("DeviceGetCount");
            callers.iter().filter(|pid| **pid == watcher.pid()).count() > count
        });
    }

    /// What has reached syslog since the last call.
    pub fn logged(&self) -> Vec<String> {
        let mut buffer = [0; 4096];
        let next = || {
            let length = self.syslog.recv(&mut buffer).ok()?;
            Some(String::from_utf8_lossy(&buffer[..length]).into_owned())
        };
        std::iter::from_fn(next).collect()
    }
}

/// The intruders' owner.
pub fn owner() -> u32 {
    if crate::rig::is_root() { crate::rig::ALICE } else { nix::unistd::getuid().as_raw() }
}

/// An echo shows that no fatal signal is even pending.
#[track_caller]
pub fn assert_alive(process: &mut Running) {
    process.send("still here\n");
    assert_eq!(process.line(), "still here");
}

#[track_caller]
pub fn assert_ended_by(process: &mut Running, signal: crate::rig::Signal) {
    use std::os::unix::process::ExitStatusExt;
    assert_eq!(process.exit().signal(), Some(signal as i32));
}
