//! The process that takes charge of a job if its supervisor is killed.
//!
//! The job has inherited the claim's lock, so the claim outlives a killed supervisor. But nobody
//! would then tell history how long it lasted, enforce its time limit, or end it on request.
//! The standby sleeps until the supervisor has gone, and does those three things for as long as
//! the lock is held. It has no part in the lock, so it never prolongs a claim, and it leaves the
//! dead claim's file for gpu-reap to see. It never yields, since nobody is left to requeue the job
//! or to record why it ended.
//!
//! A supervisor that is ending the job holds some of its processes, which would stay stopped for
//! good if it were killed. So it sends its standby TERM, which stays pending until that takes over.

use crate::countdown::deadline_at;
use crate::descendants::{ids, signal_each};
use crate::orphans::Orphans;
use crate::termination::Termination;
use anyhow::{Context, Result};
use gpu_core::claim::OwnClaim;
use gpu_core::claim::keeper::{self, Helper, Stamper};
use gpu_core::probe::Vendor;
use gpu_core::sys::process::{Handle, ProcessId};
use gpu_core::sys::signal::Signals;
use gpu_core::sys::wait::{Deadline, is_readable};
use gpu_core::sys::{Pid, Signal};
use std::time::Duration;

/// The standby starts this long after the command, so that it delays no launch and a short job
/// pays nothing for it.
pub const START_AFTER: Duration = Duration::from_millis(100);
/// This is the most of a job's time that history can miss.
const STAMP_EVERY: Duration = Duration::from_secs(1);

pub struct Standby {
    pub signal: Signal,
    pub grace: Option<Duration>,
    pub vendor: Vendor,
    pub command: Option<ProcessId>,
    pub job: Orphans,
}

impl Standby {
    #[allow(unsafe_code)]
    pub fn start(self, held: &OwnClaim) -> Result<Helper> {
        let supervisor = ProcessId::of(Pid::this()).context("cannot read /proc")?;
        let stamper = held.stamper()?;
        let stand_by = || {
            if let Some(supervisor) = Handle::open(supervisor) {
                supervisor.ends_by(Deadline::Never);
            }
            if let Ok(signals) = Signals::take(Deadline::Never) {
                keeper::take_charge(&held.claim.id);
                self.watch(&stamper, &signals);
            }
        };
        // SAFETY: gpu-exec has no thread that takes a lock.
        unsafe { Helper::start(stamper.fd(), stand_by) }
    }

    fn watch(mut self, stamper: &Stamper, signals: &Signals) {
        while stamper.stamp_if_held() {
            let job = self.job.list();
            let until = deadline_at(stamper.limit());
            if until.passed() || stamper.is_cancelled() {
                return self.end_job(stamper);
            }
            is_readable(signals.fd(), Deadline::after(STAMP_EVERY).min(until));
            while let Some(received) = signals.next() {
                if received.signal == Signal::TERM {
                    return self.end_job(stamper);
                }
                match self.command.filter(|command| command.is_running()) {
                    Some(command) => signal_each([command], received.signal),
                    None => signal_each(ids(&job), received.signal),
                }
            }
        }
    }

    fn end_job(mut self, stamper: &Stamper) {
        let mut termination = Termination::begin(self.signal, self.grace, self.vendor);
        loop {
            stamper.stamp_if_held();
            let remaining = self.job.list();
            if remaining.is_empty() {
                return;
            }
            std::thread::sleep(termination.round(&remaining).left().unwrap_or_default());
        }
    }
}
