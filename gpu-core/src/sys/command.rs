//! Running a helper that may hang, crash or never stop talking.

use super::wait::{Deadline, is_readable, readable};
use super::{Pid, process, text};
use anyhow::{Context, Result, bail};
use nix::sys::signal::Signal::SIGKILL;
use nix::sys::signal::{SigSet, killpg};
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

pub struct Finished {
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl Finished {
    /// Returns what the helper had to say, or else how it ended.
    pub fn complaint(&self) -> String {
        let said = |bytes| text::first_line(&text::decode(bytes));
        said(&self.stderr).unwrap_or_else(|| match self.status.signal() {
            Some(signal) => format!("killed by signal {signal}"),
            None => format!("exit status {}", self.status.code().unwrap_or_default()),
        })
    }
}

pub fn shell(line: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", "--", line]);
    command
}

/// Feeds `input` to the command and collects its output. Past either limit its whole process
/// group is killed, and the error says why.
pub fn run(command: &mut Command, input: &[u8], time: Duration, bytes: usize) -> Result<Finished> {
    run_until(command, input, time, bytes, None)
}

/// The same, but the command is also killed once `stop` is readable.
pub fn run_until(
    command: &mut Command,
    input: &[u8],
    time: Duration,
    bytes: usize,
    stop: Option<BorrowedFd<'_>>,
) -> Result<Finished> {
    // A file, unlike a pipe, cannot block us when the helper does not read.
    let mut stdin = super::file::in_memory("gpuutils")?;
    stdin.write_all(input)?;
    stdin.rewind()?;
    end_with_us(command);
    let spawned = command.stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = spawned.context("cannot be started")?;
    let finished = collect(&mut child, Deadline::after(time), bytes, stop);
    if finished.is_err() {
        let pid = Pid(child.id());
        if let Some(group) = pid.to_nix() {
            let _ = killpg(group, SIGKILL);
        }
        process::kill_child(pid);
    }
    finished
}

/// Has the command killed if this process dies first. It also gets a process group of its own, so
/// that we can kill all that it starts, and none of our blocked signals.
#[allow(unsafe_code)]
fn end_with_us(command: &mut Command) {
    let prepare = || {
        SigSet::empty().thread_set_mask()?;
        Ok(nix::sys::prctl::set_pdeathsig(SIGKILL)?)
    };
    // SAFETY: the closure makes two async-signal-safe system calls and allocates nothing.
    unsafe { command.process_group(0).pre_exec(prepare) };
}

fn collect(
    child: &mut Child,
    deadline: Deadline,
    limit: usize,
    stop: Option<BorrowedFd<'_>>,
) -> Result<Finished> {
    let pipes = [child.stdout.take().map(OwnedFd::from), child.stderr.take().map(OwnedFd::from)];
    let mut streams = pipes.map(|pipe| (pipe.map(File::from), Vec::new()));
    let mut status = None;
    let mut pause = Duration::from_micros(200);
    loop {
        // The exit, not the end of output, finishes the run: a daemon may keep the pipes open.
        let nap = Deadline::after(if status.is_some() { Duration::ZERO } else { pause });
        let open: Vec<_> = streams.iter().flat_map(|(pipe, _)| pipe).map(AsFd::as_fd).collect();
        let ready = readable(&open, nap.min(deadline));
        let open = streams.iter_mut().filter(|(pipe, _)| pipe.is_some());
        for ((pipe, output), _) in open.zip(&ready).filter(|(_, ready)| **ready) {
            let mut chunk = [0; 16 << 10];
            match pipe.as_mut().map_or(Ok(0), |pipe| pipe.read(&mut chunk))? {
                0 => (*pipe, pause) = (None, Duration::from_micros(50)),
                length => output.extend_from_slice(&chunk[..length]),
            }
            if output.len() > limit {
                bail!("printed more than {} KiB", limit >> 10);
            }
        }
        if !ready.contains(&true) {
            if let Some(status) = status {
                let [(_, stdout), (_, stderr)] = streams;
                return Ok(Finished { status, stdout, stderr });
            }
            status = child.try_wait()?;
            pause = (pause * 2).min(Duration::from_millis(100));
        }
        if status.is_none() && deadline.passed() {
            bail!("gave no answer in time");
        }
        if stop.is_some_and(|stop| is_readable(stop, Deadline::after(Duration::ZERO))) {
            bail!("was interrupted");
        }
    }
}
