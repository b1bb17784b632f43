//! Starting the command in the state that we ourselves were started in, with the lock.
//!
//! `std::process::Command` cannot do this without a full fork, whose copying of page tables
//! would lie between one job's end and the next one's start.
#![allow(unsafe_code)]

use crate::command::TypedCommand;
use crate::entry;
use crate::log::JobLog;
use anyhow::{Context, Result};
use gpu_core::sys::{Pid, Signal, process};
use std::ffi::{CString, OsString, c_char, c_int, c_void};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStringExt;

/// The job gets the lock on a descriptor from here up, above the numbers that shells and make
/// choose for themselves.
const HIGH_DESCRIPTOR: c_int = 300;

/// What a job gets besides the descriptors that we were started with.
pub struct Descriptors<'a> {
    pub lock: BorrowedFd<'a>,
    /// Its files become the job's stdout and stderr.
    pub log: Option<&'a JobLog>,
}

struct Launch<'a> {
    program: *const c_char,
    argv: Vec<*const c_char>,
    envp: Vec<*const c_char>,
    descriptors: Option<Descriptors<'a>>,
    /// This is set by the child, which shares our memory until it has called exec.
    errno: c_int,
}

/// Starts the command. The outer error is ours. The inner one is the command's: it could not be
/// executed. The caller has blocked signals, and the child unblocks them.
pub fn spawn(
    words: &[OsString],
    mut variables: Vec<(OsString, OsString)>,
    descriptors: Option<Descriptors>,
) -> Result<io::Result<Pid>> {
    let command = TypedCommand::of(words);
    for (name, value) in &command.variables {
        variables.retain(|(other, _)| other != name);
        variables.push((name.into(), value.into()));
    }
    let Some(program) = command.file_to_execute() else {
        return Ok(Err(io::Error::from_raw_os_error(libc::ENOENT)));
    };
    let c_string = |word: &OsString| CString::new(word.clone().into_vec());
    let program = c_string(&program)?;
    let words: Vec<CString> = command.words.iter().map(c_string).collect::<Result<_, _>>()?;
    let assign = |(name, value): (OsString, OsString)| {
        CString::new([name.into_vec(), value.into_vec()].join(&b'='))
    };
    let variables: Vec<CString> = variables.into_iter().map(assign).collect::<Result<_, _>>()?;
    let pointers = |strings: &[CString]| {
        strings.iter().map(|string| string.as_ptr()).chain([std::ptr::null()]).collect()
    };
    let mut launch = Launch {
        program: program.as_ptr(),
        argv: pointers(&words),
        envp: pointers(&variables),
        descriptors,
        errno: 0,
    };
    // For a script without `#!`, execvpe copies the argument pointers onto the stack.
    let mut stack = Vec::<u128>::with_capacity(4096 + words.len());
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
    // SAFETY: CLONE_VFORK suspends this thread until the child has called exec or exited, so
    // `launch`, the strings and the stack outlive its use of them. We install no signal handler
    // that could run on that stack.
    let pid = unsafe {
        libc::clone(
            become_command,
            top.cast(),
            libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD,
            (&raw mut launch).cast(),
        )
    };
    let pid = u32::try_from(pid)
        .map_err(|_| io::Error::last_os_error())
        .context("cannot start a process")?;
    if launch.errno == 0 {
        return Ok(Ok(Pid(pid)));
    }
    process::wait_for_child(Pid(pid));
    Ok(Err(io::Error::from_raw_os_error(launch.errno)))
}

extern "C" fn become_command(launch: *mut c_void) -> c_int {
    let entry = entry::state();
    // SAFETY: `launch` is the suspended parent's `Launch`, whose arrays end in null. Nothing here
    // allocates or takes a lock, and descriptors and dispositions are the child's own copies.
    unsafe {
        let launch = &mut *launch.cast::<Launch>();
        if let Some(Descriptors { lock, log }) = launch.descriptors {
            // The copy is not close-on-exec, so a killed wrapper leaves the claim with the job.
            if libc::fcntl(lock.as_raw_fd(), libc::F_DUPFD, HIGH_DESCRIPTOR) == -1 {
                libc::fcntl(lock.as_raw_fd(), libc::F_SETFD, 0);
            }
            if let Some(log) = log {
                libc::dup2(log.stdout.as_raw_fd(), libc::STDOUT_FILENO);
                libc::dup2(log.stderr.as_raw_fd(), libc::STDERR_FILENO);
            }
        }
        for fd in (0..3).filter(|fd| entry.closed[*fd]) {
            libc::close(fd as c_int);
        }
        for signal in [Signal::PIPE, Signal::CHLD] {
            libc::signal(
                signal.number(),
                if entry.ignores(signal) { libc::SIG_IGN } else { libc::SIG_DFL },
            );
        }
        entry.restore_signal_mask();
        libc::execvpe(launch.program, launch.argv.as_ptr(), launch.envp.as_ptr());
        launch.errno = *libc::__errno_location();
        libc::_exit(127)
    }
}
