//! What the tools read the GPUs with. It finds a probe process, and replaces one that fails.

use super::cache::CacheFile;
use super::connection::{Connection, Trouble};
use super::protocol::{Answer, Culprit, Question, Wanted};
use super::recheck::Recheck;
use super::server::PROCESS_NAME;
use super::settings::ProbeSettings;
use crate::config::Config;
use crate::model::{DriverInfo, Index, Inventory, Links, show_duration};
use crate::sys::process::{self, ProcessId};
use crate::sys::wait::{Deadline, is_readable};
use crate::sys::{Pid, clock};
use crate::vendor::{self, Reading, Vendor, declared};
use anyhow::{Error, Result, anyhow, ensure};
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
    cache: Option<CacheFile>,
    rechecks: BTreeMap<Culprit, Recheck>,
    /// How long the reading of one GPU may take.
    limit_for_a_gpu: Duration,
}

impl Probe {
    pub(crate) fn new(config: &Config) -> Self {
        Self {
            declared: config.declare.map(declared::inventory),
            settings: ProbeSettings::of(config),
            shared_as: None,
            connection: None,
            abandoned: None,
            cache: None,
            rechecks: BTreeMap::new(),
            limit_for_a_gpu: config.probe_timeout,
        }
    }

    pub fn vendor(&self) -> &Vendor {
        &self.settings.vendor
    }

    /// Whether use of the devices can be seen at all.
    pub fn is_real(&self) -> bool {
        self.declared.is_none()
    }

    /// Whether a process is a probe. One may outlive the client that started it, and is no part of
    /// any job, wherever it stands in the process tree.
    pub fn is_probe(pid: Pid) -> bool {
        process::is_detached_as(pid, PROCESS_NAME.to_bytes())
    }

    /// From now on, uses the same probe process as this user's other jobs.
    pub fn share(&mut self) {
        if self.is_real() {
            self.shared_as = Some(self.name_of_view());
        }
    }

    /// Shares, and has the driver start while we do other work. Trouble shows at the first reading.
    pub(crate) fn start_early(&mut self) {
        self.share();
        self.cache().reload();
        if self.cache().known.culprits().is_empty() {
            self.connection = self.connect().ok();
        }
    }

    /// The process that we are using.
    pub fn pid(&self) -> Option<Pid> {
        self.connection.as_ref().map(|connection| connection.process.pid)
    }

    fn name_of_view(&mut self) -> String {
        format!("gpuutils.probe.{}", self.cache().view)
    }

    /// From now on, goes round a GPU that takes a twelfth of the time limit, which is five seconds by
    /// default. For a request that is waiting anyway, a mistake costs only the time until the recheck.
    pub(crate) fn grow_impatient(&mut self) {
        let limit = self.settings.timeout;
        self.limit_for_a_gpu = (limit / 12).max(RECHECK_TIME).min(limit);
    }

    /// How many GPUs the system lists, or 0 if it does not say. This leaves the driver alone.
    pub(crate) fn gpus_in_system(&self) -> usize {
        let folder = self.vendor().folder_of_gpus().and_then(|folder| folder.read_dir().ok());
        folder.map_or(0, Iterator::count)
    }

    /// Reads every device, going round any that hangs or crashes the probe.
    pub fn read(&mut self, deadline: Deadline) -> Result<Inventory> {
        if let Some(declared) = &self.declared {
            return Ok(declared.clone());
        }
        let (driver, readings) = self.read_gpus(None, deadline, &mut || ())?;
        self.store_cache();
        Ok(vendor::inventory(&driver, &readings))
    }

    /// Starts the driver and says which devices there are, but not what is running on them. It
    /// reads no GPU if the cache describes them all.
    pub fn list(&mut self, deadline: Deadline) -> Result<Inventory> {
        if self.is_real() {
            self.read_gpus(Some(&[]), deadline, &mut || ())?;
            self.store_cache();
        }
        Ok(self.remembered())
    }

    /// The devices as the cache describes them, with nothing running. It asks the driver nothing.
    pub fn remembered(&mut self) -> Inventory {
        self.remembered_but(|_, _| None)
    }

