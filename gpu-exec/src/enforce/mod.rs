//! Reading the GPUs while a job runs, for its peak memory and to see that it keeps to its claim.
//!
//! The watchdog works in two steps. It *looks* at the job's open files, which costs the driver
//! nothing, to learn which GPUs are worth reading (see `open_devices`). It then *judges* the reading
//! (see `violation`), and works out whether another user suffers (see `harm`). The job's own GPUs
//! are also sampled for its peak, ever less often. No reading holds up the supervisor.
//!
//! A violation ends the job only if a second reading, a moment later, shows it again. That one
//! follows any claim that was beginning or ending during the first. A reading that fails shows no
//! violation. Of each kind that does not end the job, there is one warning.

mod harm;
mod open_devices;
mod violation;

pub use harm::Arrivals;

use gpu_core::claim::OwnClaim;
use gpu_core::cli;
use gpu_core::model::{Claim, Device, Ending, Extent, Index, Inventory, Mib, PidTrust};
use gpu_core::site::{Gpus, Site};
use gpu_core::sys::process::ProcessId;
use gpu_core::sys::wait::{Deadline, is_readable};
use open_devices::OpenDevices;
use std::time::Duration;
use violation::Severity;

const CONFIRM_AFTER: Duration = Duration::from_millis(250);
/// By default, this is how often the driver is asked about what open files cannot show.
const READ_EVERY: Duration = Duration::from_secs(10);
const FIRST_SAMPLE: Duration = Duration::from_millis(500);
const SLOWEST_SAMPLE: Duration = Duration::from_secs(60);
/// For any longer pause we let go of the probe. It keeps every GPU of the host open, and so keeps an
/// administrator from resetting one.
const LONGEST_HOLD: Duration = Duration::from_secs(2);

/// Which violations end a job.
#[derive(Clone, Copy, PartialEq)]
pub enum Strictness {
    /// None, as `enforce = false` asks.
    Lenient,
    /// Those that take what another user has claimed.
    Protective,
    /// All, as `--enforce` asks.
    Strict,
}

impl Strictness {
    pub fn warn_if_blind(self, gpus: &Inventory) {
        if self == Self::Strict && gpus.driver.pids == PidTrust::None {
            cli::warn(
                "--enforce can only cap the frameworks here, and will end no job: \
                 the driver's PIDs are not this system's; see `gpu-ls check`",
            );
        }
    }

    /// The time between looks, apart from those that go with a sample.
    fn look_every(self) -> Option<Duration> {
        match self {
            Self::Lenient => None,
            Self::Protective => Some(Duration::from_secs(2)),
            Self::Strict => Some(Duration::from_secs(1)),
        }
    }

    fn ends_job_for(self, severity: Severity) -> bool {
        match self {
            Self::Lenient => false,
            Self::Protective => severity == Severity::Harmful,
            Self::Strict => severity >= Severity::Grave,
        }
    }
}

pub struct Watchdog {
    strictness: Strictness,
    /// The job is being ended for taking what another user has claimed.
    pub has_harmed: bool,
    pub arrivals: Arrivals,
    look_due: Deadline,
    sample_due: Deadline,
    sample_pause: Duration,
    share_due: Deadline,
    open: OpenDevices,
    /// The job's processes as of the last look.
    job: Vec<ProcessId>,
    warned_of: Vec<Ending>,
    /// The violations that would end the job, as of the last reading, and when each will count.
    suspected: Vec<(Ending, Deadline)>,
}

impl Watchdog {
    pub fn new(site: &Site, strictness: Strictness) -> Self {
        let open = if strictness == Strictness::Strict {
            OpenDevices::new(Duration::from_secs(30), Duration::ZERO)
        } else {
            OpenDevices::new(Duration::from_secs(600), READ_EVERY)
        };
        Self {
            strictness,
            has_harmed: false,
            arrivals: Arrivals::new(),
            look_due: Deadline::after(strictness.look_every().filter(|_| site.probe.is_real())),
            sample_due: Deadline::after(site.probe.is_real().then_some(FIRST_SAMPLE)),
            sample_pause: FIRST_SAMPLE,
            share_due: Deadline::after(READ_EVERY),
            open,
            job: Vec::new(),
            warned_of: Vec::new(),
            suspected: Vec::new(),
        }
    }

    /// When to call [`Self::look`].
    pub fn due(&self) -> Deadline {
        self.look_due.min(self.sample_due)
    }

    /// Starts a reading if a sample is due, or if the job may have gone beyond its claim.
    pub fn look(&mut self, job: Vec<ProcessId>, claim: &Claim, site: &mut Site) {
        self.look_due = Deadline::after(self.strictness.look_every());
        let is_sample = self.sample_due.passed();
        let is_first_sample = self.sample_pause == FIRST_SAMPLE;
        if is_sample {
            self.sample_pause = self.sample_pause.mul_f32(1.5).min(SLOWEST_SAMPLE);
            self.sample_due = Deadline::after(self.sample_pause);
        }
        // A probe that hangs is left to hang, or each sample would strand another.
        if site.probe.pending().is_some() {
            return;
        }
        self.job = job;
        let mut others = Vec::new();
        if self.strictness != Strictness::Lenient || !self.warned_of.contains(&Ending::StrayDevice)
        {
            others = self.open.worth_reading(&self.job, &mut site.probe);
        }
        // A job with no GPU open has nothing to sample, unless a container does its work. That
        // takes longer to start, so a short job need not start the driver a second time.
        let is_too_early = is_first_sample && self.open.is_empty();
        if (is_sample && !is_too_early) || !others.is_empty() || self.needs_own_devices(claim, site)
        {
            ask(site, claim, others);
        }
    }

