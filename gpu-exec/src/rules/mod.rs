//! Noticing a job that is on a GPU which it has not claimed, or that has outgrown its share.
//!
//! The watchdog works in two steps. It *looks* at the job's open files, which costs the driver
//! nothing, to learn which GPUs are worth reading (see `leads`). It then *judges* the reading (see
//! `offence`). Ordinarily it looks whenever peak memory is sampled, and warns once of each kind of
//! offence.
//!
//! Under `--enforce` it looks every second, and then reads a share's own GPUs each time too. An
//! offence ends the job only if a second reading, a moment later, shows it again. That one follows
//! any claim that was beginning or ending during the first. A reading that fails shows no offence.

mod leads;
mod offence;

use gpu_core::sys::process::ProcessId;
use gpu_core::sys::wait::Deadline;
use gpu_core::{Cause, Claim, Index, Inventory, Site, cli};
use leads::Leads;
use offence::Offence;
use std::time::Duration;

const LOOK_EVERY: Duration = Duration::from_secs(1);
const CONFIRM_AFTER: Duration = Duration::from_millis(250);

pub struct Watchdog {
    enforces: bool,
    /// When to look, even if no sample is due.
    pub due: Deadline,
    leads: Leads,
    /// The job's processes as of the last look.
    job: Vec<ProcessId>,
    warned_of: Vec<Cause>,
    /// The offences that would end the job, as of the last reading, and when each will count.
    suspected: Vec<(Cause, Deadline)>,
}

impl Watchdog {
    pub fn new(site: &Site, enforces: bool) -> Self {
        Self {
            enforces,
            due: Deadline::after((enforces && site.probe.is_real()).then_some(LOOK_EVERY)),
            leads: Leads::new(enforces),
            job: Vec::new(),
            warned_of: Vec::new(),
            suspected: Vec::new(),
        }
    }

    /// Whether each look needs a reading of the claim's own devices.
    pub fn watches_memory(&self, claim: &Claim) -> bool {
        self.enforces && claim.mem_mib().is_some()
    }

    /// Puts off the next look by the usual time.
    pub fn rest(&mut self) {
        self.due = Deadline::after(self.enforces.then_some(LOOK_EVERY));
    }

    /// Returns the GPUs that should be read, because these processes may have reached them.
    pub fn look(&mut self, job: Vec<ProcessId>, site: &mut Site) -> Vec<Index> {
        self.job = job;
        if self.warned_of.contains(&Cause::StrayDevice) {
            return Vec::new();
        }
        self.leads.worth_reading(&self.job, &mut site.probe)
    }

    /// Judges a reading, and says what is wrong. Returns a cause if the job has to end.
    pub fn judge(&mut self, gpus: &Inventory, claim: &Claim, site: &mut Site) -> Option<Cause> {
        self.leads.note_reading(gpus);
        let suspected_before = std::mem::take(&mut self.suspected);
        for offence in offence::find(gpus, claim, &self.job, site) {
            let cause = offence.cause();
            if !self.enforces || !offence.is_grave() {
                self.warn_once(&offence);
                continue;
            }
            // A sample of peak memory may follow the first reading too closely to confirm it.
            let earlier = suspected_before.iter().find(|(suspected, _)| *suspected == cause);
            let counts_at = earlier.map_or(Deadline::after(CONFIRM_AFTER), |(_, at)| *at);
            if counts_at.passed() {
                cli::warn(format_args!("ending the job: it {offence}"));
                return Some(cause);
            }
            self.suspected.push((cause, counts_at));
            self.leads.read_again(offence.devices());
            self.due = self.due.min(counts_at);
        }
        None
    }

    fn warn_once(&mut self, offence: &Offence) {
        if !self.warned_of.contains(&offence.cause()) {
            self.warned_of.push(offence.cause());
            cli::warn(format_args!("the job {offence}"));
        }
    }
}
