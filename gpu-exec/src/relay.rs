//! Standing between the command and whoever signals us, as if we were not there.
//!
//! The command stays in our process group, so the terminal treats it as if we were not there.
//! For the same reason we never signal the group: it also holds our caller and pipeline.
//!
//! A signal that a process sent to us is passed on, since the command has not had it. One that the
//! terminal sent is not, since it went to the whole group: Ctrl-C would otherwise arrive twice. Nor
//! is one that the job itself sent. On Ctrl-Z we stop only after the command has, so that the shell
//! does not take the terminal back while the command is still tidying the screen.

use crate::entry;
use gpu_core::model::Ending;
use gpu_core::sys::process::{ChildEvent, Listed};
use gpu_core::sys::signal::Received;
use gpu_core::sys::wait::Deadline;
use gpu_core::sys::{Pid, Signal, process, terminal};
use std::time::Duration;

/// How long a job may take to tidy the screen and stop after Ctrl-Z.
const STOP_WITHIN: Duration = Duration::from_secs(5);

pub struct Relay {
    pub pid: Pid,
    /// This is set once the command has been reaped, after which its PID is not ours to signal.
    pub ending: Option<Ending>,
    /// The job is being ended. The command may be stopped then, and must get nothing from here.
    pub is_being_ended: bool,
    /// Signals that the command could not be given, for the processes that we still wait for.
    pub undelivered: Vec<Signal>,
    /// TERM has come for a line of a batch, which ends it as a time limit would.
    pub called_off: bool,
    /// A signal that asks a program to end has come from outside the job.
    pub was_told_to_end: bool,
    got_term: bool,
    got_hang_up: bool,
    in_batch: bool,
    /// A stop signal that reached us too. We stop when the command has.
    stop: Option<(Signal, Deadline)>,
}

impl Relay {
    pub fn new(pid: Pid, in_batch: bool) -> Self {
        Self {
            pid,
            ending: None,
            is_being_ended: false,
            undelivered: Vec::new(),
            called_off: false,
            was_told_to_end: false,
            got_term: false,
            got_hang_up: false,
            in_batch,
            stop: None,
        }
    }

    /// Makes the relay of a keeper, which begins when the command has already ended.
    pub fn ended(pid: Pid, ending: Ending) -> Self {
        Self { ending: Some(ending), ..Self::new(pid, false) }
    }

    pub fn running(&self) -> Option<Listed> {
        if self.ending.is_some() { None } else { Listed::of(self.pid) }
    }

    /// Whether nothing of the job may outlive the command. After TERM it does not matter how the
    /// command ends, since programs that trap it exit with 143, 1 or 0 as they please.
    pub fn must_end_job(&self) -> bool {
        self.called_off || self.got_term
    }

    /// Whether a hang-up came and ended the command. Many programs take HUP to mean "reload", so
    /// the signal alone does not tell.
    pub fn died_of_hang_up(&self) -> bool {
        let of_hang_up = Signal::HUP.ending().status();
        self.got_hang_up && self.ending.is_some_and(|ending| ending.status() == of_hang_up)
    }

    pub fn relay(
        &mut self,
        &Received { signal, sender, .. }: &Received,
        is_ours: impl Fn(Pid) -> bool,
    ) {
        let is_from_runner = self.in_batch && sender == Pid::parent();
        if signal == Signal::CHLD || (entry::state().ignores(signal) && !is_from_runner) {
            return;
        }
        if sender.is_some_and(|sender| signal != Signal::CONT && is_ours(sender)) {
            return self.note_stop(signal);
        }
        self.was_told_to_end |=
            [Signal::TERM, Signal::HUP, Signal::INT, Signal::QUIT].contains(&signal);
        if signal == Signal::TERM && self.in_batch {
            self.called_off = true;
            return;
        }
        self.got_term |= signal == Signal::TERM;
        self.got_hang_up |= signal == Signal::HUP;
        if self.ending.is_some() || self.is_being_ended {
            if sender.is_some() {
                self.undelivered.push(signal);
            }
            return;
        }
        let wanted = match (signal, sender) {
            (Signal::CONT, _) => {
                self.stop = None;
                // A Ctrl-Z may have stopped it anew since this signal was sent.
                process::is_stopped(self.pid) && !Signal::TSTP.is_pending()
            }
            (_, Some(_)) => true,
            // A hang-up may reach only the session's leader. A timer or limit of ours is the job's too.
            (Signal::HUP | Signal::ALRM | Signal::VTALRM | Signal::PROF, None) => true,
            // The terminal has signalled our whole group, which the command may have left.
            (_, None) => !self.pid.is_in_our_group(),
        };
        self.note_stop(signal);
        if wanted && self.in_batch && signal != Signal::CONT {
            // The command is the line's shell, and the signal is meant for its program.
            self.undelivered.push(signal);
        } else if wanted {
            self.signal(signal);
        }
    }

    fn note_stop(&mut self, signal: Signal) {
        if [Signal::TSTP, Signal::TTIN, Signal::TTOU].contains(&signal) {
            self.stop = Some((signal, Deadline::after(STOP_WITHIN)));
        }
    }

    pub fn signal(&self, signal: Signal) {
        if self.ending.is_none() {
            self.pid.signal_child(signal);
        }
    }

    /// Reaps every child that has ended, and takes note of what has become of the command.
    pub fn reap(&mut self) {
        while let Some((pid, event)) = process::next_child_event() {
            if pid != self.pid || self.ending.is_some() {
                continue;
            }
            if let ChildEvent::Ended(ending) = event {
                self.ending = Some(ending);
            }
            // An editor that suspends only itself must still give the shell its terminal back.
            if matches!(event, ChildEvent::Stopped(Signal::TSTP)) && terminal::is_in_foreground() {
                self.note_stop(Signal::TSTP);
            }
        }
    }

    /// Returns the signal with which we should now stop, because the command has.
    pub fn take_stop(&mut self) -> Option<Signal> {
        if self.ending.is_some() || self.is_being_ended {
            return None;
        }
        let (signal, _) =
            self.stop.take_if(|(_, by)| !by.passed() && process::is_stopped(self.pid))?;
        Some(signal)
    }
}
