//! Tests may be run under nohup or in the background, and children inherit what that ignores.
#![allow(unsafe_code)]

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use std::sync::Once;

extern "C" fn do_nothing(_: libc::c_int) {}

/// Lets children start with no signal ignored or blocked.
///
/// A handler that does nothing takes the place of each ignored signal, since exec resets handlers.
/// Doing this in each child would make every spawn a fork, which the benchmark would then time.
pub(super) fn give_children_the_defaults() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:")).unwrap();
        let ignored = u64::from_str_radix(ignored.trim(), 16).unwrap();
        let action =
            SigAction::new(SigHandler::Handler(do_nothing), SaFlags::SA_RESTART, SigSet::empty());
        for signal in Signal::iterator().filter(|signal| ignored >> (*signal as u32 - 1) & 1 == 1) {
            // SAFETY: the handler touches nothing.
            unsafe { sigaction(signal, &action) }.unwrap();
        }
    });
    SigSet::empty().thread_set_mask().unwrap();
}
