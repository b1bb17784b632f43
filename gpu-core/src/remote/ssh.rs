//! The caller's end: one ssh and one thread for each host.

use super::wire::{self, CHUNK, Call, FLAG, Found, GREETING, Note, ToAgent, ToCaller};
use crate::model::{Ending, Tag};
use crate::sys::wait::Deadline;
use crate::sys::{file, signal};
use anyhow::{Context, Error, Result, ensure};
use nix::sys::signal::SigSet;
use std::io::{BufRead, BufReader, Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

const OPTIONS: [&str; 6] = [
    "-T",
    "-oBatchMode=yes",
    "-oConnectTimeout=10",
    "-oServerAliveInterval=15",
    "-oLogLevel=ERROR",
    "-oClearAllForwardings=yes",
];
/// How ssh says that sshd has too many logins under way. By default that begins at ten.
const TOO_BUSY: [&str; 2] = ["kex_exchange_identification", "Connection closed by"];
const TRIES_FOR: Duration = Duration::from_secs(30);

/// A host as ssh takes it.
#[derive(Clone, PartialEq)]
pub struct HostName(String);

impl std::str::FromStr for HostName {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim();
        let is_odd = |c: char| c.is_whitespace() || c.is_control();
        ensure!(
            !name.is_empty() && !name.starts_with('-') && !name.contains(is_odd),
            "not a host; give names as ssh takes them, split by commas"
        );
        Ok(Self(name.into()))
    }
}

#[derive(Clone, Default, clap::Args)]
pub struct HostsArgs {
    /// Use these hosts over ssh, in place of this one
    #[arg(long, value_name = "A,B", value_delimiter = ',', action = clap::ArgAction::Set)]
    hosts: Vec<HostName>,
}

impl HostsArgs {
    /// Whether there are hosts to ask. On one of those, the flag has done its work.
    pub fn are_to_be_asked(&self) -> bool {
        !self.hosts.is_empty() && super::link::caller().is_none()
    }

    pub fn names(&self) -> Vec<String> {
        let is_new = |(at, name): &(usize, &HostName)| !self.hosts[..*at].contains(name);
        self.hosts.iter().enumerate().filter(is_new).map(|(_, name)| name.0.clone()).collect()
    }
}

pub enum Heard {
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    Note(Note),
    TookStdin,
    Ended(Ending),
    /// This is the last. It says why, if the tool was not heard to end.
    Closed(Option<String>),
}

/// The way to speak to one host.
#[derive(Clone, Default)]
pub struct HostLine(Arc<Mutex<ConnectionState>>);

#[derive(Default)]
struct ConnectionState {
    ssh: Option<Child>,
    has_begun: bool,
    is_hung_up: bool,
}

impl HostLine {
    fn state(&self) -> MutexGuard<'_, ConnectionState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A connection that has failed is heard of as `Closed`.
    pub fn send(&self, order: &ToAgent, bytes: &[u8]) {
        if let Some(stdin) = self.state().ssh.as_mut().and_then(|ssh| ssh.stdin.as_mut()) {
            let _ = wire::send(stdin, order, bytes);
        }
    }

    /// The host ends whatever it does for us, as it would if we were killed.
    pub fn hang_up(&self) {
        let state = &mut *self.state();
        state.is_hung_up = true;
        if let Some(ssh) = &mut state.ssh {
            ssh.stdin = None;
            if !state.has_begun {
                let _ = ssh.kill();
            }
        }
    }
}

pub struct Hosts {
    pub names: Vec<String>,
    pub lines: Vec<HostLine>,
    heard: Receiver<(usize, Heard)>,
    tell: SyncSender<(usize, Heard)>,
    tool: &'static str,
    call: Call,
}

impl Hosts {
    pub const CHUNK: usize = CHUNK;

    /// Starts `tool` on all of the hosts at once.
    pub fn call(names: Vec<String>, tool: &'static str, call: Call) -> Result<Self> {
        // A caller that is slow to take a job's output slows the job, as a pipe would.
        let (tell, heard) = mpsc::sync_channel(16);
        let mut hosts =
            Self { lines: vec![HostLine::default(); names.len()], names, heard, tell, tool, call };
        (0..hosts.names.len()).try_for_each(|host| hosts.call_again(host))?;
        Ok(hosts)
    }

    /// For a host whose connection has closed.
    pub fn call_again(&mut self, host: usize) -> Result<()> {
        self.lines[host] = HostLine::default();
        let (line, name) = (self.lines[host].clone(), self.names[host].clone());
        let (tell, tool, call) = (self.tell.clone(), self.tool, self.call.clone());
        let work = move || {
            let hear = |heard: Heard| _ = tell.send((host, heard));
            let trouble = connect(&name, tool, &call, &line, &hear).err();
            hear(Heard::Closed(trouble.map(|error| format!("{error:#}"))));
        };
        signal::with_all_blocked(|| std::thread::Builder::new().spawn(work))?;
        Ok(())
    }

    /// The next thing that any host has to say, or `None` at the deadline.
    pub fn hear(&self, until: Deadline) -> Option<(usize, Heard)> {
        match until.left() {
            Some(left) => self.heard.recv_timeout(left).ok(),
            None => self.heard.recv().ok(),
        }
    }

