//! Ending a batch early, for a signal or for output that has nowhere to go.

use super::{Runner, TICK};
use crate::batch::tally::Failure;
use crate::entry;
use gpu_core::sys::Signal;
use gpu_core::sys::wait::Deadline;
use std::io;
use std::time::Duration;

/// How long a batch that has been told to end waits for somebody to read its output.
const LAST_WORDS: Duration = Duration::from_secs(1);

impl Runner {
    pub(super) fn take_signals(&mut self) {
        while let Some(received) = self.signals.next() {
            self.react(received.signal);
        }
    }

    fn react(&mut self, signal: Signal) {
        match signal {
            _ if entry::state().ignores(signal) => {}
            Signal::INT if self.launching => {
                self.stopped_by = Some(signal);
                self.stop_launching();
                self.tally.outlet.warn(format_args!(
                    "starting no more jobs; {} still running, which another Ctrl-C ends",
                    self.children.len()
                ));
            }
            Signal::INT | Signal::TERM | Signal::HUP | Signal::QUIT => self.end_jobs(signal),
            Signal::TSTP | Signal::TTIN | Signal::TTOU => signal.raise_with_default_action(),
            // A scheduler may send these to tell jobs to save a checkpoint.
            Signal::USR1 | Signal::USR2 => {
                self.children
                    .iter()
                    .filter(|child| child.has_started())
                    .for_each(|child| child.signal(signal));
            }
            _ => {}
        }
    }

    pub(super) fn stop_launching(&mut self) {
        self.launching = false;
        self.call_off(|_, _| true);
    }

    fn end_jobs(&mut self, cause: Signal) {
        (self.stopped_by, self.ending) = (Some(cause), true);
        self.stop_launching();
        self.children.iter().for_each(|child| child.signal(Signal::TERM));
    }

    /// Writes what there is room for.
    pub(super) fn flush(&mut self) {
        let Err(error) = self.tally.outlet.flush() else { return };
        if error.kind() == io::ErrorKind::BrokenPipe {
            // The jobs are ended, since each would die of SIGPIPE if it ran alone.
            if !self.ending {
                self.end_jobs(Signal::PIPE);
            }
        } else if !std::mem::replace(&mut self.output_failed, true) {
            let error = anyhow::anyhow!("cannot write the output: {error}");
            self.tally.failures.push(Failure::to_start("the rest of the batch".into(), &error));
            self.stop_launching();
        }
    }

    /// Waits until all output has been read, unless we are told to end.
    pub(super) fn drain(&mut self) {
        let mut give_up = Deadline::Never;
        self.flush();
        while !self.tally.outlet.is_empty() {
            if give_up.passed() {
                self.tally.outlet.drop_stalled();
                give_up = Deadline::Never;
            } else if self.ending {
                give_up = give_up.min(Deadline::after(LAST_WORDS));
            }
            self.tally.outlet.sleep(&[self.signals.fd()], TICK);
            self.take_signals();
            self.flush();
        }
    }
}
