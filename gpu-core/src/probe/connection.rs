//! A client's side of a probe process: starting or joining one, and asking it with a time limit.

use super::protocol::{Answer, Culprit, ProbeProgress, ProbeStep, Question, send};
use super::server::{self, OVERTIME, PROCESS_NAME};
use super::settings::ProbeSettings;
use crate::sys::detach::{self, Leaves};
use crate::sys::process::{self, Handle, ProcessId};
use crate::sys::wait::{Deadline, is_readable};
use crate::sys::{Signal, Uid, clock, file, socket};
use anyhow::{Context, Result};
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

/// How often a client that waits checks that the process has not been stopped.
const CHECK: Duration = Duration::from_secs(1);
/// How long a process takes to end after its last client has gone.
const ENDS_WITHIN: Duration = Duration::from_millis(50);
/// A process that has just been started takes a moment to listen. It gets so many milliseconds.
const MOST_KNOCKS: u32 = 500;

pub(super) struct Connection {
    pub process: ProcessId,
    socket: UnixStream,
    progress: File,
    tie: Tie,
    /// The start of an answer, while one is awaited.
    awaited: Option<Vec<u8>>,
    has_answered: bool,
}

/// What we are to the process.
#[derive(Clone, Copy, PartialEq)]
enum Tie {
    OnlyClient,
    /// We started it, and others may have joined.
    Starter,
    Guest,
}

/// Why there is no sharing under a name.
pub(super) enum Unshared {
    /// Our own probe there has outlived its alarm, and so is stuck where no signal reaches.
    Stuck,
    /// The name is another user's, for example.
    Unusable,
}

/// Why there is no answer.
pub(super) enum Trouble {
    /// The caller's deadline has passed. The answer may still come.
    Late,
    /// One step has taken longer than the time limit.
    Hung(Culprit),
    Crashed(Culprit),
    /// The process was ended or stopped from outside, which says nothing about the driver.
    Gone,
}

