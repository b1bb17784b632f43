//! A way of running jobs one to a GPU, with a scratch host of its own.

use crate::host::Host;
use crate::rig::Rig;
use std::fs::File;
use std::path::PathBuf;
use std::process::Command;
use std::process::Stdio;

#[derive(Clone, Copy)]
pub enum Style {
    /// A process for each job, which follows these arguments.
    Wrapper(&'static [&'static str]),
    /// The same, but the first argument is a lock file, and the jobs are dealt out in advance.
    FixedSlots,
    /// One process with these arguments, which reads the jobs from stdin, a line each.
    Runner(&'static [&'static str]),
}

pub struct Contender {
    pub host: Host,
    pub rig: Rig,
    pub program: PathBuf,
    pub style: Style,
}

pub fn find(program: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    std::env::split_paths(&path).map(|folder| folder.join(program)).find(|file| file.is_file())
}

impl Contender {
    pub fn ours(host: Host) -> Self {
        let rig = host.build();
        Self { host, program: rig.path("bin/gpu-exec"), rig, style: Style::Wrapper(&[]) }
    }

    pub fn flock(gpus: usize) -> Self {
        Self::installed("flock", Style::FixedSlots, Host::free(gpus)).expect("flock(1) on PATH")
    }

    pub fn installed(program: &str, style: Style, host: Host) -> Option<Self> {
        Some(Self { host, program: find(program)?, rig: host.build(), style })
    }

    pub fn is_ours(&self) -> bool {
        self.program.ends_with("gpu-exec")
    }

    /// The program, with whatever it keeps pointed into the scratch host.
    pub fn command(&self) -> Command {
        let mut command = self.rig.command(self.program.to_str().unwrap());
        for variable in ["HOME", "TMPDIR", "RESLOCK_DIR", "WITH_GPU_LOCK_DIR"] {
            command.env(variable, self.rig.path("history"));
        }
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        command
    }

    /// What to start so that `job` is run `count` times.
    pub fn submit(&self, job: &[String], count: usize) -> Vec<Command> {
        let wrap = |number: usize| {
            let (mut command, slot) = (self.command(), (number % self.host.gpus).to_string());
            match self.style {
                Style::Wrapper(arguments) => command.args(arguments),
                _ => command.arg(format!("slot{slot}")).env("CUDA_VISIBLE_DEVICES", slot),
            };
            command.args(job);
            command
        };
        let Style::Runner(arguments) = self.style else { return (0..count).map(wrap).collect() };
        // The words need no quotes: the only path among them is in the scratch host.
        self.rig.write("batch", format!("{}\n", job.join(" ")).repeat(count));
        let mut command = self.command();
        command.args(arguments).stdin(File::open(self.rig.path("batch")).unwrap());
        vec![command]
    }
}
