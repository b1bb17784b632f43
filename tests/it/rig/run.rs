//! Running processes, and waiting on what they do.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::{Duration, Instant};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(90);

/// Waits for something that gives no notice of itself.
#[track_caller]
pub fn eventually(what: &str, mut happened: impl FnMut() -> bool) {
    let (began, mut pause) = (Instant::now(), Duration::from_millis(1));
    while !happened() {
        assert!(began.elapsed() < PATIENCE, "never happened: {what}");
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(50));
    }
}

/// Only for processes that the test has started.
pub fn signal(pid: u32, signal: Signal) {
    kill(Pid::from_raw(pid as i32), signal).unwrap();
}

pub fn is_running(pid: u32) -> bool {
    std::fs::read(format!("/proc/{pid}/stat"))
        .is_ok_and(|stat| !String::from_utf8_lossy(&stat).contains(") Z "))
}

pub fn is_stopped(pid: u32) -> bool {
    std::fs::read(format!("/proc/{pid}/stat"))
        .is_ok_and(|stat| String::from_utf8_lossy(&stat).contains(") T "))
}

pub trait Run {
    /// Starts it in a process group of its own, with all three streams piped.
    fn start(&mut self) -> Running;
    fn run(&mut self) -> Finished {
        self.start().finish()
    }
    /// Needs root.
    fn user(&mut self, uid: u32) -> &mut Self;
}

impl Run for Command {
    fn start(&mut self) -> Running {
        let mut child = self
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn()
            .unwrap();
        let (stdout, stderr) =
            (lines(child.stdout.take().unwrap()), lines(child.stderr.take().unwrap()));
        Running { child, stdout, stderr }
    }

    fn user(&mut self, uid: u32) -> &mut Self {
        self.uid(uid).gid(uid)
    }
}

fn lines(stream: impl Read + Send + 'static) -> Receiver<String> {
    let (sender, receiver) = channel();
    let mut lines = BufReader::new(stream).split(b'\n').map_while(Result::ok);
    std::thread::spawn(move || {
        lines.try_for_each(|line| sender.send(String::from_utf8_lossy(&line).into_owned()))
    });
    receiver
}

/// Killed when dropped. Its children end with their stdin.
pub struct Running {
    child: Child,
    stdout: Receiver<String>,
    stderr: Receiver<String>,
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, which: Signal) {
        signal(self.pid(), which);
    }

    /// The next line of stdout.
    #[track_caller]
    pub fn line(&mut self) -> String {
        match self.stdout.recv_timeout(PATIENCE) {
            Ok(line) => line,
            Err(error) => panic!(
                "no line ({error}); stderr: {:?}",
                self.stderr.try_iter().collect::<Vec<_>>()
            ),
        }
    }

    /// A line of stdout, if one has come.
    pub fn line_so_far(&mut self) -> Option<String> {
        self.stdout.try_recv().ok()
    }

    /// Waits for a line of stderr that contains `part`.
    #[track_caller]
    pub fn says(&mut self, part: &str) -> String {
        let (began, mut said) = (Instant::now(), Vec::new());
        while let Ok(line) = self.stderr.recv_timeout(PATIENCE.saturating_sub(began.elapsed())) {
            if line.contains(part) {
                return line;
            }
            said.push(line);
        }
        panic!("never said {part:?}, only {said:?}; stdout: {:?}", self.line_so_far())
    }

    #[track_caller]
    pub fn ready(mut self) -> Self {
        self.line();
        self
    }

    #[track_caller]
    pub fn waiting(mut self) -> Self {
        self.says("waiting for");
        self
    }

    pub fn send(&mut self, text: &str) {
        self.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    /// Waits for the process itself, and leaves its stdin open.
    #[track_caller]
    pub fn exit(&mut self) -> ExitStatus {
        eventually("the process ends", || self.child.try_wait().unwrap().is_some());
        self.child.try_wait().unwrap().unwrap()
    }

    /// For programs that are slow to start, and that print little.
    #[track_caller]
    pub fn finish_within(mut self, seconds: u64) -> Finished {
        self.child.stdin = None;
        let give_up = Instant::now() + Duration::from_secs(seconds);
        while self.child.try_wait().unwrap().is_none() && Instant::now() < give_up {
            std::thread::sleep(Duration::from_millis(50));
        }
        self.finish()
    }

    /// For a process that is to be ended while it still has its stdin.
    #[track_caller]
    pub fn wait_for_its_end(mut self) -> Finished {
        self.exit();
        self.finish()
    }

    /// Closes stdin, and waits for the process and the end of its output.
    #[track_caller]
    pub fn finish(mut self) -> Finished {
        self.child.stdin = None;
        let rest = |stream: &Receiver<String>| {
            let mut text = String::new();
            loop {
                match stream.recv_timeout(PATIENCE) {
                    Ok(line) => text += &(line + "\n"),
                    Err(RecvTimeoutError::Disconnected) => return text,
                    Err(RecvTimeoutError::Timeout) => panic!("the output never ended: {text}"),
                }
            }
        };
        let (stdout, stderr) = (rest(&self.stdout), rest(&self.stderr));
        Finished { status: self.exit(), stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// The status as a shell gives it.
    pub fn code(&self) -> i32 {
        self.status.code().unwrap_or_else(|| 128 + self.status.signal().unwrap())
    }

    /// Asserts success, and returns stdout without its last newline.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.status.success(), "{self:?}");
        self.stdout.strip_suffix('\n').unwrap_or_default().into()
    }

    /// Asserts this status, no output, and one line of stderr that contains `part`.
    #[track_caller]
    pub fn fails(self, code: i32, part: &str) {
        assert_eq!(
            (self.code(), self.stdout.as_str(), self.stderr.lines().count()),
            (code, "", 1),
            "{self:?}"
        );
        assert!(self.stderr.starts_with("gpu-") && self.stderr.contains(part), "{self:?}");
    }
}