impl Connection {
    /// Joins the process that listens under `name`, or starts it.
    pub(super) fn shared(settings: &ProbeSettings, name: &str) -> Result<Self, Unshared> {
        for _ in 0..MOST_KNOCKS {
            // Only one process can bind a name, so of many that arrive together one starts a probe.
            match socket::bind(name) {
                Ok(bound) => return Self::start(settings, Some(bound)).or(Err(Unshared::Unusable)),
                Err(error) if error.kind() == ErrorKind::AddrInUse => {}
                Err(_) => break,
            }
            match socket::connect(name) {
                Ok(socket) => {
                    let joined = Self::join(socket).ok_or(Unshared::Unusable)?;
                    let is_stuck = joined.time_in_step() >= Some(settings.timeout + OVERTIME);
                    return if is_stuck { Err(Unshared::Stuck) } else { Ok(joined) };
                }
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => {}
                Err(_) => break,
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        Err(Unshared::Unusable)
    }

    /// Without a `name`, the process serves nobody else, and ends when we do.
    pub(super) fn start(settings: &ProbeSettings, name: Option<OwnedFd>) -> Result<Self> {
        Self::fork(settings, name).context("cannot start the process that reads the GPUs")
    }

    fn fork(settings: &ProbeSettings, name: Option<OwnedFd>) -> io::Result<Self> {
        let tie = if name.is_some() { Tie::Starter } else { Tie::OnlyClient };
        let (socket, theirs) = UnixStream::pair()?;
        let progress = file::in_memory("gpuutils")?;
        let mut keep = vec![theirs.as_raw_fd(), progress.as_raw_fd()];
        keep.extend(name.as_ref().map(AsRawFd::as_raw_fd));
        let serve = || _ = server::serve(settings, theirs, name, &progress);
        // SAFETY: the probe prints nothing and looks up no user, so it takes no lock that another
        // thread could have. It uses only the descriptors in `keep`.
        #[allow(unsafe_code)]
        let pid = unsafe { detach::start(PROCESS_NAME, Leaves::ProcessGroup, &keep, serve) }?;
        let process = process::of_child(pid);
        Ok(Self { process, socket, progress, tie, awaited: None, has_answered: false })
    }

    fn join(socket: UnixStream) -> Option<Self> {
        // Anybody can listen under any name, and could tell us that a busy GPU is idle.
        let (pid, _) = socket::peer(&socket).ok().filter(|(_, user)| *user == Uid::effective())?;
        let process = ProcessId::of(pid)?;
        let progress = process::stdin_of(pid).ok()?;
        Some(Self {
            process,
            socket,
            progress,
            tie: Tie::Guest,
            awaited: None,
            has_answered: false,
        })
    }

    fn time_in_step(&self) -> Option<Duration> {
        let progress = ProbeProgress::read(&self.progress);
        (progress.step != ProbeStep::Idle).then(|| clock::since_boot().since(progress.since))
    }

    fn culprit(&self) -> Culprit {
        match ProbeProgress::read(&self.progress).step {
            ProbeStep::Gpu(gpu) => Culprit::Gpu(gpu),
            ProbeStep::Idle | ProbeStep::Driver => Culprit::Driver,
        }
    }

    /// If the process has gone, [`Connection::answer`] says so.
    pub(super) fn ask(&mut self, question: &Question, skip: Vec<u32>) {
        self.awaited = Some(Vec::new());
        let _ = send(&self.socket, &(question, skip));
    }

    /// The time limit applies to each step, whoever asked for it, so a long line of other
    /// clients' questions is no hang, and one who joins a hang late does not wait it out anew.
    pub(super) fn answer(
        &mut self,
        limit: Duration,
        limit_for_a_gpu: Duration,
        deadline: Deadline,
    ) -> Result<Answer, Trouble> {
        let mut pause = limit_for_a_gpu.min(CHECK);
        while !self.awaited.as_ref().is_some_and(|line| line.ends_with(b"\n")) {
            if is_readable(self.socket.as_fd(), Deadline::after(pause).min(deadline)) {
                self.receive(limit)?;
                continue;
            }
            let culprit = self.culprit();
            let limit = if culprit == Culprit::Driver { limit } else { limit_for_a_gpu };
            let time = self.time_in_step().unwrap_or_default();
            if process::is_stopped(self.process.pid) {
                return Err(Trouble::Gone);
            } else if time >= limit {
                return Err(Trouble::Hung(culprit));
            } else if deadline.passed() {
                return Err(Trouble::Late);
            }
            pause = (limit - time).min(CHECK);
        }
        self.has_answered = true;
        serde_json::from_slice(&self.awaited.take().unwrap_or_default()).or(Err(Trouble::Gone))
    }

    fn receive(&mut self, limit: Duration) -> Result<(), Trouble> {
        let mut chunk = [0; 4096];
        let read = self.socket.read(&mut chunk);
        if let Ok(length @ 1..) = read {
            self.awaited.get_or_insert_default().extend_from_slice(&chunk[..length]);
            return Ok(());
        }
        let culprit = self.culprit();
        let is_first_try = self.tie != Tie::Guest && !self.has_answered;
        Err(match self.time_in_step() {
            // Another client, or its own alarm, has ended it for hanging.
            Some(time) if time >= limit => Trouble::Hung(culprit),
            // The read fails if our question was never taken up, and so was not the cause.
            _ if is_first_try || (culprit != Culprit::Driver && read.is_ok()) => {
                Trouble::Crashed(culprit)
            }
            _ => Trouble::Gone,
        })
    }

    pub(super) fn leave_running(mut self) {
        if self.tie != Tie::OnlyClient && !self.is_awaiting() {
            self.ask(&Question::Stay, Vec::new());
            self.tie = Tie::Guest;
        }
    }

    pub(super) fn hang_up(&self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }

    pub(super) fn is_awaiting(&self) -> bool {
        self.awaited.is_some()
    }

    /// A process says nothing unasked, so anything to read between questions is its end.
    pub(super) fn is_closed(&self) -> bool {
        !self.is_awaiting() && is_readable(self.fd(), Deadline::after(Duration::ZERO))
    }

    pub(super) fn fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    /// Ends the process for all of its clients.
    pub(super) fn kill(&self) {
        if let Some(handle) = Handle::open(self.process) {
            let _ = handle.send(Signal::KILL);
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.hang_up();
        let progress = ProbeProgress::read(&self.progress);
        let is_ending = progress.clients <= 1 && progress.step == ProbeStep::Idle;
        match self.tie {
            Tie::OnlyClient => process::kill_child(self.process.pid),
            // An orphan would stay a zombie in a container whose first process reaps nothing.
            Tie::Starter if is_ending => process::reap(self.process, ENDS_WITHIN),
            Tie::Starter => process::reap(self.process, Duration::ZERO),
            Tie::Guest => {}
        }
    }
}
