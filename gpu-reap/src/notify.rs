//! Telling people: their terminals, syslog, mail and a command. No failure here stops the reaper.

use anyhow::{Context, Error, Result, ensure};
use gpu_core::sys::text::{join, printable};
use gpu_core::sys::{Pid, Uid, command, host_name, user};
use jiff::Timestamp;
use serde_json::Value;
use std::collections::BTreeSet;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::str::FromStr;
use std::time::Duration;

const HELPER_TIME: Duration = Duration::from_secs(10);
const SYSLOG_TIME: Duration = Duration::from_secs(1);
const HELPER_OUTPUT: usize = 1 << 20;
/// syslog's facility `daemon` and level `warning`.
const PRIORITY: u8 = 3 * 8 + 4;

/// A mailbox, and nothing that sendmail could take for an option, a file or a program.
#[derive(Clone, Debug, PartialEq)]
pub struct Address(String);

impl FromStr for Address {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        let plain = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "._+-'".contains(c))
        };
        ensure!(
            text.len() <= 254 && text.splitn(2, '@').all(plain),
            "not a mail address; give one such as admin@example.org"
        );
        Ok(Self(text.into()))
    }
}

impl Address {
    pub fn in_gecos(gecos: &str) -> Option<Self> {
        let words = gecos.split(|c: char| c.is_whitespace() || ",;<>()\"".contains(c));
        words.filter(|word| word.contains('@')).find_map(|word| word.parse().ok())
    }
}

pub struct Notice {
    /// This is `kill`, `release`, `idle` or `died`.
    pub event: &'static str,
    /// This goes in a mail header, so it holds nothing that a user wrote.
    pub subject: String,
    pub message: String,
    pub owner: Option<Uid>,
    pub mailed: bool,
    /// This is a JSON object, which `--notify-command` gets.
    pub evidence: Value,
}

#[derive(Clone, Copy)]
pub enum Way {
    Syslog,
    Mail,
    Command,
}

impl Way {
    pub const ALL: [Self; 3] = [Self::Syslog, Self::Mail, Self::Command];

    pub fn name(self) -> &'static str {
        match self {
            Self::Syslog => "syslog",
            Self::Mail => "mail",
            Self::Command => "--notify-command",
        }
    }

    pub fn failure(self, why: impl Display) -> String {
        format!("no notice went out by {}: {why}", self.name())
    }
}

/// A notice that is ready to go out in one way, with nothing left to look up.
pub enum Outgoing {
    Syslog { socket: PathBuf, line: String },
    Mail { sendmail: PathBuf, recipients: Vec<String>, letter: String },
    Command { line: String, json: String },
}

impl Outgoing {
    /// Sends the notice, which may take as long as a helper is given to run.
    pub fn deliver(self) -> Result<()> {
        match self {
            Self::Syslog { socket, line } => {
                log(&socket, &line).with_context(|| socket.display().to_string())
            }
            Self::Mail { sendmail, recipients, letter } => {
                run(Command::new(&sendmail).args(["-oi", "--"]).args(recipients), &letter)
                    .with_context(|| sendmail.display().to_string())
            }
            Self::Command { line, json } => run(&mut command::shell(&line), &json),
        }
    }
}

#[derive(Clone)]
pub struct Notifier {
    pub admins: Vec<Address>,
    pub command: Option<String>,
    pub sendmail: PathBuf,
    pub syslog: PathBuf,
    pub terminals: PathBuf,
}

impl Notifier {
    /// Returns nothing if the notice is not to go out that way.
    pub fn prepare(&self, way: Way, notice: &Notice) -> Option<Outgoing> {
        match way {
            Way::Syslog => {
                let message = printable(&notice.message);
                let line = format!("<{PRIORITY}>gpu-reap[{}]: {message}", Pid::this());
                Some(Outgoing::Syslog { socket: self.syslog.clone(), line })
            }
            Way::Mail if notice.mailed => self.mail(notice),
            Way::Mail => None,
            Way::Command => {
                Some(Outgoing::Command { line: self.command.clone()?, json: json_line(notice) })
            }
        }
    }

