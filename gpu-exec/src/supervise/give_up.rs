//! When a job has to give up its devices: at a limit that may move, or when it is cancelled or
//! asked to yield.

use super::Supervisor;
use gpu_core::claim;
use gpu_core::model::Ending;
use gpu_core::policy::limits::longest_run;
use gpu_core::sys::signal::Signals;
use gpu_core::sys::{Signal, Uid};

impl Supervisor<'_> {
    /// Whether the job has to give up its devices, because it was asked to or its time is up.
    pub(super) fn must_give_up(&mut self) -> bool {
        self.stopped_for.is_some() || self.asked_by.is_some() || self.time_is_up()
    }

    fn time_is_up(&mut self) -> bool {
        // The limit may have been moved since the last upkeep.
        if self.countdown.until.passed() {
            self.follow_limit();
        }
        self.countdown.until.passed()
    }

    pub(super) fn follow_limit(&mut self) {
        // The timer that wakes a suspended job has to move too.
        if self.countdown.follow(self.held.limit())
            && let Ok(signals) = Signals::take(self.countdown.until)
        {
            self.signals = signals;
        }
    }

    pub(super) fn warn_if_due(&mut self) {
        if self.countdown.warning_due.passed() {
            self.follow_limit();
        }
        if self.countdown.warning_due.passed() {
            let most = longest_run(Uid::effective(), self.args.preemptible, &self.site.config);
            self.countdown.warn(&self.held.claim, most);
        }
    }

    /// Whoever cancels the job wakes us with a signal. The upkeep serves where that cannot reach us.
    pub(super) fn look_for_cancel(&mut self) {
        if self.held.is_cancelled() {
            self.stopped_for = Some(Ending::Cancelled);
        }
    }

    pub(super) fn listen_for_requests(&mut self) {
        if self.asked_by.is_none() {
            self.asked_by = claim::who_needs_the_devices(self.site, self.held);
        }
    }

    /// Stops us until we are continued. The timer that does so at the limit may be out of date by
    /// then, and a job that has been renewed must stay suspended.
    pub(super) fn suspend(&mut self, signal: Signal) {
        signal.raise_with_default_action();
        while self.countdown.until.passed() && !self.time_is_up() && !self.held.is_cancelled() {
            signal.raise_with_default_action();
        }
    }
}
