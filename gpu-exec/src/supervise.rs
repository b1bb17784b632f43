//! One loop over signals and deadlines, from the command's start until its processes have gone.

use crate::args::Args;
use crate::descendants::Descendants;
use crate::job::limit;
use crate::peak::Sampler;
use crate::relay::Relay;
use crate::signals::Signals;
use crate::status::Ending;
use gpu_core::holder::{self, UPKEEP};
use gpu_core::sys::process::{self, Handle, ProcessId};
use gpu_core::sys::wait::{Deadline, readable};
use gpu_core::sys::{Pid, text};
use gpu_core::{Held, Site, Upkeep, cli};
use rustix::process::Signal;
use std::collections::BTreeSet;
use std::time::Duration;

/// Only our own children's ends wake us, so deeper descendants are looked for this often.
const SWEEP: Duration = Duration::from_millis(100);

pub struct Supervisor<'a> {
    site: &'a mut Site,
    held: &'a mut Held,
    descendants: &'a mut Descendants,
    signals: Signals,
    args: &'a Args,
    command: Relay,
    upkeep: Deadline,
    upkeep_failed: bool,
    keeper: Option<ProcessId>,
    sampler: Sampler,
}

impl<'a> Supervisor<'a> {
    pub fn new(
        site: &'a mut Site,
        held: &'a mut Held,
        descendants: &'a mut Descendants,
        signals: Signals,
        command: Pid,
        args: &'a Args,
    ) -> Self {
        let upkeep = Deadline::after(UPKEEP);
        Self {
            sampler: Sampler::new(site),
            site,
            held,
            descendants,
            signals,
            args,
            command: Relay::new(command, args.batch.is_some()),
            upkeep,
            upkeep_failed: false,
            keeper: None,
        }
    }

    /// Returns how the command ended, and the processes that it left on its devices.
    pub fn run(mut self, until: Deadline) -> (Ending, Vec<ProcessId>) {
        let Some(ending) = self.wait_for_command(until) else {
            let called_off = std::mem::take(&mut self.command.called_off);
            let kill_at = limit(self.args.kill_after);
            self.command.signal(self.args.signal);
            if ![Signal::KILL, Signal::CONT].contains(&self.args.signal) {
                // After Ctrl-Z the command may be waiting for children that are stopped too.
                self.command.signal(Signal::CONT);
                let job = self.processes();
                signal_each(job.into_iter().filter(|id| process::is_stopped(id.pid)), Signal::CONT);
            }
            // The command gets the first chance to end its own children in good order.
            while self.command.ending.is_none() && !kill_at.passed() {
                self.step(kill_at);
            }
            self.end_all(kill_at, Self::processes);
            if called_off {
                return (Ending::Signalled(self.args.signal), Vec::new());
            }
            cli::warn("the time limit ended the job");
            return (Ending::TimedOut, Vec::new());
        };
        let leftovers = self.leftovers();
        if leftovers.is_empty() {
            return (ending, leftovers);
        }
        let name = |id: &ProcessId| {
            format!(
                "{} (pid {})",
                process::identify(id.pid).map(|who| who.name).unwrap_or_default(),
                id.pid
            )
        };
        let left = format!(
            "the command left {} on GPU {}",
            text::join(leftovers.iter().map(name), ", "),
            self.held.claim.indices()
        );
        if !self.args.kill_leftovers {
            cli::warn(format_args!(
                "{left}; the claim stays until they end (--kill-leftovers would end them)"
            ));
            return (ending, leftovers);
        }
        cli::warn(format_args!("{left}; ending them"));
        self.end_all(limit(self.args.kill_after), |_| {
            leftovers.iter().copied().filter(|id| id.is_running()).collect()
        });
        (ending, Vec::new())
    }

    /// The job's running processes.
    fn processes(&self) -> Vec<ProcessId> {
        self.descendants.list(self.site.probe.pid())
    }

    fn wait_for_command(&mut self, until: Deadline) -> Option<Ending> {
        while self.command.ending.is_none() && !until.passed() && !self.command.called_off {
            self.step(until);
        }
        self.command.reap();
        self.command.ending
    }

