//! `--detach`: going on in a session of our own, once the request is known to be good.
//!
//! We fork before anything is asked of the host. The child is the job's wrapper, and the parent only
//! waits for it, so a request is checked by the very code that then serves it:
//!
//! 1. The child leaves the terminal's session, but keeps the caller's stderr for its errors.
//! 2. If it fails or is refused, it exits, and the parent exits with the same status.
//! 3. Once it is in the queue or has its claim, it lets go of the caller's output and says so on a
//!    pipe. The parent prints the ID and exits.
//!
//! Until then the child dies with its parent, so that Ctrl-C leaves no job whose ID nobody knows.
//!
//! If we run inside another job, that one's wrapper adopts the child. So the child keeps a file open
//! by whose name it is known to be no part of that job.

use crate::status::OUR_FAILURE;
use anyhow::{Context, Result, ensure};
use gpu_core::claim::keeper;
use gpu_core::cli;
use gpu_core::model::ClaimId;
use gpu_core::sys::process::{Listed, has_open};
use gpu_core::sys::{Leaves, Pid, die_with_parent, file, leave, outlive_parent};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, dup2_stderr, dup2_stdin, dup2_stdout};
use std::cell::RefCell;
use std::fs::File;
use std::io::{self, IsTerminal, PipeWriter, Read, Write};

const MARK: &str = "gpuutils-detached";

/// Whether the process is the wrapper of a detached job, or the runner of a detached batch.
pub(crate) fn is_detached(process: &Listed) -> bool {
    process.is_copy && has_open(process.id.pid, &format!("memfd:{MARK}")).unwrap_or(false)
}

pub enum Side {
    /// We are the process that the caller waits for, and are to exit with this status.
    Caller(u8),
    Job(Caller),
}

/// The detached process's link to whoever started it.
pub struct Caller(RefCell<Option<PipeWriter>>);

/// Returns in both processes. The caller is shown `note` if the job is accepted. No thread may have
/// been started, and no probe.
#[allow(unsafe_code)]
pub fn fork(id: &ClaimId, note: Option<&str>) -> Result<Side> {
    let (mut accepted, accept) = io::pipe()?;
    let parent = Pid::this();
    // SAFETY: there is no other thread yet, so the child may go on as the parent would have.
    let child = match unsafe { nix::unistd::fork() }.context("cannot start a process")? {
        ForkResult::Parent { child } => child,
        ForkResult::Child => {
            die_with_parent();
            ensure!(Pid::parent() == Some(parent), "the caller has gone");
            leave(Leaves::Session)?;
            keeper::drop_inherited_locks();
            std::mem::forget(file::in_memory(MARK)?);
            return Ok(Side::Job(Caller(Some(accept).into())));
        }
    };
    drop(accept);
    if accepted.read_exact(&mut [0]).is_err() {
        return Ok(Side::Caller(match waitpid(child, None)? {
            WaitStatus::Exited(_, status) => status as u8,
            _ => OUR_FAILURE,
        }));
    }
    cli::print(&format!("{id}\n")).with_context(|| format!("job {id} goes on"))?;
    note.into_iter().for_each(cli::warn);
    Ok(Side::Caller(0))
}

impl Caller {
    /// Whether the job has yet to be accepted.
    pub fn is_waiting(&self) -> bool {
        self.0.borrow().is_some()
    }

    /// Accepts the job, and writes its own messages to this file from now on. A second call does nothing.
    pub fn let_go(&self, messages: &File) -> Result<()> {
        let Some(mut accept) = self.0.take() else { return Ok(()) };
        // As with nohup(1), input from a file or a pipe is the job's to read.
        if io::stdin().is_terminal() {
            dup2_stdin(File::open("/dev/null")?)?;
        }
        // A shell's `$(…)` and sshd both wait until nobody has their pipes open.
        dup2_stdout(messages)?;
        dup2_stderr(messages)?;
        outlive_parent();
        accept.write_all(b"\n").context("the caller has gone")
    }
}
