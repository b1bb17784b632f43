//! The probe process. It loads the driver once, answers its clients one question at a time, and
//! ends when the last of them has gone.

use super::cache::NotesFile;
use super::protocol::{Answer, ProbeStep, Progress, Question, Wanted, send};
use super::settings::ProbeSettings;
use crate::model::BootTime;
use crate::sys::wait::{Deadline, readable};
use crate::sys::{Uid, clock, detach, socket};
use crate::vendor::{Driver, DriverInfo, Reading};
use anyhow::Result;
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
    progress: Progress,
    /// The latest reading of each GPU, and when it began.
    latest: BTreeMap<u32, (BootTime, Reading)>,
    has_failed: bool,
    stays_until: Deadline,
}

/// Serves `first`, and with a `name` also whoever of the same user connects to that.
pub(super) fn serve(
    settings: &ProbeSettings,
    first: UnixStream,
    name: Option<OwnedFd>,
    progress_file: &File,
) -> io::Result<()> {
    let progress = Progress { clients: 1, ..Progress::default() };
    let mut server = Server {
        settings,
        progress_file,
        progress,
        latest: BTreeMap::new(),
        has_failed: false,
        stays_until: Deadline::after(Duration::ZERO),
    };
    detach::obey_alarms();
    server.begin(ProbeStep::Driver);
    // Clients find the progress file as our stdin, so it must be there before they can connect.
    nix::unistd::dup2_stdin(progress_file)?;
    let mut listener = name.map(socket::listen).transpose()?;
    let mut backend = settings.vendor.start_driver();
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
            ready.next() != Some(true) || server.reply(client, &mut backend).is_ok()
        });
        clients.extend(listener.iter().flat_map(accept_all));
        // The driver may be back or reloaded, which only a new process would find.
        listener.take_if(|_| server.has_failed || backend.is_err());
        if clients.len() != server.progress.clients {
            server.progress.clients = clients.len();
            server.progress.write(progress_file);
        }
    }
    // The kernel lets go of the driver as the process ends, and sooner than the library would.
    std::mem::forget(backend);
    Ok(())
}

fn accept_all(listener: &UnixListener) -> Vec<UnixStream> {
    let waiting = listener.incoming().map_while(Result::ok);
    let is_welcome = |client: &UnixStream| {
        socket::peer(client).is_ok_and(|(_, user)| user == Uid::effective())
            && client.set_read_timeout(Some(CLIENT_TIME)).is_ok()
            && client.set_write_timeout(Some(CLIENT_TIME)).is_ok()
    };
    waiting.filter(is_welcome).collect()
}

impl Server<'_> {
    /// An error means that the client has gone, or is to be dropped.
    fn reply(
        &mut self,
        client: &UnixStream,
        backend: &mut Result<Box<dyn Driver>>,
    ) -> io::Result<()> {
        // A client waits for its answer before it asks again, so there is nothing after this line.
        let mut line = String::new();
        if BufReader::new(client).read_line(&mut line)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let answer = match (serde_json::from_str(&line)?, backend) {
            (Question::Stay, _) => {
                self.stays_until = Deadline::after(STAY);
                return Err(io::ErrorKind::ConnectionAborted.into());
            }
            (_, Err(error)) => Err(anyhow::anyhow!("{error:#}")),
            (Question::Links(gpus), Ok(backend)) => self
                .driver(backend, BootTime::default())
                .map(|_| Answer::Links(backend.links(&gpus))),
            (Question::Gpus(wanted), Ok(backend)) => self.read_some(backend, wanted),
            (Question::AllGpus { since, skip }, Ok(backend)) => {
                self.read_all(backend, since, &skip)
            }
            (Question::Recheck(gpu, view), Ok(backend)) => self
                .read_some(backend, vec![(gpu, clock::since_boot())])
                .inspect(|_| NotesFile::new(self.settings.state.clone(), view).clear_stuck(gpu)),
        };
        self.has_failed |= answer.is_err();
        self.begin(ProbeStep::Idle);
        send(client, &answer.unwrap_or_else(|error| Answer::Failed(format!("{error:#}"))))
    }

    fn driver(&mut self, backend: &mut Box<dyn Driver>, since: BootTime) -> Result<DriverInfo> {
        self.begin(ProbeStep::Driver);
        backend.info(since)
    }

    fn read_some(&mut self, backend: &mut Box<dyn Driver>, wanted: Vec<Wanted>) -> Result<Answer> {
        let since = wanted.iter().map(|(_, since)| *since).max().unwrap_or_default();
        let driver = self.driver(backend, since)?;
        Ok(self.read(backend, driver, wanted))
    }

    fn read_all(
        &mut self,
        backend: &mut Box<dyn Driver>,
        since: BootTime,
        skip: &[u32],
    ) -> Result<Answer> {
        let driver = self.driver(backend, since)?;
        let gpus = (0..driver.gpus).filter(|gpu| !skip.contains(gpu));
        Ok(self.read(backend, driver, gpus.map(|gpu| (gpu, since)).collect()))
    }

    fn read(
        &mut self,
        backend: &mut Box<dyn Driver>,
        driver: DriverInfo,
        wanted: Vec<Wanted>,
    ) -> Answer {
        let mut readings = Vec::new();
        for (gpu, since) in wanted.into_iter().filter(|(gpu, _)| *gpu < driver.gpus) {
            if self.latest.get(&gpu).is_none_or(|(began, _)| *began < since) {
                self.begin(ProbeStep::Gpu(gpu));
                let began = backend.reading_time();
                let earlier = self.latest.get(&gpu).map(|(_, reading)| reading);
                let mut reading = backend.read(gpu, earlier.or(self.settings.cached.get(&gpu)));
                self.settings.rules.apply(&mut reading, &driver);
                self.latest.insert(gpu, (began, reading));
            }
            readings.extend(self.latest.get(&gpu).map(|(_, reading)| reading.clone()));
        }
        Answer::Gpus(driver, readings)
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
