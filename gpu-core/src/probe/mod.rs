//! Reading the GPUs, and paying for the driver once.
//!
//! A call into the driver can hang where no signal reaches, so only a probe process makes such
//! calls. It holds no lock and none of its client's pipes. Starting the driver is slow, and slower
//! when many start it at once, so the processes of one user that have the same view of the host
//! share a probe. The first to need one binds a socket named after that view and forks the probe;
//! the others connect. The probe ends, and lets go of the driver, when its last client has gone,
//! or two seconds later if that one left a queue behind.
//!
//! Each question names the GPUs to read, and how recently each reading must have begun. The probe
//! answers from a reading that it took for another client if that is recent enough. So when a
//! hundred jobs arrive together, the driver is started once and each GPU is read once.
//!
//! Both sides check that the other is the same user. A probe that is killed or stopped is replaced,
//! and a name that somebody else has taken is passed over. The probe notes which GPU it is reading.
//! If it hangs or crashes there, the client starts another that goes round that GPU, and writes
//! this down for the user's other processes. The GPU is used again once a separate try succeeds.

mod cache;
mod connection;
#[cfg(fuzzing)]
mod fuzzing;
mod protocol;
pub(crate) mod readings;
mod recheck;
mod server;
mod settings;

#[cfg(fuzzing)]
pub use fuzzing::replay_readings;
pub use server::PROCESS_NAME;

use crate::config::Config;
use crate::model::{Index, Inventory, Links, show_duration};
use crate::sys::process::{self, ProcessId};
use crate::sys::wait::{Deadline, is_readable};
use crate::sys::{Pid, clock};
use crate::vendor::{self, DriverInfo, Reading, Vendor, declared};
use anyhow::{Result, anyhow, bail};
use cache::NotesFile;
use connection::{Connection, Trouble};
use protocol::{Answer, Question, Wanted};
use recheck::Recheck;
use settings::ProbeSettings;
use std::collections::BTreeMap;
use std::os::fd::BorrowedFd;
use std::time::Duration;

/// A probe that is stuck in the kernel keeps its name, so there are a few to choose from.
const NAMES: usize = 3;
/// How often one question is put again after its probe was ended from outside.
const MOST_RESTARTS: usize = 20;
/// How long a reading of every GPU waits to see whether one that hung has recovered.
const RECHECK_TIME: Duration = Duration::from_secs(1);

const MOMENT: Duration = Duration::from_millis(10);

pub struct Probe {
    declared: Option<Inventory>,
    settings: ProbeSettings,
    /// The start of the names under which to share. `None` keeps the probe to ourselves.
    shared_as: Option<String>,
    connection: Option<Connection>,
    /// A probe that we have given up on, and that may not have died.
    abandoned: Option<ProcessId>,
    notes: Option<NotesFile>,
    rechecks: BTreeMap<u32, Recheck>,
}

impl Probe {
    pub(crate) fn new(config: &Config) -> Self {
        Self {
            declared: config.declare.map(declared::inventory),
            settings: ProbeSettings::of(config),
            shared_as: None,
            connection: None,
            abandoned: None,
            notes: None,
            rechecks: BTreeMap::new(),
        }
    }

    pub fn vendor(&self) -> &Vendor {
        &self.settings.vendor
    }

    /// From now on, uses the same probe process as this user's other jobs.
    pub fn share(&mut self) {
        if self.is_real() && self.shared_as.is_none() {
            let view = self.notes().view;
            self.shared_as = Some(format!("gpuutils.probe.{view}"));
        }
    }

    /// Reads every device, going round any that hangs or crashes the probe.
    pub fn read(&mut self, deadline: Deadline) -> Result<Inventory> {
        if let Some(declared) = &self.declared {
            return Ok(declared.clone());
        }
        let (driver, readings) = self.read_gpus(None, deadline, &mut || ())?;
        self.store_notes();
        Ok(vendor::inventory(&driver, &readings))
    }

    /// Starts the driver and says which devices there are, but not what is running on them. It
    /// touches no GPU if the notes describe them all.
    pub fn list(&mut self, deadline: Deadline) -> Result<Inventory> {
        if self.is_real() {
            self.read_gpus(Some(&[]), deadline, &mut || ())?;
            self.store_notes();
        }
        Ok(self.remembered())
    }

    /// The devices as the notes describe them, with nothing running. It asks the driver nothing.
    pub fn remembered(&mut self) -> Inventory {
        readings::Readings::default().inventory(self, clock::since_boot(), false)
    }

