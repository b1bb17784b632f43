//! `--halt N`: starting no more lines once N have failed.
//!
//! The next line is already waiting in the queue, and would take a failed line's devices before the
//! runner had heard of the failure. So with `--halt`, a wrapper whose job has failed keeps its claim
//! until the runner has had the chance to take the waiting lines back.

use super::Runner;

impl Runner {
    /// Returns whether lines may start now.
    pub(super) fn check_failures(&mut self) -> bool {
        let Some(most) = self.common.halt.map(|most| most.get() as usize) else { return true };
        let failed = self.tally.failures.len();
        if self.launching && failed >= most {
            self.stop_launching();
            self.tally.outlet.warn(format_args!(
                "starting no more jobs, since {failed} failed; {} still running",
                self.children.len()
            ));
        }
        // These may yet be tried again, so they only hold the others back.
        let failing = self.children.iter().filter(|child| child.is_failing).count();
        let may_start = failed + failing < most;
        if !may_start {
            self.call_off(|_, _| true);
        }
        self.children.iter().filter(|child| child.is_failing).for_each(|child| child.let_release());
        may_start
    }
}
