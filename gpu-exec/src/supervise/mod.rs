//! One loop over signals and deadlines, from the command's start until the job's claim ends.
//!
//! A job has two parts. While the command runs, signals are relayed to it. Once it has exited,
//! the processes that it left may keep the claim (see `leftovers`). The wrapper of a batch line or
//! a detached job supervises both parts. Any other must return when the command exits, so it forks
//! a detached keeper, which runs the second part with a supervisor of its own.
//!
//! A time limit, a cancel, a request to yield or a broken rule ends the whole job in either part
//! (see `termination`). So does TERM, but a command that is running gets it first and may take as
//! long as it likes.

mod give_up;
mod watch;

use crate::args::Args;
use crate::chores::Chores;
use crate::countdown::Countdown;
use crate::descendants::{Descendants, ids, signal_each};
use crate::leftovers::Leftovers;
use crate::orphans::Orphans;
use crate::peak::Sampler;
use crate::relay::Relay;
use crate::rules::Watchdog;
use crate::standby::Standby;
use crate::termination::{self, HELPERS_END_WITHIN, Termination};
use gpu_core::claim::OwnClaim;
use gpu_core::claim::keeper::UPKEEP;
use gpu_core::cli;
use gpu_core::model::{Ending, Inventory};
use gpu_core::site::Site;
use gpu_core::sys::process::{self, Handle, Listed};
use gpu_core::sys::signal::Signals;
use gpu_core::sys::wait::{Deadline, readable};
use gpu_core::sys::{Signal, Uid};
use std::time::Duration;

/// A driver that takes longer may be hung. Open device files are then the evidence instead.
const DRIVER_ANSWERS_WITHIN: Duration = Duration::from_secs(3);

/// How a supervisor finds the job's processes.
pub enum Tree {
    /// The wrapper adopts orphans, so the job's processes are those below it.
    Below(Descendants),
    /// A keeper is no ancestor of the job's processes, and has to track them.
    Orphaned(Orphans),
}

pub struct Supervisor<'a> {
    site: &'a mut Site,
    held: &'a mut OwnClaim,
    args: &'a Args,
    countdown: Countdown,
    /// The user who has asked a pre-emptible job to yield.
    asked_by: Option<Uid>,
    /// Once this is set, the job is ended as at its limit.
    stopped_for: Option<Ending>,
    tree: Tree,
    signals: Signals,
    command: Relay,
    chores: Chores,
    sampler: Sampler,
    watchdog: Watchdog,
    /// A reading that has come since leftovers were last judged.
    reading: Option<Inventory>,
}

impl<'a> Supervisor<'a> {
    pub fn new(
        site: &'a mut Site,
        held: &'a mut OwnClaim,
        args: &'a Args,
        countdown: Countdown,
        tree: Tree,
        signals: Signals,
        command: Relay,
    ) -> Self {
        let (sampler, chores) = (Sampler::new(site), Chores::new());
        let watchdog = Watchdog::new(site, args.strictness(&site.config));
        Self {
            site,
            held,
            args,
            countdown,
            asked_by: None,
            stopped_for: None,
            tree,
            signals,
            command,
            chores,
            sampler,
            watchdog,
            reading: None,
        }
    }

    /// Supervises the command until it has ended. Returns how the command ended, and its leftovers
    /// if they keep the claim.
    pub fn see_command_out(&mut self) -> (Ending, Option<Leftovers>) {
        while self.command.ending.is_none() && !self.must_give_up() && !self.command.called_off {
            self.warn_if_due();
            self.step(self.countdown.until.min(self.countdown.warning_due), None);
            while self.command.ending.is_none()
                && let Some(signal) = self.command.undelivered.pop()
            {
                termination::pass_on(signal, &self.processes(), self.site.probe.vendor());
            }
        }
        self.command.reap();
        let Some(ending) = self.command.ending else { return (self.cut_short(), None) };
        let job = self.processes();
        if job.is_empty() {
            return (ending, None);
        }
        if self.command.must_end_job() {
            // The command has ended by itself, so it is too late to call it pre-empted.
            self.asked_by = None;
            self.cut_short();
            return (ending, None);
        }
        let startup_time = self.args.startup_time(&self.site.config);
        let vendor = self.site.probe.vendor().clone();
        let mut leftovers =
            Leftovers::new(&self.held.claim, self.command.pid, &job, startup_time, vendor);
        if self.command.died_of_hang_up() {
            // What was started with nohup or setsid is meant to outlive a hang-up.
            self.end(&mut self.termination(), |one| {
                leftovers.is_in_session(one) && !process::ignores(one.id.pid, Signal::HUP)
            });
        }
        self.wait_for_stragglers();
        let mut keeping = self.keeping_by_new_reading(&mut leftovers);
        if self.command.must_end_job() {
            return (self.cut_short(), None);
        }
        if keeping.is_empty() {
            self.let_go(&leftovers);
            return (ending, None);
        }
        if self.stopped_for.is_some() || (self.asked_by.is_some() && !self.args.kill_leftovers) {
            return (self.cut_short(), None);
        }
        cli::warn(leftovers.warning(&keeping, &self.held.claim, self.args.kill_leftovers));
        if !self.args.kill_leftovers {
            return (ending, Some(leftovers));
        }
        self.command.is_being_ended = true;
        let mut termination = self.termination();
        while !keeping.is_empty() {
            let named = ids(&keeping);
            self.end(&mut termination, |one| {
                leftovers.is_in_session(one) || (named.contains(&one.id) && !one.has_ended)
            });
            keeping = self.keeping_by_new_reading(&mut leftovers);
        }
        self.let_go(&leftovers);
        (ending, None)
    }

