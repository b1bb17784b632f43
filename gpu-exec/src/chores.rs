//! A supervisor's chores: keeping the claim's file in place, and providing for its own death.
//!
//! Every two seconds the supervisor stamps the claim's file, and puts it back if somebody has
//! deleted it. The job's lock is then on the old file, so a keeper is started to share the new one.
//! A tenth of a second after the command, the supervisor also starts a standby (see `standby`).

use crate::descendants::signal_each;
use crate::standby::{self, Standby};
use gpu_core::claim::keeper::{self, Helper, UPKEEP};
use gpu_core::claim::{self, OwnClaim, Upkeep};
use gpu_core::cli;
use gpu_core::site::Site;
use gpu_core::sys::process::ProcessId;
use gpu_core::sys::wait::Deadline;
use gpu_core::sys::{Pid, Signal};

/// Dropping this ends the helper processes that it has started.
pub struct Chores {
    upkeep_due: Deadline,
    upkeep_failed: bool,
    standby_due: Deadline,
    standby: Option<Helper>,
    /// After the claim's file has vanished, the job's copy of the lock is of the old file. In case
    /// we are killed, this process keeps the new one locked for as long as the command runs.
    keeper: Option<Helper>,
}

impl Chores {
    pub fn new() -> Self {
        Self {
            upkeep_due: Deadline::after(UPKEEP),
            upkeep_failed: false,
            standby_due: Deadline::after(standby::START_AFTER),
            standby: None,
            keeper: None,
        }
    }

    pub fn due(&self) -> Deadline {
        self.upkeep_due.min(self.standby_due)
    }

    /// Returns our children that are no part of the job.
    pub fn helpers(&self) -> impl Iterator<Item = Pid> {
        self.standby.iter().chain(&self.keeper).map(|helper| helper.id().pid)
    }

    pub fn needs_standby(&self) -> bool {
        self.standby_due.passed()
    }

    /// If no process can be started, the job goes on without one.
    pub fn start_standby(&mut self, standby: Standby, held: &OwnClaim) {
        self.standby_due = Deadline::Never;
        self.standby = standby.start(held).ok();
    }

    /// Has the standby end the job, should it take over.
    pub fn pass_on_the_end(&self) {
        if let Some(standby) = &self.standby {
            signal_each([standby.id()], Signal::TERM);
        }
    }

    pub fn needs_upkeep(&self) -> bool {
        self.upkeep_due.passed()
    }

    pub fn keep_up(&mut self, site: &Site, held: &mut OwnClaim, command: Option<ProcessId>) {
        self.upkeep_due = Deadline::after(UPKEEP);
        let kept = claim::keep_up(site, held);
        match &kept {
            Ok(Upkeep::Republished) => {
                self.keeper = command.and_then(|command| {
                    Helper::adopt(keeper::share_lock_until_exit(held, command).ok()?)
                });
                // The standby that we have is watching the old file.
                self.standby_due = Deadline::after(std::time::Duration::ZERO);
                let id = &held.claim.id;
                let mut message = format!("the file of claim {id} had vanished, and is back");
                if !held.overlaps().is_empty() {
                    let others = gpu_core::sys::text::join(held.overlaps(), ", ");
                    message += &format!(
                        "; it overlaps claim {others}, which was granted meanwhile, so end one of the jobs"
                    );
                }
                cli::warn(message);
            }
            Err(error) if !self.upkeep_failed => cli::warn(format_args!("{error:#}")),
            _ => {}
        }
        self.upkeep_failed = kept.is_err();
    }
}
