//! One loop over signals and deadlines, from the command's start until its processes have gone.
//!
//! The command stays in our process group, so the terminal treats it as if we were not there.
//! For the same reason we never signal the group: it also holds our caller and pipeline.

use crate::args::Args;
use crate::descendants::Descendants;
use crate::entry;
use crate::job::limit;
use crate::peak::Sampler;
use crate::signals::{self, Received, Signals};
use crate::status::Ending;
use gpu_core::holder::UPKEEP;
use gpu_core::sys::process::{self, Handle, ProcessId};
use gpu_core::sys::wait::{Deadline, readable};
use gpu_core::sys::{Pid, fork, text};
use gpu_core::{Held, Site, Upkeep, cli};
use libc::{SIGCHLD, SIGCONT, SIGHUP, SIGKILL, SIGTSTP, SIGTTIN, SIGTTOU};
use rustix::fs::{Mode, OFlags};
use rustix::process::WaitOptions;
use std::collections::BTreeSet;
use std::os::fd::AsRawFd;
use std::time::Duration;

/// Only our own children's ends wake us, so deeper descendants are looked for this often.
const SWEEP: Duration = Duration::from_millis(100);
/// How long a job may take to tidy the screen and stop after Ctrl-Z.
const STOP_WITHIN: Duration = Duration::from_secs(5);