    /// Whether all that `names` stand for has been `found`, although some host has not answered.
    pub fn has_found_all(names: &[Tag], found: &[Found]) -> bool {
        let is_one_job = |name: &Tag| found.iter().any(|it| it.name == *name && !it.is_tag);
        !names.is_empty() && names.iter().all(is_one_job)
    }
}

impl Drop for Hosts {
    fn drop(&mut self) {
        self.lines.iter().for_each(HostLine::hang_up);
    }
}

/// Nothing has begun on a host until it has greeted us, so until then it can be tried again.
fn connect(
    host: &str,
    tool: &str,
    call: &Call,
    line: &HostLine,
    hear: &dyn Fn(Heard),
) -> Result<()> {
    let (give_up, mut pause) = (Deadline::after(TRIES_FOR), Duration::from_millis(200));
    loop {
        let mut complaints = file::in_memory("gpuutils")?;
        let mut ssh = command(host, tool)?;
        let mut state = line.state();
        ensure!(!state.is_hung_up, "not needed");
        let mut ssh = ssh.stderr(complaints.try_clone()?).spawn().context("cannot run ssh")?;
        let mut answers = BufReader::new(ssh.stdout.take().context("ssh has no output")?);
        state.ssh = Some(ssh);
        drop(state);

        let is_greeted = skip_to_greeting(&mut answers);
        line.state().has_begun = is_greeted;
        if is_greeted {
            line.send(&ToAgent::Begin(Box::new(call.clone())), &[]);
        }
        let has_ended = is_greeted && listen(&mut answers, hear);
        let ssh = line.state().ssh.take();
        drop(answers);
        let status = ssh.map(|mut ssh| ssh.wait()).transpose()?.and_then(|status| status.code());
        if has_ended {
            return Ok(());
        }
        let mut said = Vec::new();
        complaints.rewind().and_then(|()| complaints.read_to_end(&mut said))?;
        let said = String::from_utf8_lossy(&said);
        let is_busy = !is_greeted && TOO_BUSY.iter().any(|words| said.contains(words));
        if !is_busy || give_up.passed() {
            let last = said.lines().map(str::trim).rfind(|line| !line.is_empty());
            return Err(Error::msg(match (status, last) {
                (Some(127), _) => format!("{tool} is not installed there, or not on its PATH"),
                (_, Some(last)) => last.to_owned(),
                (_, None) => "the connection was lost".into(),
            }));
        }
        std::thread::sleep(pause.mul_f64(0.5 + fastrand::f64()));
        pause = (2 * pause).min(Duration::from_secs(3));
    }
}

#[allow(unsafe_code)]
fn command(host: &str, tool: &str) -> Result<Command> {
    // A login that is not interactive often lacks the folder that pip installs into. With a shared
    // home our own folder is there too. The login shell need not be sh, so it gets the plainest words.
    let folder = std::env::current_exe()?.parent().map(|it| it.display().to_string());
    let is_plain = |it: &String| it.chars().all(|c| c.is_alphanumeric() || "/._-+@".contains(c));
    let folder = folder.filter(is_plain).map(|folder| format!("PATH={folder}:$PATH "));
    let mut ssh = Command::new("ssh");
    ssh.args(OPTIONS).args(["--", host]);
    ssh.arg(format!("exec sh -c '{}exec {tool} {FLAG}'", folder.unwrap_or_default()));
    // Ctrl-C is ours to pass on, and must not end the connection.
    ssh.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0);
    // SAFETY: setting the mask takes no lock and allocates nothing.
    unsafe { ssh.pre_exec(|| Ok(SigSet::empty().thread_set_mask()?)) };
    Ok(ssh)
}

fn skip_to_greeting(answers: &mut BufReader<ChildStdout>) -> bool {
    let mut line = Vec::new();
    while line != GREETING {
        line.clear();
        if !matches!(answers.take(CHUNK as u64).read_until(b'\n', &mut line), Ok(1..)) {
            return false;
        }
    }
    true
}

/// Returns whether the tool was heard to end.
fn listen(answers: &mut BufReader<ChildStdout>, hear: &dyn Fn(Heard)) -> bool {
    let (mut notes, mut has_ended) = (Vec::new(), false);
    while let Some((answer, bytes)) = wire::receive(answers) {
        match answer {
            ToCaller::Stdout => hear(Heard::Stdout(bytes)),
            ToCaller::Stderr => hear(Heard::Stderr(bytes)),
            ToCaller::TookStdin => hear(Heard::TookStdin),
            ToCaller::Ended(ending) => {
                has_ended = true;
                hear(Heard::Ended(ending));
            }
            ToCaller::Notes => {
                notes.extend(bytes);
                while let Some(end) = notes.iter().position(|byte| *byte == b'\n') {
                    let line: Vec<u8> = notes.drain(..=end).collect();
                    serde_json::from_slice(&line).into_iter().for_each(|it| hear(Heard::Note(it)));
                }
            }
        }
    }
    has_ended
}