    /// The same, but `better` may give a reading of a GPU in place of the cached one.
    pub(crate) fn remembered_but<'a>(
        &mut self,
        better: impl Fn(u32, Option<&Reading>) -> Option<&'a Reading>,
    ) -> Inventory {
        if let Some(declared) = &self.declared {
            return declared.clone();
        }
        self.cache().reload();
        self.cache().known.inventory(better)
    }

    /// Reads the GPUs that are `wanted`, or all. It reads all anyway if they turn out not to be the
    /// ones in the cache, as after a driver was reloaded. `if_slow` is called before any wait of
    /// more than a moment.
    pub(crate) fn read_gpus(
        &mut self,
        wanted: Option<&[Wanted]>,
        deadline: Deadline,
        if_slow: &mut dyn FnMut(),
    ) -> Result<(DriverInfo, Vec<Reading>)> {
        let patience = if wanted.is_none() { RECHECK_TIME } else { Duration::ZERO };
        self.recheck(patience, deadline)?;
        let question = match wanted {
            Some(wanted) => Question::Gpus(wanted.to_vec()),
            None => Question::AllGpus(clock::since_boot()),
        };
        let (driver, readings) = self.put(&question, deadline, if_slow)?.gpus()?;
        if wanted.is_some() && !self.cache().known.describes(&driver, &readings) {
            return self.read_gpus(None, deadline, if_slow);
        }
        self.cache().change(|known| known.update(&driver, &readings));
        Ok((driver, self.cache().known.with_stuck_gpus(readings)))
    }

    /// Starts a reading of these devices' GPUs. [`Probe::answer`] finishes it.
    pub fn ask_about(&mut self, devices: impl IntoIterator<Item = Index>) -> Result<()> {
        let now = clock::since_boot();
        self.recheck(Duration::ZERO, Deadline::after(Duration::ZERO))?;
        // A process that has ended since its last answer has closed the connection.
        self.connection.take_if(|connection| connection.is_closed());
        let wanted = devices.into_iter().map(|index| (index.gpu, now));
        self.send(&Question::Gpus(wanted.collect()))
    }

    /// Readable once the reading that was asked for is there.
    pub fn pending(&self) -> Option<BorrowedFd<'_>> {
        self.connection.as_ref().filter(|connection| connection.is_awaiting()).map(Connection::fd)
    }

    pub fn answer(&mut self, deadline: Deadline) -> Result<Inventory> {
        ensure!(self.pending().is_some(), "no reading was asked for");
        let answer = self.receive(deadline).map_err(|trouble| self.explain(&trouble))?;
        let (driver, readings) = answer.gpus()?;
        Ok(vendor::inventory(&driver, &self.cache().known.with_stuck_gpus(readings)))
    }

    /// The topology, if it has been read since the driver was loaded.
    pub(crate) fn known_links(&mut self) -> Option<Links> {
        if self.is_real() { self.cache().known.links.clone() } else { Some(Links::default()) }
    }

    /// Reads the topology. Where it cannot be had there are no links: it only ever breaks ties.
    pub(crate) fn read_links(&mut self, gpus: &Inventory, deadline: Deadline) -> Result<()> {
        let whole = gpus.devices.iter().filter(|device| device.index.mig.is_none());
        let question = Question::Links(whole.map(|device| device.index.gpu).collect());
        let links = match self.put(&question, deadline, &mut || ()) {
            Ok(Answer::Links(links)) => links,
            // One job's hurry must not leave a note that the host has no topology.
            Err(error) if deadline.passed() => return Err(error),
            _ => Links::default(),
        };
        self.cache().change(|known| known.links = Some(links));
        Ok(())
    }

    /// Passes on what we have learnt to those that we share with. A tool that only looks at the
    /// host shares with nobody, and so leaves no file behind unless a GPU has hung.
    pub(crate) fn store_cache(&mut self) {
        if self.shared_as.is_some() {
            self.cache().store();
        }
    }

    /// Asks a shared process to outlast us by a moment, since others are about to need it.
    pub(crate) fn leave_for_others(&mut self) {
        if let Some(connection) = self.connection.take() {
            connection.leave_running();
        }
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

    /// Asks until there is an answer, with a new process each time that one fails.
    fn put(
        &mut self,
        question: &Question,
        deadline: Deadline,
        if_slow: &mut dyn FnMut(),
    ) -> Result<Answer> {
        let mut restarts = 0;
        let mut crashes = Vec::new();
        loop {
            self.send(question)?;
            let moment = Deadline::after(MOMENT).min(deadline);
            if self.pending().is_some_and(|answer| !is_readable(answer, moment)) {
                if_slow();
            }
            match self.receive(deadline) {
                Ok(answer) => return Ok(answer),
                // The process may have been killed from outside, so nothing is blamed the first time.
                Err(Trouble::Crashed(culprit)) if !crashes.contains(&culprit) => {
                    crashes.push(culprit)
                }
                // The next process goes round that GPU.
                Err(Trouble::Crashed(gpu @ Culprit::Gpu(_))) => {
                    let (driver, _) = self.vendor().driver_name_and_advice();
                    self.blame(gpu, format!("{driver} crashed while reading it"));
                }
                Err(Trouble::Hung(Culprit::Gpu(_))) => {}
                Err(Trouble::Gone) if restarts < MOST_RESTARTS => restarts += 1,
                Err(trouble) => return Err(self.explain(&trouble)),
            }
            // Another client may have ended the process, and noted the GPU that it hung on.
            self.cache().reload();
        }
    }

    fn send(&mut self, question: &Question) -> Result<()> {
        // An answer to an earlier question would be out of date.
        let mut connection = match self.connection.take().filter(|known| !known.is_awaiting()) {
            Some(connection) => connection,
            None => self.connect()?,
        };
        connection.ask(question, self.cache().known.stuck.keys().copied().collect());
        self.connection = Some(connection);
        Ok(())
    }

    fn connect(&mut self) -> Result<Connection> {
        self.settings.cached = self.cache().known.gpus.clone();
        process::reap_ended();
        if let Some(name) = &self.shared_as {
            for number in 0..NAMES {
                if let Ok(connection) =
                    Connection::shared(&self.settings, &format!("{name}.{number}"))
                    && Some(connection.process) != self.abandoned
                {
                    return Ok(connection);
                }
            }
        }
        Connection::start(&self.settings, None)
    }

    /// Keeps the process only if all has gone well. After a failure, a fresh one also gets a fresh
    /// start with a driver that has since been reloaded.
    fn receive(&mut self, deadline: Deadline) -> Result<Answer, Trouble> {
        let mut connection = self.connection.take().ok_or(Trouble::Gone)?;
        let answer = connection.answer(self.settings.timeout, self.limit_for_a_gpu, deadline);
        match &answer {
            Ok(Answer::Failed(_)) | Err(Trouble::Late) => {}
            Ok(_) => self.connection = Some(connection),
            Err(trouble) => {
                if let Trouble::Hung(culprit) = trouble {
                    let (driver, _) = self.vendor().driver_name_and_advice();
                    self.blame(*culprit, format!("hung: {driver} did not answer for it"));
                }
                connection.kill();
                self.abandoned = Some(connection.process);
            }
        }
        answer
    }

    fn blame(&mut self, culprit: Culprit, why: String) {
        self.cache().set_stuck(culprit, Some(why));
        self.rechecks.insert(culprit, Recheck::after_a_pause());
    }

    fn explain(&self, trouble: &Trouble) -> Error {
        let (driver, advice) = self.vendor().driver_name_and_advice();
        let limit = show_duration(self.settings.timeout);
        match trouble {
            Trouble::Late => {
                anyhow!("{driver} gave no answer in the time that was left; allow more")
            }
            Trouble::Hung(_) => {
                anyhow!("{driver} gave no answer in {limit}; {advice}, or raise GPU_PROBE_TIMEOUT")
            }
            Trouble::Crashed(_) | Trouble::Gone => anyhow!("{driver} crashed; {advice}"),
        }
    }

    /// It is made when first needed, since working out the view takes a dozen system calls.
    fn cache(&mut self) -> &mut CacheFile {
        self.cache.get_or_insert_with(|| CacheFile::new(&self.settings))
    }

    /// Tries again whatever has hung, and waits so long for each GPU. It fails if the driver still
    /// hangs as a whole, so that only the first command to find that waits for the time limit.
    fn recheck(&mut self, patience: Duration, deadline: Deadline) -> Result<()> {
        self.cache().reload();
        let culprits = self.cache().known.culprits();
        self.rechecks.retain(|culprit, _| culprits.contains(culprit));
        let gpus_by = Deadline::after(patience).min(deadline);
        for culprit in culprits {
            // A healthy driver can take longer to start than we wait, so that try must outlive us.
            let (name, deadline) = match culprit {
                Culprit::Driver => {
                    (Some(self.name_of_view()), Deadline::after(RECHECK_TIME).min(deadline))
                }
                Culprit::Gpu(_) => (self.shared_as.clone(), gpus_by),
            };
            let at_once = Recheck::Due(Deadline::after(Duration::ZERO));
            let recheck = self.rechecks.entry(culprit).or_insert(at_once);
            if recheck.succeeds(culprit, &self.settings, name.as_deref(), deadline) {
                self.rechecks.remove(&culprit);
                self.cache().set_stuck(culprit, None);
            } else if culprit == Culprit::Driver {
                let hang = self.explain(&Trouble::Hung(culprit));
                return Err(hang.context("still hung"));
            }
        }
        Ok(())
    }
}
