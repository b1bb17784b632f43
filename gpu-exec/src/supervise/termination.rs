//! The one way to end a job, for a limit, a cancel, a request to yield or a broken rule.
//!
//! The job's processes get the signal in three turns, and each gets it once:
//!
//! 1. the programs that do the work (see `family`). Those with no GPU may be serving those with one,
//!    and so wait for them, for up to half of the grace;
//! 2. the scripts, innermost first: shells that trap the signal, and whatever we have stopped;
//! 3. the rest, from the top down.
//!
//! A turn begins when those of the earlier turns have gone. What is below a process that has had
//! the signal is left to that process, and gets its own turn as an orphan. What is above is
//! stopped, so that a script can neither start its next command, nor clean up under a program
//! that is still saving, nor pass the signal on a second time. When the grace is over, all get KILL.
//!
//! Take `trap 'rm -r tmp; exit' TERM; python train.py | tee log; echo done`. The shell is stopped, and
//! Python gets TERM. It saves, with its data loaders and `tee` still running, and exits. The
//! loaders get TERM, and `tee` ends with its input. The shell then gets TERM and CONT, and runs its
//! trap.
//!
//! Stopping has one cost. The kernel hangs up on a process group that is orphaned while a member is
//! stopped, as when the wrapper is killed just then. No other way to hold a process needs no privilege.

use super::family::{Family, Member};
use super::tree::signal_each;
use gpu_core::cli;
use gpu_core::model::Ending;
use gpu_core::sys::Signal;
use gpu_core::sys::process::{self, Handle, Listed, ProcessId};
use gpu_core::sys::wait::Deadline;
use gpu_core::vendor::Vendor;
use nix::errno::Errno;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// Helpers such as a `tee` end by themselves a moment after the program that they serve.
pub const HELPERS_END_WITHIN: Duration = Duration::from_millis(500);
/// Only our own children's ends wake us, so other processes are looked for this often.
const ROUND: Duration = Duration::from_millis(100);
/// How long a trap has to itself if the grace has no end.
const TRAPS_TIME: Duration = Duration::from_secs(15);