pub struct Supervisor<'a> {
    site: &'a mut Site,
    held: &'a mut Held,
    descendants: &'a mut Descendants,
    signals: Signals,
    args: &'a Args,
    command: Pid,
    /// Set once the command has been reaped, after which its PID is not ours to signal.
    ending: Option<Ending>,
    /// A stop signal that reached us too. We stop when the command has.
    stop: Option<(i32, Deadline)>,
    /// Signals that came after the command's end, for the processes that we still wait for.
    undelivered: Vec<i32>,
    upkeep: Deadline,
    upkeep_failed: bool,
    keeper: Option<ProcessId>,
    sampler: Sampler,
    /// A batch's runner has told us to end the job, as a time limit would.
    called_off: bool,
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
            called_off: false,
            site,
            held,
            descendants,
            signals,
            args,
            command,
            ending: None,
            stop: None,
            undelivered: Vec::new(),
            upkeep,
            upkeep_failed: false,
            keeper: None,
        }
    }

    /// Returns how the command ended, and the processes that it left on its devices.
    pub fn run(mut self, until: Deadline) -> (Ending, Vec<ProcessId>) {
        let Some(ending) = self.wait_for_command(until) else {
            let called_off = std::mem::take(&mut self.called_off);
            let kill_at = limit(self.args.kill_after);
            self.signal_command(self.args.signal);
            if ![SIGKILL, SIGCONT].contains(&self.args.signal) {
                // After Ctrl-Z the command may be waiting for children that are stopped too.
                self.signal_command(SIGCONT);
                let job = self.descendants.list(self.site.probe.pid());
                signal_each(job.into_iter().filter(|id| process::is_stopped(id.pid)), SIGCONT);
            }
            // The command gets the first chance to end its own children in good order.
            while self.ending.is_none() && !kill_at.passed() {
                self.step(kill_at);
            }
            self.end_all(kill_at, |supervisor| {
                supervisor.descendants.list(supervisor.site.probe.pid())
            });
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

    fn wait_for_command(&mut self, until: Deadline) -> Option<Ending> {
        while self.ending.is_none() && !until.passed() && !self.called_off {
            self.step(until);
        }
        self.reap();
        self.ending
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
            for number in self.undelivered.drain(..) {
                signal_each(remaining.iter().copied(), number);
            }
            for handle in remaining.into_iter().filter_map(Handle::open) {
                let numbers = match kill_at.passed() {
                    true => &[SIGKILL][..],
                    false if warned.insert(handle.id()) => &[self.args.signal, SIGCONT],
                    false => &[],
                };
                let refused = numbers.iter().any(|number| {
                    handle.signal(signals::by_number(*number)) == Err(rustix::io::Errno::PERM)
                });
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
                self.relay(&received);
            }
            self.reap();
        }
        if self.ending.is_none()
            && let Some((signal, _)) =
                self.stop.take_if(|(_, by)| !by.passed() && process::is_stopped(self.command))
        {
            signals::suffer(signal);
        }
        self.sampler.step(self.site, self.held);
        if self.upkeep.passed() {
            self.keep_up();
        }
    }

    fn relay(&mut self, &Received { number, sender }: &Received) {
        if number == libc::SIGTERM
            && self.args.batch.is_some()
            && sender.and_then(Pid::to_rustix) == rustix::process::getppid()
        {
            self.called_off = true;
            return;
        }
        if number == SIGCHLD || entry::state().ignores(number) {
            return;
        }
        if sender.is_some_and(|sender| number != SIGCONT && self.descendants.is_ours(sender)) {
            return self.note_stop(number);
        }
        if self.ending.is_some() {
            return self.undelivered.extend(sender.map(|_| number));
        }
        let wanted = match (number, sender) {
            (SIGCONT, _) => {
                self.stop = None;
                process::is_stopped(self.command)
            }
            (_, Some(_)) => true,
            // A hang-up may reach only the session's leader. A timer or limit of ours is the job's too.
            (SIGHUP | libc::SIGALRM | libc::SIGVTALRM | libc::SIGPROF, None) => true,
            // The terminal has signalled the whole group.
            (_, None) => {
                rustix::process::getpgid(self.command.to_rustix()).ok()
                    != Some(rustix::process::getpgrp())
            }
        };
        self.note_stop(number);
        if wanted {
            self.signal_command(number);
        }
    }

    fn note_stop(&mut self, number: i32) {
        if [SIGTSTP, SIGTTIN, SIGTTOU].contains(&number) {
            self.stop = Some((number, Deadline::after(STOP_WITHIN)));
        }
    }

    fn signal_command(&self, number: i32) {
        if let Some(pid) = self.command.to_rustix().filter(|_| self.ending.is_none()) {
            let _ = rustix::process::kill_process(pid, signals::by_number(number));
        }
    }

    fn reap(&mut self) {
        while let Ok(Some((pid, status))) =
            rustix::process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED)
        {
            if Some(pid) != self.command.to_rustix() || self.ending.is_some() {
                continue;
            }
            let signalled = status.terminating_signal().map(Ending::Signalled);
            self.ending = status.exit_status().map(|code| Ending::Exited(code as u8)).or(signalled);
            // An editor that suspends only itself must still give the shell its terminal back.
            if status.stopping_signal() == Some(SIGTSTP) && in_foreground() {
                self.note_stop(SIGTSTP);
            }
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
        signal_each(self.keeper.take().into_iter(), SIGKILL);
        let Some(command) = ProcessId::of(self.command).filter(|_| self.ending.is_none()) else {
            return;
        };
        let keeper = fork::isolated(&[self.held.lock().as_raw_fd()], || {
            let _ = rustix::process::setsid();
            let _ = nix::sys::prctl::set_name(c"gpu-holder");
            Handle::open(command).map(|handle| handle.ends_by(Deadline::Never));
            0
        });
        self.keeper = keeper.ok().and_then(ProcessId::of);
        self.descendants.exempt(self.keeper);
    }

    /// The descendants that are still on the claim's devices.
    fn leftovers(&mut self) -> Vec<ProcessId> {
        let mut alive = self.descendants.list(self.site.probe.pid());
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

fn signal_each(processes: impl Iterator<Item = ProcessId>, number: i32) {
    for handle in processes.filter_map(Handle::open) {
        let _ = handle.signal(signals::by_number(number));
    }
}

/// Asks the terminal itself, since any of our streams may be redirected.
fn in_foreground() -> bool {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    rustix::fs::open("/dev/tty", flags, Mode::empty()).and_then(rustix::termios::tcgetpgrp)
        == Ok(rustix::process::getpgrp())
}