    /// Starts a reading in place of any that is under way, and samples often again.
    pub fn sample_now(&mut self, job: Vec<ProcessId>, claim: &Claim, site: &mut Site) {
        if site.probe.is_real() {
            self.job = job;
            self.sample_pause = FIRST_SAMPLE;
            self.sample_due = Deadline::after(FIRST_SAMPLE);
            ask(site, claim, Vec::new());
        }
    }

    fn reads_at_each_look(&self, claim: &Claim) -> bool {
        self.strictness == Strictness::Strict && claim.mem_mib().is_some()
    }

    /// By default a share is read only while it has a neighbour.
    fn needs_own_devices(&mut self, claim: &Claim, site: &mut Site) -> bool {
        if self.reads_at_each_look(claim) || !self.suspected.is_empty() {
            return true;
        }
        if claim.mem_mib().is_none() || !self.share_due.passed() {
            return false;
        }
        self.share_due = Deadline::after(READ_EVERY);
        site.survey(Gpus::Skip).is_ok_and(|host| harm::has_neighbour(claim, &host))
    }

    /// Returns a reading if one has come, and notes the job's peak. It is empty if the driver could
    /// not be read.
    pub fn take_answer(&mut self, site: &mut Site, own: &mut OwnClaim) -> Option<Inventory> {
        if !is_readable(site.probe.pending()?, Deadline::after(Duration::ZERO)) {
            return None;
        }
        let answer = site.probe.answer(Deadline::after(FIRST_SAMPLE));
        let reads_seldom = self.sample_pause > LONGEST_HOLD && !self.reads_at_each_look(&own.claim);
        if reads_seldom || answer.is_err() {
            site.probe.stop();
        }
        let gpus = answer.unwrap_or_default();
        for device in gpus.devices.iter().filter(|device| own.claim.slot(device).is_some()) {
            let used = self.used_by_job(device, own.claim.extent);
            own.account.peak = own.account.peak.max(used);
        }
        Some(gpus)
    }

    fn used_by_job(&self, device: &Device, extent: Extent) -> Option<Mib> {
        let of_job = device.processes.iter().filter(|found| {
            let is_ours = found.identity.as_ref().is_some_and(|it| self.job.contains(&it.id));
            if found.is_worker() {
                // On a whole device all work is the job's, even that of a container which it started.
                is_ours || extent == Extent::Whole
            } else {
                // A program that is named as a service is a job like any other when a job starts it.
                is_ours && found.is_service()
            }
        });
        of_job.filter_map(|found| found.memory).reduce(|sum, size| sum + size)
    }

    /// Judges a reading, and says what is wrong. Returns an ending if the job has to end.
    pub fn judge(&mut self, gpus: &Inventory, claim: &Claim, site: &mut Site) -> Option<Ending> {
        self.open.note_reading(gpus);
        let suspected_before = std::mem::take(&mut self.suspected);
        for violation in violation::find(gpus, claim, &self.job, site, &mut self.arrivals) {
            let ending = violation.ending;
            if !self.strictness.ends_job_for(violation.severity) {
                if !self.warned_of.contains(&ending) {
                    self.warned_of.push(ending);
                    cli::warn(format_args!("the job {}", violation.words));
                }
                continue;
            }
            // A sample may follow the first reading too closely to confirm it.
            let earlier = suspected_before.iter().find(|(suspected, _)| *suspected == ending);
            let counts_at = earlier.map_or(Deadline::after(CONFIRM_AFTER), |(_, at)| *at);
            if counts_at.passed() {
                cli::warn(format_args!("ending the job: it {}", violation.words));
                self.has_harmed = violation.severity == Severity::Harmful;
                return Some(ending);
            }
            self.suspected.push((ending, counts_at));
            self.open.read_again(violation.devices);
            self.look_due = self.look_due.min(counts_at);
        }
        None
    }
}

/// Only the job's own GPUs and `others` are read, since each one costs the driver time.
fn ask(site: &mut Site, claim: &Claim, others: Vec<Index>) {
    if site.host_wide_hold().is_some() {
        // An open driver would keep the administrator from resetting the other GPUs.
        site.probe.stop();
        return;
    }
    let mut devices = others;
    devices.extend(claim.devices.iter().map(|slot| slot.index));
    devices.sort_unstable();
    devices.dedup_by_key(|index| index.gpu);
    if !devices.is_empty() {
        let _ = site.probe.ask_about(devices);
    }
}
