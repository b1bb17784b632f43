//! The probe process, and the private socket over which it answers in lines of JSON.

use super::nvml::Driver;
use crate::sys::wait::{Deadline, is_readable};
use crate::sys::{Pid, fork, process};
use anyhow::{Context, Error, Result, bail};
use nix::sys::signal::{SigSet, Signal};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;

#[derive(Serialize, Deserialize)]
pub(super) enum Question {
    Devices { skip: Vec<u32> },
    Links { gpus: Vec<u32> },
}

pub(super) struct Worker {
    pid: Pid,
    socket: UnixStream,
    /// Holds the index of the GPU being read. Unlike a message, writing it wakes nobody.
    progress: File,
    busy: bool,
}

const NO_GPU: u32 = u32::MAX;

impl Worker {
    pub fn start(display_processes: &[String], first: Question) -> Result<Self> {
        let start = || -> io::Result<Self> {
            let (socket, theirs) = UnixStream::pair()?;
            let progress =
                File::from(rustix::fs::memfd_create("progress", rustix::fs::MemfdFlags::CLOEXEC)?);
            let pid = fork::isolated(&[theirs.as_raw_fd(), progress.as_raw_fd()], || {
                serve(&theirs, &progress, display_processes, first).map_or(1, |()| 0)
            })?;
            Ok(Self { pid, socket, progress, busy: true })
        };
        start().context("cannot start the process that reads the GPUs")
    }

    pub fn ask(&mut self, question: &Question) -> io::Result<()> {
        self.busy = true;
        send(&self.socket, question)
    }

    /// `None` if the deadline passes first.
    pub fn answer<T: DeserializeOwned>(&mut self, deadline: Deadline) -> Result<Option<T>> {
        let (mut line, mut chunk) = (Vec::new(), [0; 4096]);
        while !line.ends_with(b"\n") {
            if !is_readable(self.fd(), deadline) {
                return Ok(None);
            }
            match self.socket.read(&mut chunk) {
                Ok(0) | Err(_) => bail!("NVML crashed; check `nvidia-smi`"),
                Ok(length) => line.extend_from_slice(&chunk[..length]),
            }
        }
        self.busy = false;
        serde_json::from_slice::<Result<T, String>>(&line)?.map(Some).map_err(Error::msg)
    }

    /// The GPU at which an unanswered question hung or crashed.
    pub fn stuck_at(&self) -> Option<u32> {
        let mut bytes = [0; 4];
        self.progress.read_exact_at(&mut bytes, 0).ok()?;
        Some(u32::from_ne_bytes(bytes)).filter(|gpu| self.busy && *gpu != NO_GPU)
    }

    pub fn is_busy(&self) -> bool {
        self.busy
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        process::kill_child(self.pid);
    }
}

fn send(mut socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    socket.write_all(&line)
}

fn serve(
    socket: &UnixStream,
    progress: &File,
    display_processes: &[String],
    first: Question,
) -> io::Result<()> {
    // Signals meant for the job's process group are none of our business.
    SigSet::all().thread_block()?;
    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
    nix::sys::prctl::set_name(c"gpu-probe")?;
    let driver = match Driver::load(display_processes) {
        Ok(driver) => driver,
        Err(error) => return send(socket, &Err::<(), _>(error.to_string())),
    };
    let reading = |gpu: u32| drop(progress.write_at(&gpu.to_ne_bytes(), 0));
    let later =
        BufReader::new(socket).lines().map_while(|line| serde_json::from_str(&line.ok()?).ok());
    for question in std::iter::once(first).chain(later) {
        match question {
            Question::Devices { skip } => {
                let inventory = driver.inventory(&skip, reading);
                reading(NO_GPU);
                send(socket, &inventory.map_err(|error| error.to_string()))?;
            }
            Question::Links { gpus } => send(socket, &Ok::<_, String>(driver.links(&gpus)))?,
        }
    }
    Ok(())
}
