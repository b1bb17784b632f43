//! Noticing a job that is on a GPU which it has not claimed, or that has outgrown its share.
//!
//! The watchdog works in two steps. It *looks* at the job's open files, which costs the driver
//! nothing, to learn which GPUs are worth reading (see `leads`). It then *judges* the reading (see
//! `offence`), and works out whether another user suffers (see `harm`).
//!
//! An offence ends the job only if a second reading, a moment later, shows it again. That one
//! follows any claim that was beginning or ending during the first. A reading that fails shows no
//! offence. Of each kind of offence that does not end the job, there is one warning.

mod harm;
mod leads;
mod offence;

use gpu_core::cli;
use gpu_core::model::{Claim, Ending, Index, Inventory};
use gpu_core::site::{Gpus, Site};
use gpu_core::sys::process::ProcessId;
use gpu_core::sys::wait::Deadline;
use harm::Arrivals;
use leads::Leads;
use offence::Offence;
use std::time::Duration;

const CONFIRM_AFTER: Duration = Duration::from_millis(250);
/// By default, this is how often the driver is asked about what open files cannot show.
const READ_EVERY: Duration = Duration::from_secs(10);

/// Which offences end a job.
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
    /// The time between looks, apart from those that go with a sample of peak memory.
    fn look_every(self) -> Option<Duration> {
        match self {
            Self::Lenient => None,
            Self::Protective => Some(Duration::from_secs(2)),
            Self::Strict => Some(Duration::from_secs(1)),
        }
    }
}

pub struct Watchdog {
    strictness: Strictness,
    /// When to look, even if no sample is due.
    pub due: Deadline,
    /// The job is being ended for taking what another user has claimed.
    pub has_harmed: bool,
    share_due: Deadline,
    leads: Leads,
    arrivals: Arrivals,
    /// The job's processes as of the last look.
    job: Vec<ProcessId>,
    warned_of: Vec<Ending>,
    /// The offences that would end the job, as of the last reading, and when each will count.
    suspected: Vec<(Ending, Deadline)>,
}

impl Watchdog {
    pub fn new(site: &Site, strictness: Strictness) -> Self {
        let leads = if strictness == Strictness::Strict {
            Leads::new(Duration::from_secs(30), Duration::ZERO)
        } else {
            Leads::new(Duration::from_secs(600), READ_EVERY)
        };
        Self {
            strictness,
            due: Deadline::after(strictness.look_every().filter(|_| site.probe.is_real())),
            has_harmed: false,
            share_due: Deadline::after(READ_EVERY),
            leads,
            arrivals: Arrivals::default(),
            job: Vec::new(),
            warned_of: Vec::new(),
            suspected: Vec::new(),
        }
    }

    /// Whether each look needs a reading of the claim's own devices.
    pub fn reads_at_each_look(&self, claim: &Claim) -> bool {
        self.strictness == Strictness::Strict && claim.mem_mib().is_some()
    }

    /// Whether this look needs one. By default a share is read only while it has a neighbour.
    pub fn needs_own_devices(&mut self, claim: &Claim, site: &mut Site) -> bool {
        if self.reads_at_each_look(claim) || !self.suspected.is_empty() {
            return true;
        }
        if claim.mem_mib().is_none() || !self.share_due.passed() {
            return false;
        }
        self.share_due = Deadline::after(READ_EVERY);
        site.survey(Gpus::Skip).is_ok_and(|host| harm::has_neighbour(claim, &host))
    }

    /// Puts off the next look by the usual time.
    pub fn rest(&mut self) {
        self.due = Deadline::after(self.strictness.look_every());
    }

    /// Returns the GPUs that should be read, because these processes may have reached them.
    pub fn look(&mut self, job: Vec<ProcessId>, site: &mut Site) -> Vec<Index> {
        self.job = job;
        if self.strictness == Strictness::Lenient && self.warned_of.contains(&Ending::StrayDevice) {
            return Vec::new();
        }
        self.leads.worth_reading(&self.job, &mut site.probe)
    }

    /// Judges a reading, and says what is wrong. Returns a cause if the job has to end.
    pub fn judge(&mut self, gpus: &Inventory, claim: &Claim, site: &mut Site) -> Option<Ending> {
        self.leads.note_reading(gpus);
        let suspected_before = std::mem::take(&mut self.suspected);
        for offence in offence::find(gpus, claim, &self.job, site, &mut self.arrivals) {
            let cause = offence.ending();
            let ends_the_job = match self.strictness {
                Strictness::Lenient => false,
                Strictness::Protective => offence.is_harmful(),
                Strictness::Strict => offence.is_grave(),
            };
            if !ends_the_job {
                self.warn_once(&offence);
                continue;
            }
            // A sample of peak memory may follow the first reading too closely to confirm it.
            let earlier = suspected_before.iter().find(|(suspected, _)| *suspected == cause);
            let counts_at = earlier.map_or(Deadline::after(CONFIRM_AFTER), |(_, at)| *at);
            if counts_at.passed() {
                cli::warn(format_args!("ending the job: it {offence}"));
                self.has_harmed = offence.is_harmful();
                return Some(cause);
            }
            self.suspected.push((cause, counts_at));
            self.leads.read_again(offence.devices());
            self.due = self.due.min(counts_at);
        }
        None
    }

    fn warn_once(&mut self, offence: &Offence) {
        if !self.warned_of.contains(&offence.ending()) {
            self.warned_of.push(offence.ending());
            cli::warn(format_args!("the job {offence}"));
        }
    }
}
