//! Many processes at once, without the pipes and threads that each `Running` costs.

use super::{Rig, Signal, eventually, signal};
use std::io::PipeWriter;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

/// Killed when dropped. They share one stdin, and their children end with that.
pub struct Crowd {
    members: Vec<Child>,
    stdin: Option<PipeWriter>,
}

impl Crowd {
    pub fn start(commands: impl IntoIterator<Item = Command>) -> Self {
        let (reader, writer) = std::io::pipe().unwrap();
        let start = |mut command: Command| {
            command.stdin(reader.try_clone().unwrap()).stdout(Stdio::null());
            command.process_group(0).spawn().unwrap()
        };
        Self { members: commands.into_iter().map(start).collect(), stdin: Some(writer) }
    }

    pub fn pids(&self) -> Vec<u32> {
        self.members.iter().map(Child::id).collect()
    }

    pub fn signal(&self, which: Signal) {
        self.pids().into_iter().for_each(|pid| signal(pid, which));
    }

    /// Closes their stdin, and asserts that each succeeds.
    #[track_caller]
    pub fn all_succeed(mut self) {
        self.stdin = None;
        let mut failures = Vec::new();
        for member in &mut self.members {
            eventually("each of the crowd ends", || member.try_wait().unwrap().is_some());
            failures.extend(member.try_wait().unwrap().filter(|status| !status.success()));
        }
        assert!(failures.is_empty(), "{} failed, as with {}", failures.len(), failures[0]);
    }
}

impl Drop for Crowd {
    fn drop(&mut self) {
        for member in &mut self.members {
            let _ = member.kill();
            let _ = member.wait();
        }
    }
}

impl Rig {
    /// Starts `gpu-exec -q FLAGS cat` for each of `flags`.
    pub fn crowd(&self, flags: impl IntoIterator<Item = impl AsRef<str>>) -> Crowd {
        let job = |flags: &str| self.tool(&format!("gpu-exec -q {flags} cat"));
        Crowd::start(flags.into_iter().map(|flags| job(flags.as_ref())))
    }
}