    /// Supervises the leftovers while they keep the claim. Returns an ending only if a limit, a
    /// request to yield or TERM ended the leftovers.
    pub fn see_leftovers_out(&mut self, mut leftovers: Leftovers) -> Option<Ending> {
        loop {
            let mut keeping = self.keeping(&mut leftovers);
            if keeping.is_empty() {
                // One may have reached a device since the last sample.
                keeping = self.keeping_by_new_reading(&mut leftovers);
            }
            if self.command.must_end_job() {
                return Some(self.cut_short());
            }
            let Some(first) = keeping.first().map(|one| one.id) else {
                self.let_go(&leftovers);
                return None;
            };
            if self.must_give_up() {
                return Some(self.cut_short());
            }
            for signal in self.command.undelivered.drain(..) {
                signal_each(ids(&keeping), signal);
            }
            // The claim lasts while any of them does, so it is enough to watch one.
            if let Some(first) = Handle::open(first) {
                let look_again = Deadline::after(UPKEEP).min(leftovers.next_change());
                self.step(look_again.min(self.countdown.until), Some(&first));
            }
        }
    }

    /// Describes the job's processes for a process that cannot find them below itself.
    pub fn orphans(&mut self) -> Orphans {
        let known = self.processes();
        Orphans::new(&self.held.claim, known)
    }

    /// Returns whether anybody asked us to end the job, and the chores, whose helpers should be
    /// ended only once the devices have been released.
    pub fn finish(self) -> (bool, Chores) {
        (self.command.was_told_to_end || self.held.is_cancelled(), self.chores)
    }

    /// Ends the whole job, because its time is up, it has to yield, or we were told to.
    fn cut_short(&mut self) -> Ending {
        self.command.is_being_ended = true;
        let ending = if let Some(cause) = self.stopped_for {
            cause
        } else if self.command.called_off {
            self.args.signal.ending()
        } else if let Some(asker) = self.asked_by {
            Ending::Preempted(asker)
        } else if self.command.must_end_job() {
            Signal::TERM.ending()
        } else {
            Ending::TimedOut
        };
        // The limit's signal takes the place of the TERM that brought us here.
        self.command.undelivered.retain(|signal| *signal != Signal::TERM);
        let mut termination = self.termination();
        self.end(&mut termination, |_| true);
        self.end_hidden_command(termination.kill_at);
        // A job that is cancelled while it yields must not wait again.
        self.look_for_cancel();
        match (ending, self.stopped_for) {
            (Ending::Preempted(_), Some(Ending::Cancelled)) => Ending::Cancelled,
            _ => ending,
        }
    }

    /// Under `hidepid`, /proc does not show a setuid command. But it is our child.
    fn end_hidden_command(&mut self, kill_at: Deadline) {
        self.command.reap();
        self.command.signal(self.args.signal);
        while self.command.ending.is_none() && !kill_at.passed() {
            self.step(kill_at, None);
        }
        self.command.signal(Signal::KILL);
    }

    fn termination(&self) -> Termination {
        let mut grace = self.held.claim.timing.grace;
        if self.watchdog.has_harmed {
            // With `-k 0` it could stay on another user's GPU for good.
            grace = Some(grace.unwrap_or(Duration::MAX).min(self.site.config.max_grace));
        }
        Termination::begin(self.args.signal, grace, self.site.probe.vendor().clone())
    }

