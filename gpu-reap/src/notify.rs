//! Telling people: their terminals, syslog, mail and a command. No failure here stops the reaper.

use anyhow::{Context, Error, Result, ensure};
use gpu_core::cli;
use gpu_core::sys::text::{join, printable};
use gpu_core::sys::{Pid, Uid, command, host_name, user};
use jiff::Timestamp;
use serde_json::Value;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::process::Command;
use std::str::FromStr;
use std::time::Duration;

const HELPER_TIME: Duration = Duration::from_secs(10);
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
    /// `kill`, `release` or `died`.
    pub event: &'static str,
    /// For a mail header, so it holds nothing that a user wrote.
    pub subject: String,
    pub message: String,
    pub owner: Option<Uid>,
    pub mailed: bool,
    /// A JSON object.
    pub evidence: Value,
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
    pub fn send(&self, notice: &Notice) {
        let ways = [
            ("syslog", self.log(&notice.message)),
            ("mail", self.mail(notice)),
            ("--notify-command", self.run_command(notice)),
        ];
        for (way, sent) in ways {
            if let Err(error) = sent {
                cli::warn(format_args!("no notice went out by {way}: {error:#}"));
            }
        }
    }

    pub fn watcher_died(&self, cause: &str) {
        self.send(&Notice {
            event: "died",
            subject: "the watcher has stopped".into(),
            message: format!("the watcher has stopped, and reservations are not enforced: {cause}"),
            owner: None,
            mailed: true,
            evidence: serde_json::json!({ "reason": cause }),
        });
    }

    /// Writes on each of the user's terminals that will take it at once.
    pub fn warn_user(&self, owner: Uid, message: &str) {
        for path in
            self.terminals.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
        {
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
                let _ = terminal
                    .write_all(format!("\r\ngpu-reap: {}\r\n", printable(message)).as_bytes());
            }
        }
    }

    fn log(&self, message: &str) -> Result<()> {
        let send = || -> io::Result<usize> {
            let socket = UnixDatagram::unbound()?;
            socket.set_write_timeout(Some(Duration::from_secs(1)))?;
            socket.send_to(
                format!("<{PRIORITY}>gpu-reap[{}]: {}", Pid::this(), printable(message)).as_bytes(),
                &self.syslog,
            )
        };
        send().map(drop).with_context(|| self.syslog.display().to_string())
    }

    fn mail(&self, notice: &Notice) -> Result<()> {
        let account = notice.owner.and_then(user::account);
        let owner = account.and_then(|account| Address::in_gecos(&account.gecos.to_string_lossy()));
        let mut recipients: Vec<&str> =
            self.admins.iter().chain(&owner).map(|address| address.0.as_str()).collect();
        let mut seen = BTreeSet::new();
        recipients.retain(|address| seen.insert(*address));
        if recipients.is_empty() || !notice.mailed {
            return Ok(());
        }
        let letter = format!(
            "To: {}\nSubject: gpu-reap on {}: {}\nAuto-Submitted: auto-generated\nMIME-Version: 1.0\n\
             Content-Type: text/plain; charset=utf-8\nContent-Transfer-Encoding: 8bit\n\n{}\n",
            join(&recipients, ", "),
            printable(&host_name()),
            notice.subject,
            printable(&notice.message),
        );
        run(Command::new(&self.sendmail).args(["-oi", "--"]).args(recipients), &letter)
            .with_context(|| self.sendmail.display().to_string())
    }

    fn run_command(&self, notice: &Notice) -> Result<()> {
        let Some(line) = &self.command else { return Ok(()) };
        let mut json = notice.evidence.clone();
        json["event"] = notice.event.into();
        json["host"] = host_name().into();
        json["time"] = format!("{:.0}", Timestamp::now()).into();
        json["message"] = notice.message.as_str().into();
        run(&mut command::shell(line), &format!("{json}\n"))
    }
}

fn run(helper: &mut Command, input: &str) -> Result<()> {
    let finished = command::run(helper, input.as_bytes(), HELPER_TIME, HELPER_OUTPUT)?;
    ensure!(finished.status.success(), finished.complaint());
    Ok(())
}
