//! A stand-in for a file system that fails one system call.
//!
//! LD_PRELOAD would miss any call that goes around the C library, so this uses seccomp(2), which needs
//! no privilege. The command is started from a thread with a filter, which it inherits. The kernel
//! then asks another of our threads about each such call, and that looks at the descriptor's path.
#![allow(unsafe_code)]

use crate::rig::{Run, Running};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};

#[derive(Clone)]
pub struct FaultyDisk {
    folder: PathBuf,
    call: libc::c_long,
    error: Errno,
    is_failing: Arc<AtomicBool>,
}

impl FaultyDisk {
    /// `call` takes a descriptor first, and gives `error` for any file under `folder`.
    pub fn new(folder: PathBuf, call: libc::c_long, error: Errno) -> Self {
        Self { folder, call, error, is_failing: Arc::new(true.into()) }
    }

    pub fn set_failing(&self, is_failing: bool) {
        self.is_failing.store(is_failing, Ordering::SeqCst);
    }

    pub fn start(&self, mut command: Command) -> Running {
        let (sender, receiver) = mpsc::channel();
        let (disk, call) = (self.clone(), self.call);
        std::thread::spawn(move || disk.answer(&receiver.recv().unwrap()));
        let filtered = std::thread::spawn(move || {
            sender.send(filter_this_thread(call)).unwrap();
            command.start()
        });
        filtered.join().unwrap()
    }

    /// Returns once nothing that has the filter is left.
    fn answer(&self, listener: &OwnedFd) {
        loop {
            let mut polled = [PollFd::new(listener.as_fd(), PollFlags::POLLIN)];
            let _ = poll(&mut polled, PollTimeout::NONE);
            if polled[0].revents().unwrap().contains(PollFlags::POLLHUP) {
                return;
            }
            // SAFETY: the kernel wants this C struct zeroed, and fills it in.
            let call = unsafe {
                let mut call: libc::seccomp_notif = std::mem::zeroed();
                libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call);
                call
            };
            let file = std::fs::read_link(format!("/proc/{}/fd/{}", call.pid, call.data.args[0]));
            let mut reply = libc::seccomp_notif_resp { id: call.id, val: 0, error: 0, flags: 0 };
            if self.is_failing.load(Ordering::SeqCst)
                && file.is_ok_and(|file| file.starts_with(&self.folder))
            {
                reply.error = -(self.error as i32);
            } else {
                reply.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
            }
            // SAFETY: the kernel only reads the reply. It refuses it if the caller has died.
            unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &reply) };
        }
    }
}

/// Returns the descriptor on which the kernel asks about each `call`.
fn filter_this_thread(call: libc::c_long) -> OwnedFd {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        // The call's number comes first in what the filter is shown.
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, call as u32),
        step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_USER_NOTIF),
        step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    nix::sys::prctl::set_no_new_privs().unwrap();
    let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
    // SAFETY: the program outlives the call, which returns a new descriptor if it succeeds.
    unsafe {
        let listener = Errno::result(libc::syscall(libc::SYS_seccomp, mode, flags, &program));
        OwnedFd::from_raw_fd(listener.expect("a seccomp listener") as i32)
    }
}