/// Gives a signal that need not end the job to the programs that do its work. With none, a trap at
/// the top gets it, or else every process.
pub fn pass_on(signal: Signal, job: &[Listed], vendor: &Vendor) {
    let family = Family::of(job, signal, vendor, &BTreeSet::new());
    let mut chosen = family.outermost();
    chosen.retain(|one| family.is_worker(one) && !family.is_filter(one));
    if chosen.is_empty() {
        chosen = family.parents_first();
        if chosen.first().is_some_and(|top| top.has_trap()) {
            chosen.truncate(1);
        }
    }
    signal_each(chosen.iter().map(|one| one.id), signal);
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum SignalTurn {
    Work,
    Script,
    Rest,
}

pub struct Termination {
    /// Why the job is being ended.
    pub ending: Ending,
    signal: Signal,
    vendor: Vendor,
    pub kill_at: Deadline,
    signalled: BTreeMap<ProcessId, SignalTurn>,
    stopped: BTreeSet<ProcessId>,
    /// These stay helpers when the program that they serve has gone, so that they can finish.
    filters: BTreeSet<ProcessId>,
    out_of_reach: BTreeSet<ProcessId>,
    helpers_end_by: Deadline,
    /// Commands that may be keeping a trap from running, or that the trap may be ending in its own
    /// way. They get the signal at `traps_end_by`, which is halfway through the grace.
    left_to_traps: Vec<ProcessId>,
    traps_end_by: Deadline,
}

impl Termination {
    /// With no `grace`, KILL is never sent.
    pub fn begin(ending: Ending, signal: Signal, grace: Option<Duration>, vendor: Vendor) -> Self {
        let grace = if signal == Signal::KILL { Some(Duration::ZERO) } else { grace };
        Self {
            ending,
            signal,
            vendor,
            kill_at: Deadline::after(grace),
            signalled: BTreeMap::new(),
            stopped: BTreeSet::new(),
            filters: BTreeSet::new(),
            out_of_reach: BTreeSet::new(),
            helpers_end_by: Deadline::after(Duration::ZERO),
            left_to_traps: Vec::new(),
            traps_end_by: Deadline::after(grace.map_or(TRAPS_TIME, |grace| grace / 2)),
        }
    }

    /// Takes note of a signal that another supervisor has sent.
    pub fn note_signalled(&mut self, id: ProcessId, turn: SignalTurn) {
        self.signalled.insert(id, turn);
    }

    /// Goes on where another supervisor was killed. What it has stopped must stay so.
    pub fn resume(&mut self, job: &[Listed]) {
        self.stopped = job.iter().map(|one| one.id).collect();
        self.stopped.retain(|id| process::is_stopped(id.pid) && !self.signalled.contains_key(id));
    }

    /// Sends what is due to the processes that remain, and says when to call again. `announce` is
    /// called just before each gets the signal.
    pub fn round(
        &mut self,
        remaining: &[Listed],
        announce: impl Fn(ProcessId, SignalTurn),
    ) -> Deadline {
        if self.kill_at.passed() {
            for one in remaining {
                self.send(one.id, Signal::KILL);
            }
            return Deadline::after(ROUND);
        }
        let mut reachable = remaining.to_vec();
        reachable.retain(|one| !self.out_of_reach.contains(&one.id));
        let family = Family::of(&reachable, self.signal, &self.vendor, &self.stopped);
        self.signalled.retain(|id, _| family.has(*id));
        self.stopped.retain(|id| family.has(*id));

        let (turn, due) = self.whose_turn(&family);
        let has_stopped_more = self.stop_for(turn, &due, &family);
        self.stop_and_resume(&family);
        if has_stopped_more {
            // They may have started something since they were listed.
            return Deadline::after(Duration::ZERO);
        }
        for one in due {
            for id in self.foreground_of(one, &family) {
                self.send_once(id, self.signal, SignalTurn::Rest, &announce);
            }
            self.stopped.remove(&one.id);
            self.send_once(one.id, one.signal_for(self.signal), turn, &announce);
        }
        if self.traps_end_by.passed() {
            for id in std::mem::take(&mut self.left_to_traps) {
                self.send_once(id, self.signal, SignalTurn::Rest, &announce);
            }
        }
        Deadline::after(ROUND).min(self.kill_at)
    }

    /// Lists the processes that have had the signal, and had not gone at the last round.
    pub fn awaited(&self) -> impl Iterator<Item = ProcessId> {
        self.signalled.keys().copied()
    }

    /// Returns the processes that are to get the signal now.
    fn whose_turn<'a>(&mut self, family: &'a Family) -> (SignalTurn, Vec<&'a Member>) {
        let mut ours = family.outermost();
        ours.retain(|one| !family.lineage(one).any(|it| self.signalled.contains_key(&it.id)));

        let mut workers = ours.clone();
        workers.retain(|one| family.is_worker(one));
        self.filters.extend(workers.iter().filter(|one| family.is_filter(one)).map(|one| one.id));
        workers.retain(|one| !self.filters.contains(&one.id));
        let with_gpu =
            family.outermost().iter().any(|it| family.is_worker(it) && family.uses_gpu(it));
        if with_gpu && !self.traps_end_by.passed() {
            workers.retain(|one| family.uses_gpu(one) || one.starts_jobs);
        }
        if !workers.is_empty() || self.signalled.values().any(|turn| *turn != SignalTurn::Rest) {
            self.helpers_end_by = Deadline::after(HELPERS_END_WITHIN);
            return (SignalTurn::Work, workers);
        }
        if !self.helpers_end_by.passed() && ours.iter().any(|one| !self.stopped.contains(&one.id)) {
            return (SignalTurn::Work, Vec::new());
        }
        let mut scripts = ours.clone();
        scripts.retain(|one| one.has_trap() || self.stopped.contains(&one.id));
        if scripts.is_empty() {
            ours.retain(|one| family.parent(one).is_none());
            return (SignalTurn::Rest, ours);
        }
        let outer: BTreeSet<_> =
            scripts.iter().flat_map(|one| family.ancestors(one)).map(|it| it.id).collect();
        scripts.retain(|one| !outer.contains(&one.id));
        (SignalTurn::Script, scripts)
    }

    /// Chooses to stop what is above those that are `due`, and a script itself, so that it stays at
    /// the command at which we find it. Returns whether any of them is new.
    fn stop_for(&mut self, turn: SignalTurn, due: &[&Member], family: &Family) -> bool {
        let before = self.stopped.len();
        for one in due {
            self.stopped.extend(family.ancestors(one).map(|it| it.id));
            if turn == SignalTurn::Script {
                self.stopped.insert(one.id);
            }
        }
        self.stopped.len() > before
    }

    /// Stops those that are chosen, and resumes any others, as after Ctrl-Z. The order matters, since
    /// a shell with job control goes on when it sees its child stop.
    fn stop_and_resume(&mut self, family: &Family) {
        for one in family.parents_first() {
            match (self.stopped.contains(&one.id), process::is_stopped(one.id.pid)) {
                (true, false) => self.send(one.id, Signal::STOP),
                (false, true) => self.send(one.id, Signal::CONT),
                _ => {}
            }
        }
    }

    /// Returns the commands that keep a shell from running its trap. One in the background is
    /// left to the trap, which may know a better way to end it, as `kill -USR1 $!; wait` does.
    ///
    /// A shell starts background commands with INT and QUIT ignored. Where it was started that way
    /// itself, so is every command, and the two kinds look alike.
    fn foreground_of(&mut self, shell: &Member, family: &Family) -> Vec<ProcessId> {
        let mut foreground = Vec::new();
        for child in family.children(shell).filter(|_| shell.has_trap()) {
            if child.reads_from(shell) {
                // After `exec > >(tee log)`, the trap needs it.
            } else if !process::ignores(child.id.pid, Signal::QUIT) {
                foreground.push(child.id);
            } else if process::ignores(shell.id.pid, Signal::INT) {
                self.left_to_traps.push(child.id);
            }
        }
        foreground
    }

    fn send_once(
        &mut self,
        id: ProcessId,
        signal: Signal,
        turn: SignalTurn,
        announce: &impl Fn(ProcessId, SignalTurn),
    ) {
        if self.signalled.contains_key(&id) {
            return;
        }
        self.signalled.insert(id, turn);
        announce(id, turn);
        self.send(id, signal);
        if turn == SignalTurn::Script {
            self.send(id, Signal::CONT);
            self.helpers_end_by = Deadline::after(HELPERS_END_WITHIN);
        }
    }

    fn send(&mut self, id: ProcessId, signal: Signal) {
        let sent = Handle::open(id).map(|handle| handle.send(signal));
        if sent == Some(Err(Errno::EPERM)) && self.out_of_reach.insert(id) {
            cli::warn(format_args!("may not signal pid {}; the claim stays until it ends", id.pid));
        }
    }
}