    /// Reads the GPUs that are `wanted`, or all. It reads all anyway if they turn out not to be the
    /// ones in the notes, as after a driver was reloaded.
    fn read_gpus(
        &mut self,
        wanted: Option<&[Wanted]>,
        deadline: Deadline,
        if_slow: &mut dyn FnMut(),
    ) -> Result<(DriverInfo, Vec<Reading>)> {
        let patience = if wanted.is_none() { RECHECK_TIME } else { Duration::ZERO };
        self.recheck_stuck_gpus(Deadline::after(patience).min(deadline));
        let (driver, readings) =
            self.put(|probe| probe.question(wanted), deadline, if_slow)?.gpus()?;
        let notes = &self.notes().notes;
        if wanted.is_some() && !notes.describe(&driver, &readings) {
            return self.read_gpus(None, deadline, if_slow);
        }
        self.notes().change(|notes| notes.update(&driver, &readings));
        Ok((driver, self.with_stuck_gpus(readings)))
    }

    fn question(&mut self, wanted: Option<&[Wanted]>) -> Question {
        let stuck = &self.notes().notes.stuck;
        match wanted {
            Some(wanted) => Question::Gpus(
                wanted.iter().filter(|(gpu, _)| !stuck.contains_key(gpu)).copied().collect(),
            ),
            None => Question::AllGpus {
                since: clock::since_boot(),
                skip: stuck.keys().copied().collect(),
            },
        }
    }

    fn with_stuck_gpus(&mut self, mut readings: Vec<Reading>) -> Vec<Reading> {
        for (gpu, why) in &self.notes().notes.stuck {
            if readings.iter().all(|reading| reading.gpu != *gpu) {
                readings.push(Reading::of_unreadable(*gpu, why));
            }
        }
        readings
    }

    /// Asks until there is an answer, with a new process each time that one fails.
    /// `if_slow` is called before any wait of more than a moment.
    fn put(
        &mut self,
        question: impl Fn(&mut Self) -> Question,
        deadline: Deadline,
        if_slow: &mut dyn FnMut(),
    ) -> Result<Answer> {
        let mut restarts = 0;
        let mut asked = question(self);
        loop {
            let limit = self.settings.timeout;
            let connection = self.send(&asked)?;
            if !is_readable(connection.fd(), Deadline::after(MOMENT).min(deadline)) {
                if_slow();
            }
            let trouble = match connection.answer(limit, deadline) {
                Ok(answer) => return Ok(self.note_failure(answer)),
                Err(trouble) => trouble,
            };
            let error = self.give_up_on_process(&trouble);
            match trouble {
                Trouble::Hung(Some(_)) | Trouble::Crashed(Some(_)) => asked = question(self),
                Trouble::Gone if restarts < MOST_RESTARTS => restarts += 1,
                _ => return Err(error),
            }
        }
    }

    /// Asks a shared process to outlast us by a moment, since others are about to need it.
    pub(crate) fn leave_for_others(&mut self) {
        if let Some(connection) = self.connection.take() {
            connection.leave_running();
        }
    }

    fn send(&mut self, question: &Question) -> Result<&mut Connection> {
        // An answer to an earlier question would be out of date.
        let connection = match self.connection.take().filter(|known| !known.is_awaiting()) {
            Some(connection) => connection,
            None => self.connect()?,
        };
        let connection = self.connection.insert(connection);
        connection.ask(question);
        Ok(connection)
    }

    fn connect(&mut self) -> Result<Connection> {
        self.settings.cached = self.notes().notes.gpus.clone();
        process::reap_ended();
        let names =
            self.shared_as.iter().flat_map(|name| (0..NAMES).map(move |n| format!("{name}.{n}")));
        for name in names {
            if let Ok(connection) = Connection::shared(&self.settings, &name)
                && Some(connection.process()) != self.abandoned
            {
                return Ok(connection);
            }
        }
        Connection::private(&self.settings)
    }

    /// A fresh process also gets a fresh start with a driver that has since been reloaded.
    fn note_failure(&mut self, answer: Answer) -> Answer {
        if matches!(answer, Answer::Failed(_)) {
            self.connection = None;
        }
        answer
    }

    /// Notes the GPU that is to blame, if one is, and returns the trouble in words.
    fn give_up_on_process(&mut self, trouble: &Trouble) -> anyhow::Error {
        let (reader, check) = self.settings.vendor.driver_name_and_advice();
        let blamed = match *trouble {
            Trouble::Hung(Some(gpu)) => {
                Some((gpu, format!("hung: {reader} did not answer for it")))
            }
            Trouble::Crashed(Some(gpu)) => {
                Some((gpu, format!("{reader} crashed while reading it")))
            }
            _ => None,
        };
        if let Some((gpu, why)) = blamed {
            self.notes().change(|notes| _ = notes.stuck.insert(gpu, why));
            self.notes().store();
            self.rechecks.insert(gpu, Recheck::after_a_pause());
        }
        if let Some(connection) = self.connection.take()
            && !matches!(trouble, Trouble::Late)
        {
            connection.kill();
            self.abandoned = Some(connection.process());
        }
        match trouble {
            Trouble::Late => {
                anyhow!("{reader} gave no answer in the time that was left; allow more")
            }
            Trouble::Hung(_) => anyhow!(
                "{reader} gave no answer in {}; {check}, or raise GPU_PROBE_TIMEOUT",
                show_duration(self.settings.timeout)
            ),
            Trouble::Crashed(_) | Trouble::Gone => anyhow!("{reader} crashed; {check}"),
        }
    }

