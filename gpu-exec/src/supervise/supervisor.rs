//! One loop over signals and deadlines, in a wrapper or in a keeper.

use super::countdown::Countdown;
use super::leftovers::Leftovers;
use super::standby::{self, Standby, StandbyNote};
use super::termination::Termination;
use super::tree::{Tree, ids, signal_each};
use crate::enforce::Watchdog;
use crate::flags::JobFlags;
use crate::relay::Relay;
use anyhow::{Context, Result};
use gpu_core::claim::keeper::{self, UPKEEP};
use gpu_core::claim::{self, OwnClaim, Upkeep};
use gpu_core::cli;
use gpu_core::model::{Ending, Inventory};
use gpu_core::policy::limits::longest_run;
use gpu_core::remote::{self, CallerLink};
use gpu_core::site::Site;
use gpu_core::sys::process::{Handle, Listed, ProcessId};
use gpu_core::sys::signal::Signals;
use gpu_core::sys::wait::{Deadline, readable};
use gpu_core::sys::{Pid, Signal, Uid, text};
use std::os::fd::AsRawFd;
use std::time::Duration;

/// A driver that takes longer may be hung. Open device files are then the evidence instead.
const DRIVER_ANSWERS_WITHIN: Duration = Duration::from_secs(3);
/// The standby starts this late, so that it delays no launch and a short job pays nothing for it.
const STANDBY_AFTER: Duration = Duration::from_millis(100);

/// Who has the claim's lock.
#[derive(Clone, Copy, PartialEq)]
enum Lock {
    /// We do, and the job has inherited it.
    Shared,
    /// Only we do. The claim's file has been put back, and the job's copy is of the old one.
    Ours,
    /// Only the job does. A standby gives up its part, so that it can never prolong the claim.
    Jobs,
}

pub struct Supervisor<'a> {
    pub site: &'a mut Site,
    pub own: &'a mut OwnClaim,
    pub flags: &'a JobFlags,
    pub command: Relay,
    pub(super) countdown: Countdown,
    pub(super) tree: Tree,
    /// Why the job has to end before its limit: it is cancelled, must yield, or has broken a rule.
    pub(super) verdict: Option<Ending>,
    /// This is set once the job is being ended.
    termination: Option<Termination>,
    signals: Signals,
    watchdog: Watchdog,
    /// The latest reading. It is empty if the driver could not be asked.
    reading: Inventory,
    lock: Lock,
    upkeep_due: Deadline,
    upkeep_failed: bool,
    standby: Option<Standby>,
    standby_due: Deadline,
    /// The job is ended if this caller on another host goes.
    caller: Option<&'static CallerLink>,
}

impl<'a> Supervisor<'a> {
    pub fn new(
        site: &'a mut Site,
        own: &'a mut OwnClaim,
        flags: &'a JobFlags,
        command: Relay,
        countdown: Countdown,
        tree: Tree,
        signals: Signals,
    ) -> Self {
        Self {
            watchdog: Watchdog::new(site, flags.strictness(&site.config)),
            site,
            own,
            flags,
            command,
            countdown,
            tree,
            verdict: None,
            termination: None,
            signals,
            reading: Inventory::default(),
            lock: Lock::Shared,
            upkeep_due: Deadline::after(UPKEEP),
            upkeep_failed: false,
            standby: None,
            standby_due: Deadline::after(STANDBY_AFTER),
            caller: remote::caller(),
        }
    }

