//! The probe process. It loads the driver once, answers its clients one question at a time, and
//! ends when the last of them has gone.

use super::cache::CacheFile;
use super::protocol::{Answer, Culprit, ProbeProgress, ProbeStep, Question, send};
use super::settings::ProbeSettings;
use crate::model::BootTime;
use crate::sys::wait::{Deadline, readable};
use crate::sys::{Uid, clock, detach, rlimit, socket};
use crate::vendor::{Driver, Reading};
use anyhow::{Result, anyhow};
use nix::unistd::alarm;
use std::collections::BTreeMap;
use std::ffi::CStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

pub const PROCESS_NAME: &CStr = c"gpu-probe";
/// A client that is stopped must not hold up the others for longer than this.
const CLIENT_TIME: Duration = Duration::from_secs(1);
/// How long the process stays without a client when it has been asked to.
const STAY: Duration = Duration::from_secs(2);
/// How long after its time limit a step ends the process, if no client has by then.
pub(super) const OVERTIME: Duration = Duration::from_secs(5);

struct Server<'a> {
    settings: &'a ProbeSettings,
    progress_file: &'a File,
    progress: ProbeProgress,
    /// The latest reading of each GPU, and when it began.
    latest: BTreeMap<u32, (BootTime, Reading)>,
    has_failed: bool,
    stays_until: Deadline,
}

/// Serves `first`, and with a `name` also whoever of the same user connects to that. Without one,
/// it ends with its parent.
pub(super) fn serve(
    settings: &ProbeSettings,
    first: UnixStream,
    name: Option<OwnedFd>,
    progress_file: &File,
) -> io::Result<()> {
    let progress = ProbeProgress { clients: 1, ..ProbeProgress::default() };
    let mut server = Server {
        settings,
        progress_file,
        progress,
        latest: BTreeMap::new(),
        has_failed: false,
        stays_until: Deadline::after(Duration::ZERO),
    };
    if name.is_none() {
        detach::die_with_parent();
    }
    detach::obey_alarms();
    server.begin(ProbeStep::Driver);
    // Clients find the progress file as our stdin, so it must be there before they can connect.
    nix::unistd::dup2_stdin(progress_file)?;
    let mut listener = name.map(socket::listen).transpose()?;
    let mut driver = settings.vendor.start_driver();
    // Not sooner, since the library's path may be relative.
    detach::leave_working_folder();
    server.begin(ProbeStep::Idle);

    let mut clients = vec![first];
    while !clients.is_empty() || (listener.is_some() && !server.stays_until.passed()) {
        let until = if clients.is_empty() { server.stays_until } else { Deadline::Never };
        let mut fds: Vec<_> = clients.iter().map(AsFd::as_fd).collect();
        fds.extend(listener.as_ref().map(AsFd::as_fd));
        let mut ready = readable(&fds, until).into_iter();
        clients.retain(|client| {
            ready.next() != Some(true) || server.reply(client, &mut driver).is_ok()
        });
        // After a failure the driver may be back or reloaded, which only a new process would find.
        let has_failed = server.has_failed || driver.is_err();
        if let Some(open) = listener.as_ref().filter(|_| has_failed || ready.next() == Some(true)) {
            if has_failed {
                socket::stop_listening(open);
            }
            let room = rlimit::files_to_spare().saturating_sub(clients.len());
            let newcomers = accept(open, room);
            // Whoever is turned away starts another probe, under limits of their own.
            if has_failed || newcomers.len() == room {
                listener = None;
            }
            clients.extend(newcomers);
        }
        if clients.len() != server.progress.clients {
            server.progress.clients = clients.len();
            server.progress.write(progress_file);
        }
    }
    // The kernel lets go of the driver as the process ends, and sooner than the library would.
    std::mem::forget(driver);
    Ok(())
}

fn accept(listener: &UnixListener, most: usize) -> Vec<UnixStream> {
    let waiting = listener.incoming().map_while(Result::ok);
    let is_welcome = |client: &UnixStream| {
        socket::peer(client).is_ok_and(|(_, user)| user == Uid::effective())
            && client.set_read_timeout(Some(CLIENT_TIME)).is_ok()
            && client.set_write_timeout(Some(CLIENT_TIME)).is_ok()
    };
    waiting.filter(is_welcome).take(most).collect()
}

impl Server<'_> {
    /// An error means that the client has gone, or is to be dropped.
    fn reply(
        &mut self,
        client: &UnixStream,
        driver: &mut Result<Box<dyn Driver>>,
    ) -> io::Result<()> {
        // A client waits for its answer before it asks again, so there is nothing after this line.
        let mut line = String::new();
        if BufReader::new(client).read_line(&mut line)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let (question, skip): (Question, Vec<u32>) = serde_json::from_str(&line)?;
        if matches!(question, Question::Stay) {
            self.stays_until = Deadline::after(STAY);
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        let answer = match driver {
            Ok(driver) => self.answer(driver.as_mut(), question, &skip),
            Err(error) => Err(anyhow!("{error:#}")),
        };
        self.has_failed |= answer.is_err();
        self.begin(ProbeStep::Idle);
        send(client, &answer.unwrap_or_else(|error| Answer::Failed(format!("{error:#}"))))
    }

    fn answer(
        &mut self,
        driver: &mut dyn Driver,
        question: Question,
        skip: &[u32],
    ) -> Result<Answer> {
        let since = match &question {
            Question::AllGpus(since) => *since,
            Question::Gpus(wanted) => {
                wanted.iter().map(|(_, since)| *since).max().unwrap_or_default()
            }
            Question::Recheck(_) => clock::since_boot(),
            Question::Links(_) | Question::Stay => BootTime::default(),
        };
        self.begin(ProbeStep::Driver);
        let info = driver.info(since)?;
        let wanted = match &question {
            Question::Links(gpus) => return Ok(Answer::Links(driver.links(gpus))),
            Question::Gpus(wanted) => wanted.clone(),
            Question::Recheck(Culprit::Gpu(gpu)) => vec![(*gpu, since)],
            Question::Recheck(Culprit::Driver) => Vec::new(),
            _ => (0..info.gpus).map(|gpu| (gpu, since)).collect(),
        };
        let mut readings = Vec::new();
        for (gpu, since) in wanted {
            if gpu >= info.gpus || skip.contains(&gpu) {
                continue;
            }
            if self.latest.get(&gpu).is_none_or(|(began, _)| *began < since) {
                self.begin(ProbeStep::Gpu(gpu));
                let began = driver.reading_time();
                let earlier = self.latest.get(&gpu).map(|(_, reading)| reading);
                let mut reading = driver.read(gpu, earlier.or(self.settings.cached.get(&gpu)));
                self.settings.rules.apply(&mut reading, &info);
                self.latest.insert(gpu, (began, reading));
            }
            readings.push(self.latest[&gpu].1.clone());
        }
        if let Question::Recheck(culprit) = question {
            CacheFile::new(self.settings).set_stuck(culprit, None);
        }
        Ok(Answer::Gpus(info, readings))
    }

    fn begin(&mut self, step: ProbeStep) {
        (self.progress.step, self.progress.since) = (step, clock::since_boot());
        self.progress.write(self.progress_file);
        // Our clients may all leave while we hang, and then nobody else would end us.
        if step == ProbeStep::Idle {
            alarm::cancel();
        } else {
            alarm::set((self.settings.timeout + OVERTIME).as_secs().min(u32::MAX.into()) as u32);
        }
    }
}
