//! Reading the GPUs while the job runs, for its peak memory and to see that it keeps the rules.

use super::{Supervisor, Tree};
use crate::descendants::ids;
use gpu_core::sys::process::ProcessId;
use gpu_core::sys::wait::Deadline;

impl Supervisor<'_> {
    pub(super) fn next_watch(&self) -> Deadline {
        self.sampler.due.min(self.watchdog.due)
    }

    /// Takes in a reading that has come, or else asks for one if it is time.
    pub(super) fn watch_gpus(&mut self) {
        if let Some(gpus) = self.sampler.take_answer(self.site, self.held) {
            if !self.command.is_being_ended && self.stopped_for.is_none() {
                self.stopped_for = self.watchdog.judge(&gpus, &self.held.claim, self.site);
            }
            self.reading = Some(gpus);
            return;
        }
        if !self.next_watch().passed() {
            return;
        }
        let is_sample = self.sampler.take_turn();
        self.watchdog.rest();
        // A probe that hangs is left to hang, or each sample would strand another.
        if self.site.probe.pending().is_some() {
            return;
        }
        let job = self.running_processes();
        let others = self.watchdog.look(job, self.site);
        let claim = &self.held.claim;
        if is_sample || !others.is_empty() || self.watchdog.needs_own_devices(claim, self.site) {
            let keeps_probe = self.watchdog.reads_at_each_look(claim);
            self.sampler.ask(self.site, self.held, others, keeps_probe);
        }
    }

    fn running_processes(&mut self) -> Vec<ProcessId> {
        match &mut self.tree {
            Tree::Below(descendants) => {
                descendants.running(&self.chores.helpers().collect::<Vec<_>>())
            }
            Tree::Orphaned(orphans) => ids(&orphans.list()),
        }
    }
}