    /// Sleeps until a signal comes, the claim's wake pipe is written to, `watched` ends or `until`,
    /// and does what is due.
    pub(super) fn step(&mut self, until: Deadline, watched: Option<&Handle>) {
        let wake_pipe = self.own.wake_pipe().filter(|_| self.verdict.is_none());
        let mut fds = vec![self.signals.fd()];
        fds.extend(wake_pipe);
        fds.extend(self.site.probe.pending());
        fds.extend(watched.and_then(Handle::fd));
        let chores_due = self.upkeep_due.min(self.standby_due).min(self.watchdog.due());
        let ready = readable(&fds, until.min(chores_due));
        let is_woken = wake_pipe.is_some() && ready[1];
        if ready[0] {
            while let Some(received) = self.signals.next() {
                self.command.relay(&received, |sender| self.tree.is_ours(sender));
            }
            self.command.reap();
            // Whoever cancels the job wakes us with a signal. The upkeep serves where that cannot.
            self.look_for_cancel();
        }
        if is_woken {
            self.listen_for_requests();
            if self.verdict.is_some() {
                // Somebody is waiting, so the job's signal goes before any chore.
                return;
            }
        }
        if let Some(signal) = self.command.take_stop() {
            self.suspend(signal);
        }
        self.watch_gpus();
        if self.upkeep_due.passed() {
            self.keep_up();
        }
        if self.standby_due.passed() {
            // If no process can be started, the job goes on without one.
            let _ = self.start_standby();
        }
    }

    /// Whether the job has to give up its devices, because of a verdict or because its time is up.
    pub(super) fn must_give_up(&mut self) -> bool {
        // The limit may have been moved since the last upkeep.
        if self.countdown.until.passed() {
            self.follow_limit();
        }
        self.verdict.is_some() || self.countdown.until.passed()
    }

    fn follow_limit(&mut self) {
        if self.termination.is_none() {
            claim::lift_limit(self.site, self.own);
        }
        // The timer that wakes a suspended job has to move too.
        if self.countdown.follow(self.own.limit())
            && let Ok(signals) = Signals::take(self.countdown.until)
        {
            self.signals = signals;
        }
    }

    pub(super) fn warn_if_due(&mut self) {
        if self.countdown.warning_due.passed() {
            self.follow_limit();
            let most = longest_run(Uid::effective(), self.flags.preemptible, &self.site.config);
            self.countdown.warn_if_due(self.own, most);
        }
    }

    fn look_for_cancel(&mut self) {
        if self.own.is_cancelled() || self.caller.is_some_and(CallerLink::has_gone) {
            self.verdict = Some(Ending::Cancelled);
        }
    }

    fn listen_for_requests(&mut self) {
        if self.verdict.is_none() {
            self.verdict = claim::who_needs_the_devices(self.site, self.own).map(Ending::Preempted);
        }
    }

    /// Stops us until we are continued. The timer that does so at the limit may be out of date by
    /// then, and a job that has been renewed must stay suspended.
    fn suspend(&mut self, signal: Signal) {
        signal.raise_with_default_action();
        while self.countdown.until.passed() && !self.must_give_up() && !self.own.is_cancelled() {
            signal.raise_with_default_action();
        }
    }

    /// Takes in a reading that has come, or else looks at the job if it is time.
    fn watch_gpus(&mut self) {
        if let Some(gpus) = self.watchdog.take_answer(self.site, self.own) {
            if self.termination.is_none() && self.verdict.is_none() {
                self.verdict = self.watchdog.judge(&gpus, &self.own.claim, self.site);
            }
            self.reading = gpus;
            let arrivals = self.watchdog.arrivals.clone();
            self.tell_standby(&StandbyNote::Reading { peak: self.own.account.peak, arrivals });
        } else if self.watchdog.due().passed() {
            self.watchdog.look(self.tree.running(), &self.own.claim, self.site);
        }
    }

