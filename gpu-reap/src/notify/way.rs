//! The ways in which a notice goes out: syslog, mail and a command.

use anyhow::{Context, Error, Result, ensure};
use gpu_core::cli::Notice;
use gpu_core::sys::text::{join, printable};
use gpu_core::sys::{Pid, Uid, command, host_name, user};
use std::collections::BTreeSet;
use std::io::{self, Write};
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
pub struct MailAddress(String);

impl FromStr for MailAddress {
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

impl MailAddress {
    pub fn in_gecos(gecos: &str) -> Option<Self> {
        let words = gecos.split(|c: char| c.is_whitespace() || ",;<>()\"".contains(c));
        words.filter(|word| word.contains('@')).find_map(|word| word.parse().ok())
    }
}

/// A notice that is ready to go out, with nothing left to look up.
#[derive(Clone)]
pub struct Outgoing {
    notice: Notice,
    subject: Option<String>,
    owner: Option<MailAddress>,
}

impl Outgoing {
    /// It is mailed only if it has a subject. That goes in a header, so it must hold nothing that
    /// a user wrote.
    pub fn new(notice: Notice, subject: Option<String>, owner: Option<Uid>) -> Self {
        let account = owner.and_then(user::account);
        let owner = account.and_then(|it| MailAddress::in_gecos(&it.gecos.to_string_lossy()));
        Self { notice, subject, owner }
    }
}

#[derive(Clone)]
pub enum Way {
    Syslog(PathBuf),
    Mail { sendmail: PathBuf, admins: Vec<MailAddress> },
    Command(String),
}

impl Way {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Syslog(_) => "syslog",
            Self::Mail { .. } => "mail",
            Self::Command(_) => "--notify-command",
        }
    }

    /// This may take as long as a helper is given to run. It returns what to say if it fails.
    pub fn send(&self, outgoing: &Outgoing) -> Result<(), String> {
        let sent = match self {
            Self::Syslog(socket) => {
                log(socket, &outgoing.notice.message).context(socket.display().to_string())
            }
            Self::Mail { sendmail, admins } => {
                mail(sendmail, admins, outgoing).context(sendmail.display().to_string())
            }
            Self::Command(line) => outgoing.notice.give_to(line, HELPER_TIME, None),
        };
        sent.map_err(|error| format!("no notice went out by {}: {error:#}", self.name()))
    }
}

fn mail(sendmail: &Path, admins: &[MailAddress], outgoing: &Outgoing) -> Result<()> {
    let mut seen = BTreeSet::new();
    let addresses = admins.iter().chain(&outgoing.owner).map(|address| &address.0);
    let recipients: Vec<&String> = addresses.filter(|address| seen.insert(*address)).collect();
    let Some(subject) = outgoing.subject.as_ref().filter(|_| !recipients.is_empty()) else {
        return Ok(());
    };
    let letter = format!(
        "To: {}\nSubject: gpu-reap on {}: {subject}\nAuto-Submitted: auto-generated\nMIME-Version: 1.0\n\
         Content-Type: text/plain; charset=utf-8\nContent-Transfer-Encoding: 8bit\n\n{}\n",
        join(&recipients, ", "),
        printable(&host_name()),
        printable(&outgoing.notice.message),
    );
    let mut mailer = Command::new(sendmail);
    mailer.args(["-oi", "--"]).args(recipients);
    let finished = command::run(&mut mailer, letter.as_bytes(), HELPER_TIME, HELPER_OUTPUT)?;
    ensure!(finished.status.success(), finished.complaint());
    Ok(())
}

fn log(path: &Path, message: &str) -> io::Result<()> {
    let line = format!("<{PRIORITY}>gpu-reap[{}]: {}", Pid::this(), printable(message));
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