    /// Sends a watcher's last notice ahead of any queue, and returns what went wrong.
    pub fn watcher_died(&self, cause: &str) -> Vec<String> {
        let notice = Notice {
            event: "died",
            subject: "the watcher has stopped".into(),
            message: format!(
                "the watcher has stopped, so use without a reservation goes unseen: {cause}"
            ),
            owner: None,
            mailed: true,
            evidence: serde_json::json!({ "reason": cause }),
        };
        let mut failures = Vec::new();
        for way in Way::ALL {
            if let Some(Err(error)) = self.prepare(way, &notice).map(Outgoing::deliver) {
                failures.push(way.failure(format_args!("{error:#}")));
            }
        }
        failures
    }

    /// Writes on each of the user's terminals that will take it at once.
    pub fn warn_user(&self, owner: Uid, message: &str) {
        let text = format!("\r\ngpu-reap: {}\r\n", printable(message));
        for entry in self.terminals.read_dir().into_iter().flatten().flatten() {
            let path = entry.path();
            let theirs = path
                .metadata()
                .is_ok_and(|found| found.file_type().is_char_device() && found.uid() == owner.0);
            if theirs
                && !path.ends_with("ptmx")
                && let Ok(mut terminal) = File::options()
                    .write(true)
                    .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
                    .open(path)
                && terminal.is_terminal()
            {
                let _ = terminal.write_all(text.as_bytes());
            }
        }
    }

    fn mail(&self, notice: &Notice) -> Option<Outgoing> {
        let account = notice.owner.and_then(user::account);
        let owner = account.and_then(|account| Address::in_gecos(&account.gecos.to_string_lossy()));
        let mut recipients: Vec<String> =
            self.admins.iter().chain(&owner).map(|address| address.0.clone()).collect();
        let mut seen = BTreeSet::new();
        recipients.retain(|address| seen.insert(address.clone()));
        if recipients.is_empty() {
            return None;
        }
        let letter = format!(
            "To: {}\nSubject: gpu-reap on {}: {}\nAuto-Submitted: auto-generated\nMIME-Version: 1.0\n\
             Content-Type: text/plain; charset=utf-8\nContent-Transfer-Encoding: 8bit\n\n{}\n",
            join(&recipients, ", "),
            printable(&host_name()),
            notice.subject,
            printable(&notice.message),
        );
        Some(Outgoing::Mail { sendmail: self.sendmail.clone(), recipients, letter })
    }
}

fn json_line(notice: &Notice) -> String {
    let mut json = notice.evidence.clone();
    json["event"] = notice.event.into();
    json["host"] = host_name().into();
    json["time"] = format!("{:.0}", Timestamp::now()).into();
    json["message"] = notice.message.as_str().into();
    format!("{json}\n")
}

fn log(path: &Path, line: &str) -> io::Result<()> {
    let socket = UnixDatagram::unbound()?;
    socket.set_write_timeout(Some(SYSLOG_TIME))?;
    match socket.send_to(line.as_bytes(), path) {
        // syslog-ng may listen on a stream, where a NUL ends each message as it does for syslog(3).
        Err(error) if error.raw_os_error() == Some(libc::EPROTOTYPE) => {
            let mut stream = UnixStream::connect(path)?;
            stream.set_write_timeout(Some(SYSLOG_TIME))?;
            stream.write_all(format!("{line}\0").as_bytes())
        }
        sent => sent.map(drop),
    }
}

fn run(helper: &mut Command, input: &str) -> Result<()> {
    let finished = command::run(helper, input.as_bytes(), HELPER_TIME, HELPER_OUTPUT)?;
    ensure!(finished.status.success(), finished.complaint());
    Ok(())
}