    fn notes(&mut self) -> &mut NotesFile {
        self.notes.get_or_insert_with(|| {
            NotesFile::new(self.settings.state.clone(), self.settings.view())
        })
    }

    fn recheck_stuck_gpus(&mut self, deadline: Deadline) {
        self.notes().reload();
        let stuck: Vec<u32> = self.notes().notes.stuck.keys().copied().collect();
        self.rechecks.retain(|gpu, _| stuck.contains(gpu));
        let view = self.notes().view;
        for gpu in stuck {
            let now = || Recheck::Due(Deadline::after(Duration::ZERO));
            let recheck = self.rechecks.entry(gpu).or_insert_with(now);
            if recheck.succeeds(gpu, view, &self.settings, self.shared_as.as_deref(), deadline) {
                self.rechecks.remove(&gpu);
                self.notes().clear_stuck(gpu);
            }
        }
    }

    /// Starts a reading of every GPU without waiting for it. [`Probe::answer`] finishes it.
    pub fn ask(&mut self) -> Result<()> {
        self.ask_now(None)
    }

    /// Like [`Probe::ask`], but for only the GPUs of these devices.
    pub fn ask_about(&mut self, devices: impl IntoIterator<Item = Index>) -> Result<()> {
        let now = clock::since_boot();
        self.ask_now(Some(&devices.into_iter().map(|index| (index.gpu, now)).collect::<Vec<_>>()))
    }

    fn ask_now(&mut self, wanted: Option<&[Wanted]>) -> Result<()> {
        self.recheck_stuck_gpus(Deadline::after(Duration::ZERO));
        // A process that has ended since its last answer has closed the connection.
        self.connection.take_if(|connection| connection.is_closed());
        let question = self.question(wanted);
        self.send(&question).map(drop)
    }

    /// Readable once the reading that was asked for is there.
    pub fn pending(&self) -> Option<BorrowedFd<'_>> {
        self.connection.as_ref().filter(|connection| connection.is_awaiting()).map(Connection::fd)
    }

    pub fn answer(&mut self, deadline: Deadline) -> Result<Inventory> {
        let Some(connection) = self.connection.as_mut().filter(|known| known.is_awaiting()) else {
            bail!("no reading was asked for")
        };
        match connection.answer(self.settings.timeout, deadline) {
            Ok(answer) => {
                let (driver, readings) = self.note_failure(answer).gpus()?;
                Ok(vendor::inventory(&driver, &self.with_stuck_gpus(readings)))
            }
            Err(trouble) => Err(self.give_up_on_process(&trouble)),
        }
    }

    /// The topology, if it has been read since the driver was loaded.
    pub(crate) fn known_links(&mut self) -> Option<Links> {
        if self.is_real() { self.notes().notes.links.clone() } else { Some(Links::default()) }
    }

    /// Reads the topology. Where it cannot be had there are no links: it only ever breaks ties.
    pub(crate) fn read_links(&mut self, gpus: &Inventory, deadline: Deadline) -> Result<()> {
        let whole = gpus.devices.iter().filter(|device| device.index.mig.is_none());
        let question = Question::Links(whole.map(|device| device.index.gpu).collect());
        let links = match self.put(|_| question.clone(), deadline, &mut || ()) {
            Ok(Answer::Links(links)) => links,
            // One job's hurry must not leave a note that the host has no topology.
            Err(error) if deadline.passed() => return Err(error),
            _ => Links::default(),
        };
        self.notes().change(|notes| notes.links = Some(links));
        Ok(())
    }

    /// Passes on what we have learnt to those that we share with. A tool that only looks at the
    /// host shares with nobody, and so leaves no file behind unless a GPU has hung.
    pub(crate) fn store_notes(&mut self) {
        if self.shared_as.is_some() {
            self.notes().store();
        }
    }

    /// Whether use of the devices can be seen at all.
    pub fn is_real(&self) -> bool {
        self.declared.is_none()
    }

    pub fn pid(&self) -> Option<Pid> {
        self.connection.as_ref().map(|connection| connection.process().pid)
    }

    /// Whether a process is a probe. One may outlive the client that started it, and is no part of
    /// any job, wherever it stands in the process tree.
    pub fn is_probe(pid: Pid) -> bool {
        process::is_detached_as(pid, PROCESS_NAME.to_bytes())
    }

    /// Does as [`Probe::stop`] does, but runs `work` while the process is ending.
    pub fn stop_during<T>(&mut self, work: impl FnOnce() -> T) -> T {
        self.connection.iter().for_each(Connection::hang_up);
        let result = work();
        self.stop();
        result
    }

    /// Lets go of the probe process, and so of the driver. The next reading finds or starts another.
    pub fn stop(&mut self) {
        self.connection = None;
        self.rechecks.clear();
    }
}
