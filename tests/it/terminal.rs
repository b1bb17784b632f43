//! A pseudo-terminal to run a command on, type at and read from.
#![allow(unsafe_code)]

use crate::rig::{Rig, eventually};
use nix::fcntl::OFlag;
use nix::pty::{PtyMaster, Winsize, grantpt, posix_openpt, ptsname_r, unlockpt};
use nix::sys::termios::{LocalFlags, SetArg, tcgetattr, tcsetattr};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};

pub const CTRL_C: &str = "\x03";
pub const CTRL_D: &str = "\x04";
pub const CTRL_Z: &str = "\x1a";
pub const PROMPT: &str = "prompt> ";

/// Typing is not echoed, so all that shows is output. Dropping it kills the command and hangs up.
pub struct Terminal {
    child: Child,
    master: Option<PtyMaster>,
    unread: Vec<u8>,
}

impl Terminal {
    /// Starts `command` as the leader of a session, in a window of 24 rows.
    pub fn start(mut command: Command, columns: u16) -> Self {
        // openpty's descriptors would leak into the children of parallel tests.
        let flags = OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC | OFlag::O_NONBLOCK;
        let master = posix_openpt(flags).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        let mut options = File::options();
        options.read(true).write(true).custom_flags(libc::O_NOCTTY);
        let slave = options.open(ptsname_r(&master).unwrap()).unwrap();
        let mut modes = tcgetattr(&slave).unwrap();
        modes.local_flags.remove(LocalFlags::ECHO);
        // Ctrl-C would discard output that the test has yet to read.
        modes.local_flags.insert(LocalFlags::NOFLSH);
        tcsetattr(&slave, SetArg::TCSANOW, &modes).unwrap();
        let size = Winsize { ws_row: 24, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        // SAFETY: the closure makes only async-signal-safe calls, and `size` outlives the ioctl.
        unsafe {
            command.pre_exec(move || {
                let failed = libc::setsid() == -1
                    || libc::ioctl(0, libc::TIOCSCTTY, 0) == -1
                    || libc::ioctl(0, libc::TIOCSWINSZ, &size) == -1;
                if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
            })
        };
        command.stdin(slave.try_clone().unwrap()).stdout(slave.try_clone().unwrap()).stderr(slave);
        Self { child: command.spawn().unwrap(), master: Some(master), unread: Vec::new() }
    }

    /// An interactive shell with job control, at its first [`PROMPT`].
    pub fn shell(rig: &Rig) -> Self {
        let mut bash = rig.command("bash");
        bash.args(["--norc", "--noediting", "-i"]).env("PS1", PROMPT).env("HISTFILE", "");
        let mut terminal = Self::start(bash, 200);
        terminal.shows(PROMPT);
        terminal
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn types(&mut self, keys: &str) {
        self.master.as_ref().unwrap().write_all(keys.as_bytes()).unwrap();
    }

    /// Waits for `text`, and returns what came between the previous wait's text and it.
    #[track_caller]
    pub fn shows(&mut self, text: &str) -> String {
        let mut found = None;
        eventually(&format!("the terminal shows {text:?}"), || {
            let open = self.read();
            found = self.unread.windows(text.len()).position(|part| part == text.as_bytes());
            assert!(open || found.is_some(), "closed without showing {text:?}");
            found.is_some()
        });
        let at = found.unwrap();
        let before = String::from_utf8_lossy(&self.unread[..at]).into_owned();
        self.unread.drain(..at + text.len());
        before
    }

    /// The rest of the current line.
    #[track_caller]
    pub fn line(&mut self) -> String {
        self.shows("\r\n")
    }

    pub fn resize(&self, columns: u16, rows: u16) {
        let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        let master = self.master.as_ref().unwrap().as_raw_fd();
        // SAFETY: the descriptor is open, and `size` outlives the ioctl.
        assert_eq!(unsafe { libc::ioctl(master, libc::TIOCSWINSZ, &size) }, 0);
    }

    /// Whether typing reaches the command a line at a time, as it does at the start.
    pub fn reads_lines(&self) -> bool {
        tcgetattr(self.master.as_ref().unwrap()).unwrap().local_flags.contains(LocalFlags::ICANON)
    }

    /// As when an ssh connection drops.
    pub fn hang_up(&mut self) {
        self.master = None;
    }

    /// Waits for the command to end and the terminal to close, and returns the unread output.
    #[track_caller]
    pub fn finish(mut self) -> (ExitStatus, String) {
        eventually("the terminal closes", || !self.read());
        eventually("the command ends", || self.child.try_wait().unwrap().is_some());
        (self.child.wait().unwrap(), String::from_utf8_lossy(&self.unread).replace("\r\n", "\n"))
    }

    /// Takes in what has come, and says whether more can.
    fn read(&mut self) -> bool {
        let read = self.master.as_mut().map(|master| master.read_to_end(&mut self.unread));
        matches!(read, Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("unread on the terminal: {:?}", String::from_utf8_lossy(&self.unread));
        }
        self.hang_up();
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