    fn keep_up(&mut self) {
        self.upkeep_due = Deadline::after(UPKEEP);
        // The limit is read first, so that a file that has to be put back gets the latest one.
        self.follow_limit();
        self.look_for_cancel();
        if self.lock == Lock::Jobs && !self.own.is_locked() {
            // The claim is over, and must not come back.
            return;
        }
        let kept = claim::keep_up(self.site, self.own);
        match &kept {
            Ok(Upkeep::Republished { overlaps }) => {
                self.lock = Lock::Ours;
                if self.standby.is_some() || self.command.ending.is_none() {
                    // The job's copy of the lock is of the old file, and so is any standby's.
                    let _ = self.start_standby();
                }
                let id = &self.own.claim.id;
                let mut message = format!("the file of claim {id} had vanished, and is back");
                if !overlaps.is_empty() {
                    let others = text::join(overlaps, ", ");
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
        self.listen_for_requests();
    }

    /// Ends the whole job, because of a verdict, because its time is up, or because of TERM.
    pub(super) fn cut_short(&mut self) -> Ending {
        let ending = match self.verdict {
            None | Some(Ending::Preempted(_)) if self.command.called_off => {
                self.flags.signal.ending()
            }
            Some(verdict) => verdict,
            None if self.command.must_end_job() => Signal::TERM.ending(),
            None => Ending::TimedOut,
        };
        let kill_at = self.end(ending, |_| true);
        // Under `hidepid`, /proc does not show a setuid command. But it is our child.
        self.command.reap();
        self.command.signal(self.flags.signal);
        while self.command.ending.is_none() && !kill_at.passed() {
            self.step(kill_at, None);
        }
        self.command.signal(Signal::KILL);
        // A job that is cancelled while it yields must not wait again.
        match ending {
            Ending::Preempted(_) if self.own.is_cancelled() => Ending::Cancelled,
            _ => ending,
        }
    }

    /// Ends those of the job's processes that `is_chosen` accepts, and waits until they have gone.
    /// A second call goes on with the same grace. Returns when that is over.
    pub(super) fn end(&mut self, ending: Ending, is_chosen: impl Fn(&Listed) -> bool) -> Deadline {
        if self.termination.is_none() {
            let mut grace = self.own.claim.timing.grace;
            if self.watchdog.has_harmed {
                // With `-k 0` it could stay on another user's GPU for good.
                grace = Some(grace.unwrap_or(Duration::MAX).min(self.site.config.max_grace));
            }
            let news = StandbyNote::Termination { ending, grace };
            self.tell_standby(&news);
            self.take_in(news);
            // The limit's signal takes the place of the TERM that brought us here.
            self.command.undelivered.retain(|signal| *signal != Signal::TERM);
        }
        while let Some(termination) = &mut self.termination {
            let mut remaining = self.tree.list();
            remaining.retain(&is_chosen);
            if remaining.is_empty() {
                return termination.kill_at;
            }
            for signal in self.command.undelivered.drain(..) {
                signal_each(termination.awaited(), signal);
            }
            let next_round = termination.round(&remaining, |id, turn| {
                self.standby
                    .iter()
                    .for_each(|standby| standby.tell(&StandbyNote::Signalled(id, turn)));
            });
            let first = termination.awaited().find_map(Handle::open);
            self.step(next_round, first.as_ref());
        }
        Deadline::Never
    }

    /// Lets the job go on after a part of it has been ended.
    pub(super) fn spare_the_rest(&mut self) {
        self.termination = None;
        // The standby that we have would end it all.
        let _ = self.start_standby();
    }

    pub(super) fn leftovers(&self, job: &[Listed]) -> Leftovers {
        let startup_time = self.flags.startup_time(&self.site.config);
        Leftovers::new(&self.own.claim, self.command.pid, job, startup_time, self.site)
    }

    /// Supervises the leftovers while they keep the claim. Returns an ending only if it had to end
    /// them.
    pub fn see_leftovers_out(&mut self, mut leftovers: Leftovers) -> Option<Ending> {
        loop {
            let mut keeping = leftovers.keeping_the_claim(self.tree.list(), &self.reading);
            if keeping.is_empty() {
                // One may have reached a device since the last sample.
                keeping = self.keeping_by_new_reading(&mut leftovers);
            }
            if self.command.must_end_job() || (!keeping.is_empty() && self.must_give_up()) {
                return Some(self.cut_short());
            }
            if keeping.is_empty() {
                leftovers.let_go(self.tree.list());
                return None;
            }
            self.step_beside(&ids(&keeping), leftovers.next_change());
        }
    }

    /// Takes a step for these processes, which get the signals that no command could be given.
    fn step_beside(&mut self, processes: &[ProcessId], until: Deadline) {
        for signal in self.command.undelivered.drain(..) {
            signal_each(processes.iter().copied(), signal);
        }
        // The claim lasts while any of them does, so it is enough to watch one.
        let first = processes.first().copied().and_then(Handle::open);
        if first.is_some() || processes.is_empty() {
            self.step(until.min(self.countdown.until), first.as_ref());
        }
    }

    /// Returns the processes that keep the claim by a new reading. It goes on taking signals while
    /// it waits for the driver.
    pub(super) fn keeping_by_new_reading(&mut self, leftovers: &mut Leftovers) -> Vec<Listed> {
        let job = self.tree.list();
        if job.is_empty() {
            return job;
        }
        self.reading = Inventory::default();
        self.watchdog.sample_now(ids(&job), &self.own.claim, self.site);
        let patience = Deadline::after(DRIVER_ANSWERS_WITHIN);
        while self.site.probe.pending().is_some()
            && !patience.passed()
            && !self.command.must_end_job()
        {
            self.step(patience, None);
        }
        leftovers.keeping_the_claim(self.tree.list(), &self.reading)
    }

    /// Leaves the claim and the leftovers with a keeper. History gets the command's `ending`, unless
    /// the keeper has to end the job.
    #[allow(unsafe_code)]
    pub fn hand_over(mut self, leftovers: Leftovers, ending: Ending) -> Result<()> {
        self.standby = None;
        self.site.probe.stop();
        // The keeper makes a wake pipe of its own, since our copy would take the name away when
        // dropped.
        self.own.drop_wake_pipe();
        let known = self.tree.list();
        let tree = self.tree.orphaned(&self.own.claim, known);
        let name = self.own.claim.id.keeper_name();
        let descriptors = self.own.descriptors();
        let keep = || {
            self.go_on_as_keeper(tree, |keeper| {
                Some(keeper.see_leftovers_out(leftovers).unwrap_or(ending))
            });
        };
        // SAFETY: gpu-exec has no thread that takes a lock, and the keeper uses no descriptor of ours
        // but the claim's.
        let keeper = unsafe { keeper::start_for_job(&name, descriptors, keep) }?;
        // Until now ours was the pid to kill, and a TERM that came meanwhile is still pending.
        if std::iter::from_fn(|| self.signals.next()).any(|it| it.signal == Signal::TERM) {
            signal_each(ProcessId::of(keeper), Signal::TERM);
        }
        Ok(())
    }

    /// Starts a standby, in place of any that we have.
    #[allow(unsafe_code)]
    fn start_standby(&mut self) -> Result<()> {
        self.standby_due = Deadline::Never;
        let command = self.command.running();
        let tree = self.tree.orphaned(&self.own.claim, command.into_iter().collect());
        let supervisor = ProcessId::of(Pid::this()).context("cannot read /proc")?;
        let pipe = standby::pipe()?;
        let mut descriptors = self.own.descriptors();
        descriptors.push(pipe.0.as_raw_fd());
        let stand_by = || {
            if self.lock == Lock::Shared {
                let Ok(()) = self.own.leave_lock_to_job() else { return };
                self.lock = Lock::Jobs;
            }
            standby::listen(&pipe.0).for_each(|news| self.take_in(news));
            // The pipe closes a moment before we and the job have a new parent.
            Handle::open(supervisor).map(|handle| handle.ends_by(Deadline::Never));
            keeper::take_charge(&self.own.claim.id);
            self.go_on_as_keeper(tree, |keeper| keeper.take_over(command.map(|it| it.id)));
        };
        // SAFETY: gpu-exec has no thread that takes a lock, and the standby uses no descriptor of
        // ours but the claim's and its end of the pipe.
        let pid = unsafe { keeper::start_for_job(keeper::STANDBY, descriptors, stand_by) }?;
        self.standby = Some(Standby { id: ProcessId::of(pid).context("it ended at once")?, pipe });
        self.tree.leave_out_standby(pid);
        Ok(())
    }

    fn tell_standby(&self, news: &StandbyNote) {
        self.standby.iter().for_each(|standby| standby.tell(news));
    }

    fn take_in(&mut self, news: StandbyNote) {
        match news {
            StandbyNote::Reading { peak, arrivals } => {
                self.own.account.peak = peak;
                self.watchdog.arrivals = arrivals;
            }
            StandbyNote::Termination { ending, grace } => {
                let vendor = self.site.probe.vendor().clone();
                self.termination =
                    Some(Termination::begin(ending, self.flags.signal, grace, vendor));
                self.command.is_being_ended = true;
            }
            StandbyNote::Signalled(id, turn) => {
                self.termination.iter_mut().for_each(|it| it.note_signalled(id, turn));
            }
        }
    }

    /// Runs `work` in a keeper that has just been forked, and ends the claim as that says. Our probe,
    /// signals and standby stayed with the parent, so the keeper is a new supervisor that takes what
    /// we know, and we are never dropped.
    fn go_on_as_keeper(
        &mut self,
        tree: Tree,
        work: impl FnOnce(&mut Supervisor) -> Option<Ending>,
    ) {
        // On failure we release nothing, so the claim lasts as long as the job's copy of the lock.
        let Ok(signals) = Signals::take(Deadline::Never) else { return };
        let mut site = Site::new(self.site.config.clone());
        site.probe.share();
        let command = Relay::ended(self.command.pid, Ending::Lost);
        let countdown = Countdown::to(self.own.limit(), self.countdown.is_imposed);
        let mut keeper =
            Supervisor::new(&mut site, self.own, self.flags, command, countdown, tree, signals);
        // The link has stayed with the parent too.
        keeper.caller = None;
        keeper.lock = self.lock;
        keeper.verdict = self.verdict;
        keeper.reading = std::mem::take(&mut self.reading);
        keeper.termination = self.termination.take();
        keeper.watchdog.arrivals = std::mem::take(&mut self.watchdog.arrivals);
        keeper.listen_for_requests();
        keeper.look_for_cancel();
        keeper.own.account.ending = work(&mut keeper);
        if keeper.own.account.ending.is_some() {
            claim::finish(keeper.site, keeper.own);
        }
        keeper.own.drop_wake_pipe();
    }

    /// Supervises the job of a supervisor that was killed. Returns `None` if the claim is not ours to
    /// end. Nobody can learn the status of a job that ends by itself, so history calls that lost, and
    /// its dead file stays for gpu-reap to see.
    fn take_over(&mut self, command: Option<ProcessId>) -> Option<Ending> {
        // Whoever kills a standby too wants the job left alone.
        self.standby_due = Deadline::Never;
        // History goes by the file's last stamp, which may be two seconds old already.
        self.upkeep_due = Deadline::after(Duration::ZERO);
        if let Some(termination) = &mut self.termination {
            termination.resume(&self.tree.list());
            self.verdict = Some(termination.ending);
        } else if !self.own.is_locked() {
            return None;
        }
        while !self.command.must_end_job() && !self.must_give_up() {
            let job = self.tree.list();
            match command.filter(|command| command.is_running()) {
                Some(command) => self.step_beside(&[command], Deadline::Never),
                None if self.lock == Lock::Jobs => self.step_beside(&ids(&job), Deadline::Never),
                None => {
                    let leftovers = self.leftovers(&job);
                    return self.see_leftovers_out(leftovers).or(Some(Ending::Lost));
                }
            }
            if !self.own.is_locked() {
                return None;
            }
        }
        let ending = self.cut_short();
        // A process that we never found may still have the lock, or the file may have been swept.
        let is_ours = self.lock == Lock::Ours || !(self.own.is_locked() || self.own.is_deleted());
        is_ours.then_some(ending)
    }
}
