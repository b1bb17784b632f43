//! Our own exit status.

use crate::command::CommandFault;
use gpu_core::cli;
use gpu_core::model::Ending;
use gpu_core::sys::Signal;
use std::ffi::OsString;
use std::io;

pub const OUR_FAILURE: u8 = 125;

/// Says why a command could not be executed, and returns what a shell would make of that.
pub fn not_started(words: &[OsString], error: &io::Error) -> Ending {
    cli::warn(CommandFault::behind(words, error));
    Ending::Exited(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
}

/// Dies of the job's signal, since a shell stops a loop only for a real SIGINT.
/// Otherwise, and as PID 1, which no signal kills, returns the status to exit with.
pub fn exit_like(ending: Ending, not_obtained: u8) -> u8 {
    if let Ending::Signalled(number) = ending
        && let Some(signal) = Signal::from_number(number.into())
    {
        // A core dump of ours would overwrite the job's.
        let _ = nix::sys::prctl::set_dumpable(false);
        signal.raise_with_default_action();
    }
    ending.status().unwrap_or(not_obtained)
}