    /// Ends those of the job's processes that `is_chosen` accepts, and waits until they have gone.
    fn end(&mut self, termination: &mut Termination, is_chosen: impl Fn(&Listed) -> bool) {
        loop {
            let mut remaining = self.processes();
            remaining.retain(&is_chosen);
            if remaining.is_empty() {
                return;
            }
            for signal in self.command.undelivered.drain(..) {
                signal_each(termination.awaited(), signal);
            }
            self.chores.pass_on_the_end();
            let next_round = termination.round(&remaining);
            let first = termination.awaited().find_map(Handle::open);
            self.step(next_round, first.as_ref());
        }
    }

    /// This is also the time over which leftovers are first seen to work or to idle.
    fn wait_for_stragglers(&mut self) {
        let patience = Deadline::after(HELPERS_END_WITHIN);
        while !patience.passed()
            && !self.command.must_end_job()
            && self.processes().iter().any(|one| !one.has_ended)
        {
            self.step(patience, None);
        }
    }

    fn let_go(&mut self, leftovers: &Leftovers) {
        if let Some(warning) = leftovers.farewell(self.processes(), &self.held.claim) {
            cli::warn(warning);
        }
    }

    fn keeping(&mut self, leftovers: &mut Leftovers) -> Vec<Listed> {
        if let Some(gpus) = self.reading.take() {
            leftovers.update(&gpus, &self.held.claim, self.site.config.max_used);
        }
        leftovers.keeping_the_claim(self.processes())
    }

    /// Returns the processes that keep the claim by a new reading. It goes on taking signals while
    /// it waits for the driver.
    fn keeping_by_new_reading(&mut self, leftovers: &mut Leftovers) -> Vec<Listed> {
        if self.processes().is_empty() {
            return Vec::new();
        }
        self.reading = None;
        self.sampler.ask_now(self.site, self.held);
        let patience = Deadline::after(DRIVER_ANSWERS_WITHIN);
        while self.site.probe.pending().is_some()
            && !patience.passed()
            && !self.command.must_end_job()
        {
            self.step(patience, None);
        }
        self.reading.get_or_insert_default();
        self.keeping(leftovers)
    }

    fn processes(&mut self) -> Vec<Listed> {
        match &mut self.tree {
            Tree::Below(descendants) => {
                let helpers: Vec<_> = self.chores.helpers().collect();
                descendants.list(&helpers)
            }
            Tree::Orphaned(orphans) => orphans.list(),
        }
    }

    /// Sleeps until a signal comes, the claim's bell rings, `watched` ends or `until`, and does what
    /// is due.
    fn step(&mut self, until: Deadline, watched: Option<&Handle>) {
        let bell = if self.asked_by.is_none() { self.held.bell() } else { None };
        let mut fds = vec![self.signals.fd()];
        fds.extend(bell);
        fds.extend(self.site.probe.pending());
        fds.extend(watched.and_then(Handle::fd));
        let ready = readable(&fds, until.min(self.chores.due()).min(self.next_watch()));
        let has_rung = bell.is_some() && ready[1];
        if ready[0] {
            while let Some(received) = self.signals.next() {
                self.command.relay(&received, |sender| match &self.tree {
                    Tree::Below(descendants) => descendants.is_ours(sender),
                    Tree::Orphaned(_) => false,
                });
            }
            self.command.reap();
            self.look_for_cancel();
        }
        if has_rung {
            self.listen_for_requests();
            if self.asked_by.is_some() {
                // Somebody is waiting, so the job's signal goes before any chore.
                return;
            }
        }
        if let Some(signal) = self.command.take_stop() {
            self.suspend(signal);
        }
        self.watch_gpus();
        if self.chores.due().passed() {
            self.do_chores();
        }
    }

    fn do_chores(&mut self) {
        let command = self.command.running();
        if self.chores.needs_upkeep() {
            // The limit is read first, so that a file that has to be put back gets the latest one.
            self.follow_limit();
            self.look_for_cancel();
            self.chores.keep_up(self.site, self.held, command.map(|command| command.id));
            self.listen_for_requests();
        }
        if self.chores.needs_standby() {
            let job = match &self.tree {
                Tree::Below(_) => Orphans::new(&self.held.claim, command.into_iter().collect()),
                Tree::Orphaned(orphans) => orphans.clone(),
            };
            let standby = Standby {
                signal: self.args.signal,
                grace: self.held.claim.timing.grace,
                vendor: self.site.probe.vendor().clone(),
                command: command.map(|command| command.id),
                job,
            };
            self.chores.start_standby(standby, self.held);
        }
    }
}