    /// Sends the limit's signal once to each process that `list` gives, and KILL from `kill_at`
    /// on, until none is left.
    fn end_all(&mut self, kill_at: Deadline, list: impl Fn(&Self) -> Vec<ProcessId>) {
        let (mut warned, mut immune) = (BTreeSet::new(), BTreeSet::new());
        loop {
            let remaining = list(self);
            if remaining.is_empty() {
                return;
            }
            for signal in self.command.undelivered.drain(..) {
                signal_each(remaining.iter().copied(), signal);
            }
            for handle in remaining.into_iter().filter_map(Handle::open) {
                let signals = match kill_at.passed() {
                    true => &[Signal::KILL][..],
                    false if warned.insert(handle.id()) => &[self.args.signal, Signal::CONT],
                    false => &[],
                };
                let refused = signals
                    .iter()
                    .any(|signal| handle.signal(*signal) == Err(rustix::io::Errno::PERM));
                if refused && immune.insert(handle.id()) {
                    cli::warn(format_args!(
                        "may not signal pid {}; the claim stays until it ends",
                        handle.id().pid
                    ));
                }
            }
            self.step(Deadline::after(SWEEP).min(if kill_at.passed() {
                Deadline::Never
            } else {
                kill_at
            }));
        }
    }

    /// Sleeps until a signal comes or `until`, and does what is due.
    fn step(&mut self, until: Deadline) {
        let fds: Vec<_> =
            [self.signals.fd()].into_iter().chain(self.site.probe.pending()).collect();
        if readable(&fds, until.min(self.upkeep).min(self.sampler.due))[0] {
            while let Some(received) = self.signals.next() {
                self.command.relay(&received, self.descendants);
            }
            self.command.reap();
        }
        self.command.stop_if_it_has();
        self.sampler.step(self.site, self.held);
        if self.upkeep.passed() {
            self.keep_up();
        }
    }

    fn keep_up(&mut self) {
        self.upkeep = Deadline::after(UPKEEP);
        let kept = self.site.keep_up(self.held);
        match &kept {
            Ok(Upkeep::Republished) => {
                self.start_keeper();
                let id = &self.held.claim.id;
                cli::warn(format_args!("the file of claim {id} had vanished, and is back"));
            }
            Err(error) if !self.upkeep_failed => cli::warn(format_args!("{error:#}")),
            _ => {}
        }
        self.upkeep_failed = kept.is_err();
    }

    /// The job's copy of the lock is of the file that vanished. In case we are killed, another
    /// process holds the new one for as long as the command runs.
    fn start_keeper(&mut self) {
        signal_each(self.keeper.take().into_iter(), Signal::KILL);
        let Some(command) =
            ProcessId::of(self.command.pid).filter(|_| self.command.ending.is_none())
        else {
            return;
        };
        self.keeper =
            holder::share_lock_until_exit(self.held, command).ok().and_then(ProcessId::of);
        self.descendants.exempt(self.keeper);
    }

    /// The descendants that are still on the claim's devices.
    fn leftovers(&mut self) -> Vec<ProcessId> {
        let mut alive = self.processes();
        if alive.is_empty() || !self.site.probe.is_real() {
            return Vec::new();
        }
        let gpus = self.site.probe.read(Deadline::Never).unwrap_or_default();
        let devices: Option<Vec<_>> =
            self.held.claim.devices.iter().map(|slot| gpus.device(&slot.uuid)).collect();
        let listed = devices.iter().flatten().flat_map(|device| &device.processes);
        let on_devices: Vec<Option<ProcessId>> =
            listed.map(|process| Some(process.identity.as_ref()?.id)).collect();
        // Where NVML cannot say who is there, an open device file is the next best sign.
        let blind = devices.is_none() || on_devices.contains(&None);
        alive.retain(|id| {
            on_devices.contains(&Some(*id))
                || (blind && process::has_open(id.pid, "nvidia").unwrap_or(false))
        });
        alive
    }
}

fn signal_each(processes: impl Iterator<Item = ProcessId>, signal: Signal) {
    for handle in processes.filter_map(Handle::open) {
        let _ = handle.signal(signal);
    }
}
